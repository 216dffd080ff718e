//! The metrics of a recording as increases and levels between scrapes, free of any server's names.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use tailsight_model::signals::{
    Counter, Detail, METRIC_LABEL, Meaning, STATUS_LABEL, Server, Signal, Timing,
};
use tailsight_model::{Nanos, Packed, Point, Points, Recording, Sym, Target, TimeSource};

use super::increases::{self, Column};
use super::late_starts::{self, Age};

/// The labels by which Prometheus tells apart the processes that it scrapes.
const PROCESS_LABELS: &[&str] = &["instance", "pod"];

/// The labels that tell apart deployments of one model, or of models that have no name. Their
/// figures must not be blended: a prefill and a decode server each count the same request.
const POOL_LABELS: &[&str] = &["engine_type", "job"];

/// The labels that divide a service's requests among them, so that the parts add up.
pub const ROUTE_LABELS: &[&str] = &[
    "handler",
    "route",
    "endpoint",
    "path",
    "uri",
    "http_route",
    "url_path",
    "view",
    "grpc_method",
    "rpc_method",
    "method",
    "http_method",
    "http_request_method",
];

/// The labels that tell apart processes which do the same work.
pub(super) const REPLICA_LABELS: &[&str] = &[
    "target",
    "instance",
    "pod",
    "pod_name",
    "pod_template_hash",
    "kubernetes_pod_name",
    "node",
    "host",
    "hostname",
    "pid",
    "worker",
    "worker_id",
    "replica",
];

pub type Key = (Signal, Detail);

#[derive(Default)]
pub struct View {
    pub tracks: Vec<Track>,
    /// Those of the servers that explain no spans.
    apart: Vec<Track>,
}

/// The series that start again from zero together: those of one model in one process, or of one
/// container. One model may have several, such as one for each GPU: add them up with `Totals`.
pub struct Track {
    pub server: &'static Server,
    /// `model`, `version`, `pod` and whatever else its series carry, and `target`.
    pub labels: BTreeMap<String, String>,
    /// Those of its labels that tell it from other deployments of its model.
    pub pool_labels: Vec<String>,
    pub time_source: TimeSource,
    /// Files with unrelated names were taken for scrapes of this one process.
    pub is_assumed: bool,
    /// Another track counts the same requests. Only what that one lacks may be used.
    pub is_duplicate: bool,
    /// What it exports, moving or not.
    pub keys: BTreeSet<Key>,
    /// What each of [`Step::buckets`] counts.
    pub(super) buckets: Vec<Key>,
    /// In order of time, and without gaps.
    pub steps: Vec<Step>,
    /// The first values of counters that begin midway. No step includes those that may be old.
    pub late_starts: Vec<(Signal, Age, Point)>,
}

/// From one scrape to the next. Counters move when a request ends, so a stall shows up late.
#[derive(Default)]
pub struct Step {
    /// `None` if there was only one scrape, which counts from the server's start.
    pub from: Option<Nanos>,
    pub to: Nanos,
    /// The counters started again, so what they counted just before that is lost.
    pub is_reset: bool,
    /// The series were missing from a scrape in between.
    pub had_vanished: bool,
    /// What its requests spent outside the timed waits is the model's work.
    pub remainder_is_work: bool,
    /// Those that are not zero; times in milliseconds.
    pub increases: Vec<(Key, f64)>,
    /// The increases of the histograms' buckets, which are most of a page and are only added up.
    pub(super) buckets: Packed,
    /// Gauges and quantiles at `from` and at `to`.
    pub levels: Vec<(Key, [f64; 2])>,
}

impl Step {
    pub fn middle(&self) -> Nanos {
        self.from.map_or(self.to, |from| from.midpoint(self.to))
    }

    pub fn length(&self) -> Nanos {
        self.from.map_or(0, |from| self.to.saturating_sub(from))
    }
}

impl Track {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Whether it is a model's, and not a container's.
    pub fn serves_requests(&self) -> bool {
        !self.server.timers.is_empty()
    }

    pub fn is_since_start(&self) -> bool {
        self.steps.iter().any(|step| step.from.is_none())
    }
}

