//! What is left: a known stage is slow, for a reason that this data cannot show.

use tailsight_model::StageKind;

use super::case::{Case, Scope, time};
use super::{BOTH, Cause, Claims, Evidence, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "unexplained",
    scopes: BOTH,
    remedy: "Add the telemetry under \"not checked\", or spans inside the stage, and record again.",
    examine,
};

/// With no mechanism to point to, a tail must be this share of the typical request to be more than
/// ordinary jitter.
const MIN_SHARE_OF_TYPICAL: f64 = 0.75;

fn examine(case: &Case) -> Verdict {
    let stage = case.main_stage(&case.open_items().map(|(idx, _)| (idx, 1.0)).collect());
    let claims: Claims = case
        .open_items()
        .filter(|(_, item)| item.stage == stage)
        .map(|(idx, _)| (idx, 1.0))
        .collect();
    let (name, usual) = (case.name(stage), case.attribution.typical.stage(stage.index()));
    if claims.is_empty()
        || (case.scope == Scope::Tail
            && case.worth(&claims) < MIN_SHARE_OF_TYPICAL * case.attribution.typical.latency())
    {
        return Verdict::Irrelevant;
    }
    let spent = case.median_of(&claims, |item| Some(item.row.time));
    let summary = match case.scope {
        Scope::Typical => format!(
            "Typical requests spend {} in {name}. This data cannot show why it takes that long.",
            time(usual)
        ),
        Scope::Tail
            if case.kind(stage) == StageKind::Queue && !case.is_sampled && case.has_clock() =>
        {
            format!(
                "{} spent about {} in {name} while no traced work kept the workers busy. Requests may be missing, other work may share the device, or a log's timestamps may not mark the start.",
                case.how_many(&claims),
                time(spent),
            )
        }
        Scope::Tail => format!(
            "{} spent about {} in {name}, against {} usually. Nothing in this data says why.",
            case.how_many(&claims),
            time(spent),
            time(usual)
        ),
    };
    Verdict::explains(Evidence::Hypothesis, claims, summary)
}
