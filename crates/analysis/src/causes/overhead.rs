//! Every request spends much of its time in one stage outside the model.

use tailsight_model::{StageKind, TimeClass};
use tailsight_report::number::percent;

use super::case::{Case, Scope, time};
use super::{Cause, Claims, Evidence, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "overhead",
    scopes: &[Scope::Typical],
    remedy: "Profile that stage: a native implementation, a cache or less copying will buy more than a faster model.",
    examine,
};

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
        return Verdict::NotChecked("a stage that is known to be the model (--config)");
    }
    let (spent, whole) =
        (case.attribution.typical.stage(stage.index()), case.attribution.typical.latency());
    let summary = format!(
        "Typical requests spend {}, or {} of their time, in {}, outside the model.",
        time(spent),
        percent(spent / whole),
        case.name(stage)
    );
    Verdict::explains(Evidence::Direct, claims, summary)
}
