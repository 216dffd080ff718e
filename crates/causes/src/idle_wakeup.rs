//! The first request after a quiet spell pays for waking something: a GPU's clock, a connection.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_analysis::stats::mean_to_ms as ms;
use tailsight_model::{Nanos, StageKind, Sym};
use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use crate::case::{Case, Row, View};
use crate::contrast::{Contrasts, threshold};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::IdleWakeup, Rank::Work, examine);

const MIN_GAPS: usize = 4;

fn examine(case: &Case) -> Verdict {
    // A request that comes after a gap waits out the whole batch window; that is no wake-up.
    let mut views = case
        .open_views()
        .filter(|view| {
            !matches!(case.kind(view.stage), StageKind::Queue | StageKind::BatchAssembly)
        })
        .peekable();
    if views.peek().is_none() {
        return Verdict::Silent;
    }
    if case.is_sampled || !case.has_clock() {
        return Verdict::NotChecked(if case.is_sampled {
            Need::EveryRequest
        } else {
            Need::Timestamps
        });
    }
    let found = views.find_map(|view| {
        let idle_before = idle_times(case, view)?;
        let (least, table) = threshold(view, 1, &idle_before).filter(|&(least, _)| least > 0.0)?;
        let contrasts =
            Contrasts::telling(case, [view].into_iter(), |row| Some(idle_before(row)? >= least));
        // Many requests after one gap are a burst; the same must happen after several gaps.
        let slow_gaps = view.rows.iter().filter(|row| view.is_slow(row)).filter_map(&idle_before);
        let gaps: BTreeSet<u64> = slow_gaps.filter(|&gap| gap >= least).map(f64::to_bits).collect();
        let is_repeated = gaps.len() >= MIN_GAPS
            && (4.0 * gaps.len() as f64 >= table.met_slow
                || is_slow_at_once(view, &idle_before, least))
            || gaps.len() >= 2 * MIN_GAPS;
        (is_repeated && table.met_slow >= 0.3 * table.met)
            .then_some((least, contrasts.0.into_iter().next()?))
    });
    let Some((least, main)) = found else {
        // One connection of many may have been idle while the service was not.
        return Verdict::Silent;
    };
    let evidence = Evidence::IdleGap { least: ms(least), effect: main.effect(case) };
    Verdict::explains(Strength::Correlated, main.claims, evidence)
        .then(NextStep::Measure(Measurement::KeepAwake))
}

/// For a row, how long no span like its own had been running on its instance. Batch-mates share one gap.
fn idle_times<'a>(case: &'a Case, view: &View) -> Option<impl Fn(&Row) -> Option<f64> + 'a> {
    let (recording, spans) = (&case.study.recording, &case.study.recording.spans);
    let example = case.items_in(view).next()?.1.row.span;
    let mut busy = BTreeMap::<Sym, Vec<(Nanos, Nanos)>>::new();
    for span in case.study.spans_named_like(example) {
        busy.entry(recording.resource_of(span).instance)
            .or_default()
            .push((spans.start[span as usize], spans.end[span as usize]));
    }
    let mut first_ends = BTreeMap::<(Sym, Nanos), Nanos>::new();
    for (&instance, stretches) in &mut busy {
        first_ends.extend(
            stretches
                .iter()
                .filter(|it| (it.1 - it.0) as f64 >= view.slow_from)
                .map(|it| ((instance, it.0), it.1)),
        );
        tailsight_analysis::intervals::merge(stretches);
    }
    let usual = view.median as Nanos;
    Some(move |row: &Row| {
        let stretches =
            busy.get(&recording.resource_of(row.span).instance).filter(|_| row.time > 0.0)?;
        let start = spans.start[row.span as usize];
        let own = stretches.partition_point(|stretch| stretch.0 <= start).checked_sub(1)?;
        // Those that come while the first is still waking it wait as well.
        let awake = first_ends.get(&(recording.resource_of(row.span).instance, stretches[own].0));
        let is_first = start - stretches[own].0 <= usual / 2
            || awake.is_some_and(|&end| start < end && end <= row.end + usual);
        // Outside a store's slices, a gap may be only the requests that were not fetched.
        let watched_from = match case.study.partial_selection_of(row.span) {
            Some(_) => case.study.slice_of(row.span)?.whole.start,
            None => Nanos::MIN,
        };
        if !is_first {
            return Some(0.0);
        }
        let since = stretches[own.checked_sub(1)?].1.max(watched_from);
        // Once it is there, a request makes the gap itself, with its earlier stages.
        let arrived = spans.start[case.study.entry_of(row.span) as usize];
        Some((stretches[own].0.min(arrived) - since).max(0) as f64)
    })
}

/// After most such gaps the very first is slow, which in a burst it is not.
fn is_slow_at_once(view: &View, idle_before: impl Fn(&Row) -> Option<f64>, least: f64) -> bool {
    let mut firsts = Vec::from_iter(
        view.rows.iter().filter_map(|row| Some((idle_before(row).filter(|&it| it >= least)?, row))),
    );
    firsts.dedup_by_key(|it| it.0);
    4 * firsts.iter().filter(|it| view.is_slow(it.1)).count() >= 3 * firsts.len()
}
