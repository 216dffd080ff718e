//! The findings of a profile on its own: what its slow steps lost, and what all of it did.

use std::sync::Arc;

use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::steps::{self, Comparison, Like, Step, Tally, Timeline};
use tailsight_model::profile::{HostKind, Profile};
use tailsight_report::number::{duration, percent};
use tailsight_report::{
    self as report, CauseId, DeviceActivity as Activity, LossDetail, ProfileFinding, RankWait,
    StepLoss,
};

use crate::step_losses::{could_be_chance, losses};

/// Of a device's whole time. TraceLens calls a device idle from the same share.
const MIN_SHARE_OF_ALL: f64 = 0.15;
/// Of a slow step's extra time.
const MIN_SHARE_OF_EXCESS: f64 = 0.3;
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
            (0..like.timeline.kinds.len()).flat_map(|kind| of_slow_steps(like, kind)),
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
    findings.sort_by(|a, b| b.0.total_cmp(&a.0));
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
fn of_slow_steps(like: &Like, kind: usize) -> Vec<(f64, ProfileFinding)> {
    let timeline = like.timeline;
    let main_loss = |comparison: &Comparison| {
        let least = MIN_SHARE_OF_EXCESS * mean_to_ms(comparison.excess(|_| true));
        losses(timeline, comparison).into_iter().next().filter(|it| it.ms >= least)
    };
    let mut alike = std::collections::BTreeMap::<_, Vec<&Step>>::new();
    for step in like.slow_steps(kind) {
        if let Some(StepLoss { cause, place, .. }) = main_loss(&like.compare([step].into_iter())) {
            alike
                .entry((cause, place.filter(|_| cause == CauseId::SlowOperator)))
                .or_default()
                .push(step);
        }
    }
    let of_kind = || timeline.steps.iter().filter(|it| it.kind == kind);
    let n_slow = if alike.is_empty() { 0 } else { like.slow_steps(kind).count() };
    let finding = |steps: Vec<&Step>| {
        let comparison = like.compare(steps.iter().copied());
        let loss = main_loss(&comparison).filter(|it| !could_be_chance(it, steps.len()))?;
        // Where steps are slow in one operator after another, the machine was disturbed.
        let is_scattered = could_be_chance(&loss, 0) && 2 * steps.len() <= n_slow;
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
            // Any program allocates while it starts.
            CauseId::MemoryPressure if timeline.steps.iter().filter(allocates).count() < 3 => {
                return None;
            }
            CauseId::HostBound => {
                let busy = whole.slow.sum(|it| it.activity.is_busy());
                let outside =
                    whole.slow.by(|it| (it.activity == Activity::HostCode).then_some(it.name));
                // One function that holds most of it is the better answer.
                if outside
                    .iter()
                    .all(|it| it.0.is_empty() || 2.0 * mean_to_ms(it.1.nanos) < loss.ms)
                {
                    loss.detail = LossDetail::Launches {
                        count: busy.calls,
                        mean_ms: mean_to_ms(busy.nanos / busy.calls),
                    };
                }
            }
            CauseId::Communication => {
                let waited = ranks
                    .iter()
                    .find(|it| it.device == timeline.name)
                    .map_or(0.0, |it| it.waited_ms);
                if let Some(late) = late_rank(ranks)
                    .filter(|it| it.device != timeline.name && 2.0 * waited >= loss.ms)
                {
                    (loss.ms, loss.detail) =
                        (waited.min(loss.ms), LossDetail::Late(late.device.clone()));
                }
            }
            _ => {}
        }
        (loss.ms >= MIN_SHARE_OF_ALL * in_use)
            .then(|| ProfileFinding::new(&loss, &timeline.name, None, in_use))
    };
    losses(timeline, &whole).into_iter().filter_map(judge).collect()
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
