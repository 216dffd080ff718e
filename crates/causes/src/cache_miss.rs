//! The slow requests missed a cache that the typical request hits.

use tailsight_analysis::counters::Sums;
use tailsight_analysis::path::Node;
use tailsight_analysis::traces::{CACHED_TOKENS, Store};
use tailsight_model::{SpanIdx, StageKind, Sym};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Item, Row, View};
use crate::contrast::{Contrast, Contrasts};
use crate::counters::{Counted, Counters, MIN_REQUESTS, MIN_SLOWDOWN};
use crate::prefix_cache;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::CacheMiss, Rank::Event, examine).also_typical().counted(count);

/// A prefix cache hit covers at least this share of the prompt.
const MIN_CACHED_SHARE: f64 = 0.5;
/// With more, a miss is the typical request.
const MAX_MISS_RATE: f64 = 0.6;

fn examine(case: &Case) -> Verdict {
    if let Some(found) = crate::departures::examine(case) {
        return found;
    }
    if !case.is_tail() {
        return prefix_cache::never_hits(case).unwrap_or(Verdict::Silent);
    }
    match stated(case) {
        stated @ Verdict::Explains(_) => stated,
        otherwise => {
            written_back(case).or_else(|| prefix_cache::hits_fell(case)).unwrap_or(otherwise)
        }
    }
}

/// Every request asks a key-value store. Only the slow ones then do more, and call it again.
fn written_back(case: &Case) -> Option<Verdict> {
    let is_cache = |node: &Node| case.study.store_of(node.span) == Some(Store::KeyValue);
    let flanks = |item: &Item| {
        let subject = case.subject(item);
        let time = subject.longest(item.stage)?;
        let calls = || subject.nodes.iter().enumerate().filter(|it| is_cache(it.1));
        let lookup = calls()
            .filter(|&(at, it)| it.whole.1 <= time.start && !case.is_extra(subject, at))
            .max_by_key(|it| it.1.whole.1)?;
        let write =
            calls().find(|&(at, it)| it.whole.0 >= time.end && case.is_extra(subject, at))?;
        Some((lookup.1.stage, write.1.stage))
    };
    let mut steps = crate::extra_step::steps(case);
    steps.retain(|it| flanks(it.item).is_some());
    let main = steps.iter().max_by(|a, b| a.worth().total_cmp(&b.worth()))?.item;
    let (claims, (lookup, write)) =
        (steps.iter().map(|it| (it.idx, it.share)).collect(), flanks(main)?);
    let time = tailsight_analysis::stats::mean_to_ms(case.time_in(&claims, main.stage));
    let evidence = Evidence::WrittenBack {
        lookup: case.named(lookup),
        work: case.called(main),
        write: case.named(write),
        time,
    };
    (!case.is_ordinary(&claims)).then(|| Verdict::explains(Strength::Direct, claims, evidence))
}

/// By an attribute that says whether the request hit.
fn stated(case: &Case) -> Verdict {
    let study = case.study;
    let hit_keys = study.keys_where(|key| {
        key.contains("cache")
            && ["hit", "status", "result", "cached"].iter().any(|end| key.ends_with(end))
    });
    let token_keys = study.keys_ending(CACHED_TOKENS);
    if case.open_views().next().is_none() || (hit_keys.is_empty() && token_keys.is_empty()) {
        return Verdict::Silent;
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
        // Where nearly all miss, there are no hits to compare with.
        let has_hits = |view: &&View| Contrast::new(case, view, missed).met_share <= MAX_MISS_RATE;
        let tested = case.open_views().filter(has_hits);
        return case.no_link(tested, "misses are not what sets the slow requests apart");
    };
    let miss_rate = main.met_share;
    if miss_rate > MAX_MISS_RATE {
        return Verdict::Silent;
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

fn count(counters: &Counters) -> Option<Counted> {
    count_fall(counters).or_else(|| prefix_cache::count_never_hits(counters))
}

fn count_fall(Counters { steps, work, .. }: &Counters) -> Option<Counted> {
    const MIN_FALL_IN_HIT_RATE: f64 = 0.2;
    const MAX_SPLITS: usize = 40;
    let hit_rate = |sums: &Sums| sums.cache_hits / sums.cache_lookups.max(1.0);
    // The splits lie after the first step, and then at even distances.
    let (first, rest) = steps.split_at_checked(1)?;
    let length = steps.len().div_ceil(MAX_SPLITS);
    let parts = [first].into_iter().chain(rest.chunks(length));
    let parts = Vec::from_iter(parts.map(|part| Sums::of(part.iter().copied())));
    let total = |side: &[Sums]| side.iter().copied().fold(Sums::default(), Sums::plus);
    let sides = (1..parts.len())
        .map(|nth| (1 + (nth - 1) * length, [&parts[..nth], &parts[nth..]].map(total)));
    let sides = sides.filter(|(_, sides)| {
        sides.iter().all(|side| side.requests >= MIN_REQUESTS && side.cache_lookups > 0.0)
    });
    let fall = |[before, after]: &[Sums; 2]| hit_rate(before) - hit_rate(after);
    let clarity = |sides: &[Sums; 2]| fall(sides) * (sides[0].requests * sides[1].requests).sqrt();
    let (at, sides) = sides.max_by(|a, b| clarity(&a.1).total_cmp(&clarity(&b.1)))?;
    let is_prefix = sides[0].prefill_ms > 0.0;
    let [before, after] =
        sides.map(|side| side.each(if is_prefix { side.prefill_ms } else { side.work_ms }));
    let evidence = Evidence::HitsFell {
        rates: sides.each_ref().map(hit_rate),
        at: steps[at - 1].to,
        times: [before, after],
        is_of_prompt: is_prefix,
    };
    let kind = if is_prefix { StageKind::Prefill } else { *work };
    (fall(&sides) >= MIN_FALL_IN_HIT_RATE && after >= MIN_SLOWDOWN * before).then_some(Counted {
        kind,
        ms: after - before,
        evidence,
    })
}
