//! The request waited on one synchronous call to another service.

use super::case::{Case, Part, Scope, time};
use super::{BOTH, Cause, Claims, Evidence, NextCheck, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "slow_dependency",
    scopes: BOTH,
    remedy: "Put a time-out with a default on the call, cache its answer, or take it off the request's path.",
    examine,
};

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
    let against = if case.scope == Scope::Tail {
        format!(", against {} usually", time(usual))
    } else {
        String::new()
    };
    let summary = format!(
        "{} waited about {} for {}{against}.",
        case.how_many(&claims),
        time(slow),
        case.name(stage)
    );
    let callee = case.attribution.labels[stage.index()]
        .service
        .as_ref()
        .filter(|service| Some(*service) != case.group.service.as_ref());
    let next_check = match callee.filter(|_| case.study.options.service.is_none()) {
        Some(service) => {
            NextCheck::Analyze(format!("--service {}", tailsight_report::shell_word(service)))
        }
        None => NextCheck::Explain,
    };
    Verdict::explains(Evidence::Direct, claims, summary).then(next_check)
}
