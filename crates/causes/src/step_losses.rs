//! The causes that a profile shows. `profile` and `analyze` both go by these rules.

use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::steps::{Comparison, Key, Timeline};
use tailsight_model::Sym;
use tailsight_report::{CauseId, DeviceActivity as Activity, LossDetail, StepLoss};

/// An operator is to blame if its share of the extra time is this far above its share of a typical
/// step. A machine that is slow as a whole adds to each in proportion.
const MIN_DISPROPORTION: f64 = 0.3;
/// It also is if it runs this many times as often.
const MORE_CALLS: f64 = 1.5;
/// An operator with this share of a rare path stands for it.
const MOST_OF_PATH: f64 = 0.9;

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
    let usual = |place: &Sym| typical.get(place).copied().unwrap_or_default();
    let excess = |place: &Sym| slow[place].nanos - usual(place).nanos;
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
    let whole = comparison.excess(|_| true);
    let is_outside = |place: &Sym| {
        let outside = |key: &Key| key.activity == Activity::HostCode && key.place() == *place;
        2.0 * comparison.slow.sum(outside).nanos > slow[place].nanos
    };
    // A path that typical steps never take has several operators, and all of them are its cost.
    let is_new = |place: &&Sym| !place.is_empty() && usual(place).calls < 0.05;
    let path = Vec::from_iter(slow.keys().filter(is_new));
    let on_path: f64 = path.iter().map(|it| excess(it)).sum();
    if let Some(longest) = path.iter().max_by(|a, b| excess(a).total_cmp(&excess(b)))
        && on_path > excess(place)
        && excess(longest) < MOST_OF_PATH * on_path
    {
        let operators = path.iter().filter(|it| !is_outside(it)).count();
        let detail = LossDetail::Path { operators, longest_ms: mean_to_ms(excess(longest)) };
        let place = Some(timeline.text(**longest));
        if operators > 1 {
            return Some(StepLoss { cause, ms: mean_to_ms(on_path), place, detail });
        }
    }
    let (own, usual) = (slow[place], usual(place));
    let runs_more = !place.is_empty() && own.calls >= MORE_CALLS * usual.calls;
    let stands_out =
        excess(place) / whole - usual.nanos / comparison.typical.total() >= MIN_DISPROPORTION;
    let detail = LossDetail::Against {
        ms: [own.nanos, usual.nanos].map(mean_to_ms),
        calls: [own.calls, usual.calls],
    };
    let (cause, detail) = match () {
        _ if place.is_empty() => (CauseId::Untraced, LossDetail::None),
        _ if is_outside(place) => (CauseId::HostBound, detail),
        _ => (cause, detail),
    };
    let loss = StepLoss { cause, ms: mean_to_ms(excess(place)), place: name, detail };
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
