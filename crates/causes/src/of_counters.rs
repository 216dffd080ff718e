//! Causes from metrics alone. Means cannot show a tail, so each finding is of the mean request
//! while its cause lasted.

use std::collections::BTreeMap;

use tailsight_analysis::Study;
use tailsight_analysis::counters::{Congestion, Gpu, Step, Sums, Track, peak};
use tailsight_analysis::metrics::Scope;
use tailsight_model::signals::{Counter, Gauge, Signal, Timing};
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::{CauseId, Evidence, Finding, StageTime, Strength, Victims};

/// A mean over fewer requests says more about them than about the server.
const MIN_REQUESTS: f64 = 30.0;
const MIN_SLOWDOWN: f64 = 1.2;
const MIN_REPLICA_SLOWDOWN: f64 = 1.3;
const MIN_PREEMPTED_SHARE: f64 = 0.01;
const MIN_FALL_IN_HIT_RATE: f64 = 0.2;
const THROTTLED_SHARE: f64 = 0.1;

struct Found {
    cause: CauseId,
    kind: StageKind,
    ms: f64,
    evidence: Evidence,
}

pub(super) fn findings(study: &Study, scope: &Scope) -> Vec<Finding> {
    let mut steps: Vec<&Step> = scope.steps().collect();
    steps.sort_by_key(|step| step.to);
    let work = main_stage(scope);
    let replica = replica(scope, work);
    // A queue behind slower work is that cause's, and one replica's queue is not the fleet's.
    let slower = [
        kv_preemption(&steps),
        fall_in_hits(&steps, work),
        gpu_throttle(study, &steps, work),
        cpu_throttle(study, &steps, work),
        replica,
    ];
    let mut found: Vec<Found> = slower.into_iter().flatten().collect();
    if found.iter().all(|found| found.cause == CauseId::KvPreemption) {
        found.extend(saturation(&steps));
    }
    found.sort_by(|a, b| b.ms.total_cmp(&a.ms));
    let finding = |Found { cause, kind, ms, evidence }| {
        let timer = scope.server().timers.iter().find(|timer| timer.timing == Timing::Stage(kind));
        let stage = timer.map_or(kind.name(), |timer| timer.name).to_owned();
        Finding {
            cause,
            scope: tailsight_report::Scope::Mean,
            stages: vec![StageTime { stage: stage.clone(), ms }],
            stage,
            explains_ms: ms,
            strength: Strength::Counters,
            victims: Victims::Unknown,
            evidence,
            examples: Vec::new(),
            culprits: Vec::new(),
            lacks_memory: false,
            next_step: None,
            trial: None,
            arguments: None,
        }
    };
    found.into_iter().filter(|found| found.ms > 0.0).map(finding).collect()
}

/// The model stage with the most time.
fn main_stage(scope: &Scope) -> StageKind {
    let totals = scope.totals();
    let time = |kind: &StageKind| totals.increase(Signal::Sum(Timing::Stage(*kind))).unwrap_or(0.0);
    let kinds = StageKind::ALL.iter().copied().filter(|kind| kind.class() == TimeClass::Model);
    kinds.max_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(StageKind::Compute)
}

fn saturation(steps: &[&Step]) -> Option<Found> {
    let found =
        |ms, evidence| Found { cause: CauseId::Saturation, kind: StageKind::Queue, ms, evidence };
    if let Some(congestion) = Congestion::find(steps) {
        let evidence = Evidence::Congested(congestion.describe());
        return congestion.is_saturation().then(|| found(congestion.queue_ms(), evidence));
    }
    // Some servers time no queue, and only say how many are in it.
    let all = Sums::of(steps.iter().copied());
    let (waiting, running) = (all.waiting_ms / 1000.0 / all.seconds, peak(steps, Gauge::Running)?);
    let served =
        if all.requests > 0.0 { all.requests } else { peak(steps, Gauge::Waiting)? + running };
    let evidence = Evidence::Waiting { mean: waiting, most_running: running };
    (all.queue_ms == 0.0 && all.preemptions == 0.0 && waiting >= running.max(1.0))
        .then(|| found(all.waiting_ms / served, evidence))
}

/// A preempted request is counted as waiting, but its wait is not booked as queue time.
fn kv_preemption(steps: &[&Step]) -> Option<Found> {
    let all = Sums::of(steps.iter().copied());
    let recomputed = all.preemptions * all.each(all.prefill_ms);
    let lost = (all.waiting_ms - all.queue_ms).max(0.0) + recomputed;
    let evidence = Evidence::PreemptionsAlone {
        preemptions: all.preemptions.round() as u64,
        requests: all.requests.round() as u64,
        kv_usage: peak(steps, Gauge::KvUsage),
    };
    let is_common = all.preemptions >= (MIN_PREEMPTED_SHARE * all.requests).max(1.0);
    is_common.then(|| Found {
        cause: CauseId::KvPreemption,
        kind: StageKind::Decode,
        ms: all.each(lost),
        evidence,
    })
}

