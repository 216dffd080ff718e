//! A server that times nothing still shows a model's loading: it starts a process for the model,
//! and the reply begins only when that is ready.

use std::collections::BTreeSet;

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::signals::{Gauge, Signal};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, StageKind};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Claims, Item, Row, View};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::ColdStart, Rank::Event, examine);

/// The kernel rounds a start down to its tick.
const TICK: Nanos = 10 * MILLISECOND;
/// Of the extra wait, so much must come after the start. The rest may go to stopping another model.
const MIN_SHARE_AFTER: f64 = 0.3;

fn examine(case: &Case) -> Verdict {
    let Some(service) = crate::threads::service(case.study) else { return Verdict::Silent };
    let levels = service.steps.iter().flat_map(|step| &step.levels);
    let levels = levels.filter(|(key, _)| key.0 == Signal::Gauge(Gauge::NewestProcess));
    let starts = BTreeSet::from_iter(levels.map(|(_, [_, ms])| (ms * 1e6) as Nanos + TICK));
    let is_wait = |view: &&View| case.kind(view.stage) == StageKind::Unobserved;
    let mut waits = case.open_views().filter(is_wait);
    waits.find_map(|view| during(case, view, &starts)).unwrap_or(Verdict::Silent)
}

fn during(case: &Case, view: &View, starts: &BTreeSet<Nanos>) -> Option<Verdict> {
    let start_in = |row: &Row| starts.range(row.start..=row.end.max(row.start)).next().copied();
    let has_model =
        |row: &Row| case.study.nearby_attribute(row.span, &case.study.keys.model).is_some();
    let is_load = |row: &&Row| {
        let after = start_in(row).map_or(0.0, |start| (row.end - start) as f64);
        view.is_slow(row) && has_model(row) && after >= MIN_SHARE_AFTER * (row.time - view.median)
    };
    // A server that starts a process for quick requests too has other reasons to.
    let loads = Vec::from_iter(view.rows.iter().filter(is_load));
    let in_quick = view.rows.iter().filter(|row| row.time < 2.0 * view.median).filter_map(start_in);
    if loads.is_empty() || in_quick.count() > loads.len() / 2 {
        return None;
    }
    // The model was ready when the first of those that waited for it got an answer.
    let ready = |load: &Row| {
        let together = loads.iter().filter(|other| start_in(other) == start_in(load));
        together.map(|other| other.end).min().unwrap_or(load.end)
    };
    let claim = |(idx, item): (usize, &Item)| {
        let overlaps =
            loads.iter().map(|load| item.row.end.min(ready(load)) - item.row.start.max(load.start));
        let waited = overlaps.max().filter(|waited| *waited > 0 && item.stage == view.stage)?;
        Some((idx, (waited as f64 / item.excess).min(1.0)))
    };
    let claims: Claims = case.open_items().filter_map(claim).collect();
    let evidence = Evidence::NewProcess {
        stage: case.named(view.stage),
        time: ms(case.time_in(&claims, view.stage)),
        usual: ms(view.median),
    };
    Some(Verdict::explains(Strength::Counters, claims, evidence))
}
