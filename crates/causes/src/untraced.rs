//! The time went where no span looks.

use tailsight_analysis::path::Place;
use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_analysis::traces::Seen;
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use crate::case::Case;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Untraced, Rank::Leftover, examine).also_typical().everyday();

fn examine(case: &Case) -> Verdict {
    let gaps = case.claim_slow(|item| {
        case.kind(item.stage) == StageKind::Unobserved && item.stage == item.booked_to
    });
    let stage = case.main_stage(&gaps);
    let claims = case.in_stage(&gaps, stage);
    if claims.is_empty() {
        return Verdict::Silent;
    }
    if case.group.seen == Seen::ClientOnly {
        return Verdict::NotChecked(Need::ServerTracesOfThese);
    }
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(claims);
    }

    let described = &case.attribution.profile.catalog()[stage];
    let spent = case.time_in(&claims, stage);
    let basis = described.role.map(|role| role.basis);
    let evidence = Evidence::Untraced { stage: case.named(stage), time: ms(spent), basis };
    let next_step = match described.place {
        Place::Around(_) => Measurement::Connection,
        Place::Gap { .. } => Measurement::MissingSpan,
        Place::Span { .. } => Measurement::Profile,
    };
    Verdict::explains(Strength::Located, claims, evidence).then(NextStep::Measure(next_step))
}
