//! Every request spends much of its time in one stage outside the model.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::{StageKind, TimeClass};
use tailsight_report::{CauseId, Evidence, Need, Strength};

use crate::case::{Case, Claims};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause {
    explains_tail: false,
    ..Cause::new(CauseId::Overhead, Rank::Leftover, examine).also_typical()
};

fn examine(case: &Case) -> Verdict {
    let outside = || {
        case.slow_items().filter(|(_, item)| case.is_work(item.stage) && !case.is_model(item.stage))
    };
    let stage = case.main_stage(&outside().map(|(idx, _)| (idx, 1.0)).collect());
    let claims: Claims =
        outside().filter(|(_, item)| item.stage == stage).map(|(idx, _)| (idx, 1.0)).collect();
    if claims.is_empty() {
        return Verdict::Silent;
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
