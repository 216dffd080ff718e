//! The slow requests share an attribute that makes one stage slow, beyond what their length does.

use tailsight_report::number::{counted, fine_percent};
use tailsight_report::shell_word;

use super::case::Case;
use super::classes::{Keys, search};
use super::{Cause, Claims, Evidence, NextCheck, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "slow_input_class",
    scopes: TAIL,
    remedy: "Profile the stage on one such input. Until it is fixed, give that class a lane or a limit of its own.",
    examine,
};

fn examine(case: &Case) -> Verdict {
    let search = search(case, Keys::Inputs);
    let Some(main) = search.found.first() else {
        return match search.keys_tried {
            _ if case.open_views().next().is_none() => Verdict::Irrelevant,
            0 => Verdict::NotChecked("attributes such as tenant or payload size"),
            tried => Verdict::RuledOut(format!(
                "of {}, none sets the slow requests apart",
                counted(tried as u64, "attribute")
            )),
        };
    };
    let same = search.found.iter().filter(|class| class.key == main.key);
    let claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    let summary = format!(
        "{} had {}, or waited behind one that did; {} of all requests have it. {}.",
        case.how_many(&claims),
        main.description,
        fine_percent(main.contrast.table.met / main.contrast.table.all),
        main.contrast.effect(case, "for them"),
    );
    let is_behind = claims.iter().any(|&(idx, _)| case.item(idx).booked_to != case.item(idx).stage);
    let summary = if is_behind {
        summary
    } else {
        summary.replacen(", or waited behind one that did", "", 1)
    };
    let next_check = if main.is_threshold {
        NextCheck::Explain
    } else {
        NextCheck::Analyze(format!("--by {}", shell_word(&main.key)))
    };
    Verdict::explains(Evidence::Correlated, claims, summary).then(next_check)
}
