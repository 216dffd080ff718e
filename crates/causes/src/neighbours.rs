//! The slow requests ran beside a long request of another kind. How they ended says what they
//! shared with it.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_analysis::intervals::merge;
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::Store;
use tailsight_model::{Nanos, SpanIdx, Sym};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Claims, Item, Part, Row, View};
use crate::contrast::Contrast;
use crate::verdict::{Cause, Holder, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::LockWait, Rank::Shape, examine);

/// Of meeting that many of them with no link.
const MAX_CHANCE: f64 = 0.02;

fn examine(case: &Case) -> Verdict {
    let views = case.open_views().filter(|_| case.has_clock());
    views.take(2).find_map(|view| beside(case, view)).unwrap_or(Verdict::Silent)
}

fn beside(case: &Case, view: &View) -> Option<Verdict> {
    let (study, spans) = (case.study, &case.study.recording.spans);
    let items = Vec::from_iter(
        case.items_in(view).map(|it| it.1).filter(|it| matches!(it.part, Part::Own)),
    );
    let times = |span: SpanIdx| (spans.start[span as usize], spans.end[span as usize]);
    let overlap =
        |row: &Row, (from, to): (Nanos, Nanos)| (row.end.min(to) - row.start.max(from)) as f64;
    let own = BTreeSet::from_iter(
        items.iter().flat_map(|it| &case.subject(it).nodes).map(|it| study.folded_name(it.span)),
    );
    let near = case.spans_during(items.iter().map(|it| (it.row.start, it.row.end)));
    let others = Vec::from_iter(near.filter(|&it| {
        study.is_entry(it)
            && !own.contains(&study.folded_name(it))
            && spans.first_attribute(it, &study.keys.not_a_request).is_none()
    }));
    let mut by_name = BTreeMap::<Sym, (f64, Vec<SpanIdx>)>::new();
    for item in &items {
        let length = (item.row.end - item.row.start) as f64;
        // One that is long only now and then may be a victim itself.
        let is_suspect = |&&it: &&SpanIdx| {
            overlap(&item.row, times(it)) >= 0.5 * length
                && case.usual_length(it) >= 0.4 * item.excess
        };
        for (name, &span) in BTreeMap::from_iter(
            others.iter().filter(is_suspect).map(|it| (study.folded_name(*it), it)),
        ) {
            let (worth, met) = by_name.entry(name).or_default();
            *worth += item.worth;
            met.push(span);
        }
    }
    let (tried, whole) = (by_name.len(), items.iter().map(|it| it.worth).sum::<f64>());
    // A request and the callee that it waits for overlap alike. The callee is nearer to the work.
    let nearness = |it: &(f64, Vec<SpanIdx>)| {
        it.0 * if study.process_of(it.1[0]) == study.process_of(items[0].row.span) {
            1.1
        } else {
            1.0
        }
    };
    let (_, met) = by_name
        .into_values()
        .filter(|it| it.0 >= 0.5 * whole)
        .max_by(|a, b| nearness(a).total_cmp(&nearness(b)))?;
    let met = BTreeSet::from_iter(met);
    let example = *met.first()?;
    let mut runs = Vec::from_iter(study.spans_named_like(example).map(times));
    merge(&mut runs);
    let run_of = |row: &Row| {
        runs.get(runs.partition_point(|run| run.1 <= row.start)).filter(|run| run.0 < row.end)
    };
    let contrast = Contrast::new(case, view, |row| Some(run_of(row).is_some()));
    if !contrast.table.is_telling(tried) || contrast.met_share.powi(met.len() as i32) > MAX_CHANCE {
        return None;
    }
    let slowed = Vec::from_iter(
        view.rows
            .iter()
            .filter(|it| it.time > view.median.midpoint(view.slow_from))
            .filter_map(|it| Some((it, run_of(it)?))),
    );
    let is_held =
        median(slowed.iter().map(|(row, run)| (run.1 - row.end) as f64 / (run.1 - run.0) as f64))
            <= 0.1;
    let claims = case.claim_slow(|it| run_of(&it.row).is_some());
    let (cause, also_fits) = mechanism(case, items[0], example, is_held, &claims);
    let holder = |&span: &SpanIdx| Holder {
        span,
        held: spans.duration(span),
        victims: slowed.iter().filter(|it| overlap(it.0, times(span)) > 0.0).count(),
    };
    let evidence = Evidence::Beside {
        endpoint: case.endpoint_of(example),
        length: ms(case.usual_length(example)),
        is_held,
        effect: contrast.effect(case),
    };
    let strength = if is_held { Strength::Direct } else { Strength::Correlated };
    Some(
        Verdict::explains(strength, claims, evidence)
            .for_cause(cause)
            .or(also_fits)
            .held_by(met.iter().map(holder).collect()),
    )
}

fn mechanism(
    case: &Case,
    item: &Item,
    other: SpanIdx,
    is_held: bool,
    claims: &Claims,
) -> (CauseId, Option<CauseId>) {
    use CauseId::*;
    let (study, spans, span) = (case.study, &case.study.recording.spans, item.row.span);
    let computes =
        study.share_in_calls(other, spans.start[other as usize], spans.end[other as usize]) < 0.5;
    let is_here = study.process_of(other) == study.process_of(span);
    let is_call = study.is_call(span) && !(computes && is_here);
    let in_one_stage = case.worth(&case.in_stage(claims, item.stage)) >= 0.8 * case.worth(claims);
    match (is_held, is_call) {
        (true, true) if study.store_of(span) == Some(Store::Database) => (LockWait, None),
        (true, true) => (HeadOfLine, None),
        (false, true) => (SlowDependency, None),
        (true, false) if in_one_stage && !study.is_call(span) => (LockWait, Some(HeadOfLine)),
        _ if is_here && study.has_one_interpreter(span) => (BlockedProcess, Some(CpuContention)),
        _ => (CpuContention, is_here.then_some(BlockedProcess)),
    }
}
