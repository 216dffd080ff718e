//! Joins series to requests, by time and by host.

use tailsight_analysis::counters::{Step, Track};
use tailsight_model::signals::{Counter, Detail, Signal};
use tailsight_model::{Clock, Nanos, Value};

use crate::case::{Case, Row};

/// The labels by which an exporter says where it runs.
const PLACE_LABELS: &[&str] = &["pod", "host", "hostname", "instance", "node", "target"];

/// Whether some request says that it ran at one of these places.
pub(super) fn ran_at(case: &Case, row: &Row, places: &[&str]) -> bool {
    let (recording, resource) = (&case.study.recording, case.study.recording.resource_of(row.span));
    let names =
        resource.attributes.iter().map(|&(_, value)| value).chain([Value::Text(resource.instance)]);
    names.filter(|&name| name != Value::Text(resource.service)).any(|name| {
        let name = name.text(&recording.strings);
        !name.is_empty()
            && places.iter().any(|place| place.split([':', '/']).any(|part| part == name))
    })
}

/// Of several sources, those of the request's own host; all of them if none names it.
pub(super) fn on_host<'a, T>(
    case: &Case,
    row: &Row,
    all: &'a [T],
    places: impl Fn(&'a T) -> Vec<&'a str>,
) -> Vec<&'a T> {
    let own: Vec<&T> = all.iter().filter(|source| ran_at(case, row, &places(source))).collect();
    if own.is_empty() { all.iter().collect() } else { own }
}

pub(super) fn tracks_with<'a>(case: &'a Case, counter: Counter) -> Vec<&'a Track> {
    let key = (Signal::Counter(counter), Detail::None);
    let tracks = case.study.counters.tracks.iter();
    tracks.filter(|track| track.keys.contains(&key) && !track.is_since_start()).collect()
}

/// The steps of the request's host that overlap `from..to`; `None` if no scrape covers that time.
pub(super) fn steps_during<'a>(
    case: &Case,
    tracks: &[&'a Track],
    row: &Row,
    from: Nanos,
    to: Nanos,
) -> Option<Vec<&'a Step>> {
    if case.clock(row) != Clock::Wall {
        return None;
    }
    let own = on_host(case, row, tracks, |track| {
        PLACE_LABELS.iter().filter_map(|label| track.label(label)).collect()
    });
    let overlapping = own.into_iter().flat_map(|track| {
        let steps = &track.steps[track.steps.partition_point(|step| step.to < from)..];
        steps.iter().take_while(move |step| step.from <= Some(to))
    });
    Some(overlapping.collect::<Vec<_>>()).filter(|steps| !steps.is_empty())
}
