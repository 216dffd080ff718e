//! The services that requests passed through: their replicas' traffic, and their versions.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_model::{Nanos, SpanIdx, Status, Sym};
use tailsight_report::Percentiles;

use crate::Study;
use crate::groups::Group;
use crate::stats::Distribution;
use crate::summary::replica_names;
use crate::traces::Request;

/// Of one request.
const MAX_SPANS: usize = 1000;
const VERSION: &str = "service.version";
/// A version that comes this often, in as many requests as it was absent from, did not just happen
/// to be absent.
const MIN_AFTER_ABSENCE: usize = 20;

pub struct Traffic {
    /// With sampling weights applied.
    pub requests: f64,
    pub failed: f64,
    pub latency_ms: Percentiles,
}

pub struct Service {
    pub name: String,
    /// The other services that call it.
    pub callers: BTreeSet<String>,
    pub traffic: Traffic,
    /// Empty unless it has several.
    pub replicas: Vec<Replica>,
}

pub struct Replica {
    pub instance: String,
    /// For people: a random id is cut short.
    pub name: String,
    pub traffic: Traffic,
}

pub struct VersionChange {
    pub at: Nanos,
    pub service: String,
    pub version: String,
}

/// The span with which a request came into a service, and the request's weight.
type Entry = (SpanIdx, f64);

/// By name. Those without one are left out.
pub fn services(study: &Study) -> Vec<Service> {
    let recording = &study.recording;
    let text = |sym| recording.strings.get(sym).to_owned();
    let describe = |(name, entries): (Sym, Vec<Entry>)| {
        let callers = entries.iter().filter_map(|&(span, _)| study.forest.parent(span));
        let callers = BTreeSet::from_iter(callers.map(|it| recording.resource_of(it).service));
        let mut instances = BTreeMap::<Sym, Vec<Entry>>::new();
        for &entry in &entries {
            instances.entry(recording.resource_of(entry.0).instance).or_default().push(entry);
        }
        let instances = Vec::from_iter(instances.into_iter().map(|(it, own)| (text(it), own)));
        let names = replica_names(study, instances.iter().map(|(it, own)| (it, own[0].0)));
        let replica = |((instance, own), name): (&(String, Vec<Entry>), String)| Replica {
            instance: instance.clone(),
            name,
            traffic: traffic(study, own),
        };
        let several = instances.iter().zip(names).filter(|_| instances.len() > 1);
        Service {
            name: text(name),
            callers: callers.into_iter().map(text).collect(),
            traffic: traffic(study, &entries),
            replicas: several.map(replica).collect(),
        }
    };
    let mut all = Vec::from_iter(entries(study, study.groups()).into_iter().map(describe));
    all.retain(|service| !service.name.is_empty());
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// In order of time: where a version appears that had been absent. A mix that stays is no change.
pub fn version_changes<'a>(
    study: &Study,
    groups: impl IntoIterator<Item = &'a Group>,
) -> Vec<VersionChange> {
    let recording = &study.recording;
    let keys = recording.keys(&[VERSION]);
    let dated = |(span, _): Entry| {
        let version = recording.resource_of(span).attribute(*keys.first()?)?;
        Some((recording.spans.start[span as usize], version.text(&recording.strings)))
    };
    let mut changes = Vec::new();
    for (service, entries) in entries(study, groups) {
        let mut seen = Vec::from_iter(entries.into_iter().filter_map(dated));
        seen.sort();
        let last_places = BTreeMap::from_iter(seen.iter().map(|it| &it.1).zip(0..));
        let mut next_places = BTreeMap::new();
        for (at, (time, version)) in seen.iter().enumerate() {
            let absence = at - next_places.insert(version, at + 1).unwrap_or(0);
            let after = seen[at..].iter().take(absence).filter(|it| it.1 == *version).count();
            let replaces = absence > 0 && absence == at && last_places[&seen[0].1] < at;
            if replaces || after >= MIN_AFTER_ABSENCE {
                let service = recording.strings.get(service).to_owned();
                changes.push(VersionChange { at: *time, service, version: version.to_string() });
            }
        }
    }
    changes.sort_by_key(|change| change.at);
    changes
}

fn entries<'a>(
    study: &Study,
    groups: impl IntoIterator<Item = &'a Group>,
) -> BTreeMap<Sym, Vec<Entry>> {
    let service = |span| study.recording.resource_of(span).service;
    let (mut entries, mut pending) = (BTreeMap::<Sym, Vec<Entry>>::new(), Vec::new());
    for request in groups.into_iter().flat_map(|group| &group.requests) {
        pending.clear();
        pending.push((request.root, None));
        for _ in 0..MAX_SPANS {
            let Some((span, caller)) = pending.pop() else { break };
            let own = service(span);
            if caller != Some(own) {
                entries.entry(own).or_default().push((span, request.weight));
            }
            let children = study.forest.children(span).iter().take(MAX_SPANS);
            pending.extend(children.map(|&child| (child, Some(own))));
        }
    }
    entries
}

fn traffic(study: &Study, entries: &[Entry]) -> Traffic {
    let failed = entries.iter().filter(|it| Request::new(study, it.0).status != Status::Ok);
    let times =
        entries.iter().map(|&(span, weight)| (study.recording.spans.duration(span), weight));
    Traffic {
        requests: entries.iter().map(|it| it.1).sum(),
        failed: failed.fold(0.0, |sum, it| sum + it.1),
        latency_ms: Distribution::new(times.collect()).summary(),
    }
}
