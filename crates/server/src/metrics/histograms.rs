//! Cumulative histograms of each endpoint's latency, and of its stages' time on the critical path.
//!
//! A second may be digested many times as its spans come in. Only what it gained is counted.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;
use tailsight_store::{Change, Histogram, Summary};

use super::{Exposition, labels};

/// In seconds. A last bucket has no bound.
const BOUNDS: [f64; 18] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 30.0, 100.0,
];
/// SDKs export every five seconds, and until all of them have, a trace may look like several.
const SETTLING: Nanos = 5 * SECOND;
const MAX_HISTOGRAMS: usize = 2000;
/// One that has gained nothing for this long makes room for others.
const LIFETIME: Nanos = 3600 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Request,
    Stage,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    buckets: [f64; BOUNDS.len() + 1],
    seconds: f64,
    failed: f64,
}

/// By family and labels.
type Table = BTreeMap<(Family, String), Counts>;

#[derive(Default)]
pub(crate) struct Histograms {
    /// Each with when it last grew.
    counted: BTreeMap<(Family, String), (Counts, Nanos)>,
    /// For a second: since when, what was counted of it, and what it has now.
    settling: BTreeMap<i64, (Nanos, Table, Table)>,
    left_out: f64,
}

impl Histograms {
    pub(crate) fn note(&mut self, change: Change, now: Nanos) {
        let unseen = || (now, table(&change.old), Table::new());
        self.settling.entry(change.second).or_insert_with(unseen).2 = table(&change.new);
    }

    pub(crate) fn count_settled(&mut self, now: Nanos) {
        self.counted.retain(|_, (_, grown)| now - *grown < LIFETIME);
        let (settled, settling): (BTreeMap<_, _>, _) = (std::mem::take(&mut self.settling)
            .into_iter())
        .partition(|(_, (since, ..))| now - *since >= SETTLING);
        self.settling = settling;
        for (_, old, new) in settled.into_values() {
            for (key, counts) in new {
                let Some(gain) = counts.gain_over(&old.get(&key).copied().unwrap_or_default())
                else {
                    continue;
                };
                if self.counted.len() >= MAX_HISTOGRAMS && !self.counted.contains_key(&key) {
                    self.left_out += gain.count();
                    continue;
                }
                let (total, grown) = self.counted.entry(key).or_default();
                total.add(&gain);
                *grown = now;
            }
        }
    }

    pub(super) fn write(&self, page: &mut Exposition) {
        let of = |family| {
            let all = self.counted.iter().filter(move |((own, _), _)| *own == family);
            all.map(|((_, labels), (counts, _))| (labels, counts))
        };
        for (family, name, help) in [
            (Family::Request, "request_duration_seconds", "The latency of requests."),
            (Family::Stage, "stage_critical_path_seconds", "A request's time waiting for a stage."),
        ] {
            page.family(name, "histogram", help);
            for (labels, counts) in of(family) {
                let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                let mut count = 0.0;
                for (bound, weight) in bounds.zip(counts.buckets) {
                    count += weight;
                    page.sample(
                        &format!("{name}_bucket"),
                        &format!("{labels},le=\"{bound}\""),
                        count,
                    );
                }
                page.sample(&format!("{name}_sum"), labels, counts.seconds);
                page.sample(&format!("{name}_count"), labels, count);
            }
        }
        page.family("request_failures_total", "counter", "Requests that failed.");
        of(Family::Request)
            .for_each(|(it, own)| page.sample("request_failures_total", it, own.failed));
        let help = "Observations left out because there were too many histograms.";
        page.family("observations_dropped_total", "counter", help);
        page.sample("observations_dropped_total", "", self.left_out);
    }
}

fn table(summary: &Summary) -> Table {
    let mut table = Table::new();
    for endpoint in &summary.endpoints {
        let own = labels(&[("service", &endpoint.service), ("endpoint", &endpoint.name)]);
        for stage in &endpoint.stages {
            let more = labels(&[("stage", &stage.id), ("kind", &stage.kind)]);
            table.insert((Family::Stage, format!("{own},{more}")), Counts::of(&stage.critical));
        }
        let counts = Counts { failed: endpoint.failed, ..Counts::of(&endpoint.latency) };
        table.insert((Family::Request, own), counts);
    }
    table
}

impl Counts {
    fn of(histogram: &Histogram) -> Counts {
        let mut counts = Counts { seconds: histogram.sum / SECOND as f64, ..Counts::default() };
        for (time, weight) in histogram.bins() {
            let seconds = time as f64 / SECOND as f64;
            counts.buckets[BOUNDS.partition_point(|&bound| bound < seconds)] += weight;
        }
        counts
    }

    fn count(&self) -> f64 {
        self.buckets.iter().sum()
    }

    fn add(&mut self, other: &Counts) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, more)| *own += more);
        self.seconds += other.seconds;
        self.failed += other.failed;
    }

    /// A late span may move a request to another bucket, but a counter cannot take it back.
    fn gain_over(&self, old: &Counts) -> Option<Counts> {
        let gained = Some(self.count() - old.count()).filter(|gained| *gained > 1e-6)?;
        let rise = |new: f64, old: f64| (new - old).max(0.0);
        let rises: [f64; _] = std::array::from_fn(|at| rise(self.buckets[at], old.buckets[at]));
        let scale = gained / rises.iter().sum::<f64>();
        Some(Counts {
            buckets: rises.map(|rise| rise * scale),
            seconds: rise(self.seconds, old.seconds),
            failed: rise(self.failed, old.failed),
        })
    }
}