impl View {
    pub fn new(recording: &Recording) -> View {
        let (series, strings) = (&recording.series, &recording.strings);
        let process_keys = recording.keys(PROCESS_LABELS);
        let process = |target: Sym, meaning: &Meaning| {
            let own = meaning.owner.iter().filter(|(key, _)| process_keys.contains(key));
            (target, own.copied().collect::<Vec<_>>())
        };
        // A histogram's own start time says nothing of other series: a client library makes each
        // set of labels anew when it is first used, which may be long after a restart.
        let mut restarts = HashMap::<_, Vec<Nanos>>::default();
        let mut renewals = HashMap::<_, Vec<Nanos>>::default();
        let mut members = BTreeMap::<_, (&Meaning, Vec<Column>)>::new();
        let late_starts = late_starts::find(recording);
        for (idx, meaning) in &series.meanings {
            let own = &series.all()[*idx];
            let identity = (own.key.target, meaning.server.name, &meaning.owner);
            if meaning.signal == Signal::StartTime {
                let times = match meaning.server.timers.is_empty() {
                    true => restarts.entry(process(own.key.target, meaning)).or_default(),
                    false => renewals.entry(identity).or_default(),
                };
                times.extend(changes(&own.points));
                continue;
            }
            let key = (meaning.signal, meaning.detail);
            let (_, columns) = members.entry(identity).or_insert((meaning, Vec::new()));
            let late_start = late_starts.get(idx).copied();
            columns.push(Column { key, scale: meaning.scale, points: &own.points, late_start });
        }
        for (identity, times) in restarts_of_failures(recording) {
            renewals.entry(identity).or_default().extend(times);
        }
        let sampled_twice = series.all().iter().filter(|it| it.points.len() > 1);
        let has_steps = HashSet::from_iter(sampled_twice.map(|it| it.key.target));

        let unlisted = Target::default();
        let mut tracks = Vec::new();
        for (identity @ (name, ..), (meaning, columns)) in &mut members {
            let target = series.targets.get(name).unwrap_or(&unlisted);
            let known = [restarts.get(&process(*name, meaning)), renewals.get(identity)];
            let restarts = Vec::from_iter(known.into_iter().flatten().flatten().copied());
            let is_one_scrape = target.scrapes.len() <= 1 && !has_steps.contains(name);
            increases::drop_lost_series(columns, target);
            let text = |&(key, value): &(Sym, Sym)| {
                (strings.get(key).to_owned(), strings.get(value).to_owned())
            };
            let mut labels: BTreeMap<_, _> = meaning.owner.iter().map(text).collect();
            labels.entry("target".to_owned()).or_insert_with(|| strings.get(*name).to_owned());
            let mut steps = match is_one_scrape {
                true => vec![increases::since_start(columns)],
                false => increases::steps(columns, meaning.server, target, &restarts),
            };
            steps.iter_mut().for_each(|it| it.remainder_is_work = meaning.server.remainder_is_work);
            let mut keys: BTreeSet<Key> = columns.iter().map(|column| column.key).collect();
            // Where requests are counted by status, one that has no series has not occurred.
            if meaning.server.is_apart_from_spans && labels.contains_key(STATUS_LABEL) {
                keys.insert((Signal::Counter(Counter::Failures), Detail::None));
            }
            tracks.push(Track {
                server: meaning.server,
                labels,
                pool_labels: Vec::new(),
                time_source: target.time_source,
                is_assumed: target.is_assumed,
                is_duplicate: target.is_second_view,
                keys,
                buckets: columns.iter().filter(|it| it.is_bucket()).map(|it| it.key).collect(),
                steps,
                late_starts: columns.iter().filter_map(Column::late_count).collect(),
            });
        }
        keep_only_views(&mut tracks);
        tracks.retain(|track| !track.steps.is_empty());
        drop_probes(&mut tracks);
        tell_pools_apart(&mut tracks);
        tracks.sort_by(|a, b| a.labels.cmp(&b.labels));
        let (apart, tracks) = tracks.into_iter().partition(|it| it.server.is_apart_from_spans);
        View { tracks, apart }
    }

