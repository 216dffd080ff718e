//! The slow requests share an attribute that makes one stage slow, beyond what their length does.

use tailsight_model::stage_names::words;
use tailsight_report::number::{counted, fine_percent};
use tailsight_report::shell_word;

use super::case::{Case, Part};
use super::classes::search;
use super::key_words::Keys;
use super::{Cause, Claims, Evidence, NextCheck, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause {
    name: "slow_input_class",
    scopes: TAIL,
    remedy: "Profile the stage on one such input. Until it is fixed, give that class a lane or a limit of its own.",
    examine,
};

const BACKGROUND_WORDS: &[&str] = &["priority", "background", "bulk", "offline", "backfill"];
const MIN_OWN_SHARE: f64 = 0.2;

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
    let mut claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    // Where the class is background work, or hurts others far more than itself, the fault is that
    // they share a line.
    let own: Claims = claims
        .iter()
        .copied()
        .filter(|&(idx, _)| matches!(case.item(idx).part, Part::Own))
        .collect();
    let is_background =
        words(&main.description).iter().any(|word| BACKGROUND_WORDS.contains(&word.as_str()));
    if is_background || case.worth(&own) < MIN_OWN_SHARE * case.worth(&claims) {
        claims = own;
    }
    let is_behind = claims.iter().any(|&(idx, _)| !matches!(case.item(idx).part, Part::Own));
    let summary = format!(
        "{} had {}{}, as {} of all requests do: {}.",
        case.how_many(&claims),
        main.description,
        if is_behind { " or waited behind one that had" } else { "" },
        fine_percent(main.contrast.met_share),
        main.contrast.effect(case, "for them"),
    );
    let next_check = if main.is_threshold {
        NextCheck::Explain
    } else {
        NextCheck::Analyze(format!("--by {}", shell_word(&main.key)))
    };
    Verdict::explains(Evidence::Correlated, claims, summary).then(next_check)
}
