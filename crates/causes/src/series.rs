//! Joins series to requests, by time and by host.

use tailsight_analysis::counters::{Step, Track};
use tailsight_model::signals::{Counter, Detail, Signal};
use tailsight_model::{Clock, Nanos, Value};

use crate::case::{Case, Row, View};
use crate::hardware::Observation;

/// The labels by which an exporter says where it runs.
const PLACE_LABELS: &[&str] = &["pod", "host", "hostname", "instance", "node", "target"];

/// What a request says of where it ran.
pub(super) fn names_of(case: &Case, row: &Row) -> Vec<String> {
    let (recording, resource) = (&case.study.recording, case.study.recording.resource_of(row.span));
    let names =
        resource.attributes.iter().map(|&(_, value)| value).chain([Value::Text(resource.instance)]);
    (names.filter(|&name| name != Value::Text(resource.service)))
        .map(|name| name.text(&recording.strings).into_owned())
        .collect()
}

pub(super) fn places_of(track: &Track) -> Vec<&str> {
    PLACE_LABELS.iter().filter_map(|label| track.label(label)).collect()
}

pub(super) fn is_named_in(names: &[String], places: &[&str]) -> bool {
    let mut parts = places.iter().flat_map(|place| place.split([':', '/']));
    parts.any(|part| !part.is_empty() && names.iter().any(|name| name == part))
}

pub(super) fn observations<'a>(case: &Case, view: &'a View) -> Vec<Observation<&'a Row>> {
    let observe = |row| Observation {
        at: row,
        names: names_of(case, row),
        slowness: f64::from(view.is_slow(row)),
    };
    view.rows.iter().map(observe).collect()
}

pub(super) fn tracks_with<'a>(case: &'a Case, counter: Counter) -> Vec<&'a Track> {
    let key = (Signal::Counter(counter), Detail::None);
    let tracks = case.study.counters.tracks.iter();
    tracks.filter(|track| track.keys.contains(&key) && !track.is_since_start()).collect()
}

/// The steps of the request's host that overlap `from..to`, or those of all hosts if none is named.
/// `None` if no scrape covers that time.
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
    let names = names_of(case, row);
    let is_own = |track: &Track| is_named_in(&names, &places_of(track));
    let has_own = tracks.iter().any(|track| is_own(track));
    let own = tracks.iter().filter(|track| !has_own || is_own(track));
    let steps = own.flat_map(|track| overlapping(track, from, to));
    Some(steps.collect::<Vec<_>>()).filter(|steps| !steps.is_empty())
}

pub(super) fn overlapping(track: &Track, from: Nanos, to: Nanos) -> impl Iterator<Item = &Step> {
    let steps = &track.steps[track.steps.partition_point(|step| step.to < from)..];
    steps.iter().take_while(move |step| step.from <= Some(to))
}
