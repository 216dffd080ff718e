//! The time went where no span looks.

use tailsight_analysis::path::Place;
use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_analysis::traces::Seen;
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use super::case::Case;
use super::{BOTH, Cause, Claims, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::Untraced, scopes: BOTH, examine };

fn examine(case: &Case) -> Verdict {
    let gaps = case.slow_items().filter(|(_, item)| {
        case.kind(item.stage) == StageKind::Unobserved && item.stage == item.booked_to
    });
    let claims: Claims = gaps.map(|(idx, _)| (idx, 1.0)).collect();
    if claims.is_empty() {
        return Verdict::Irrelevant;
    }
    if case.group.seen == Seen::ClientOnly {
        return Verdict::NotChecked(Need::ServerTracesOfThese);
    }
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(
            claims,
            "the unobserved time varies no more than any stage does".to_owned(),
        );
    }
    let stage = case.main_stage(&claims);
    let described = &case.attribution.profile.catalog()[stage];
    let spent = case.median_of(&claims, |item| (item.stage == stage).then_some(item.row.time));
    let basis = described.role.map(|role| role.basis);
    let evidence = Evidence::Untraced { stage: case.named(stage), time: ms(spent), basis };
    let next_step = match described.place {
        Place::Around(_) => Measurement::Connection,
        Place::Gap { .. } => Measurement::MissingSpan,
        Place::Span { .. } => Measurement::Profile,
    };
    Verdict::explains(Strength::Direct, claims, evidence).then(NextStep::Measure(next_step))
}
