//! What is left: a known stage is slow, for a reason that this data cannot show.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, NextStep, Scope, Strength};

use crate::case::Case;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::Unexplained, Rank::Unknown, examine).also_typical().everyday();

/// With no mechanism to point to, a tail must be this share of the typical request to be more than
/// ordinary jitter.
const MIN_SHARE_OF_TYPICAL: f64 = 0.75;

fn examine(case: &Case) -> Verdict {
    let stage = case.main_stage(&case.claim(|_| true));
    let claims = case.claim(|item| item.stage == stage);
    let (name, usual) = (case.named(stage), case.attribution.typical.stage(stage.index()));
    if claims.is_empty()
        || (case.scope == Scope::Tail
            && case.worth(&claims) < MIN_SHARE_OF_TYPICAL * case.attribution.typical.latency())
    {
        return Verdict::Silent;
    }
    let spent = case.median_of(&claims, |item| Some(item.row.time));
    let is_idle_queue =
        case.kind(stage) == StageKind::Queue && !case.is_sampled && case.has_clock();
    let evidence = match case.scope {
        Scope::Tail if is_idle_queue => Evidence::IdleQueue { stage: name, time: ms(spent) },
        Scope::Tail => {
            Evidence::Unexplained { stage: name, time: ms(spent), usual: Some(ms(usual)) }
        }
        _ => Evidence::Unexplained { stage: name, time: ms(usual), usual: None },
    };
    let lacks_profile = case.is_model(stage) && case.study.recording.profiles.is_empty();
    let next = if lacks_profile { NextStep::TakeProfile } else { NextStep::Explain };
    Verdict::explains(Strength::Hypothesis, claims, evidence).then(next)
}
