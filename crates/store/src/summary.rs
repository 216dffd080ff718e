//! Totals over all the requests of a stretch of time. Two of them add up to the same again.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use tailsight_analysis::traces::Names;
use tailsight_model::Nanos;
use tailsight_model::privacy::kept_name;

use crate::Histogram;
use crate::histogram::band_of;

/// Beyond these, the smallest are added up under [`OTHER`], so that endless names take no room.
pub(crate) const MAX_ENDPOINTS: usize = 100;
pub(crate) const MAX_STAGES: usize = 50;
pub(crate) const OTHER: &str = "(other)";
const MAX_NAME_CHARS: usize = 500;
/// Between the steps of a stage's id.
const STEP: &str = " > ";

#[derive(Clone, PartialEq, Message)]
pub struct Summary {
    /// In order of service and name.
    #[prost(message, repeated, tag = "1")]
    pub endpoints: Vec<EndpointSummary>,
}

#[derive(Clone, PartialEq, Message)]
pub struct EndpointSummary {
    #[prost(string, tag = "1")]
    pub service: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub latency: Histogram,
    #[prost(double, tag = "4")]
    pub failed: f64,
    /// The requests whose span is a server's or a consumer's.
    #[prost(double, tag = "5")]
    pub served: f64,
    /// In order of id.
    #[prost(message, repeated, tag = "6")]
    pub stages: Vec<StageSummary>,
    /// The requests that are no server's and lack their caller: most likely stages of a request
    /// that is still running.
    #[prost(double, tag = "7")]
    pub unfinished: f64,
}

#[derive(Clone, PartialEq, Message)]
pub struct StageSummary {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub kind: String,
    /// Its time on the critical path, in the requests that had any.
    #[prost(message, required, tag = "4")]
    pub critical: Histogram,
    /// The requests' latencies, each weighing as much as its time in this stage.
    #[prost(message, required, tag = "5")]
    by_latency: Histogram,
}

pub(crate) fn shortened(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}

impl Summary {
    pub fn absorb(&mut self, other: Summary) {
        other.endpoints.into_iter().for_each(|endpoint| self.add(endpoint));
        if self.endpoints.len() > 2 * MAX_ENDPOINTS {
            self.fold_names();
        }
        // Not at once, or a newcomer would never last long enough to grow.
        if self.endpoints.len() > 2 * MAX_ENDPOINTS {
            for small in split_off_smallest(&mut self.endpoints, MAX_ENDPOINTS, |it| it.requests())
            {
                let (service, name) = (String::new(), OTHER.to_owned());
                self.add(EndpointSummary { service, name, stages: Vec::new(), ..small });
            }
        }
    }

    pub fn find(&self, service: &str, name: &str) -> Option<&EndpointSummary> {
        self.position(service, name).ok().map(|at| &self.endpoints[at])
    }

    /// As [`Summary::find`], with the numbered endpoints that `name` stands for added up.
    pub fn total_of(&self, service: &str, name: &str) -> Option<EndpointSummary> {
        let mut parts = self.endpoints.iter().filter(|it| it.is(service, name)).cloned();
        let mut total = parts.next()?;
        parts.for_each(|part| total.absorb(part));
        Some(total)
    }

    /// Without a service's background jobs, which only a quiet second takes for requests.
    pub fn served(&self) -> impl Iterator<Item = &EndpointSummary> {
        self.endpoints.chunk_by(|a, b| a.service == b.service).flat_map(|of_service| {
            let served: f64 = of_service.iter().map(|endpoint| endpoint.served).sum();
            of_service.iter().filter(move |it| it.served > 0.0 || it.requests() > served)
        })
    }

    pub(crate) fn add(&mut self, endpoint: EndpointSummary) {
        match self.position(&endpoint.service, &endpoint.name) {
            Ok(at) => self.endpoints[at].absorb(endpoint),
            Err(at) => self.endpoints.insert(at, endpoint),
        }
    }

    /// The first stores kept names as they came.
    pub(crate) fn withhold_names(&mut self) {
        let has_secret = |name: &str| kept_name(name) != name;
        for endpoint in &mut self.endpoints {
            let stages = endpoint.stages.extract_if(.., |it| it.id.split(STEP).any(has_secret));
            for stage in stages.collect::<Vec<_>>() {
                let id = Vec::from_iter(stage.id.split(STEP).map(kept_name)).join(STEP);
                endpoint.add(StageSummary { id, name: kept_name(&stage.name).into(), ..stage });
            }
        }
        let endpoints =
            self.endpoints.extract_if(.., |it| has_secret(&it.name) || has_secret(&it.service));
        for endpoint in endpoints.collect::<Vec<_>>() {
            let [service, name] =
                [&endpoint.service, &endpoint.name].map(|it| kept_name(it).into());
            self.add(EndpointSummary { service, name, ..endpoint });
        }
    }

    fn position(&self, service: &str, name: &str) -> Result<usize, usize> {
        self.endpoints.binary_search_by(|own| (&*own.service, &*own.name).cmp(&(service, name)))
    }

    /// Folds numbered names, such as `predict tenant-7`, as `analyze` would over the same time. A
    /// few seconds, which is all that a digest sees, seldom have enough of them.
    pub(crate) fn fold_names(&mut self) {
        let folds = folds(self.endpoints.iter().map(|endpoint| endpoint.name.as_str()));
        let numbered = self.endpoints.extract_if(.., |it| folds.contains_key(&it.name));
        for endpoint in numbered.collect::<Vec<_>>() {
            self.add(EndpointSummary { name: folds[&endpoint.name].clone(), ..endpoint });
        }
        self.endpoints.iter_mut().for_each(EndpointSummary::fold_stages);
    }
}

