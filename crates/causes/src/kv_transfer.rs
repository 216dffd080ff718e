//! The requests waited for their KV cache to move from a prefill worker to a decode worker.
//!
//! Some stacks time the transfer only together with the wait for a decode worker. That time is a
//! transfer's if it follows the size of the cache, or if the worker had room.

use tailsight_analysis::stats::{mean_to_ms as ms, median, quantile_of};
use tailsight_model::StageKind;
use tailsight_model::signals::Timing;
use tailsight_report::{CauseId, Evidence, Strength, Transfer};

use crate::case::{Case, Claims, Item};
use crate::counters::{Counted, Counters, MIN_REQUESTS};
use crate::pools::{Handovers, Stay, is_handover};
use crate::verdict::{Cause, Rank, Verdict};

/// Before `long_input`, since it is the link that makes a long prompt cost so much.
pub(super) const CAUSE: Cause =
    Cause::new(CauseId::KvTransfer, Rank::Event, examine).also_typical().counted(count);
pub(super) const OR_QUEUE: Cause =
    Cause::new(CauseId::KvTransfer, Rank::Leftover, undecided).also_typical().everyday();

/// A transfer may take this many times the least for its size, and still be explained by that.
const NOISE: f64 = 1.5;

fn examine(case: &Case) -> Verdict {
    let timed = case.claim(|item| {
        case.kind(item.booked_to) == StageKind::KvTransfer && !is_handover(case, item.booked_to)
    });
    if timed.is_empty() {
        return Handovers::of(case).map_or(Verdict::Silent, |it| apart_from_queue(case, &it));
    }
    if case.is_ordinary_spread(&timed) {
        return Verdict::Ordinary(timed);
    }
    let usual = case.is_tail().then(|| ms(case.usual_time(case.main_stage(&timed))));
    let evidence = Transfer::Timed { time: time_of(case, &timed), usual };
    Verdict::explains(Strength::Direct, timed, Evidence::Transfer(evidence))
}

fn apart_from_queue(case: &Case, handovers: &Handovers) -> Verdict {
    let Handovers { workers, claims, full, .. } = handovers;
    let is_seldom = handovers.are_seldom_queued();
    let cost = cost_of_a_token(workers.stays().copied().collect());
    let usual = if case.is_tail() { median(workers.stays().map(|it| it.input)) } else { 0.0 };
    let tokens = |item: &Item| case.study.input_length(item.row.span);
    let share_by_size = |item: &Item| {
        let expected = cost? * (tokens(item)? - usual);
        Some(if NOISE * expected >= item.excess { 1.0 } else { expected / item.excess })
    };
    let by_size: Claims = (claims.iter().filter(|claim| is_seldom || !full.contains(claim)))
        .filter_map(|&(idx, _)| Some((idx, share_by_size(case.item(idx)).filter(|&it| it > 0.0)?)))
        .collect();
    // A full worker seems to have room in a sample, and spans may be one without saying so. A
    // server's log, whose requests have a role, lists them all.
    let is_logged = |item: &Item| {
        let request = case.study.forest.parent(item.row.span);
        !case.is_sampled && request.is_some_and(|it| case.study.recording.spans.role(it).is_some())
    };
    let may_have_room = is_seldom && workers.is_no_fuller(claims);
    let has_room = |item: &Item| may_have_room && is_logged(item) && workers.had_room(item);
    let with_room: Claims = claims.iter().copied().filter(|it| has_room(case.item(it.0))).collect();

    let is_by_size = !by_size.is_empty() && 2.0 * case.worth(&by_size) >= case.worth(&with_room);
    let (strength, evidence) = match cost {
        Some(cost) if is_by_size => {
            let (time, tokens) = (time_of(case, &by_size), case.median_of(&by_size, tokens));
            (Strength::Direct, Transfer::BySize { time, tokens, per_1000_tokens: ms(1e3 * cost) })
        }
        _ if with_room.is_empty() => return Verdict::Silent,
        // Nothing proves that a log is whole, and a wait behind a missing request looks the same.
        _ => (Strength::Hypothesis, Transfer::WithRoom { time: time_of(case, &with_room) }),
    };
    let mut claims = by_size;
    claims.retain(|claim| with_room.iter().all(|other| other.0 != claim.0));
    claims.extend(with_room);
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(claims);
    }
    Verdict::explains(strength, claims, Evidence::Transfer(evidence))
}

/// From the quick ones among the shortest prompts and among the longest. `None` unless the time
/// is near to proportional, and most of the longest take about the same: a queue's waits scatter.
fn cost_of_a_token(mut stays: Vec<Stay>) -> Option<f64> {
    const MIN_STAYS: usize = 5;
    stays.retain(|stay| stay.input > 0.0);
    stays.sort_by(|a, b| a.input.total_cmp(&b.input));
    let short = stays.get(..(stays.len() / 3).max(MIN_STAYS))?;
    let long = &stays[stays.len() - (stays.len() / 50).max(MIN_STAYS)..];
    let size = |stays: &[Stay]| median(stays.iter().map(|it| it.input));
    let rate =
        |stays: &[Stay], share| quantile_of(stays.iter().map(|it| it.wait() / it.input), share);
    let [least, most] = [short, long].map(|stays| rate(stays, 0.25) * size(stays));
    let cost = (most - least) / (size(long) - size(short));
    // A queue for memory holds up long prompts too, but by far more than their share.
    let is_linear = (0.5 * rate(long, 0.25)..=NOISE * rate(short, 0.25)).contains(&cost);
    (size(long) >= 1.5 * size(short) && is_linear && rate(long, 0.5) <= NOISE * rate(long, 0.25))
        .then_some(cost)
}

fn undecided(case: &Case) -> Verdict {
    let Some(Handovers { claims, .. }) = Handovers::of(case).filter(|it| !it.are_queued()) else {
        return Verdict::Silent;
    };
    let evidence = Evidence::Transfer(Transfer::OrQueue { time: time_of(case, &claims) });
    Verdict::explains(Strength::Hypothesis, claims, evidence).or(Some(CauseId::Saturation))
}

fn time_of(case: &Case, claims: &Claims) -> f64 {
    ms(case.median_of(claims, |item| Some(item.waited.max(item.row.time))))
}

/// Only decode servers count transfers, and they book the wait for one as time in the queue.
fn count(Counters { steps, .. }: &Counters) -> Option<Counted> {
    let receiving = steps.iter().filter(|step| step.timed(Timing::KvTransfer)[1] > 0.0);
    let mean = |timing| {
        let add = |sum: [f64; 2], more: [f64; 2]| [sum[0] + more[0], sum[1] + more[1]];
        let [time, count] = receiving.clone().map(|step| step.timed(timing)).fold([0.0; 2], add);
        (count >= MIN_REQUESTS).then(|| time / count)
    };
    let (time, queue) = (mean(Timing::KvTransfer)?, mean(Timing::Stage(StageKind::Queue))?);
    let evidence = Evidence::Transfer(Transfer::Counted { time, queue });
    (time >= 0.5 * queue && time >= 0.1 * mean(Timing::Request)?).then_some(Counted {
        kind: StageKind::Queue,
        ms: time.min(queue),
        evidence,
    })
}
