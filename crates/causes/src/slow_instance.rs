//! One host, GPU or model version is slower than the others.

use tailsight_report::{CauseId, Evidence, NextStep, Strength};

use super::case::Case;
use super::classes::search;
use super::key_words::Keys;
use super::{Cause, Claims, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::SlowInstance, scopes: TAIL, examine };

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
    let same = search.found.iter().filter(|class| class.members == main.members);
    let claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    let evidence = Evidence::Place {
        class: main.members.clone(),
        share: main.contrast.met_share,
        effect: main.contrast.effect(case),
    };
    Verdict::explains(Strength::Correlated, claims, evidence)
        .then(NextStep::SplitBy(main.members.key().to_owned()))
}
