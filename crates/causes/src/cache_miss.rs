//! The slow requests missed a cache that the typical request hits.

use tailsight_analysis::traces::CACHED_TOKENS;
use tailsight_model::{SpanIdx, StageKind, Sym};
use tailsight_report::number::percent;
use tailsight_report::{CauseId, Evidence, Strength};

use super::case::{Case, Row, View};
use super::contrast::Contrasts;
use super::{Cause, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::CacheMiss, scopes: TAIL, examine };

/// A prefix cache hit covers at least this share of the prompt.
const MIN_CACHED_SHARE: f64 = 0.5;

fn examine(case: &Case) -> Verdict {
    let study = case.study;
    let hit_keys = study.keys_where(|key| {
        key.contains("cache")
            && ["hit", "status", "result", "cached"].iter().any(|end| key.ends_with(end))
    });
    let token_keys = study.keys_ending(CACHED_TOKENS);
    if case.open_views().next().is_none() || (hit_keys.is_empty() && token_keys.is_empty()) {
        return Verdict::Irrelevant;
    }
    let missed = |row: &Row| match hit_keys.is_empty() {
        true => Some(
            study.nearby_number(row.span, &token_keys).unwrap_or(0.0)
                < MIN_CACHED_SHARE * study.input_length(row.span)?,
        ),
        false => Some(!has_hit(case, row, &hit_keys)),
    };
    // A cached prefix spares only the work on the prompt.
    let is_spared = |view: &&View| {
        !hit_keys.is_empty()
            || matches!(
                case.kind(view.stage),
                StageKind::Prefill | StageKind::Compute | StageKind::Unobserved
            )
    };
    let contrasts = Contrasts::telling(case, case.open_views().filter(is_spared), missed);
    let Some(main) = contrasts.0.first() else {
        return Verdict::ruled_out("misses are not what sets the slow requests apart");
    };
    let miss_rate = main.met_share;
    if miss_rate > 0.6 {
        return Verdict::RuledOut(format!(
            "the typical request misses too: {} do",
            percent(miss_rate)
        ));
    }
    let claims = contrasts.claims();
    let evidence = Evidence::CacheMiss { miss_rate, effect: main.effect(case) };
    Verdict::explains(Strength::Direct, claims, evidence)
}

/// The slow span's own word counts; else no lookup of the request may have missed, and one must
/// have hit, since some servers mark only hits.
fn has_hit(case: &Case, row: &Row, keys: &[Sym]) -> bool {
    const MAX_SPANS: usize = 256;
    let (recording, forest) = (&case.study.recording, &case.study.forest);
    let says = |span: SpanIdx| {
        let value = recording.spans.first_attribute(span, keys)?;
        value
            .truth(&recording.strings)
            .or_else(|| Some(value.text(&recording.strings).eq_ignore_ascii_case("hit")))
    };
    says(row.span).unwrap_or_else(|| {
        let (mut spans, mut next) = (vec![case.root(row)], 0);
        while let Some(&span) = spans.get(next).filter(|_| spans.len() < MAX_SPANS) {
            spans.extend(forest.children(span));
            next += 1;
        }
        spans.into_iter().filter_map(says).reduce(|a, b| a && b).unwrap_or(false)
    })
}
