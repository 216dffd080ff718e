//! Requests waited for a thread or a connection, of which there is a fixed number.

use tailsight_analysis::activity::Visit;
use tailsight_model::stage_names::words;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::{CauseId, Evidence, Strength};

use super::case::{Case, Item, Part};
use super::{BOTH, Cause, Claims, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::PoolWait, scopes: BOTH, examine };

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
    let ceiling = ceiling.filter(|_| waited(true) >= waited(false)).map(|it| it as u64);
    let evidence = Evidence::Pool { stage: stage.to_owned(), ceiling };
    Verdict::explains(Strength::Direct, claims, evidence)
}
