//! Holds a trace file's requests against the scrapes of the same time, to catch a clock anchor that
//! was taken on another host.

use foldhash::HashMap;
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Point, Recording, Status, Sym};

const SUCCESSES: &str = "nv_inference_request_success";
/// A scrape's time is known to about this.
const MARGIN: Nanos = SECOND;
/// So many requests may be under way, or have failed unseen.
const SLACK: f64 = 10.0;
const MAX_INSTANTS: usize = 1000;

/// Whether, moved by `shift`, more of the instance's requests end in some stretch of time than
/// Triton counted in it.
pub(crate) fn contradicts_scrapes(recording: &Recording, instance: Sym, shift: Nanos) -> bool {
    let (spans, model_key) = (&recording.spans, recording.keys(&["model"]));
    let mut counters = HashMap::<Sym, Vec<Vec<Point>>>::default();
    let all = recording.series.all().iter();
    for series in all.filter(|it| recording.strings.get(it.key.name) == SUCCESSES) {
        let Some(model) = model_key.first().and_then(|&key| series.key.label(key)) else {
            continue;
        };
        counters.entry(model).or_default().push(series.points.to_vec());
    }
    let mut ends = HashMap::<Sym, Vec<Nanos>>::default();
    for span in spans.indices().filter(|&it| recording.resource_of(it).instance == instance) {
        let (at, is_request) = (span as usize, spans.role(span).is_some_and(|it| it.hides_errors));
        if is_request && spans.status[at] == Status::Ok {
            ends.entry(spans.name[at]).or_default().push(spans.end[at] + shift);
        }
    }
    ends.into_iter().any(|(model, ends)| counters.get(&model).is_some_and(|it| exceeds(ends, it)))
}

fn exceeds(mut ends: Vec<Nanos>, counters: &[Vec<Point>]) -> bool {
    let has_restarted = |points: &Vec<Point>| !points.is_sorted_by(|a, b| a.value <= b.value);
    let Some(longest) = counters.iter().max_by_key(|it| it.len()) else { return false };
    if counters.iter().any(has_restarted) {
        return false;
    }
    ends.sort_unstable();
    let traced = |time: Nanos| ends.partition_point(|&end| end <= time) as f64;
    // The greatest lead that the counters have had over the traces. It cannot shrink.
    let mut lead = f64::NEG_INFINITY;
    longest.iter().step_by(longest.len().div_ceil(MAX_INSTANTS).max(1)).any(
        |&Point { time, .. }| {
            let from = |points: &Vec<Point>| {
                points.get(points.partition_point(|it| it.time < time)).map(|it| it.value)
            };
            let until = |points: &Vec<Point>| {
                points[..points.partition_point(|it| it.time <= time)].last().map(|it| it.value)
            };
            let most = counters.iter().map(from).sum::<Option<f64>>();
            let has_shrunk = most.is_some_and(|most| most - traced(time - MARGIN) + SLACK < lead);
            lead = lead.max(counters.iter().filter_map(until).sum::<f64>() - traced(time + MARGIN));
            has_shrunk
        },
    )
}
