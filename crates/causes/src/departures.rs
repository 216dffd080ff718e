//! A prompt differs from the earlier ones near its head, so the text that follows, which they had
//! too, is computed again.

use tailsight_analysis::stats::{mean_to_ms, quantile_of, weighted_quantile};
use tailsight_analysis::traces::CACHED_TOKENS;
use tailsight_model::StageKind;
use tailsight_model::vocabulary::prefix;
use tailsight_report::{Departure, Evidence, Strength};

use crate::case::{Case, Claims, Item, Row};
use crate::contrast::Contrasts;
use crate::slots::{UNQUEUED, until_first_token};
use crate::verdict::Verdict;

/// About 64 tokens. Caches keep whole blocks, so less has little to gain.
const MIN_REPEATED_CHARS: f64 = 256.0;
/// Of what was computed. With less, the prompts are mostly different.
const MIN_WASTED_SHARE: f64 = 1.0 / 3.0;

pub(crate) fn examine(case: &Case) -> Option<Verdict> {
    let (study, recording) = (case.study, &case.study.recording);
    let [chars, shared, repeated, part, at] =
        [prefix::CHARS, prefix::SHARED, prefix::REPEATED, prefix::DEPARTS_IN, prefix::DEPARTS_AT]
            .map(|key| recording.keys(&[key]));
    let mut prefills = case.open_views().filter(|it| case.kind(it.stage) == StageKind::Prefill);
    let view =
        prefills.next().or_else(|| until_first_token(case)).filter(|_| !repeated.is_empty())?;
    let cached_keys = study.keys_ending(CACHED_TOKENS);
    let number = |row: &Row, keys: &[_]| study.nearby_number(row.span, keys);
    // The share of what the server computed that a cache would have spared.
    let wasted = |row: &Row| {
        let (chars, shared) = (number(row, &chars)?, number(row, &shared)?);
        let stated = number(row, &cached_keys).zip(study.input_length(row.span));
        let cached = stated.map_or(shared, |(cached, all)| chars * cached / all.max(1.0));
        let spared = number(row, &repeated)? - (cached - shared).max(0.0);
        let share = (spared / (chars - cached).max(1.0)).min(1.0);
        (spared >= MIN_REPEATED_CHARS && share >= MIN_WASTED_SHARE).then_some(share)
    };
    let departing = Vec::from_iter(view.rows.iter().filter(|row| wasted(row).is_some()));
    let share = departing.len() as f64 / view.rows.len() as f64;
    let is_timed = case.kind(view.stage) == StageKind::Prefill;
    let unqueued = quantile_of(departing.iter().map(|row| row.time), UNQUEUED);
    let cost =
        |row: &Row| Some(wasted(row)? * if is_timed { row.time } else { row.time.min(unqueued) });
    if case.is_tail() {
        let meets = |row: &Row| number(row, &chars).map(|_| wasted(row).is_some());
        Contrasts::telling(case, [view].into_iter(), meets).0.first()?;
    }
    let claim =
        |(idx, item): (usize, &Item)| Some((idx, (cost(&item.row)? / item.excess).min(1.0)));
    let claims: Claims = case.items_in(view).filter_map(claim).collect();

    let part_of = |row: &Row| study.nearby_attribute(row.span, &part);
    let worth_in = |wanted| {
        case.worth(
            &claims.iter().copied().filter(|it| part_of(&case.item(it.0).row) == wanted).collect(),
        )
    };
    let parts = claims.iter().map(|it| part_of(&case.item(it.0).row));
    let main = parts.max_by(|&a, &b| worth_in(a).total_cmp(&worth_in(b)))?;
    let costs = claims.iter().filter_map(|it| cost(&case.item(it.0).row));
    // The place is said of all that depart, of which the claims may be only one or two.
    let places = (departing.iter().filter(|row| part_of(row) == main))
        .filter_map(|row| Some((number(row, &at)?, cost(row)? * row.weight)));
    let departure = Departure {
        part: main?.text(&recording.strings).into_owned(),
        at: weighted_quantile(places, 0.5),
        share,
        repeated_chars: case.median_of(&claims, |it| number(&it.row, &repeated)),
        cost: mean_to_ms(costs.sum::<f64>() / claims.len() as f64),
        is_timed,
    };
    let strength = if is_timed { Strength::Direct } else { Strength::Hypothesis };
    Some(Verdict::explains(strength, claims, Evidence::Departure(departure)))
}
