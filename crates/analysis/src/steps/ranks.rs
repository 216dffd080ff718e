//! Which rank the others wait for.
//!
//! A collective ends on all ranks at about the same time. So the rank on which it is shortest came
//! last, and what the others spent beyond that was waiting. No two clocks are compared.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::profile::HostKind;
use tailsight_report::{DeviceActivity as Activity, RankWait};

use super::{Timeline, names};
use crate::stats::{mean_to_ms, median};

/// A profile that was cut may have so many more collectives at its start than another.
const MAX_SHIFT: usize = 8;

/// The start and end of each, by name.
type Collectives = BTreeMap<String, Vec<(Nanos, Nanos)>>;

/// For the timelines that have collectives. Empty if fewer than two do, or none could be matched.
pub fn rank_waits(timelines: &[Timeline]) -> Vec<RankWait> {
    let ranks = Vec::from_iter(
        timelines.iter().map(|it| (it, collectives(it))).filter(|it| !it.1.is_empty()),
    );
    let Some((first, others)) = ranks.split_first().filter(|it| !it.1.is_empty()) else {
        return Vec::new();
    };
    let (mut sums, mut n_matched) = (vec![[0.0; 2]; ranks.len()], 0);
    // A send and its receive concern only two ranks, and nothing says which.
    for (name, reference) in
        first.1.iter().filter(|it| others.len() == 1 || !it.0.contains("SendRecv"))
    {
        let aligned = |own: &'_ Collectives| {
            let own = own.get(name)?;
            shift(reference, own).map(|shift| (own.clone(), shift))
        };
        let Some(all) = ranks.iter().map(|it| aligned(&it.1)).collect::<Option<Vec<_>>>() else {
            continue;
        };
        for nth in 0..reference.len() {
            let length = |(own, shift): &(Vec<(Nanos, Nanos)>, isize)| {
                own.get(nth.checked_add_signed(*shift)?).map(|it| it.1 - it.0)
            };
            let Some(lengths) = all.iter().map(length).collect::<Option<Vec<_>>>() else {
                continue;
            };
            let last = (0..lengths.len()).min_by_key(|&rank| lengths[rank]).unwrap_or(0);
            for (rank, length) in lengths.iter().enumerate() {
                let waited = (length - lengths[last]) as f64;
                sums[rank][0] += waited;
                sums[last][1] += waited / others.len() as f64;
            }
            n_matched += 1;
        }
    }
    let wait = |((timeline, _), sums): (&(&Timeline, _), [f64; 2])| RankWait {
        device: timeline.name.clone(),
        waited_ms: mean_to_ms(sums[0]),
        kept_waiting_ms: mean_to_ms(sums[1]),
    };
    ranks.iter().zip(sums).filter(|_| n_matched > 0).map(wait).collect()
}

/// By how many places `own` is ahead: the shift at which the two lists' ends keep a steady distance.
/// `None` if there is none, as between unrelated jobs.
fn shift(reference: &[(Nanos, Nanos)], own: &[(Nanos, Nanos)]) -> Option<isize> {
    let most = (MAX_SHIFT.min(reference.len().min(own.len()) / 4)) as isize;
    let unsteadiness = |shift: isize| {
        let apart = |(nth, it): (usize, &(Nanos, Nanos))| {
            Some((own.get(nth.checked_add_signed(shift)?)?.1 - it.1) as f64)
        };
        let distances = Vec::from_iter(reference.iter().enumerate().filter_map(apart));
        let middle = median(distances.iter().copied());
        (
            shift,
            distances.iter().map(|it| (it - middle).abs()).sum::<f64>() / distances.len() as f64,
        )
    };
    let best =
        (0..=most).flat_map(|it| [it, -it]).map(unsteadiness).min_by(|a, b| a.1.total_cmp(&b.1))?;
    let period =
        (reference[reference.len() - 1].1 - reference[0].0) as f64 / reference.len() as f64;
    (best.1 <= period / 4.0).then_some(best.0)
}

fn collectives(timeline: &Timeline) -> Collectives {
    let (profile, host, mut by_name) =
        (&timeline.profile, &timeline.host, BTreeMap::<_, Vec<_>>::new());
    match timeline.device {
        Some(id) => {
            for it in profile.work.iter().filter(|it| it.device == id && !it.is_copy) {
                by_name.entry(it.name).or_default().push((it.start, it.end));
            }
            by_name.retain(|&name, _| {
                names::of_work(profile.strings.get(name), false) == Activity::Communication
            });
        }
        None => {
            let events = host.events.iter().zip(&host.activities);
            for (it, _) in events
                .filter(|it| *it.1 == Activity::Communication && it.0.kind == HostKind::Annotation)
            {
                by_name.entry(it.name).or_default().push((it.start, it.end));
            }
        }
    }
    by_name.values_mut().for_each(|own| own.sort_unstable());
    by_name.into_iter().map(|(name, own)| (profile.strings.get(name).to_owned(), own)).collect()
}
