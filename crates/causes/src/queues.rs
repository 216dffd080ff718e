//! What a wait behind others is a wait for. That follows from how many go on at once, and from what
//! they do meanwhile. Where two readings remain, the name of the wait chooses.

use std::sync::Arc;

use tailsight_analysis::activity::{Visit, WaitPlace};
use tailsight_analysis::traces::Store;
use tailsight_model::stage_names::words;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::CauseId::{self, LockWait, PoolWait, Saturation};

use crate::case::{Case, Claims, Item, Part};

/// The share of their time for which workers are busy.
const MODERATE: f64 = 0.6;

/// The open waits that are of one cause.
pub(crate) struct Waits<'a> {
    pub claims: Claims,
    /// The largest.
    pub item: &'a Item,
    pub visit: &'a Visit,
    pub also_fits: Option<CauseId>,
}

pub(crate) fn waits<'a>(
    case: &'a Case,
    cause: CauseId,
    counts: impl Fn(&Item) -> bool,
) -> Option<Waits<'a>> {
    let mut claims =
        case.claim(|item| reading(case, item).is_some_and(|it| it.0 == cause) && counts(item));
    let item =
        claims.iter().map(|it| case.item(it.0)).max_by(|a, b| a.worth.total_cmp(&b.worth))?;
    // A worker that is free for a moment in a long queue is only slow to take the next job.
    let station = &behind(item)?.station;
    let is_hand_over = |it: &Item| matches!(&it.part, Part::Idle(visit) if Arc::ptr_eq(&visit.station, station) && !station.is_batched());
    let idle = case.claim(is_hand_over);
    if case.worth(&idle) < 0.4 * case.worth(&claims) {
        claims.extend(idle);
    }
    Some(Waits { item, visit: behind(item)?, also_fits: reading(case, item)?.1, claims })
}

pub(crate) fn behind(item: &Item) -> Option<&Visit> {
    match &item.part {
        Part::Backlog(visit, _) | Part::Behind { job: visit, .. } => Some(visit),
        _ => None,
    }
}

/// With the other cause that would fit.
pub(crate) fn reading(case: &Case, item: &Item) -> Option<(CauseId, Option<CauseId>)> {
    let station = &behind(item)?.station;
    let stage = &case.attribution.profile.catalog()[item.booked_to];
    let is_gap = case.is_gap(item.booked_to);
    let place = station
        .inferred
        .map_or(if is_gap { WaitPlace::Gap } else { WaitPlace::OwnSpan }, |it| it.place);
    let holds_calls = station
        .inferred
        .map_or(matches!(station.kind, StageKind::Downstream | StageKind::FeatureFetch), |it| {
            it.holds_calls
        });
    let (is_model, is_single) = (station.kind.class() == TimeClass::Model, station.workers == 1);
    let named = if is_gap { None } else { named_like(case.name(item.booked_to)) };
    let is_stated = stage.role.is_some() || (stage.kind == StageKind::Queue && named.is_none());
    let either = |usual: CauseId, other: CauseId| match named == Some(other) {
        true => (other, Some(usual)),
        false => (usual, named.is_none().then_some(other).filter(|_| !is_stated)),
    };
    let is_database = case.study.store_of(station.jobs[0].first) == Some(Store::Database);
    Some(match place {
        _ if station.is_continuous() || station.is_batched() => (Saturation, None),
        // The callee's threads, or the caller's connections.
        WaitPlace::BeforeCallee if !is_single && station.inferred?.processes == 1 => {
            (PoolWait, Some(Saturation))
        }
        WaitPlace::BeforeCallee => (Saturation, None),
        WaitPlace::Inside if holds_calls && is_single && !is_database => {
            either(Saturation, PoolWait)
        }
        WaitPlace::Inside if holds_calls && !is_single => (PoolWait, Some(Saturation)),
        _ if holds_calls && is_single => either(LockWait, PoolWait),
        _ if holds_calls => (PoolWait, None),
        _ if is_single && named == Some(PoolWait) => either(Saturation, PoolWait),
        WaitPlace::Gap if is_single => (Saturation, None),
        _ if is_single => either(Saturation, LockWait),
        WaitPlace::Gap if !is_model => either(PoolWait, Saturation),
        _ => either(Saturation, PoolWait),
    })
}

pub(crate) fn named_like(name: &str) -> Option<CauseId> {
    const POOLS: [&str; 10] = [
        "pool",
        "threadpool",
        "acquire",
        "checkout",
        "semaphore",
        "thread",
        "executor",
        "conn",
        "connection",
        "permit",
    ];
    let words = words(name);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    match () {
        _ if has(&["lock", "mutex"]) => Some(LockWait),
        _ => (has(&POOLS) && !has(&["queue"])).then_some(PoolWait),
    }
}

impl Waits<'_> {
    /// What random arrivals bring about at moderate load, in a tail no longer than any service's.
    pub(crate) fn is_ordinary(&self, case: &Case) -> bool {
        case.is_ordinary(&self.claims) && self.busy() < MODERATE && !self.is_bursty(case)
    }

    pub(crate) fn busy(&self) -> f64 {
        self.visit.station.overall_busy_share()
    }

    /// Whether the queue was far longer than random arrivals would make it at this load: with those,
    /// the chance of finding n in front falls as the load to the power of n.
    pub(crate) fn is_bursty(&self, case: &Case) -> bool {
        let ahead = self.waited(case) * self.visit.station.workers as f64
            / self.visit.execution().normal.max(1) as f64;
        ahead > 1.5 * 0.005_f64.log(self.busy().min(0.99))
    }

    pub(crate) fn waited(&self, case: &Case) -> f64 {
        case.median_of(&self.claims, |it| Some(it.waited))
    }
}
