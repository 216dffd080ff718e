//! The slow requests share an attribute that makes one stage slow, beyond what their length does.

use tailsight_model::stage_names::words;
use tailsight_report::{CauseId, Evidence, Need, NextStep, RequestClass, Strength};

use crate::case::{Case, Claims, Part};
use crate::classes::search;
use crate::key_words::Keys;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::SlowInputClass, Rank::Work, examine);

const BACKGROUND_WORDS: &[&str] = &["priority", "background", "bulk", "offline", "backfill"];
const MIN_OWN_SHARE: f64 = 0.2;

fn examine(case: &Case) -> Verdict {
    let search = search(case, Keys::Inputs);
    let Some(main) = search.found.first() else {
        return match search.keys_tried {
            _ if case.open_views().next().is_none() => Verdict::Silent,
            0 => Verdict::NotChecked(Need::Attributes),
            // What sets them apart may be in the content, which no attribute shows.
            _ => Verdict::Silent,
        };
    };
    let same = search.found.iter().filter(|class| class.members.key() == main.members.key());
    let mut claims: Claims = same.flat_map(|class| class.contrast.claims.iter().copied()).collect();
    // Where the class is background work, or hurts others far more than itself, the fault is that
    // they share a line.
    let own: Claims = claims
        .iter()
        .copied()
        .filter(|&(idx, _)| matches!(case.item(idx).part, Part::Own))
        .collect();
    let is_background = words(&main.members.to_string())
        .iter()
        .any(|word| BACKGROUND_WORDS.contains(&word.as_str()));
    if is_background || case.worth(&own) < MIN_OWN_SHARE * case.worth(&claims) {
        claims = own;
    }
    let is_behind = claims.iter().any(|&(idx, _)| !matches!(case.item(idx).part, Part::Own));
    let evidence = Evidence::InputClass {
        class: main.members.clone(),
        is_behind,
        share: main.contrast.met_share,
        effect: main.contrast.effect(case),
    };
    let next_step = match &main.members {
        RequestClass::AtLeast { .. } => NextStep::Explain,
        RequestClass::OneOf { key, .. } => NextStep::SplitBy(key.clone()),
    };
    Verdict::explains(Strength::Correlated, claims, evidence).then(next_step)
}
