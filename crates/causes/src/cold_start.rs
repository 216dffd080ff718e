//! The first requests after a start or a model load are slow, and later ones are not.

use std::collections::BTreeMap;

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::Process;
use tailsight_model::Nanos;
use tailsight_model::stage_names::words;
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use crate::case::{Case, Item, Row, View};
use crate::contrast::{Contrasts, threshold};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::ColdStart, Rank::Event, examine);

/// A slow opening that lasts longer than this share of the requests is the service's normal state.
const MAX_SHARE: f64 = 0.35;
/// A shared machine's own speed drifts by less.
const MIN_SLOWDOWN: f64 = 2.0;

fn examine(case: &Case) -> Verdict {
    // Timing shows only that a step is slow now and then. This one's name says what it is.
    let is_load = |item: &Item| !case.is_gap(item.stage) && is_loading(case.name(item.stage));
    let loads = case.claim_slow(|item| is_load(item) && !is_crowded(case, item));
    if !loads.is_empty() {
        let evidence = Evidence::ModelLoad { stage: case.named(case.main_stage(&loads)) };
        return Verdict::explains(Strength::Direct, loads, evidence);
    }
    if !case.has_clock() {
        return Verdict::NotChecked(Need::Timestamps);
    }

    let starts = starts(case);
    let age = |row: &Row| {
        let starts = starts.get(&case.study.process_of(row.span))?;
        Some(
            (row.start - starts[..starts.partition_point(|&start| start <= row.start)].last()?)
                as f64,
        )
    };
    let opening = |view: &View| {
        let (least, table) = threshold(view, 1, |row| Some(-age(row)?))?;
        (table.met <= MAX_SHARE * table.all
            && table.met_slow >= 0.6 * table.met
            && is_slow_at_once(view, age)
            && median(view.rows.iter().filter(|it| age(it) <= Some(-least)).map(|it| it.time))
                >= MIN_SLOWDOWN * view.median)
            .then_some(-least)
    };
    let Some(warm_after) = case.open_views().find_map(opening) else {
        // A model may also be loaded, or compiled for a shape, at any later time.
        return case
            .open_views()
            .find_map(|view| very_first(case, view, age))
            .unwrap_or(Verdict::Silent);
    };
    // The slowness fades, so the requests just past the threshold still have some of it.
    let contrasts =
        Contrasts::telling(case, case.open_views(), |row| Some(age(row)? <= 1.25 * warm_after));
    let Some(main) = contrasts.0.first() else { return Verdict::Silent };
    let claims = contrasts.claims();
    let evidence =
        Evidence::SoonAfterStart { within: ms(1.25 * warm_after), effect: main.effect(case) };
    Verdict::explains(Strength::Correlated, claims, evidence)
        .then(NextStep::SkipStart(ms(2.0 * warm_after).max(1000.0)))
}

/// Where every request passes through the step, as to look its model up, many at once share the
/// processor and each takes longer, with nothing loaded.
fn is_crowded(case: &Case, Item { row, excess, .. }: &Item) -> bool {
    let spans = &case.study.recording.spans;
    let is_beside = |it: usize| spans.start[it] < row.end && row.start < spans.end[it];
    let at_once = case.study.spans_named_like(row.span).filter(|&it| is_beside(it as usize));
    row.time <= at_once.count() as f64 * (row.time - excess)
}

fn is_loading(name: &str) -> bool {
    let words = words(name);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    has(&["warmup", "startup", "jit", "compile"])
        || words == ["load"]
        || (has(&["load", "loading", "reload", "init"]) && has(&["model", "weights", "engine"]))
}

/// For each process, when its first request came and when it had loaded a model.
fn starts(case: &Case) -> BTreeMap<Process, Vec<Nanos>> {
    let (study, recording) = (case.study, &case.study.recording);
    let mut starts = BTreeMap::from_iter(
        study.lives().iter().map(|(&process, life)| (process, vec![life.first])),
    );
    let mut is_load = vec![None; recording.strings.count()];
    for span in recording.spans.indices() {
        if *is_load[recording.spans.name[span as usize].index()]
            .get_or_insert_with(|| is_loading(recording.name_of(span)))
        {
            starts
                .entry(study.process_of(span))
                .or_default()
                .push(recording.spans.end[span as usize]);
        }
    }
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
