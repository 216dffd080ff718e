//! Requests waited for a thread or a connection, of which there is a fixed number.

use tailsight_model::stage_names::words;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::number::count;

use super::case::{Case, Item, Part};
use super::{BOTH, Cause, Claims, Evidence, Verdict};
use crate::activity::Visit;

pub(super) const CAUSE: Cause = Cause {
    name: "pool_wait",
    scopes: BOTH,
    remedy: "Enlarge the pool, if what lies behind it can take more, or hold each thread or connection for less time.",
    examine,
};

const POOL_WORDS: &[&str] = &[
    "pool",
    "threadpool",
    "acquire",
    "checkout",
    "semaphore",
    "thread",
    "executor",
    "conn",
    "connection",
    "lock",
    "permit",
];

fn examine(case: &Case) -> Verdict {
    let is_named = |item: &Item| {
        case.kind(item.booked_to) != StageKind::Unobserved
            && words(case.name(item.booked_to))
                .iter()
                .any(|word| POOL_WORDS.contains(&word.as_str()))
    };
    let is_pool = |item: &Item, visit: &Visit| {
        let is_hidden = case.kind(item.booked_to) == StageKind::Unobserved;
        let is_call = matches!(visit.station.kind, StageKind::Downstream | StageKind::FeatureFetch);
        is_named(item) || is_call || (is_hidden && visit.station.kind.class() != TimeClass::Model)
    };
    let mut ceiling = None;
    let mut claims = Claims::new();
    for (idx, item) in case.open_items() {
        match &item.part {
            Part::Backlog(visit, _) | Part::Behind { job: visit, .. } if is_pool(item, visit) => {
                ceiling = ceiling.max(Some(visit.station.workers))
            }
            Part::Own | Part::Idle(_)
                if is_named(item)
                    && case.kind(item.stage).class() != TimeClass::Model
                    && !case.is_call(item) => {}
            _ => continue,
        }
        claims.push((idx, 1.0));
    }
    if claims.is_empty() {
        return Verdict::Irrelevant;
    }
    let stage = claims
        .iter()
        .map(|&(idx, _)| case.item(idx))
        .max_by(|a, b| a.worth.total_cmp(&b.worth))
        .map_or("", |item| case.name(item.booked_to));
    // A pool that opens a connection whenever all are busy looks full, but no release ends the wait.
    let waited = |was_released: bool| {
        let is_such = |&(idx, _): &(usize, f64)| match &case.item(idx).part {
            Part::Backlog(_, charge) => charge.ends_at_release == was_released,
            Part::Idle(_) => !was_released,
            _ => false,
        };
        case.worth(&claims.iter().copied().filter(is_such).collect())
    };
    let summary = match ceiling.filter(|_| waited(true) >= waited(false)) {
        Some(ceiling) => format!(
            "{} waited ({stage}) while the calls in progress stood at a ceiling of {}.",
            case.how_many(&claims),
            count(ceiling as u64)
        ),
        None => format!("{} waited in {stage}.", case.how_many(&claims)),
    };
    Verdict::explains(Evidence::Direct, claims, summary)
}
