//! The causes that a profile shows. `profile` and `analyze` both go by these rules.

use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::steps::{Comparison, Key, Timeline};
use tailsight_report::{CauseId, DeviceActivity as Activity, LossDetail, StepLoss};

/// An operator is to blame if its share of the extra time is this far above its share of a typical
/// step. A machine that is slow as a whole adds to each in proportion.
const MIN_DISPROPORTION: f64 = 0.3;
/// It also is if it runs this many times as often.
const MORE_CALLS: f64 = 1.5;

/// `None` for time that is nobody's fault, or that nothing explains.
pub(crate) fn cause_of(timeline: &Timeline, activity: Activity) -> Option<CauseId> {
    use Activity::*;
    Some(match activity {
        Compute => CauseId::SlowOperator,
        HostCode if timeline.device.is_none() => CauseId::SlowOperator,
        Launch | Operator | HostCode => CauseId::HostBound,
        Sync => CauseId::DeviceSync,
        Copy | HostCopy => CauseId::MemoryCopy,
        Communication => CauseId::Communication,
        Compilation => CauseId::Compilation,
        Allocation => CauseId::MemoryPressure,
        Driver | Queued | BetweenSteps | Unobserved => return None,
    })
}

/// What the slow side loses beyond the typical one, by cause, the largest first.
pub(crate) fn losses(timeline: &Timeline, comparison: &Comparison) -> Vec<StepLoss> {
    let causes = comparison.slow.by(|key| cause_of(timeline, key.activity));
    let mut losses =
        Vec::from_iter(causes.into_keys().filter_map(|it| loss(timeline, comparison, it)));
    losses.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    losses
}

fn loss(timeline: &Timeline, comparison: &Comparison, cause: CauseId) -> Option<StepLoss> {
    let is_own = |key: &Key| cause_of(timeline, key.activity) == Some(cause);
    let place_of = |key: &Key| match key.activity {
        Activity::Compilation | Activity::Allocation | Activity::Copy | Activity::Communication => {
            key.name
        }
        _ => key.place(),
    };
    let [slow, typical] = [&comparison.slow, &comparison.typical]
        .map(|it| it.by(|key| is_own(key).then(|| place_of(key))));
    let usual = |place| typical.get(place).copied().unwrap_or_default();
    let excess = |place| slow[place].nanos - usual(place).nanos;
    let place = slow.keys().max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
    let name = (!place.is_empty()).then(|| timeline.text(*place));
    if cause != CauseId::SlowOperator {
        let lost = Some(comparison.excess(is_own)).filter(|&it| it > 0.0)?;
        return Some(StepLoss {
            cause,
            ms: mean_to_ms(lost),
            place: name,
            detail: LossDetail::None,
        });
    }
    let (own, usual, whole) = (slow[place], usual(place), comparison.excess(|_| true));
    let runs_more = !place.is_empty() && own.calls >= MORE_CALLS * usual.calls;
    let stands_out =
        excess(place) / whole - usual.nanos / comparison.typical.total() >= MIN_DISPROPORTION;
    // A path that typical steps never take has several operators, and all of them are its cost.
    let is_new = |place| typical.get(place).is_none_or(|it| it.calls < 0.05);
    let beside: f64 =
        slow.keys().filter(|it| *it != place && is_new(place) && is_new(it)).map(excess).sum();
    let detail = LossDetail::Against {
        ms: [own.nanos, usual.nanos].map(mean_to_ms),
        calls: [own.calls, usual.calls],
    };
    let (cause, detail) =
        if place.is_empty() { (CauseId::Untraced, LossDetail::None) } else { (cause, detail) };
    let loss = StepLoss { cause, ms: mean_to_ms(excess(place) + beside), place: name, detail };
    (excess(place) > 0.0 && (runs_more || stands_out)).then_some(loss)
}

/// A thread that loses its core once loses it in one operator or another. That operator is to blame
/// only if it ran more often, or was the slow one again and again.
pub(crate) fn could_be_chance(loss: &StepLoss, n_steps: usize) -> bool {
    match loss.detail {
        LossDetail::Against { calls: [own, usual], .. } => n_steps < 3 && own < MORE_CALLS * usual,
        _ => loss.cause == CauseId::Untraced && n_steps < 3,
    }
}
