//! One host, GPU or model version is slower than the others.

use tailsight_report::number::fine_percent;
use tailsight_report::shell_word;

use super::case::Case;
use super::classes::search;
use super::key_words::Keys;
use super::{Cause, Claims, Evidence, NextCheck, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "slow_instance",
    scopes: TAIL,
    remedy: "Take it out of rotation or roll it back, then compare its hardware, settings and load with the others'.",
    examine,
};

fn examine(case: &Case) -> Verdict {
    let search = search(case, Keys::Places);
    let Some(main) = search.found.first() else {
        return match search.keys_tried {
            0 => Verdict::Irrelevant,
            _ => Verdict::ruled_out(
                "the slow requests are spread over hosts and versions as the others are",
            ),
        };
    };
    let same = search.found.iter().filter(|class| class.description == main.description);
    let claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    let summary = format!(
        "{} were served by {}, which has {} of the requests: {}.",
        case.how_many(&claims),
        main.description,
        fine_percent(main.contrast.met_share),
        main.contrast.effect(case, "there"),
    );
    Verdict::explains(Evidence::Correlated, claims, summary)
        .then(NextCheck::Analyze(format!("--by {}", shell_word(&main.key))))
}
