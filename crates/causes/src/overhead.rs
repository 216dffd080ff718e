//! Every request spends much of its time in one stage outside the model.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::{CauseId, Evidence, Need, Scope, Strength};

use super::case::Case;
use super::{Cause, Claims, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::Overhead, scopes: &[Scope::Typical], examine };

fn examine(case: &Case) -> Verdict {
    let outside = || {
        case.slow_items().filter(|(_, item)| case.is_work(item.stage) && !case.is_model(item.stage))
    };
    let stage = case.main_stage(&outside().map(|(idx, _)| (idx, 1.0)).collect());
    let claims: Claims =
        outside().filter(|(_, item)| item.stage == stage).map(|(idx, _)| (idx, 1.0)).collect();
    if claims.is_empty() {
        return Verdict::Irrelevant;
    }
    let has_model = case
        .attribution
        .profile
        .catalog()
        .stages
        .iter()
        .any(|stage| stage.kind.class() == TimeClass::Model);
    if !has_model && case.kind(stage) == StageKind::Other {
        return Verdict::NotChecked(Need::ModelStage);
    }
    let (spent, whole) =
        (case.attribution.typical.stage(stage.index()), case.attribution.typical.latency());
    let evidence =
        Evidence::Overhead { stage: case.named(stage), time: ms(spent), share: spent / whole };
    Verdict::explains(Strength::Direct, claims, evidence)
}
