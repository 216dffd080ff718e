//! The first requests after a start or a model load are slow, and later ones are not.

use std::collections::BTreeMap;

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::stage_names::words;
use tailsight_model::{Nanos, StageKind, Sym};
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use super::case::{Case, Item, Row, View};
use super::contrast::{Contrasts, threshold};
use super::{Cause, TAIL, Verdict};

pub(super) const CAUSE: Cause = Cause { id: CauseId::ColdStart, scopes: TAIL, examine };

/// A slow opening that lasts longer than this share of the requests is the service's normal state.
const MAX_SHARE: f64 = 0.35;

fn examine(case: &Case) -> Verdict {
    let is_load = |(_, item): &(usize, &Item)| {
        case.kind(item.stage) != StageKind::Unobserved && is_loading(case.name(item.stage))
    };
    let loads: Vec<_> = case.slow_items().filter(is_load).map(|(idx, _)| (idx, 1.0)).collect();
    if !loads.is_empty() {
        let evidence = Evidence::ModelLoad { stage: case.named(case.main_stage(&loads)) };
        return Verdict::explains(Strength::Direct, loads, evidence);
    }
    if !case.has_clock() {
        return Verdict::NotChecked(Need::Timestamps);
    }
    let Some(first) = case.open_views().next() else { return Verdict::Irrelevant };
    let starts = starts(case, first);
    let age = |row: &Row| {
        let starts = starts.get(&case.study.recording.resource_of(row.span).instance)?;
        Some(
            (row.start - starts[..starts.partition_point(|&start| start <= row.start)].last()?)
                as f64,
        )
    };
    let opening = |view: &View| {
        let (least, table) = threshold(view, 1, |row| Some(-age(row)?))?;
        (table.met <= MAX_SHARE * table.all
            && table.met_slow >= 0.4 * table.met
            && is_slow_at_once(view, age))
        .then_some(-least)
    };
    let Some(warm_after) = case.open_views().find_map(opening) else {
        return case.open_views().find_map(|view| very_first(case, view, age)).unwrap_or_else(
            || Verdict::ruled_out("the slow requests were not the first after a start"),
        );
    };
    // The slowness fades, so the requests just past the threshold still have some of it.
    let contrasts =
        Contrasts::telling(case, case.open_views(), |row| Some(age(row)? <= 1.25 * warm_after));
    let Some(main) = contrasts.0.first() else { return Verdict::Irrelevant };
    let claims = contrasts.claims();
    let evidence =
        Evidence::SoonAfterStart { within: ms(1.25 * warm_after), effect: main.effect(case) };
    Verdict::explains(Strength::Correlated, claims, evidence)
        .then(NextStep::SkipStart(ms(2.0 * warm_after).max(1000.0)))
}

fn is_loading(name: &str) -> bool {
    let words = words(name);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    has(&["warmup", "startup", "jit", "compile"])
        || words == ["load"]
        || (has(&["load", "loading", "reload", "init"]) && has(&["model", "weights", "engine"]))
}

/// For each instance, when its first request came and when it had loaded a model.
fn starts(case: &Case, view: &View) -> BTreeMap<Sym, Vec<Nanos>> {
    let (recording, spans) = (&case.study.recording, &case.study.recording.spans);
    let mut starts = BTreeMap::<Sym, Vec<Nanos>>::new();
    let mut is_load = vec![None; recording.strings.count()];
    let mut firsts = BTreeMap::<Sym, Nanos>::new();
    let mut by_resource = vec![Nanos::MAX; recording.resources().len()];
    for span in spans.indices() {
        let at = span as usize;
        if *is_load[spans.name[at].index()]
            .get_or_insert_with(|| is_loading(recording.name_of(span)))
        {
            starts.entry(recording.resource_of(span).instance).or_default().push(spans.end[at]);
        }
        let first = &mut by_resource[spans.resource[at].index()];
        *first = spans.start[at].min(*first);
    }
    let clock = view.rows.first().map(|row| case.clock(row));
    for (resource, first) in recording
        .resources()
        .iter()
        .zip(by_resource)
        .filter(|(resource, _)| Some(resource.clock) == clock)
    {
        firsts
            .entry(resource.instance)
            .and_modify(|known| *known = first.min(*known))
            .or_insert(first);
    }
    firsts
        .into_iter()
        .for_each(|(instance, first)| starts.entry(instance).or_default().push(first));
    starts.values_mut().for_each(|times| times.sort_unstable());
    starts
}

fn youngest_first(view: &View, age: impl Fn(&Row) -> Option<f64>) -> Vec<&Row> {
    let mut rows: Vec<(f64, &Row)> =
        view.rows.iter().filter_map(|row| Some((age(row)?, row))).collect();
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows.into_iter().map(|(_, row)| row).collect()
}

/// An episode that merely comes early in the recording does not begin with its first requests.
fn is_slow_at_once(view: &View, age: impl Fn(&Row) -> Option<f64>) -> bool {
    youngest_first(view, age).iter().take(3).any(|row| view.is_slow(row))
}

/// Often the very first call alone is slow, and the others queue behind it. One request makes no
/// statistic, but it is no chance that the slowest of hundreds is the first.
fn very_first(case: &Case, view: &View, age: impl Fn(&Row) -> Option<f64>) -> Option<Verdict> {
    const MAX_CHANCE: f64 = 0.005;
    let rows = youngest_first(view, age);
    let first: Vec<&Row> = rows
        .iter()
        .copied()
        .take_while(|row| row.time >= 3.0 * view.median && view.is_slow(row))
        .collect();
    let least = first.iter().map(|row| row.time).reduce(f64::min)?;
    let as_slow = rows.iter().filter(|row| row.time >= least).count() as f64 / rows.len() as f64;
    let is_first = |item: &Item| first.iter().any(|row| row.request == item.row.request);
    let claims: Vec<_> =
        case.items_in(view).filter(|(_, item)| is_first(item)).map(|(idx, _)| (idx, 1.0)).collect();
    let evidence = Evidence::VeryFirst {
        stage: case.named(view.stage),
        time: ms(first[0].time),
        usual: ms(view.median),
    };
    (as_slow.powi(first.len().min(8) as i32) <= MAX_CHANCE && !claims.is_empty())
        .then(|| Verdict::explains(Strength::Correlated, claims, evidence))
}
