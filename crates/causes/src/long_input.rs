//! The slow requests were themselves long, in input or in output.

use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use crate::case::{Case, Claims, Item, Part, View};
use crate::lengths::{Curve, Side, curves};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::LongInput, Rank::Work, examine).everyday();

const MIN_LENGTH_FACTOR: f64 = 1.25;
/// The tail picks the unlucky among the long, so this much beyond the expected time is still theirs.
const NOISE: f64 = 1.4;

fn examine(case: &Case) -> Verdict {
    let views: Vec<&View> = case
        .open_views()
        .filter(|view| {
            !matches!(case.kind(view.stage), StageKind::Queue | StageKind::BatchAssembly)
        })
        .collect();
    let explained: Vec<(&View, Curve, Claims)> = views
        .iter()
        .filter_map(|view| {
            let by_side = curves(case, view, |_| true)
                .into_iter()
                .map(|curve| (claims(case, view, &curve), curve));
            // Of two that fit alike, the last wins, and that should be a token count.
            let (claims, curve) =
                by_side.rev().max_by(|a, b| case.worth(&a.0).total_cmp(&case.worth(&b.0)))?;
            Some((*view, curve, claims))
        })
        .collect();
    let Some((view, curve, main)) =
        explained.iter().max_by(|a, b| case.worth(&a.2).total_cmp(&case.worth(&b.2)))
    else {
        let is_work = views.iter().any(|view| case.is_work(view.stage));
        return if is_work { Verdict::NotChecked(Need::InputLengths) } else { Verdict::Silent };
    };
    if main.is_empty() {
        // Another size may matter more to any stage but the model.
        let is_short = |item: &Item| {
            case.is_model(item.stage)
                && curve
                    .side
                    .length(case, &item.row)
                    .is_some_and(|it| it < MIN_LENGTH_FACTOR * curve.usual_length)
        };
        return case.rule_out_if_most(
            &case.claim_slow(is_short),
            "the slow requests were no longer than others",
        );
    }
    let claims: Claims =
        explained.iter().flat_map(|(_, _, claims)| claims.iter().copied()).collect();
    let evidence = Evidence::Length {
        stage: case.named(view.stage),
        unit: curve.side.unit(case),
        length: case.median_of(main, |item| curve.side.length(case, &item.row)),
        usual: curve.usual_length,
    };
    Verdict::explains(Strength::Direct, claims, evidence).then(
        curve.side.class_key().map_or(NextStep::Explain, |key| NextStep::SplitBy(key.to_owned())),
    )
}

/// Those who waited behind a long request are left to `head_of_line`.
fn claims(case: &Case, view: &View, curve: &Curve) -> Claims {
    let is_small = case.group.requests.len() < MIN_REQUESTS_FOR_INTERVALS;
    // With few requests no curve can be fitted; but these stages are known to cost by the token.
    let is_by_token = match case.kind(view.stage) {
        StageKind::Decode | StageKind::Detokenize => curve.side == Side::Output,
        StageKind::Prefill | StageKind::Tokenize | StageKind::Compute => curve.side == Side::Input,
        _ => false,
    };
    if !(if is_small { is_by_token } else { curve.long_from(case, view).is_some() }) {
        return Vec::new();
    }
    let share = |item: &Item| {
        let length = curve
            .side
            .length(case, &item.row)
            .filter(|&length| length >= MIN_LENGTH_FACTOR * curve.usual_length)?;
        let expected = if is_small {
            curve.usual_time * length / curve.usual_length
        } else {
            curve.expected(&item.row, length)
        };
        let explained = (expected - curve.usual_time) / item.excess;
        Some(if NOISE * expected >= item.row.time && explained >= 0.4 { 1.0 } else { explained })
            .filter(|&share| share > 0.0)
    };
    let own = case
        .items_in(view)
        .filter(|(_, item)| matches!(item.part, Part::Own) || case.is_behind_itself(item));
    own.filter_map(|(idx, item)| Some((idx, share(item)?))).collect()
}