impl EndpointSummary {
    /// As `analyze` writes it where two services have this endpoint.
    pub fn full_name(&self) -> String {
        match self.service.as_str() {
            "" => self.name.clone(),
            service => format!("{service}: {}", self.name),
        }
    }

    pub fn answers_to(&self, name: &str) -> bool {
        let bare = name.strip_prefix(&self.service).and_then(|rest| rest.strip_prefix(": "));
        [name].into_iter().chain(bare).any(|name| folds_into(&self.name, name))
    }

    pub fn requests(&self) -> f64 {
        self.latency.weight()
    }

    pub fn stage(&self, id: &str) -> Option<&StageSummary> {
        self.stages.binary_search_by(|own| own.id.as_str().cmp(id)).ok().map(|at| &self.stages[at])
    }

    /// Each stage's share of the time of the requests that took about `latency` or longer.
    pub fn shares_from(&self, latency: Nanos) -> Vec<f64> {
        let time = |stage: &StageSummary| -> f64 {
            let slow = stage.by_latency.bins().filter(|(band, _)| *band >= band_of(latency));
            slow.fold(0.0, |sum, (_, time)| sum + time)
        };
        let total = self.stages.iter().map(time).sum::<f64>().max(f64::MIN_POSITIVE);
        self.stages.iter().map(|stage| time(stage) / total).collect()
    }

    pub fn absorb(&mut self, other: EndpointSummary) {
        self.latency.absorb(&other.latency);
        self.failed += other.failed;
        self.served += other.served;
        self.unfinished += other.unfinished;
        other.stages.into_iter().for_each(|stage| self.add(stage));
        if self.stages.len() > 2 * MAX_STAGES {
            self.fold_stages();
        }
        if self.stages.len() > 2 * MAX_STAGES {
            for small in split_off_smallest(&mut self.stages, MAX_STAGES, |it| it.critical.sum) {
                let StageSummary { critical, by_latency, .. } = small;
                self.add(StageSummary { critical, by_latency, ..StageSummary::other() });
            }
        }
    }

    pub fn add(&mut self, stage: StageSummary) {
        match self.stages.binary_search_by(|own| own.id.cmp(&stage.id)) {
            Ok(at) => {
                self.stages[at].critical.absorb(&stage.critical);
                self.stages[at].by_latency.absorb(&stage.by_latency);
            }
            Err(at) => self.stages.insert(at, stage),
        }
    }

    /// Whether it is this endpoint, or would be folded into it.
    pub fn is(&self, service: &str, name: &str) -> bool {
        self.service == service && folds_into(&self.name, name)
    }

    pub(crate) fn fold_stages(&mut self) {
        let folds = folds(self.stages.iter().flat_map(|stage| stage.id.split(STEP)));
        let is_numbered = |id: &str| id.split(STEP).any(|step| folds.contains_key(step));
        let numbered = self.stages.extract_if(.., |stage| is_numbered(&stage.id));
        let folded = |step: &str| folds.get(step).cloned().unwrap_or_else(|| step.to_owned());
        for mut stage in numbered.collect::<Vec<_>>() {
            stage.id = stage.id.split(STEP).map(folded).collect::<Vec<_>>().join(STEP);
            stage.name = folded(&stage.name);
            self.add(stage);
        }
    }
}

impl StageSummary {
    pub fn new(id: &str, name: &str, kind: &str) -> StageSummary {
        let (id, name) = (shortened(id), shortened(name));
        StageSummary { id, name, kind: kind.to_owned(), ..StageSummary::default() }
    }

    pub(crate) fn other() -> StageSummary {
        StageSummary::new(OTHER, OTHER, "other")
    }

    pub fn add(&mut self, time: Nanos, latency: Nanos, weight: f64) {
        self.critical.add(time, weight);
        self.by_latency.add(band_of(latency), time as f64 * weight);
    }
}

/// Leaves the `keep` largest, in their order.
fn split_off_smallest<T>(all: &mut Vec<T>, keep: usize, size: impl Fn(&T) -> f64) -> Vec<T> {
    let mut ranked: Vec<(f64, usize)> = all.iter().map(size).zip(0..).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut is_small = vec![false; all.len()];
    ranked[keep..].iter().for_each(|&(_, at)| is_small[at] = true);
    let mut is_small = is_small.into_iter();
    all.extract_if(.., |_| is_small.next() == Some(true)).collect()
}

/// Whether `name` is `other`, or one of the numbered names that `other` stands for.
pub fn folds_into(name: &str, other: &str) -> bool {
    name == other || (other.contains('{') && Names::pattern_of(name) == other)
}

/// The names that have enough of their like, or whose like were folded before, with their pattern.
fn folds<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<String, String> {
    let mut by_pattern = BTreeMap::<String, BTreeSet<&str>>::new();
    for name in names {
        by_pattern.entry(Names::pattern_of(name)).or_default().insert(name);
    }
    let mut folds = BTreeMap::new();
    for (pattern, mut names) in by_pattern {
        if names.remove(pattern.as_str()) || names.len() >= Names::MIN_NUMBERED_NAMES {
            folds.extend(names.into_iter().map(|name| (name.to_owned(), pattern.clone())));
        }
    }
    folds
}
