//! Requests waited for a batch to fill while a worker was free.

use tailsight_analysis::activity::Visit;
use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_model::StageKind;
use tailsight_report::{CauseId, Evidence, Need, Strength};

use crate::case::{Case, Claims, Part};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause =
    Cause::new(CauseId::BatchWindow, Rank::Waiting, examine).also_typical();

/// Timers are late by up to this share.
const TOLERANCE: f64 = 0.15;
/// Five seconds, in nanoseconds. Nobody sets a longer one.
const MAX_WINDOW: f64 = 5e9;

fn examine(case: &Case) -> Verdict {
    let idle: Vec<(usize, &Visit)> = (case.open_items())
        .filter_map(|(idx, item)| match &item.part {
            Part::Idle(visit)
                if case.kind(item.stage) != StageKind::Unobserved || visit.station.is_batched() =>
            {
                Some((idx, visit))
            }
            _ => None,
        })
        .collect();
    let all: Claims = idle.iter().map(|&(idx, _)| (idx, 1.0)).collect();
    let Some((_, main)) =
        idle.iter().max_by(|a, b| case.item(a.0).worth.total_cmp(&case.item(b.0).worth))
    else {
        return match case.has_waits() {
            true if case.is_sampled => Verdict::NotChecked(Need::EveryRequest),
            _ => case.rule_out_if_most(
                &case.claim(|it| !matches!(it.part, Part::Own)),
                "the workers were busy while the slow requests waited",
            ),
        };
    };
    let fill = |visit: &Visit| visit.station.fill_time(visit.execution()) as f64;
    let window = case.median_of(&all, |item| match &item.part {
        Part::Idle(visit) => Some(fill(visit)),
        _ => None,
    });
    // A window is a ceiling: many batches start just then, and with a worker free hardly any later.
    let station = &main.station;
    let unhindered = station.executions.iter().filter(|execution| !station.was_held(execution));
    let fills: Vec<f64> =
        unhindered.clone().map(|execution| station.fill_time(execution) as f64).collect();
    // The tail picks the timers that were late, so the window is the commonest time near theirs.
    let near =
        |time: f64| fills.iter().filter(|&&fill| (fill - time).abs() <= 0.015 * window).count();
    let window = (0..=15)
        .map(|less| window * (1.0 - f64::from(less) / 100.0))
        .rev()
        .max_by_key(|&it| near(it))
        .unwrap_or(window);
    let at_window =
        fills.iter().filter(|&&fill| (fill - window).abs() <= TOLERANCE * window).count();
    let later = fills.iter().filter(|&&fill| fill > (1.0 + TOLERANCE) * window).count();
    let just_below = fills
        .iter()
        .filter(|&&fill| (fill - (1.0 - 2.0 * TOLERANCE) * window).abs() < TOLERANCE * window)
        .count();
    // And what started before the window closed did so because its batch was fuller.
    let sizes = |is_early: bool| -> Vec<f64> {
        let side = unhindered.clone().filter(|run| {
            (station.fill_time(run) as f64 <= (1.0 - 2.0 * TOLERANCE) * window) == is_early
        });
        side.map(|run| run.size() as f64).collect()
    };
    let [early, timed_out] = [true, false].map(sizes);
    let mean = |sizes: &[f64]| sizes.iter().sum::<f64>() / sizes.len() as f64;
    let is_consistent = 2 * early.len() < timed_out.len() || mean(&early) > 1.1 * mean(&timed_out);
    // A timer is exact, so its batches stand out even among as many that filled just before.
    let is_spike = station.is_batched()
        && near(window) >= 5.max(near(0.92 * window) + near(0.88 * window) + near(0.84 * window));
    // Without batches to show for it, a window is at least one that most requests pass.
    let is_usual = station.is_batched()
        || 2 * station.jobs.len() >= case.group.requests.len() / case.study.lives().len().max(1);
    if !(1.0..=MAX_WINDOW).contains(&window)
        || !is_usual
        || at_window < 3
        || 4 * later > at_window
        || !(is_spike || (is_consistent && 2 * just_below <= 3 * at_window))
    {
        return Verdict::Silent;
    }
    let claims: Claims = idle
        .iter()
        .filter(|(_, visit)| fill(visit) <= 2.0 * window)
        .map(|&(idx, _)| (idx, 1.0))
        .collect();
    let batch_size = median(idle.iter().map(|(_, visit)| visit.execution().size() as f64));
    let evidence = Evidence::BatchWindow { window: ms(window), batch_size };
    Verdict::explains(Strength::Direct, claims, evidence)
}
