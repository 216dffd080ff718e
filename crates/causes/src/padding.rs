//! Short inputs shared a batch with a much longer one, and were padded to its length.

use tailsight_analysis::activity::{Execution, LONG_INPUT, Visit, are_packed};
use tailsight_analysis::summary::executions_in_range;
use tailsight_report::{CauseId, Evidence, Need, Scope, Strength};

use crate::case::{Case, Item, Part, Row};
use crate::contrast::Contrasts;
use crate::lengths::{Curve, Side};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::Padding, Rank::Event, examine).also_typical();

/// A batch with less padding than this is slow for its longest member's sake alone.
const MIN_PADDING_SHARE: f64 = 0.25;
const PACKED: &str = "a batch costs by the sum of its tokens, not by its longest input";

fn examine(case: &Case) -> Verdict {
    // Batches show which stage is the model, whatever it is called.
    let is_batch = |item: &Item| {
        case.is_model(item.stage)
            || (!case.is_call(item) && case.visit(item).is_some_and(|it| it.station.is_batched()))
    };
    let items = || {
        case.open_items()
            .filter(|(_, item)| matches!(item.part, Part::Behind { .. }) || is_batch(item))
    };
    if case.worth(&items().map(|it| (it.0, 1.0)).collect()) < 0.03 * case.whole() {
        return Verdict::Silent;
    }
    let visits: Vec<(usize, &Item, Visit)> =
        items().filter_map(|(idx, item)| Some((idx, item, case.visit(item)?))).collect();
    if case.is_sampled || visits.iter().any(|(_, _, visit)| visit.station.has_missing_members) {
        return from_stated_batches(case).unwrap_or(Verdict::NotChecked(Need::EveryRequest));
    }
    let Some((_, _, batched)) = visits.iter().find(|(_, _, visit)| visit.station.is_batched())
    else {
        let may_hide_batches = visits
            .iter()
            .any(|(_, _, visit)| visit.station.workers > 1 && visit.station.wait.is_empty());
        return match may_hide_batches || !case.has_clock() {
            true => Verdict::NotChecked(Need::BatchId),
            false => case.rule_out_if_most(
                &visits.iter().map(|it| (it.0, 1.0)).collect(),
                "no requests were seen to share a batch",
            ),
        };
    };
    let station = &batched.station;
    if station.median_length == 0.0 {
        return Verdict::NotChecked(Need::InputLengths);
    }
    if station.is_packed() {
        return Verdict::ruled_out(PACKED);
    }
    let padded = || visits.iter().filter(|(_, _, visit)| is_padded(case, visit));
    let claims: Vec<_> = padded()
        .map(|(idx, item, visit)| {
            (*idx, share(case, item, visit.execution(), visit.station.jobs[visit.job].length))
        })
        .collect();
    if claims.is_empty() {
        let alike = visits.iter().filter(|it| it.2.execution().padding_share() < MIN_PADDING_SHARE);
        return case.rule_out_if_most(
            &alike.map(|it| (it.0, 1.0)).collect(),
            "the slow requests' batches held inputs of like length",
        );
    }
    let longest = tailsight_analysis::stats::median(
        padded().map(|(_, _, visit)| f64::from(visit.execution().longest)),
    );
    let is_behind = padded().any(|(_, item, _)| item.booked_to != item.stage);
    let executions = executions_in_range(case.study, case.group, station);
    let computed: f64 = executions.iter().map(|execution| execution.padded_tokens()).sum();
    let tokens: f64 = executions.iter().map(|execution| f64::from(execution.tokens)).sum();
    let evidence = Evidence::Padding {
        usual: station.median_length.into(),
        longest,
        is_behind,
        share: Some(1.0 - tokens / computed.max(1.0)),
    };
    Verdict::explains(Strength::Direct, claims, evidence)
}

/// A sample lacks the batch-mates, but a span may state its batch's lengths. Who waited behind such
/// a batch stays unknown, so padding cannot be ruled out this way.
fn from_stated_batches(case: &Case) -> Option<Verdict> {
    let batch = |row: &Row| Execution::stated_by(case.study, row.span);
    let view = (case.open_views().filter(|_| case.scope == Scope::Tail)).find(|view| {
        case.is_model(view.stage) && view.rows.iter().any(|row| batch(row).is_some())
    })?;
    if are_packed(&view.rows.iter().filter_map(batch).collect::<Vec<_>>()) {
        return Some(Verdict::ruled_out(PACKED));
    }
    let usual_length = Curve::new(case, view, Side::Input, |_| true)?.usual_length;
    let has_long_input = |row: &Row| Some(batch(row)?.longest >= LONG_INPUT * usual_length as f32);
    let padded = |(idx, _)| {
        let item = case.item(idx);
        let batch = batch(&item.row).filter(|batch| batch.padding_share() >= MIN_PADDING_SHARE)?;
        let length = case.study.input_length(item.row.span)? as f32;
        Some((idx, share(case, item, &batch, length)))
    };
    let slow = Contrasts::telling(case, [view].into_iter(), has_long_input).claims();
    let claims: Vec<_> = slow.into_iter().filter_map(padded).collect();
    let longest = case.median_of(&claims, |item| Some(batch(&item.row)?.longest.into()));
    let evidence =
        Evidence::Padding { usual: usual_length, longest, is_behind: false, share: None };
    (!claims.is_empty()).then(|| Verdict::explains(Strength::Direct, claims, evidence))
}

fn is_padded(case: &Case, visit: &Visit) -> bool {
    let (station, execution) = (&visit.station, visit.execution());
    let stands_out = station.has_long_input(execution) && station.is_slow(execution);
    execution.padding_share() >= MIN_PADDING_SHARE
        && (stands_out || (case.scope == Scope::Typical && station.cost_follows_padding()))
}

/// The long input would have been slow alone too; only the padding's part of its batch is claimed.
fn share(case: &Case, item: &Item, execution: &Execution, length: f32) -> f64 {
    let is_the_long_one = length * 2.0 > execution.longest;
    match item.part {
        Part::Own if is_the_long_one || case.scope == Scope::Typical => {
            execution.padding_share() * execution.duration() as f64 / item.excess
        }
        _ => 1.0,
    }
}
