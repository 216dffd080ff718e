//! The slow requests ran while their host or container waited for cores. That does not say whose
//! tasks waited, so it counts only where the service's own threads were not sampled.

use std::collections::BTreeMap;

use tailsight_analysis::counters::Track;
use tailsight_model::Clock;
use tailsight_model::signals::Counter;
use tailsight_model::time::to_ms;
use tailsight_report::{CauseId, CoreWait, Evidence, Measurement, NextStep};

use crate::case::{Case, Row};
use crate::hardware::{Device, Devices};
use crate::series::{names_of, observations, overlapping, tracks_with};
use crate::threads::{self, Found};
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::CpuContention, Rank::Shape, examine);

fn examine(case: &Case) -> Verdict {
    if threads::service(case.study).is_some() {
        return Verdict::Silent;
    }
    let mut counters = [Counter::CpuStealMs, Counter::CpuPressureMs].into_iter();
    counters.find_map(|counter| during(case, counter)).unwrap_or(Verdict::Silent)
}

fn during(case: &Case, counter: Counter) -> Option<Verdict> {
    let tracks = Some(tracks_with(case, counter)).filter(|tracks| !tracks.is_empty())?;
    let view = case.open_views().find(|view| case.is_work(view.stage))?;
    let of_track = |track: &Track, row: &Row| {
        let steps =
            overlapping(track, row.start, row.end).filter(|_| case.clock(row) == Clock::Wall);
        let [lost, length] = steps
            .map(|step| [step.count(counter), to_ms(step.length())])
            .reduce(|a, b| [a[0] + b[0], a[1] + b[1]])?;
        Some((lost / length).min(1.0))
    };
    let hosts = Devices::find(tracks, &observations(case, view), |track, row| {
        of_track(track, row).unwrap_or(0.0)
    });
    let host_key = case.study.recording.strings.find("host.name");
    let share = |row: &Row| {
        let recording = &case.study.recording;
        let host = host_key.and_then(|key| recording.resource_of(row.span).attribute(key));
        let host = host.map(|host| host.text(&recording.strings));
        // The mean of a host's cores, where each has a series.
        let mut units = BTreeMap::<_, Vec<f64>>::new();
        for track in hosts.of(&names_of(case, row)) {
            if track.label("host").zip(host.as_deref()).is_none_or(|(theirs, ours)| theirs == ours)
            {
                let unit = (track.unit(), track.label("container"), track.label("cpu").is_some());
                units.entry(unit).or_default().extend(of_track(track, row));
            }
        }
        let known = units.values().filter(|shares| !shares.is_empty());
        known.map(|shares| shares.iter().sum::<f64>() / shares.len() as f64).reduce(f64::max)
    };
    let Found { claims, effect, .. } = threads::find(case, share);
    let evidence = CoreWait::Pressure {
        is_steal: counter == Counter::CpuStealMs,
        effect: effect.filter(|_| !claims.is_empty())?,
        share: case.median_of(&claims, |it| share(&it.row)),
    };
    let found = Verdict::explains(hosts.strength()?, claims, Evidence::CoreWait(evidence));
    Some(found.then(NextStep::Measure(Measurement::Threads)))
}