    /// The tracks of models, each request counted once.
    pub fn models(&self) -> impl Iterator<Item = &Track> {
        self.tracks.iter().filter(|track| track.serves_requests() && !track.is_duplicate)
    }

    /// What a report on metrics covers.
    pub fn reported(&self) -> impl Iterator<Item = &Track> {
        self.models().chain(&self.apart)
    }
}

/// What tells one track from another: its target, its server and its labels.
type Identity<'a> = (Sym, &'static str, &'a Vec<(Sym, Sym)>);

/// Where each status has a track of its own, that of a failure restarts with its route's successes.
fn restarts_of_failures(recording: &Recording) -> Vec<(Identity<'_>, Vec<Nanos>)> {
    let Some(status) = recording.strings.find(STATUS_LABEL) else { return Vec::new() };
    let counts = |signal| {
        let own = recording.series.meanings.iter().filter(move |(_, it)| it.signal == signal);
        own.filter(|(_, it)| it.owner.iter().any(|label| label.0 == status)).map(|(idx, it)| {
            let series = &recording.series.all()[*idx];
            let route = Vec::from_iter(it.owner.iter().filter(|label| label.0 != status));
            ((series.key.target, route), (it, &series.points))
        })
    };
    let mut successes = HashMap::<_, Vec<_>>::default();
    for (route, (_, points)) in counts(Signal::Count(Timing::Request)) {
        successes.entry(route).or_default().push(points);
    }
    let restarts = counts(Signal::Counter(Counter::Failures)).map(|(route, (meaning, points))| {
        let others = successes.get(&route).into_iter().flatten();
        let times = others.flat_map(|other| increases::falls_while_away(points, other)).collect();
        ((route.0, meaning.server.name, &meaning.owner), times)
    });
    restarts.collect()
}

/// The times at which a start time had moved.
fn changes(points: &Points) -> impl Iterator<Item = Nanos> {
    let moves = points.pairs().filter(|(a, b)| Signal::StartTime.shows_restart(a.value, b.value));
    moves.map(|(_, after)| after.time)
}

/// A second view is no duplicate where it is the only view of its model.
fn keep_only_views(tracks: &mut [Track]) {
    let model = |track: &Track| ["model", "version"].map(|key| track.labels.get(key).cloned());
    let scraped: BTreeSet<_> =
        tracks.iter().filter(|track| !track.is_duplicate).map(model).collect();
    for track in tracks {
        track.is_duplicate &= scraped.contains(&model(track));
    }
}

/// Health checks are many and quick, and would hide a service's requests.
fn drop_probes(tracks: &mut Vec<Track>) {
    let is_of_probe = |track: &Track| {
        let mut routes = ROUTE_LABELS.iter().filter_map(|key| track.label(key));
        track.server.is_apart_from_spans && routes.any(crate::groups::is_probe)
    };
    if !tracks.iter().all(is_of_probe) {
        tracks.retain(|track| !is_of_probe(track));
    }
}

fn tell_pools_apart(tracks: &mut [Track]) {
    let model = |track: &Track| {
        (track.server.name, ["model", METRIC_LABEL].map(|key| track.labels.get(key).cloned()))
    };
    let splits = |track: &Track, key: &str| {
        POOL_LABELS.contains(&key)
            || track.server.split_by.contains(&key)
            || (track.server.splits_by_all
                && ![&[STATUS_LABEL], ROUTE_LABELS, REPLICA_LABELS]
                    .iter()
                    .any(|it| it.contains(&key)))
    };
    let mut values = BTreeMap::<_, BTreeMap<String, BTreeSet<String>>>::new();
    for track in tracks.iter() {
        let of_model = values.entry(model(track)).or_default();
        for (key, value) in track.labels.iter().filter(|(key, _)| splits(track, key)) {
            of_model.entry(key.clone()).or_default().insert(value.clone());
        }
    }
    for track in tracks {
        let varying =
            values[&model(track)].iter().filter(|(key, it)| it.len() > 1 || *key == METRIC_LABEL);
        track.pool_labels = varying.map(|(key, _)| key.clone()).collect();
    }
}
