//! nvidia-smi writes local time and does not say of which zone.

use std::str::FromStr;

use foldhash::HashSet;
use jiff::tz::{Offset, TimeZone};
use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{
    Clock, Nanos, Point, Recording, SeriesSet, SourceId, Sym, TimeSource, vocabulary,
};
use tailsight_report::Flag;

use super::NVIDIA_SMI;
use crate::timestamp::utc_offset;

const QUARTER_HOUR: Nanos = 15 * 60 * SECOND;
/// From UTC-12 to UTC+14.
const QUARTERS: std::ops::RangeInclusive<i64> = -48..=56;
/// How much of the shorter of two intervals the other must cover, strictest first.
const COVERAGES: [f64; 2] = [0.9, 0.5];

/// An offset from UTC, or a zone's name.
#[derive(Clone, Debug)]
pub struct Zone(pub(super) TimeZone);

impl FromStr for Zone {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Zone, Self::Err> {
        let offset = utc_offset(text.as_bytes()).or((text == "0").then_some(0));
        let zone = match offset.filter(|offset| offset.abs() < 15 * Unit::Hours.nanos()) {
            Some(nanos) => Offset::from_seconds((nanos / SECOND) as i32).ok().map(TimeZone::fixed),
            None => TimeZone::get(text).ok(),
        };
        zone.map(Zone).ok_or("give an offset such as +05:30 or -8, or a name such as Europe/Berlin")
    }
}

/// The first instant and the last.
type Interval = (Nanos, Nanos);

/// Moves each log, so far read as UTC, by the one offset that makes it coincide with the other
/// inputs. Failing that it is left out: readings at the wrong time would blame or clear the GPU.
pub(super) fn infer(recording: &mut Recording) {
    let logs: Vec<(SourceId, Sym)> = (recording.sources.iter().zip(0..))
        .filter(|(source, _)| source.format == Some(NVIDIA_SMI.name))
        .filter_map(|(source, idx)| Some((SourceId(idx), recording.strings.find(&source.name)?)))
        .collect();
    if logs.is_empty() {
        return;
    }
    let targets: HashSet<Sym> = logs.iter().map(|&(_, target)| target).collect();
    // A file's modification time is too weak a hint to move a log by.
    let is_timed = |target: Sym| {
        let scraped = recording.series.targets.get(&target);
        scraped.is_none_or(|target| target.time_source <= TimeSource::FileName)
    };
    let reference = (of_requests(recording).map(|interval| (interval, "requests"))).or_else(|| {
        of_series(recording, |target| !targets.contains(&target) && is_timed(target))
            .map(|s| (s, "other series"))
    });
    for (source, target) in logs {
        let Some(log) = of_series(recording, |other| other == target) else { continue };
        let flag = Flag::GpuTimezone;
        let note = match reference.map(|(interval, what)| (only_offset(log, interval), what)) {
            Some((Ok(quarters), what)) => {
                retime(recording, target, Some(quarters * QUARTER_HOUR));
                format!(
                    "its times have no zone, and were taken as {}, the one offset at which it \
                     coincides with the {what}. If that is wrong, pass {flag}",
                    offset_name(quarters)
                )
            }
            Some((Err(how_many), what)) => {
                retime(recording, target, None);
                format!(
                    "its time zone cannot be inferred, as it coincides with the {what} at \
                     {how_many}, so it was left out. Pass {flag}"
                )
            }
            None => format!(
                "its time zone cannot be inferred, as no other input has wall-clock times, so \
                     its times were read as UTC. Pass {flag}"
            ),
        };
        recording.log.problem(source, || note);
    }
}

fn of_requests(recording: &Recording) -> Option<Interval> {
    let (spans, aside) = (&recording.spans, recording.keys(&[vocabulary::NOT_A_REQUEST]));
    let is_aside = |&span: &u32| spans.first_attribute(span, &aside).is_some();
    let other_traces: HashSet<u32> =
        spans.indices().filter(is_aside).map(|span| spans.trace[span as usize]).collect();
    let counts = |&span: &u32| {
        recording.resource_of(span).clock == Clock::Wall
            && !other_traces.contains(&spans.trace[span as usize])
    };
    let extent = |span: u32| (spans.start[span as usize], spans.end[span as usize]);
    spans.indices().filter(counts).map(extent).reduce(hull)
}

fn of_series(recording: &Recording, is_wanted: impl Fn(Sym) -> bool) -> Option<Interval> {
    let series = recording.series.all().iter().filter(|series| is_wanted(series.key.target));
    let times = series.flat_map(|series| series.points.iter()).map(|point| point.time);
    times.map(|time| (time, time)).reduce(hull)
}

fn hull(a: Interval, b: Interval) -> Interval {
    (a.0.min(b.0), a.1.max(b.1))
}

/// In quarters of an hour east of UTC, or else at how many offsets the two coincide.
fn only_offset(log: Interval, reference: Interval) -> Result<i64, &'static str> {
    let shorter = (log.1 - log.0).min(reference.1 - reference.0) as f64;
    for coverage in COVERAGES {
        let mut fitting = QUARTERS.filter(|quarters| {
            let (start, end) = (log.0 - quarters * QUARTER_HOUR, log.1 - quarters * QUARTER_HOUR);
            end.min(reference.1).saturating_sub(start.max(reference.0)) as f64 >= coverage * shorter
        });
        match (fitting.next(), fitting.next()) {
            (Some(only), None) => return Ok(only),
            (Some(_), Some(_)) => return Err("several offsets"),
            (None, _) => {}
        }
    }
    Err("no offset")
}

/// Takes `offset` from the times of a target's series, or drops them if there is none.
fn retime(recording: &mut Recording, target: Sym, offset: Option<Nanos>) {
    let mut kept = SeriesSet::default();
    kept.targets = std::mem::take(&mut recording.series.targets);
    for series in std::mem::take(&mut recording.series).into_all() {
        if series.key.target != target {
            kept.add(series);
        } else if let Some(offset) = offset {
            let moved = |point: Point| Point { time: point.time - offset, ..point };
            kept.extend(series.key, series.points.iter().map(moved));
        }
    }
    recording.series = kept;
}

fn offset_name(quarters: i64) -> String {
    let sign = if quarters < 0 { '-' } else { '+' };
    format!("UTC{sign}{:02}:{:02}", quarters.abs() / 4, quarters.abs() % 4 * 15)
}
