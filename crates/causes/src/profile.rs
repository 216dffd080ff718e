//! The findings of a profile on its own: what its slow steps lost, and what all of it did.

use std::collections::BTreeMap;
use std::sync::Arc;

use tailsight_analysis::stats::{mean_to_ms, weighted_quantile};
use tailsight_analysis::steps::{self, Comparison, Like, Step, Tally, Timeline};
use tailsight_model::Nanos;
use tailsight_model::profile::{HostKind, Profile};
use tailsight_model::time::MILLISECOND;
use tailsight_report::number::{duration, percent};
use tailsight_report::{
    self as report, CauseId, DeviceActivity as Activity, LossDetail, ProfileFinding, RankWait,
    StepLoss,
};

use crate::step_losses::{cause_of, could_be_chance, losses};

/// Of a device's whole time. TraceLens calls a device idle from the same share.
const MIN_SHARE_OF_ALL: f64 = 0.15;
/// Of a slow step's extra time.
const MIN_SHARE_OF_EXCESS: f64 = 0.3;
/// Preparing a launch takes far less. Gaps this long are other work of the host.
const LONG_GAP: Nanos = MILLISECOND;
/// One rank is late if it kept the others waiting this many times as long as any other did.
const LATE: f64 = 3.0;

/// `step` names the ranges that are steps, in place of our choice.
pub fn profile(profiles: &[Arc<Profile>], step: Option<&str>) -> report::Profile {
    let timelines = steps::timelines(profiles, step);
    let (ranks, likes) =
        (steps::rank_waits(&timelines), Vec::from_iter(timelines.iter().map(Like::new)));
    let mut findings = Vec::new();
    for like in &likes {
        let of_slow = Vec::from_iter(
            (0..like.timeline.kinds.len()).flat_map(|kind| of_slow_steps(like, kind, &ranks)),
        );
        let mut of_all = of_whole(like.timeline, &ranks);
        // What the slow steps alone lose is told of them, with the same milliseconds.
        of_all.retain(|all| {
            2.0 * of_slow.iter().filter(|it| it.1.cause == all.cause).map(|it| it.0).sum::<f64>()
                < all.explains_ms
        });
        findings
            .extend(of_slow.into_iter().chain(of_all.into_iter().map(|it| (it.explains_ms, it))));
    }
    // What is wrong with a rank that the others wait for matters before what they lose.
    let is_of_late = |it: &ProfileFinding| {
        it.cause != CauseId::Communication
            && late_rank(&ranks).is_some_and(|late| late.device == it.device)
    };
    findings.sort_by(|a, b| is_of_late(&b.1).cmp(&is_of_late(&a.1)).then(b.0.total_cmp(&a.0)));
    let devices = Vec::from_iter(timelines.iter().map(steps::describe_device));
    report::Profile {
        schema: report::SCHEMA_VERSION,
        steps: likes.iter().flat_map(steps::describe_kinds).collect(),
        findings: findings.into_iter().map(|it| it.1).collect(),
        caveats: caveats(&timelines, &devices),
        devices,
        ranks,
        events: profiles.iter().map(|it| (it.host.len() + it.work.len()) as u64).sum(),
        problems: Vec::new(),
    }
}

/// Each with the milliseconds that all its steps lost. Slow steps may have unlike causes, so they
/// are sorted by their largest loss before any is averaged.
fn of_slow_steps(like: &Like, kind: usize, ranks: &[RankWait]) -> Vec<(f64, ProfileFinding)> {
    let timeline = like.timeline;
    let main_loss = |comparison: &Comparison| {
        let least = MIN_SHARE_OF_EXCESS * mean_to_ms(comparison.excess(|_| true));
        losses(timeline, comparison).into_iter().next().filter(|it| it.ms >= least)
    };
    let (mut alike, mut all_lost) = (BTreeMap::<_, Vec<(&Step, f64)>>::new(), 0.0);
    for step in like.slow_steps(kind) {
        let comparison = like.compare([step].into_iter());
        all_lost += mean_to_ms(comparison.excess(|_| true));
        if let Some(loss) = main_loss(&comparison) {
            let (cause, place) = loss.identity();
            alike.entry((cause, place.map(str::to_owned))).or_default().push((step, loss.ms));
        }
    }
    let of_kind = || timeline.steps.iter().filter(|it| it.kind == kind);
    let finding = |own: Vec<(&Step, f64)>| {
        // A thread that loses its core for a moment may do so in the same place.
        let usual = weighted_quantile(own.iter().map(|it| (it.1, it.1)), 0.5);
        let steps = Vec::from_iter(own.iter().filter(|it| it.1 >= usual / 4.0).map(|it| it.0));
        let comparison = like.compare(steps.iter().copied());
        let loss = main_loss(&comparison).filter(|it| !could_be_chance(it, steps.len()))?;
        let loss = with_late_rank(loss, steps.len(), timeline, ranks);
        // Where steps are slow in one operator after another, the machine was disturbed.
        let is_scattered =
            could_be_chance(&loss, 0) && 3.0 * loss.ms * (steps.len() as f64) < all_lost;
        // The first step fills the allocator's cache, which is no pressure.
        let is_first = loss.cause == CauseId::MemoryPressure
            && steps.len() == 1
            && of_kind().next().is_some_and(|it| std::ptr::eq(it, steps[0]));
        let slow = (timeline.kinds[kind].as_str(), steps.len() as u64, of_kind().count() as u64);
        let finding = ProfileFinding::new(
            &loss,
            &timeline.name,
            Some(slow),
            mean_to_ms(comparison.slow.total()),
        );
        (!is_first && !is_scattered).then_some((loss.ms * steps.len() as f64, finding))
    };
    alike.into_values().filter_map(finding).collect()
}

