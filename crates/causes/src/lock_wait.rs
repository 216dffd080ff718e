//! Requests waited for the one holder of a lock, which may not be traced itself.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_analysis::traces::Store;
use tailsight_model::{Nanos, SpanIdx, StageKind};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Part, View};
use crate::queues::waits;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::LockWait, Rank::Waiting, examine).also_typical();

/// A delay keeps requests as far apart as they came. A release brings them within this share of that.
const MAX_SPREAD: f64 = 0.4;
const MIN_FELLOWS: usize = 3;

fn examine(case: &Case) -> Verdict {
    match waits(case, CauseId::LockWait, |_| true) {
        Some(waits) if case.worth(&waits.claims) >= 0.1 * case.whole() => {
            if waits.is_ordinary(case) {
                return Verdict::Ordinary(waits.claims);
            }
            let evidence = Evidence::Lock {
                stage: case.named(waits.item.booked_to),
                waited: ms(waits.waited(case)),
            };
            Verdict::explains(Strength::Direct, waits.claims, evidence).or(waits.also_fits)
        }
        _ => case
            .open_views()
            .filter(|_| case.has_clock() && case.is_tail())
            .find_map(|it| released(case, it))
            .unwrap_or(Verdict::Silent),
    }
}

/// The slow ones ended together, whenever they had begun.
fn released(case: &Case, view: &View) -> Option<Verdict> {
    let study = case.study;
    let items = Vec::from_iter(case.items_in(view).filter(|it| matches!(it.1.part, Part::Own)));
    let &(_, main) = items.iter().max_by(|a, b| a.1.worth.total_cmp(&b.1.worth))?;
    let (site, span) = (case.site(main)?, main.row.span);
    // Anything may hold up a whole request, a queue, or the streams of one engine.
    let is_place = case.subject(main).nodes.len() > 1
        && case.attribution.profile.catalog()[view.stage].role.is_none()
        && !matches!(
            case.kind(view.stage),
            StageKind::Queue | StageKind::BatchAssembly | StageKind::Prefill | StageKind::Decode
        )
        && !(case.is_gap(view.stage) && study.is_call(span))
        && study.store_of(span) != Some(Store::KeyValue);
    let like = study.spans_named_like(site.span).filter(|_| is_place);
    let mut all: Vec<((Nanos, Nanos), SpanIdx)> =
        like.map(|it| (site.at(it).times(study), it)).collect();
    all.sort_unstable_by_key(|it| it.0.1);
    let together =
        all.windows(2).filter(|it| it[1].0.1 - it[0].0.1 <= (view.median / 100.0) as Nanos).count();
    if 4 * together >= all.len() {
        return None;
    }
    let rate = all.len() as f64 / case.group.watched(study)? as f64;

    let (mut claims, mut fellows_seen, mut with_fellows, mut passed) = (Vec::new(), 0, 0.0, 0);
    for &(idx, item) in &items {
        let (from, to) = case.site(item)?.times(study);
        let near = &all[all.partition_point(|it| it.0.1 <= from)
            ..all.partition_point(|it| it.0.1 <= 2 * to - from)];
        let is_slow = |(start, end): (Nanos, Nanos)| {
            (end - start) as f64 > 2.0 * view.median + 0.15 * item.excess
        };
        let fellows = Vec::from_iter(
            near.iter().map(|it| it.0).filter(|&it| it.0 < to && it != (from, to) && is_slow(it)),
        );
        let apart = |of: fn((Nanos, Nanos)) -> Nanos| {
            fellows.iter().map(|&it| (of(it) - of((from, to))).abs()).sum::<Nanos>() as f64
        };
        // A rush that shares the processor also ends together.
        let is_rush = fellows.len() as f64 > 2.0 * rate * (to - from) as f64 + 4.0;
        if apart(|it| it.1) <= MAX_SPREAD * apart(|it| it.0) && !is_rush {
            claims.push((idx, 1.0));
            fellows_seen += fellows.len();
            with_fellows += if fellows.is_empty() { 0.0 } else { item.worth };
            let is_alike = |other| study.destination_of(other) == study.destination_of(site.span);
            passed += usize::from(
                near.iter()
                    .any(|it| it.0.0 > from && it.0.1 < to - (to - from) / 5 && is_alike(it.1)),
            );
        }
    }
    let others_passed = 2 * passed > claims.len();
    let is_whole_peer = study.is_call(span) && !others_passed;
    if fellows_seen < MIN_FELLOWS
        || with_fellows < 0.5 * items.iter().map(|it| it.1.worth).sum::<f64>()
        || (is_whole_peer && study.store_of(span).is_none())
        || case.is_ordinary(&claims)
    {
        return None;
    }
    let waited = ms(case.median_of(&claims, |it| Some(it.row.time)));
    let evidence = Evidence::Released {
        stage: case.called(main),
        waited,
        usual: ms(view.median),
        others_passed,
    };
    Some(
        Verdict::explains(Strength::Correlated, claims, evidence)
            .or(is_whole_peer.then_some(CauseId::SlowDependency)),
    )
}
