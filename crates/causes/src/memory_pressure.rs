//! The GPU's allocator had to free its cache and try again.

use tailsight_report::{CauseId, Evidence, Measurement, Need, NextStep, Strength};

use crate::case::{Case, Row};
use crate::contrast::Contrasts;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::MemoryPressure, Rank::Event, examine);

fn examine(case: &Case) -> Verdict {
    let views = || case.open_views().filter(|view| case.is_work(view.stage));
    let is_retries = |name: &str| name.contains("alloc") && name.contains("retr");
    let keys = case.study.keys_where(|key| {
        is_retries(key) || key.ends_with("num_ooms") || key.ends_with("memory.evictions")
    });
    let recording = &case.study.recording;
    let counters: Vec<_> = recording
        .series
        .all()
        .iter()
        .filter(|series| is_retries(recording.strings.get(series.key.name)))
        .map(|series| series.points.to_vec())
        .collect();
    if views().next().is_none() {
        return Verdict::Silent;
    }
    if keys.is_empty() && counters.is_empty() {
        let is_model = views().any(|view| case.is_model(view.stage));
        return if is_model {
            Verdict::NotChecked(Need::AllocatorRetries)
        } else {
            Verdict::Silent
        };
    }
    let met_retries = |row: &Row| {
        if !keys.is_empty() {
            return Some(
                keys.iter().any(|&key| case.study.nearby_number(row.span, &[key]) > Some(0.0)),
            );
        }
        let rose = counters.iter().filter_map(|points| {
            let before =
                points[..points.partition_point(|point| point.time <= row.start)].last()?;
            let after = points.get(points.partition_point(|point| point.time < row.end))?;
            Some(after.value > before.value)
        });
        rose.reduce(|a, b| a || b)
    };
    let contrasts = Contrasts::telling(case, views(), met_retries);
    let Some(main) = contrasts.0.first() else {
        return case.no_link(views(), "allocator retries are no more common in the slow requests");
    };
    let claims = contrasts.claims();
    let evidence = Evidence::AllocatorRetries { effect: main.effect(case) };
    let strength = if keys.is_empty() { Strength::Counters } else { Strength::Direct };
    Verdict::explains(strength, claims, evidence).then(NextStep::Measure(Measurement::Allocator))
}
