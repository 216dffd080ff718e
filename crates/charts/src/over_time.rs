//! Latency over time, and the levels that may explain it: queues, the KV cache and GPU clocks.

use std::sync::Arc;

use tailsight_analysis::Study;
use tailsight_analysis::activity::Station;
use tailsight_analysis::counters::{Gpu, Track};
use tailsight_analysis::groups::Group;
use tailsight_analysis::stats::sort_nearly_sorted;
use tailsight_analysis::tail::Attribution;
use tailsight_model::signals::{Detail, Gauge, Signal};
use tailsight_model::time::{MICROSECOND, MILLISECOND, to_ms};
use tailsight_model::{Clock, Nanos, TimeSource};
use tailsight_report::charts::{OverTime, Quantity, Strip};
use tailsight_report::{MetricSeries, Period};

use super::{bin, scatter};

const BINS: usize = 240;
/// Of each quantity, those with most to show.
const MAX_SOURCES: usize = 2;
/// A queue that requests only pass through would be drawn as always one deep.
const MIN_WAIT_OF_LATENCY: f64 = 0.01;

#[derive(Clone, Copy)]
struct Window {
    from: Nanos,
    to: Nanos,
}

pub(super) fn of_group(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    stations: &[(String, Arc<Station>)],
) -> Option<OverTime> {
    let first =
        group.requests.first().filter(|_| group.recorded.is_some() && group.timelines == 1)?;
    let spans = &study.recording.spans;
    let stay = |at: usize| {
        let root = group.requests[at].root as usize;
        (spans.start[root], spans.end[root])
    };
    let stays = || (0..group.requests.len()).map(stay);
    let window = Window { from: stay(0).0, to: stays().map(|stay| stay.1).max()? };
    let clock_of = |span| study.recording.resource_of(span).clock;
    let is_dated = clock_of(first.root) == Clock::Wall;

    let queues = stations.iter().filter(|(_, station)| {
        let is_on_our_clock =
            station.jobs.first().is_some_and(|job| clock_of(job.main) == clock_of(first.root));
        // Between a store's slices the queue would seem empty.
        station.slices.is_none()
            && is_on_our_clock
            && mean_wait(station) > MIN_WAIT_OF_LATENCY * attribution.typical.latency()
    });
    let mut strips = highest(queues.map(|(stage, station)| Strip {
        quantity: Quantity::QueueDepth,
        source: format!("for {stage}"),
        points: window.peaks(station.jobs.iter().map(|job| (job.arrived, job.start))),
    }));
    let tracks: Vec<&Track> = study.counters.models().filter(|_| is_dated).collect();
    // The server also counts those that it preempted, which wait in no span.
    let counted = gauges(window, &tracks, Gauge::Waiting);
    strips.extend(counted.into_iter().filter(|strip| peak(strip) > 0.0));
    if strips.is_empty() && !study.is_sampled(group) {
        strips.push(Strip {
            quantity: Quantity::InFlight,
            source: String::new(),
            points: window.peaks(stays()),
        });
    }
    strips.extend(gauges(window, &tracks, Gauge::KvUsage));
    if is_dated {
        strips.extend(gpu_clocks(study, window));
    }
    let length_ms = window.offset(window.to);
    let latency = scatter::thinned(
        study,
        group,
        attribution,
        |at| Some(window.offset(stay(at).0)),
        |ms| ms / length_ms,
    );
    Some(OverTime {
        began_at: is_dated.then_some(window.from),
        length_ms,
        latency: Some(latency),
        strips,
    })
}

pub(super) fn of_series(study: &Study, series: &MetricSeries) -> OverTime {
    let nanos = |ms: Option<f64>| Some((ms? * MILLISECOND as f64) as Nanos);
    let Some((from, to)) = nanos(series.whole.from).zip(nanos(series.whole.to)) else {
        return OverTime::default();
    };
    // Those times have been through floating point, which must not cost the last scrape.
    let window = Window { from: from - MICROSECOND, to: to.saturating_add(MICROSECOND) };
    let by_interval = |quantity, value: fn(&Period) -> Option<f64>| {
        let step = |period: &Period| {
            let value = value(period)?;
            Some([nanos(period.from)?, nanos(period.to)?].map(|time| [window.offset(time), value]))
        };
        let points = series.intervals.iter().filter_map(step).flatten().collect();
        Strip { quantity, source: String::new(), points }
    };
    let is_ours = |track: &&Track| {
        series.labels.iter().all(|(key, value)| track.label(key).is_none_or(|own| own == value))
    };
    let tracks: Vec<&Track> = study.counters.reported().filter(is_ours).collect();
    let mut strips = vec![
        by_interval(Quantity::MeanLatency, Period::request_ms),
        by_interval(Quantity::Rate, |period| period.requests_per_second),
    ];
    strips.retain(|strip| !strip.points.is_empty());
    strips.extend(
        [Gauge::Waiting, Gauge::KvUsage]
            .into_iter()
            .flat_map(|gauge| gauges(window, &tracks, gauge)),
    );
    strips.extend(gpu_clocks(study, window));
    OverTime { began_at: Some(from), length_ms: window.offset(to), latency: None, strips }
}