fn of_whole(timeline: &Timeline, ranks: &[RankWait]) -> Vec<ProfileFinding> {
    let whole = Comparison { count: 1, slow: timeline.whole(), typical: Tally::default() };
    // A server that had no requests lost nothing meanwhile.
    let is_in_use = |key: &steps::Key| key.activity != Activity::BetweenSteps;
    let in_use = mean_to_ms(whole.slow.sum(is_in_use).nanos);
    let allocates = |step: &&Step| {
        timeline.tally(step).sum(|it| it.activity == Activity::Allocation).nanos > 0.0
    };
    let judge = |mut loss: StepLoss| {
        match loss.cause {
            CauseId::SlowOperator | CauseId::Untraced => return None,
            CauseId::HostBound if timeline.device.is_none() => return None,
            // Any program allocates while it starts.
            CauseId::MemoryPressure if timeline.steps.iter().filter(allocates).count() < 3 => {
                return None;
            }
            CauseId::HostBound => {
                let busy = whole.slow.sum(|it| it.activity.is_busy());
                let is_own = |it: &steps::Key| cause_of(timeline, it.activity) == Some(loss.cause);
                if 2.0 * mean_to_ms(timeline.time_in_stretches(LONG_GAP, is_own)) < loss.ms {
                    loss.detail = LossDetail::Launches {
                        count: busy.calls,
                        mean_ms: mean_to_ms(busy.nanos / busy.calls),
                    };
                }
            }
            CauseId::Communication => loss = with_late_rank(loss, 1, timeline, ranks),
            _ => {}
        }
        (loss.ms >= MIN_SHARE_OF_ALL * in_use)
            .then(|| ProfileFinding::new(&loss, &timeline.name, None, in_use))
    };
    // On a CPU, any model spends some time between its operators.
    let outside = whole.slow.by(|it| (it.activity == Activity::HostCode).then_some(it.name));
    let mut outside = outside.into_iter().map(|(name, it)| (name, mean_to_ms(it.nanos), it.calls));
    let holder =
        outside.find(|it| timeline.device.is_none() && !it.0.is_empty() && 2.0 * it.1 > in_use);
    let held = holder.map(|(name, ms, calls)| {
        let detail = LossDetail::Against { ms: [ms, 0.0], calls: [calls, 0.0] };
        let loss =
            StepLoss { cause: CauseId::HostBound, ms, place: Some(timeline.text(name)), detail };
        ProfileFinding::new(&loss, &timeline.name, None, in_use)
    });
    losses(timeline, &whole).into_iter().filter_map(judge).chain(held).collect()
}

/// Of a loss that so many steps had each, if it is mostly a wait in collectives for one other rank.
fn with_late_rank(
    loss: StepLoss,
    n_steps: usize,
    timeline: &Timeline,
    ranks: &[RankWait],
) -> StepLoss {
    let own = ranks.iter().find(|it| it.device == timeline.name);
    let waited = own.map_or(0.0, |it| it.waited_ms) / n_steps as f64;
    match late_rank(ranks).filter(|it| it.device != timeline.name) {
        Some(late) if loss.cause == CauseId::Communication && 2.0 * waited >= loss.ms => StepLoss {
            ms: waited.min(loss.ms),
            detail: LossDetail::Late(late.device.clone()),
            ..loss
        },
        _ => loss,
    }
}

fn late_rank(ranks: &[RankWait]) -> Option<&RankWait> {
    let worst = ranks.iter().max_by(|a, b| a.kept_waiting_ms.total_cmp(&b.kept_waiting_ms))?;
    let is_far_behind = |it: &RankWait| {
        std::ptr::eq(it, worst) || LATE * it.kept_waiting_ms < worst.kept_waiting_ms
    };
    ranks.iter().all(is_far_behind).then_some(worst)
}

fn caveats(timelines: &[Timeline], devices: &[report::Device]) -> Vec<String> {
    let unobserved = devices
        .iter()
        .filter(|it| it.unobserved_ms >= MIN_SHARE_OF_ALL * it.total_ms && it.total_ms > 0.0);
    let has_stacks = |it: &Timeline| {
        it.device.is_some() && it.profile.host.iter().any(|it| it.kind == HostKind::Frame)
    };
    let has_idle_time = devices.iter().any(|it| it.idle_ms >= MIN_SHARE_OF_ALL * it.total_ms);
    let most_steps = timelines.iter().map(|it| it.steps.len()).max().unwrap_or(0);
    let notes = [
        unobserved.max_by(|a, b| a.unobserved_ms.total_cmp(&b.unobserved_ms)).map(|it| {
            format!(
                "For {} ({}) {} was waited for, or had work to run, and shows none. It was probably busy with work that the profile lacks: a part that was cut, or another process's.",
                duration(it.unobserved_ms),
                percent(it.unobserved_ms / it.total_ms),
                it.name
            )
        }),
        (has_idle_time && timelines.iter().any(has_stacks)).then(|| {
            "The profile has Python's stacks. Recording them slows the host, so the device idles less without them.".to_owned()
        }),
        (most_steps == 0).then(|| {
            format!("No steps were found. Name their range with {}, or mark them with record_function or NVTX.", report::Flag::Step)
        }),
        (1..3).contains(&most_steps).then(|| "It takes three steps of a kind to tell a slow one from the typical.".to_owned()),
    ];
    notes.into_iter().flatten().collect()
}
