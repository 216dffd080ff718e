//! For a while all of a process's own work was slower, although no more of it came.

use tailsight_analysis::intervals::merge;
use tailsight_analysis::path::{Place, StageId};
use tailsight_analysis::stats::{median, quantile_of};
use tailsight_model::Nanos;
use tailsight_report::{CauseId, Evidence, Measurement, NextStep, Strength};

use crate::case::{Case, Row, View};
use crate::contrast::Contrast;
use crate::lengths;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::CpuContention, Rank::Shape, examine).everyday();

const MIN_REQUESTS: usize = 6;
const MIN_FACTOR: f64 = 2.0;
/// A short span mostly gets through within one time slice, so only some of them are slowed.
const MIN_SLOWED_SHARE: f64 = 0.3;

fn examine(case: &Case) -> Verdict {
    let views = case.open_views().filter(|it| case.has_clock() && is_own_work(case, it.stage));
    views.take(2).find_map(|view| in_episodes(case, view)).unwrap_or(Verdict::Silent)
}

fn is_own_work(case: &Case, stage: StageId) -> bool {
    let catalog = case.attribution.profile.catalog();
    let is_call = |stage| case.example_of(stage).is_some_and(|it| case.study.is_call(it));
    let is_wait = case
        .ledger
        .items
        .iter()
        .any(|it| it.booked_to == stage && it.waited > 0.5 * case.attribution.excess.total);
    let is_in_call = is_call(stage) || (case.is_gap(stage) && is_call(catalog[stage].parent));
    case.is_work(stage) && !is_wait && !is_in_call
}

/// Runs of slowed requests that reach into the tail. One in a run may have had a core to itself.
fn episodes(view: &View) -> Vec<(Nanos, Nanos)> {
    const MAX_SPARED: usize = 2;
    let slowed = Vec::from_iter(
        view.rows.iter().enumerate().filter(|it| it.1.time >= MIN_FACTOR * view.median),
    );
    let runs = slowed
        .chunk_by(|a, b| b.0 - a.0 <= MAX_SPARED + 1)
        .filter(|run| run.len() >= 4 && run.iter().any(|it| view.is_slow(it.1)));
    let mut episodes =
        Vec::from_iter(runs.map(|run| {
            (run[0].1.start, run.iter().fold(run[0].1.end, |end, it| end.max(it.1.end)))
        }));
    merge(&mut episodes);
    episodes
}

fn in_episodes(case: &Case, view: &View) -> Option<Verdict> {
    let episodes = episodes(view);
    let episode_at = |from: Nanos, to: Nanos| {
        episodes.get(episodes.partition_point(|it| it.1 <= from)).filter(|it| it.0 <= to)
    };
    let is_inside = |row: &Row| episode_at(row.start, row.end).is_some();
    let (inside, outside): (Vec<&Row>, Vec<&Row>) = view.rows.iter().partition(|it| is_inside(it));
    // A queue spreads the work of a burst out, so it is the arrivals that count.
    let arrival = |row: &&Row| case.study.recording.spans.start[case.root(row) as usize];
    let runs = inside.chunk_by(|a, b| episode_at(a.start, a.end) == episode_at(b.start, b.end));
    let length: Nanos = runs.map(|run| arrival(&run[run.len() - 1]) - arrival(&run[0])).sum();
    let usual = view.rows.len() as f64 * length as f64 / case.group.watched(case.study)? as f64;
    let arrived = inside.len().saturating_sub(episodes.len());
    if inside.len() < MIN_REQUESTS.max(2 * episodes.len())
        || inside.len() > outside.len()
        || median(inside.iter().map(|it| it.time)) < MIN_FACTOR * view.median
        || arrived as f64 > 1.3 * usual + 2.0 * usual.sqrt()
    {
        return None;
    }
    let curves = lengths::curves(case, view, |row| !is_inside(row));
    let is_long = |row: &Row| {
        curves.iter().any(|it| it.side.length(case, row) >= Some(MIN_FACTOR * it.usual_length))
    };
    let slow = || inside.iter().filter(|it| view.is_slow(it));
    if 2 * slow().filter(|it| is_long(it)).count() > slow().count() {
        return None;
    }
    let (profile, catalog) = (&case.attribution.profile, case.attribution.profile.catalog());
    let others = (1..profile.stage_count() as u32).map(StageId);
    let others = Vec::from_iter(others.filter(|&it| {
        it != view.stage
            && case.attribution.typical.stage(it.index()) > 0.0
            && is_own_work(case, it)
    }));
    // On an event loop a gap also grows while another request runs, so spans are better witnesses.
    let is_leaf = |&it: &StageId| {
        matches!(catalog[it].place, Place::Span { .. }) && !catalog[it].has_children
    };
    let has_leaves = others.iter().any(is_leaf);
    let slowdown = |&stage: &StageId| {
        let times = |rows: &[&Row]| {
            Vec::from_iter(
                rows.iter().filter_map(|it| Some(profile.cell(it.request, stage)?.critical as f64)),
            )
        };
        let (then, otherwise) = (times(&inside), times(&outside));
        let mean = |times: &[f64]| times.iter().sum::<f64>() / times.len() as f64;
        let high = quantile_of(otherwise.iter().copied(), 0.9);
        let slowed = then.iter().filter(|&&it| it > high).count();
        let factor = mean(&then) / mean(&otherwise);
        (slowed as f64 >= (MIN_SLOWED_SHARE * then.len() as f64).max(4.0) && factor >= MIN_FACTOR)
            .then_some((factor, stage))
    };
    let witnesses = others.iter().filter(|it| is_leaf(it) || !has_leaves).filter_map(slowdown);
    let (factor, other) = witnesses.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let effect = Contrast::new(case, view, |row| Some(is_inside(row))).effect(case);
    let evidence = Evidence::Contention {
        episodes: episodes.len() as u64,
        effect,
        other: case.named(other),
        factor,
    };
    // The queue that slower work builds up is the same fault.
    let claims = case.claim(|it| is_inside(&it.row));
    Some(
        Verdict::explains(Strength::Correlated, claims, evidence)
            .then(NextStep::Measure(Measurement::HostLoad)),
    )
}
