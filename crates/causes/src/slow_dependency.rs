//! The request waited on one synchronous call to another service.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_report::{CauseId, Evidence, NextStep, Scope, Strength};

use super::case::{Case, Part};
use super::{BOTH, Cause, Claims, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::SlowDependency, scopes: BOTH, examine };

fn examine(case: &Case) -> Verdict {
    let calls =
        case.slow_items().filter(|(_, item)| matches!(item.part, Part::Own) && case.is_call(item));
    let claims: Claims = calls.map(|(idx, _)| (idx, 1.0)).collect();
    if claims.is_empty() {
        return Verdict::Irrelevant;
    }
    let stage = case.main_stage(&claims);
    let slow = case.median_of(&claims, |item| (item.stage == stage).then_some(item.row.time));
    let usual = case.usual_time(stage);
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(
            claims,
            format!("{} varies no more than calls usually do", case.name(stage)),
        );
    }
    let usual = (case.scope == Scope::Tail).then_some(ms(usual));
    let evidence = Evidence::SlowCall { call: case.named(stage), time: ms(slow), usual };
    let callee = case.attribution.labels[stage.index()]
        .service
        .as_ref()
        .filter(|service| Some(*service) != case.group.service.as_ref());
    let next_step = match callee.filter(|_| case.study.options.service.is_none()) {
        Some(service) => NextStep::Service(service.clone()),
        None => NextStep::Explain,
    };
    Verdict::explains(Strength::Direct, claims, evidence).then(next_step)
}
