//! The time went where no span looks.

use tailsight_model::StageKind;

use super::case::{Case, time};
use super::{BOTH, Cause, Claims, Evidence, NextCheck, Verdict};
use crate::path::Place;
use crate::requests::Seen;

pub(super) const CAUSE: Cause = Cause {
    name: "untraced",
    scopes: BOTH,
    remedy: "Measure before changing anything: nothing in this data says what happens in that time.",
    examine,
};

fn examine(case: &Case) -> Verdict {
    let gaps = case.slow_items().filter(|(_, item)| {
        case.kind(item.stage) == StageKind::Unobserved && item.stage == item.booked_to
    });
    let claims: Claims = gaps.map(|(idx, _)| (idx, 1.0)).collect();
    if claims.is_empty() {
        return Verdict::Irrelevant;
    }
    if case.group.seen == Seen::ClientOnly {
        return Verdict::NotChecked("the server's trace of these requests");
    }
    if case.is_ordinary_spread(&claims) {
        return Verdict::Ordinary(
            claims,
            "the unobserved time varies no more than any stage does".to_owned(),
        );
    }
    let stage = case.main_stage(&claims);
    let described = &case.attribution.profile.catalog()[stage];
    let basis = described.role.map(|role| format!(" ({})", role.basis)).unwrap_or_default();
    let spent = case.median_of(&claims, |item| (item.stage == stage).then_some(item.row.time));
    let summary = format!(
        "{} spent about {} where no span looks: {}{basis}.",
        case.how_many(&claims),
        time(spent),
        case.name(stage)
    );
    let next_check = match described.place {
        Place::Around(_) => {
            "time the connection, any proxy, and the wait before the server accepts the request"
        }
        Place::Gap { .. } => "put a span around the code that runs there",
        Place::Span { .. } => "profile the server while it handles one of the examples again",
    };
    Verdict::explains(Evidence::Direct, claims, summary).then(NextCheck::Other(next_check))
}
