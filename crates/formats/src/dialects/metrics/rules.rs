//! The terms in which a dialect is written.

use tailsight_model::StageKind;
use tailsight_model::signals::{Counter, Gauge, Per, Server, Signal, Timer, Timing};

/// Units of time, in milliseconds.
pub(super) const MICROSECONDS: f64 = 1e-3;
pub(super) const MILLISECONDS: f64 = 1.0;
pub(super) const SECONDS: f64 = 1e3;

/// For a histogram whose label `stage` says which of [`Dialect::stages`] it times.
pub(super) const ANY_STAGE: Timing = Timing::Stage(StageKind::Other);

pub(crate) struct Dialect {
    pub server: Server,
    pub(super) prefixes: &'static [&'static str],
    pub(super) model_labels: &'static [&'static str],
    /// Labels that split a figure, such as by a failure's reason, and do not say whose it is.
    pub(super) detail_labels: &'static [&'static str],
    /// The values of those labels that make a finished request a failure.
    pub(super) failures: &'static [&'static str],
    /// Labels that number the processes which serve the same requests, and each report them.
    pub(super) rank_labels: &'static [&'static str],
    /// A gauge with this label is a part of the one without it.
    pub(super) gauge_part_label: Option<&'static str>,
    /// Labels that give a request's status, by which those that failed are timed apart.
    pub(super) status_labels: &'static [&'static str],
    /// A label that names a method, whose requests have its name as the path in `endpoint`.
    pub(super) method_label: Option<&'static str>,
    pub(super) stages: &'static [(&'static str, StageKind)],
    pub(super) rules: &'static [Rule],
}

/// Names come without the prefix or `_total`. Of several, the first that a server exports is used.
type Names = &'static [&'static str];

pub(super) struct Rule {
    names: Names,
    shape: Shape,
    unit_ms: f64,
}

enum Shape {
    Single(Signal),
    /// `_sum`, `_count`, and `_bucket` or quantiles.
    Distribution(Timing),
}

/// What a name stands for.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub dialect: &'static Dialect,
    pub signal: Signal,
    pub(super) unit_ms: f64,
    /// Which rule it matched, and which of that rule's names.
    pub(super) rule: usize,
    pub(super) rank: usize,
}

pub(super) const fn scaled(signal: Signal, unit_ms: f64, names: Names) -> Rule {
    Rule { names, shape: Shape::Single(signal), unit_ms }
}

pub(super) const fn counter(counter: Counter, names: Names) -> Rule {
    scaled(Signal::Counter(counter), 1.0, names)
}

pub(super) const fn gauge(gauge: Gauge, names: Names) -> Rule {
    scaled(Signal::Gauge(gauge), 1.0, names)
}

pub(super) const fn distribution(timing: Timing, unit_ms: f64, names: Names) -> Rule {
    Rule { names, shape: Shape::Distribution(timing), unit_ms }
}

pub(super) const fn timer(
    timing: Timing,
    name: &'static str,
    per: Per,
    denominator: &'static str,
) -> Timer {
    Timer { timing, name, per, denominator }
}

/// For a histogram with one observation for each request.
pub(super) const fn per_request(timing: Timing, name: &'static str) -> Timer {
    timer(timing, name, Per::Observation, "requests")
}

/// For one histogram of requests, with [`Dialect::status_labels`].
pub(super) const WHOLE_REQUESTS: &[Timer] = &[
    per_request(Timing::Request, "request"),
    timer(Timing::FailedRequest, "failed request", Per::Counter(Counter::Failures), "failures"),
];

impl Dialect {
    pub(super) const EMPTY: Dialect = Dialect {
        server: Server::UNDESCRIBED,
        prefixes: &[],
        model_labels: &[],
        detail_labels: &[],
        failures: &[],
        rank_labels: &[],
        gauge_part_label: None,
        status_labels: &[],
        method_label: None,
        stages: &[],
        rules: &[],
    };

    pub(super) fn look_up(&'static self, name: &str) -> Option<Entry> {
        let name = self.prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        self.rules.iter().enumerate().find_map(|(idx, rule)| {
            rule.names.iter().enumerate().find_map(|(rank, known)| {
                let signal = match (&rule.shape, name.strip_prefix(known)?) {
                    (Shape::Single(signal), "" | "_total") => *signal,
                    (Shape::Distribution(timing), "_sum") => Signal::Sum(*timing),
                    (Shape::Distribution(timing), "_count") => Signal::Count(*timing),
                    (Shape::Distribution(timing), "_bucket") => Signal::Bucket(*timing),
                    (Shape::Distribution(timing), "") => Signal::Quantile(*timing),
                    (Shape::Distribution(Timing::Request), "_created") => Signal::StartTime,
                    _ => return None,
                };
                Some(Entry { dialect: self, signal, unit_ms: rule.unit_ms, rule: idx, rank })
            })
        })
    }
}
