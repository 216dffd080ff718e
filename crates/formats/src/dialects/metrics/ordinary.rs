//! Any histogram or summary of times, from a server that no other dialect knows.

use tailsight_model::Strings;
use tailsight_model::signals::Timing::{FailedRequest, Request};
use tailsight_model::signals::{Counter, Per, Server, Signal};
use tailsight_model::time::{Unit, to_ms};
use tailsight_report::recording_help::{ANY_TRACING, UNKNOWN_SERVER};

use super::rules::*;

pub(super) const DIALECT: Dialect = Dialect {
    server: Server {
        name: UNKNOWN_SERVER,
        // Only the metric's name says what it times.
        timers: &[
            timer(Request, "time", Per::Observation, "observations"),
            timer(FailedRequest, "time of a failure", Per::Counter(Counter::Failures), "failures"),
        ],
        splits_by_all: true,
        tracing: ANY_TRACING,
        ..Server::APART_FROM_SPANS
    },
    status_labels: &[
        "status",
        "code",
        "status_code",
        "statusCode",
        "response_code",
        "http_status",
        "http_status_code",
        "http_response_code",
        "http_response_status_code",
        "grpc_code",
        "grpc_status",
        "outcome",
    ],
    ..Dialect::EMPTY
};

/// The runtimes and client libraries time their own work, such as collecting garbage.
const RUNTIMES: &[&str] =
    &["go_", "jvm_", "nodejs_", "python_", "process_", "dotnet_", "promhttp_", "exposer_"];
/// How names start and end whose unit is documented.
const KNOWN_UNITS: &[(&str, &str, Unit)] = &[("envoy_", "_time", Unit::Milliseconds)];
const TIME_WORDS: &[&str] = &["duration", "latency", "latencies", "time"];

/// A histogram or summary.
pub(super) struct Family<'a> {
    pub name: &'a str,
    signal: Signal,
}

impl<'a> Family<'a> {
    /// The one that a series of this name belongs to, unless it is plainly not of a service's times.
    pub(super) fn of(name: &'a str, strings: &Strings) -> Option<Family<'a>> {
        let (name, signal) = match name.rsplit_once('_') {
            Some((family, "sum")) => (family, Signal::Sum(Request)),
            Some((family, "count")) => (family, Signal::Count(Request)),
            Some((family, "bucket")) => (family, Signal::Bucket(Request)),
            Some((family, "created")) => (family, Signal::StartTime),
            _ => (name, Signal::Quantile(Request)),
        };
        let has = |part: &&str| strings.find(&format!("{name}_{part}")).is_some();
        let family = Family { name, signal };
        let is_of_times = family.unit().is_some() || family.ends_in(TIME_WORDS);
        let is_runtimes = RUNTIMES.iter().any(|start| name.starts_with(start));
        (is_of_times && !is_runtimes && ["sum", "count"].iter().all(has)).then_some(family)
    }

    /// The last word, as in `latency_ms`, or one before a word for the metric's type.
    pub(super) fn unit(&self) -> Option<Unit> {
        let mut words = self.words().rev().peekable();
        let unit = Unit::parse(words.next()?).filter(|unit| *unit <= Unit::Seconds);
        let known =
            KNOWN_UNITS.iter().find(|it| self.name.starts_with(it.0) && self.name.ends_with(it.1));
        unit.filter(|_| words.peek() != Some(&"per")).or(known.map(|it| it.2))
    }

    fn ends_in(&self, words: &[&str]) -> bool {
        self.words().next_back().is_some_and(|last| words.contains(&last))
    }

    fn words(&self) -> impl DoubleEndedIterator<Item = &'a str> {
        let words = self.name.split(['_', '.', ':']);
        words.filter(|word| !["histogram", "hist", "summary"].contains(word))
    }

    /// `given` is for a name that has no unit.
    pub(super) fn entry(&self, given: Option<Unit>) -> Option<Entry> {
        let unit_ms = to_ms(self.unit().or(given)?.nanos());
        Some(Entry { dialect: &DIALECT, signal: self.signal, unit_ms, rule: 0, rank: 0 })
    }
}
