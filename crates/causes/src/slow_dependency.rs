//! The request waited on one synchronous call to another service.

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_report::{CauseId, Evidence, NextStep, Strength};

use crate::case::{Case, Item, Part};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::SlowDependency, Rank::Leftover, examine).also_typical().everyday();

fn examine(case: &Case) -> Verdict {
    let is_call = |item: &Item| matches!(item.part, Part::Own) && case.is_call(item);
    let stage = case.main_stage(&case.claim(is_call));
    let items = case.open_items().map(|it| it.1).filter(|it| is_call(it) && it.stage == stage);
    let Some(main) = items.max_by(|a, b| a.worth.total_cmp(&b.worth)) else {
        return Verdict::Silent;
    };
    let service = |item: &Item| case.attribution.labels[item.stage.index()].service.as_ref();
    let callee = service(main).filter(|&it| Some(it) != case.group.service.as_ref());
    let claims = case.claim(|it| {
        is_call(it) && (it.stage == stage || (callee.is_some() && service(it) == callee))
    });
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(claims);
    }
    let evidence = Evidence::SlowCall {
        call: case.called(main),
        is_write: case.study.is_write(main.row.span),
        time: ms(case.time_in(&claims, stage)),
        usual: case.is_tail().then(|| ms(case.usual_time(stage))),
    };
    let next_step = match callee.filter(|_| case.study.options.service.is_none()) {
        Some(service) => NextStep::Service(service.clone()),
        None => NextStep::Explain,
    };
    Verdict::explains(Strength::Located, claims, evidence).then(next_step)
}
