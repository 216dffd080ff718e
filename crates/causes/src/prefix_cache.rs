//! What an engine's prefix cache spared, by the requests' own counts or else by the server's.

use tailsight_analysis::counters::Sums;
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_analysis::traces::CACHED_TOKENS;
use tailsight_model::StageKind;
use tailsight_model::signals::Counter;
use tailsight_report::{Evidence, NextStep, Strength};

use crate::case::{Case, Row, View};
use crate::contrast::Contrasts;
use crate::counters::{Counted, Counters, MIN_REQUESTS};
use crate::series::{steps_during, tracks_with};
use crate::verdict::Verdict;

/// A chat template alone gives about this.
const NO_HITS: f64 = 0.1;
/// Caches keep whole blocks, so a shorter prompt has little to gain.
const MIN_PROMPT: f64 = 64.0;

/// Of all prompt tokens.
pub(crate) fn hit_rate(case: &Case, view: &View) -> Option<f64> {
    let (study, keys) = (case.study, case.study.keys_ending(CACHED_TOKENS));
    let stated = |row: &Row| {
        let cached = study.nearby_number(row.span, &keys).unwrap_or(0.0);
        Some([cached, study.input_length(row.span)?].map(|it| it * row.weight))
    };
    let [hits, lookups] = match keys.is_empty() {
        false => {
            view.rows.iter().filter_map(stated).fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
        }
        true => {
            let tracks = tracks_with(case, Counter::PrefixLookups);
            let sums = Sums::of(tracks.iter().flat_map(|it| &it.steps));
            [sums.cache_hits, sums.cache_lookups]
        }
    };
    (lookups > 0.0).then(|| hits / lookups)
}

/// Nothing here shows whether the prompts have anything in common.
pub(crate) fn never_hits(case: &Case) -> Option<Verdict> {
    let view = prefills(case).next()?;
    let prompt = median(view.rows.iter().filter_map(|row| case.study.input_length(row.span)));
    let hit_rate = hit_rate(case, view).filter(|&it| it < NO_HITS && prompt >= MIN_PROMPT)?;
    let claims = case.claim_slow(|it| it.stage == view.stage);
    Some(Verdict::explains(Strength::Hypothesis, claims, Evidence::NeverHits { hit_rate, prompt }))
}

/// The slow prefills ran while the server counted far fewer hits than it otherwise does.
pub(crate) fn hits_fell(case: &Case) -> Option<Verdict> {
    let tracks = tracks_with(case, Counter::PrefixLookups);
    let rate = |row: &Row| {
        let sums = Sums::of(steps_during(case, &tracks, row, row.start, row.start)?);
        (sums.cache_lookups > 0.0).then(|| sums.cache_hits / sums.cache_lookups)
    };
    let view = prefills(case).next().filter(|_| !tracks.is_empty())?;
    let usual = quantile_of(view.rows.iter().filter_map(rate), 0.5);
    let contrasts = Contrasts::telling(case, prefills(case), |row| Some(rate(row)? < usual / 2.0));
    let main = contrasts.0.first().filter(|_| usual >= 3.0 * NO_HITS)?;
    // A long prompt lowers the rate of its own interval, and would be slow with any cache.
    let length = |row: &Row| case.study.input_length(row.span);
    let slow = case.median_of(&main.claims, |it| length(&it.row));
    let evidence = Evidence::CacheMiss { miss_rate: main.met_share, effect: main.effect(case) };
    (slow <= 1.5 * median(view.rows.iter().filter_map(length))).then(|| {
        Verdict::explains(Strength::Counters, contrasts.claims(), evidence).then(NextStep::Metrics)
    })
}

/// Only where the prompts take most of the engine's time.
pub(crate) fn count_never_hits(counters: &Counters) -> Option<Counted> {
    let all = Sums::of(counters.steps.iter().copied());
    let (hit_rate, prompt) = (all.cache_hits / all.cache_lookups, all.each(all.cache_lookups));
    let is_costly =
        all.requests >= MIN_REQUESTS && all.prefill_ms >= 0.5 * (all.work_ms + all.queue_ms);
    (is_costly && hit_rate < NO_HITS && prompt >= MIN_PROMPT).then(|| Counted {
        kind: StageKind::Prefill,
        ms: all.each(all.prefill_ms),
        evidence: Evidence::NeverHits { hit_rate, prompt },
    })
}

fn prefills<'a>(case: &'a Case) -> impl Iterator<Item = &'a View> {
    case.open_views().filter(|it| case.kind(it.stage) == StageKind::Prefill)
}
