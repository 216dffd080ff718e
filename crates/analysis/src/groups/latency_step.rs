//! Finds the latency from which a sampler kept every request, where no service could have made the
//! same shape by itself.

use foldhash::HashMap;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, SpanIdx, Sym};

use crate::traces::Traces;

/// Requests are counted within this part of a threshold on each side, and within this part of that.
const WINDOW_PARTS: Nanos = 5;
const EDGE_PARTS: Nanos = 8;
/// Fewer on either side leave the threshold a guess.
const MIN_REQUESTS: usize = 20;
/// A sampler that keeps more than one ordinary trace in this many is not told from chance.
const MIN_STEP: usize = 3;
/// The log of how much likelier a step must be than a smooth rise.
const MIN_SHARPNESS: f64 = 12.0;
/// In standard deviations, for a round threshold and for any other, of which there are many more.
const MIN_DEPENDENCE: [f64; 2] = [2.5, 5.0];

/// A latency and its request.
type Timed = (Nanos, SpanIdx);
/// The length of a request's longest stage, and its name.
type Longest = (Nanos, Sym);

pub(super) fn find(traces: &Traces, roots: impl Iterator<Item = SpanIdx>) -> Option<Nanos> {
    let mut all = Vec::from_iter(roots.map(|root| (traces.recording.spans.duration(root), root)));
    all.sort_unstable();
    let between = |from: Nanos, to: Nanos| {
        &all[all.partition_point(|it| it.0 < from)..all.partition_point(|it| it.0 < to)]
    };
    let step_at = |at: Nanos| {
        let (window, edge) = (at / WINDOW_PARTS, at / WINDOW_PARTS / EDGE_PARTS);
        let [quicker, below, above] =
            [between(0, at), between(at - window, at), between(at, at + window)];
        let [just_below, just_above] =
            [between(at - edge, at), between(at, at + edge)].map(<[_]>::len);
        // A timeout or a padded reply piles requests up at the edge.
        let edge_share = (just_above * EDGE_PARTS as usize) as f64 / above.len() as f64;
        // Ordinary requests lie well below, or were all dropped. Otherwise this is their own flank.
        let is_in_tail = quicker.is_empty() || quicker.len() >= MIN_REQUESTS.max(2 * below.len());
        let is_step = above.len() >= MIN_REQUESTS.max(MIN_STEP * below.len())
            && just_above >= MIN_STEP * just_below
            && (0.6..3.0).contains(&edge_share)
            && is_in_tail;
        let near = between(at - window, at + window);
        let sharpness =
            is_step.then(|| sharpness(at, near, below.len())).filter(|&it| it >= MIN_SHARPNESS)?;
        // The Collector counts whole milliseconds, and in some versions wants more than its threshold.
        let round = [at, at - MILLISECOND].into_iter().find(|&it| is_round(it / MILLISECOND));
        let least = MIN_DEPENDENCE[usize::from(round.is_none())];
        let longest = near.iter().map(|&it| longest_stage(traces, it));
        let longest = longest.collect::<Option<Vec<_>>>()?;
        let is_unexplained = !is_timer(&longest[below.len()..], edge)
            && dependence(at, near, &longest, below.len()) >= least;
        is_unexplained.then_some((round.unwrap_or(at), sharpness))
    };
    let mut candidates =
        Vec::from_iter(all.iter().flat_map(|it| thresholds_below(it.0 / MILLISECOND)));
    candidates.sort_unstable();
    candidates.dedup();
    let steps =
        candidates.into_iter().filter(|&ms| ms >= 10).filter_map(|ms| step_at(ms * MILLISECOND));
    steps.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0)
}

/// With three digits, and with two.
fn thresholds_below(ms: Nanos) -> [Nanos; 2] {
    [2, 1].map(|digits| ms - ms % Nanos::pow(10, ms.max(1).ilog10().saturating_sub(digits)))
}

/// As people choose them: 40, 250 or 1,200.
fn is_round(ms: Nanos) -> bool {
    let unit = Nanos::pow(10, ms.max(10).ilog10() - 1);
    ms % unit == 0 && (ms / unit % 5 == 0 || ms / unit == 12)
}

/// The log of the likelihood of a step at `at`, less that of the best exponential rise.
fn sharpness(at: Nanos, near: &[Timed], n_below: usize) -> f64 {
    let count = near.len() as f64;
    let places: f64 = near.iter().map(|it| (it.0 - at) as f64 / (at / WINDOW_PARTS) as f64).sum();
    let smooth = |slope: f64| slope * places - count * (slope.sinh() / slope).ln();
    let side = |own: usize| own as f64 * (2.0 * own.max(1) as f64 / count).ln();
    let best_smooth = (1..60).map(|tenths| smooth(f64::from(tenths) / 10.0)).fold(0.0, f64::max);
    side(n_below) + side(near.len() - n_below) - best_smooth
}

/// Whether half of these times are alike. A batch's window that runs out makes a step of its own,
/// since only the requests that joined late wait less.
fn is_timer(longest: &[Longest], alike: Nanos) -> bool {
    let mut times = Vec::from_iter(longest.iter().map(|it| it.0));
    times.sort_unstable();
    times.windows(times.len().div_ceil(2)).any(|half| half[half.len() - 1] - half[0] <= alike)
}

/// A sleep or a timeout gives one stage a floor, which the other stages blur in the total. If the
/// parts are independent, as many requests fall below the edge when each is given another's rest.
/// This is by how many standard deviations more do.
///
/// Rests are swapped only among requests with the same longest stage. A pause adds the same time to
/// whichever stage it meets, so between stages a longer one always goes with a shorter rest.
fn dependence(at: Nanos, near: &[Timed], longest: &[Longest], n_below: usize) -> f64 {
    let mut rests = HashMap::<Sym, Vec<Nanos>>::default();
    for (&(latency, _), &(length, name)) in near.iter().zip(longest) {
        rests.entry(name).or_default().push(latency - length);
    }
    rests.values_mut().for_each(|rests| rests.sort_unstable());
    let chance = |(length, name): &Longest| {
        let rests = &rests[name];
        rests.partition_point(|rest| length + rest < at) as f64 / rests.len() as f64
    };
    let chances = || longest.iter().map(chance);
    let variance: f64 = chances().map(|it| it * (1.0 - it)).sum();
    (chances().sum::<f64>() - n_below as f64) / variance.max(1.0).sqrt()
}

/// Of those with nothing inside them.
fn longest_stage(traces: &Traces, (latency, root): Timed) -> Option<Longest> {
    let (mut open, mut longest) = (traces.forest.children(root).to_vec(), None);
    let spans = &traces.recording.spans;
    while let Some(span) = open.pop() {
        match traces.forest.children(span) {
            [] => {
                let own = (spans.duration(span).min(latency), spans.name[span as usize]);
                longest = longest.max(Some(own));
            }
            children => open.extend(children),
        }
    }
    longest
}