fn fall_in_hits(steps: &[&Step], work: StageKind) -> Option<Found> {
    const MAX_SPLITS: usize = 40;
    let hit_rate = |sums: &Sums| sums.cache_hits / sums.cache_lookups.max(1.0);
    let splits = (1..steps.len()).step_by(steps.len().div_ceil(MAX_SPLITS).max(1));
    let sides = splits
        .map(|at| (at, [&steps[..at], &steps[at..]].map(|side| Sums::of(side.iter().copied()))));
    let sides = sides.filter(|(_, sides)| {
        sides.iter().all(|side| side.requests >= MIN_REQUESTS && side.cache_lookups > 0.0)
    });
    let fall = |[before, after]: &[Sums; 2]| hit_rate(before) - hit_rate(after);
    let clarity = |sides: &[Sums; 2]| fall(sides) * (sides[0].requests * sides[1].requests).sqrt();
    let (at, sides) = sides.max_by(|a, b| clarity(&a.1).total_cmp(&clarity(&b.1)))?;
    let is_prefix = sides[0].prefill_ms > 0.0;
    let [before, after] =
        sides.map(|side| side.each(if is_prefix { side.prefill_ms } else { side.work_ms }));
    let evidence = Evidence::HitsFell {
        rates: sides.each_ref().map(hit_rate),
        at: steps[at - 1].to,
        times: [before, after],
        is_of_prompt: is_prefix,
    };
    let kind = if is_prefix { StageKind::Prefill } else { work };
    (fall(&sides) >= MIN_FALL_IN_HIT_RATE && after >= MIN_SLOWDOWN * before).then_some(Found {
        cause: CauseId::CacheMiss,
        kind,
        ms: after - before,
        evidence,
    })
}

fn gpu_throttle(study: &Study, steps: &[&Step], work: StageKind) -> Option<Found> {
    let gpus = Gpu::all(&study.recording);
    let is_throttled = |step: &Step| {
        gpus.iter().any(|gpu| gpu.at(step.middle()).is_some_and(|sample| sample.is_throttled))
    };
    slower_while(CauseId::GpuThrottle, Sums::split(steps, is_throttled), work)
}

fn cpu_throttle(study: &Study, steps: &[&Step], work: StageKind) -> Option<Found> {
    let is_container = |track: &&Track| {
        track.keys.iter().any(|key| {
            matches!(key.0, Signal::Counter(Counter::CpuThrottledPeriods | Counter::CpuThrottledMs))
        })
    };
    let containers: Vec<&Track> = study.counters.tracks.iter().filter(is_container).collect();
    let is_throttled = |step: &Step| {
        let then = containers.iter().filter_map(|track| {
            track.steps.get(track.steps.partition_point(|own| own.to < step.middle()))
        });
        then.filter(|own| own.from.is_some_and(|from| from <= step.middle()))
            .any(|own| own.throttled_share() >= THROTTLED_SHARE)
    };
    slower_while(CauseId::CpuThrottle, Sums::split(steps, is_throttled), work)
}

fn slower_while(cause: CauseId, [during, otherwise]: [Sums; 2], kind: StageKind) -> Option<Found> {
    let [slow, usual] = [during, otherwise].map(|sums| sums.each(sums.work_ms));
    let share = during.seconds / (during.seconds + otherwise.seconds);
    let evidence = Evidence::SlowerWhileThrottled {
        is_gpu: cause == CauseId::GpuThrottle,
        share,
        time: slow,
        usual,
    };
    let is_clear = during.requests.min(otherwise.requests) >= MIN_REQUESTS
        && during.slowdown_from(&otherwise) >= MIN_SLOWDOWN;
    is_clear.then_some(Found { cause, kind, ms: slow - usual, evidence })
}

/// The one that is slowest at the same work, or else the one that gets more than it can serve.
fn replica(scope: &Scope, work: StageKind) -> Option<Found> {
    let mut replicas = BTreeMap::<&str, Vec<&Step>>::new();
    for track in &scope.tracks {
        let name = ["pod", "instance", "target"]
            .iter()
            .find_map(|key| track.label(key))
            .unwrap_or_default();
        replicas.entry(name).or_default().extend(
            track.steps.iter().filter(|step| (scope.from..scope.to).contains(&step.middle())),
        );
    }
    let against_the_rest = |(&name, steps): (&&str, &Vec<&Step>)| {
        let others = replicas
            .iter()
            .filter(|(other, _)| **other != name)
            .flat_map(|(_, steps)| steps.iter().copied());
        let (own, rest) = (Sums::of(steps.iter().copied()), Sums::of(others));
        let [(ran, queued), (others_ran, others_queued)] =
            [own, rest].map(|sums| (sums.each(sums.work_ms), sums.each(sums.queue_ms)));
        let is_busier = own.rate() >= 1.5 * rest.rate();
        if own.requests.min(rest.requests) < MIN_REQUESTS {
            None
        } else if own.slowdown_from(&rest) >= MIN_REPLICA_SLOWDOWN && !is_busier {
            let evidence =
                Evidence::SlowReplica { replica: name.to_owned(), time: ran, usual: others_ran };
            Some(Found {
                cause: CauseId::SlowInstance,
                kind: work,
                ms: ran - others_ran + (queued - others_queued).max(0.0),
                evidence,
            })
        } else if is_busier && queued >= 2.0 * others_queued && queued >= 0.5 * ran {
            let evidence = Evidence::Uneven {
                replica: name.to_owned(),
                rates: [own.rate(), rest.rate()],
                queued: [queued, others_queued],
            };
            Some(Found {
                cause: CauseId::Saturation,
                kind: StageKind::Queue,
                ms: queued - others_queued,
                evidence,
            })
        } else {
            None
        }
    };
    replicas.iter().filter_map(against_the_rest).max_by(|a, b| a.ms.total_cmp(&b.ms))
}