fn gauges(window: Window, tracks: &[&Track], gauge: Gauge) -> Vec<Strip> {
    let key = (Signal::Gauge(gauge), Detail::None);
    let (quantity, scale) = match gauge {
        Gauge::KvUsage => (Quantity::KvPercent, 100.0),
        _ => (Quantity::Waiting, 1.0),
    };
    highest(tracks.iter().filter(|track| track.time_source != TimeSource::Unknown).map(|track| {
        let levels = track.steps.iter().filter_map(|step| {
            let (_, [before, after]) = step.levels.iter().find(|level| level.0 == key)?;
            Some([(step.from?, before * scale), (step.to, after * scale)])
        });
        let source: Vec<&str> =
            ["model", "pod", "instance"].iter().filter_map(|key| track.label(key)).collect();
        Strip {
            quantity,
            source: source.join(" "),
            points: window.binned(levels.flatten(), f64::max),
        }
    }))
}

/// The most throttled GPUs first.
fn gpu_clocks(study: &Study, window: Window) -> Vec<Strip> {
    let mut gpus = Gpu::all(&study.recording);
    gpus.sort_by_cached_key(|gpu| {
        std::cmp::Reverse(gpu.samples.iter().filter(|one| one.is_throttled).count())
    });
    let strip = |gpu: &Gpu| {
        let clocks = gpu.samples.iter().filter_map(|sample| Some((sample.time, sample.clock?)));
        Strip {
            quantity: Quantity::GpuClock,
            source: gpu.host.clone(),
            points: window.binned(clocks, f64::min),
        }
    };
    gpus.iter().map(strip).filter(|strip| strip.points.len() > 1).take(MAX_SOURCES).collect()
}

fn mean_wait(station: &Station) -> f64 {
    let waits = station.jobs.iter().map(|job| (job.start - job.arrived) as f64);
    if station.wait.is_empty() { 0.0 } else { waits.sum::<f64>() / station.jobs.len() as f64 }
}

fn peak(strip: &Strip) -> f64 {
    strip.points.iter().map(|point| point[1]).fold(0.0, f64::max)
}

fn highest(strips: impl Iterator<Item = Strip>) -> Vec<Strip> {
    let mut strips: Vec<Strip> = strips.filter(|strip| strip.points.len() > 1).collect();

    strips.sort_by(|a, b| peak(b).total_cmp(&peak(a)));
    strips.truncate(MAX_SOURCES);
    strips
}

impl Window {
    fn offset(self, time: Nanos) -> f64 {
        to_ms(time.saturating_sub(self.from))
    }

    fn bin(self, time: Nanos) -> usize {
        bin(self.offset(time) / self.offset(self.to), BINS)
    }

    /// `keep` picks between two samples in one bin, so that a spike or a dip survives.
    fn binned(
        self,
        samples: impl Iterator<Item = (Nanos, f64)>,
        keep: fn(f64, f64) -> f64,
    ) -> Vec<[f64; 2]> {
        let mut bins: Vec<Option<[f64; 2]>> = vec![None; BINS];
        for (time, value) in samples
            .filter(|(time, value)| (self.from..=self.to).contains(time) && value.is_finite())
        {
            let point = bins[self.bin(time)].get_or_insert([self.offset(time), value]);
            point[1] = keep(point[1], value);
        }
        bins.into_iter().flatten().collect()
    }

    /// The most intervals open at once in each bin; nothing if none touches the window.
    fn peaks(self, intervals: impl Iterator<Item = (Nanos, Nanos)>) -> Vec<[f64; 2]> {
        let inside =
            intervals.filter(|&(start, end)| start < end && start < self.to && end > self.from);
        let (mut changes, mut ends): (Vec<(Nanos, i64)>, Vec<_>) =
            inside.map(|(start, end)| ((start, 1), (end, -1))).unzip();
        sort_nearly_sorted(&mut changes, Ord::cmp);
        sort_nearly_sorted(&mut ends, Ord::cmp);
        changes.extend(ends);
        // It only has to merge the two.
        changes.sort();
        let mut peaks = vec![0; if changes.is_empty() { 0 } else { BINS }];
        let mut level = 0;
        for pair in changes.windows(2) {
            level += pair[0].1;
            for peak in &mut peaks[self.bin(pair[0].0)..=self.bin(pair[1].0)] {
                *peak = level.max(*peak);
            }
        }
        let middle = |nth: usize| (nth as f64 + 0.5) / BINS as f64 * self.offset(self.to);
        peaks.into_iter().enumerate().map(|(nth, peak)| [middle(nth), peak as f64]).collect()
    }
}
