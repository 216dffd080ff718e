//! Chooses the requests and sorts them into groups: one for each endpoint or top-level model.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tailsight_model::{Clock, Nanos, SpanIdx, SpanKind, Sym};
use tailsight_report::SetAside;

use super::attributes::Attribute;
use super::{Request, filters};
use crate::{Error, Study};

/// The last word of a probe's path.
const PROBES: &[&str] = &[
    "health",
    "healthz",
    "healthcheck",
    "health_check",
    "health-check",
    "ready",
    "readyz",
    "readiness",
    "live",
    "livez",
    "liveness",
    "ping",
    "metrics",
    "favicon.ico",
];

pub(crate) struct Group {
    pub name: String,
    pub service: Option<String>,
    pub labels: BTreeMap<String, Option<String>>,
    /// In order of their start.
    pub requests: Vec<Request>,
    /// For how long requests were being recorded.
    pub recorded: Option<Nanos>,
    /// How many clocks that time lies on.
    pub timelines: usize,
}

#[derive(Default)]
pub(crate) struct Selection {
    pub groups: Vec<Group>,
    pub set_aside: Vec<SetAside>,
    pub filtered_out: usize,
}

/// Service, span name and route.
type Endpoint = (Sym, Sym, Sym);

pub(crate) fn select(study: &Study) -> Result<Selection, Error> {
    let mut requests: Vec<Request> =
        entry_spans(study)?.into_iter().map(|span| Request::new(study, span)).collect();
    let spans = &study.recording.spans;
    requests.sort_unstable_by(|a, b| {
        let rest = |span: SpanIdx| {
            (spans.end[span as usize], spans.trace_id(span), spans.id[span as usize])
        };
        (spans.start[a.root as usize].cmp(&spans.start[b.root as usize]))
            .then_with(|| rest(a.root).cmp(&rest(b.root)))
    });
    let asks_by_name = study.options.conditions.iter().any(|condition| {
        !condition.is_negated()
            && Attribute::resolve(study, &condition.key).is_ok_and(|key| key.is_name())
    });
    let set_aside = if asks_by_name { Vec::new() } else { set_aside(study, &mut requests) };
    let kept = filters::apply(study, &requests)?;
    let filtered_out = requests.len() - kept.len();
    drop(requests);
    Ok(Selection { groups: group(study, &kept)?, set_aside, filtered_out })
}

fn entry_spans(study: &Study) -> Result<Vec<SpanIdx>, Error> {
    let (recording, forest) = (&study.recording, &study.forest);
    let Some(name) = &study.options.service else {
        return Ok(recording.spans.indices().filter(|&span| forest.is_root(span)).collect());
    };
    let known = || {
        recording.resources().iter().map(|resource| resource.service).filter(|sym| !sym.is_empty())
    };
    let Some(service) = known().find(|&service| recording.strings.get(service) == name) else {
        let known: BTreeSet<_> =
            known().map(|service| recording.strings.get(service).to_owned()).collect();
        return Err(Error::UnknownService {
            name: name.clone(),
            known: known.into_iter().collect(),
        });
    };
    let is_ours = |span| recording.resource_of(span).service == service;
    let is_entry = |&span: &SpanIdx| {
        is_ours(span) && forest.parent(span).map_or(forest.is_root(span), |parent| !is_ours(parent))
    };
    Ok(recording.spans.indices().filter(is_entry).collect())
}

fn endpoint(study: &Study, root: SpanIdx) -> Endpoint {
    let recording = &study.recording;
    let name = study.names.folded(recording.spans.name[root as usize]);
    (
        recording.resource_of(root).service,
        name,
        study.names.missing_route(recording, root, &study.keys.route),
    )
}

pub(super) fn endpoint_name(study: &Study, root: SpanIdx) -> String {
    let (_, name, route) = endpoint(study, root);
    let [name, route] = [name, route].map(|sym| study.recording.strings.get(sym).trim());
    match (name, route) {
        ("", "") => "(unnamed)".to_owned(),
        (name, "") => name.to_owned(),
        (method, route) => format!("{} {route}", method.trim_start_matches("HTTP ")),
    }
}

/// Takes out probes, and the start-up and background work of a service that has real requests.
fn set_aside(study: &Study, requests: &mut Vec<Request>) -> Vec<SetAside> {
    struct Tally {
        example: SpanIdx,
        count: u64,
        served: u64,
    }
    let mut tallies = HashMap::<Endpoint, Tally>::default();
    for request in requests.iter() {
        let new = Tally { example: request.root, count: 0, served: 0 };
        let tally = tallies.entry(endpoint(study, request.root)).or_insert(new);
        let kind = study.recording.spans.kind[request.root as usize];
        tally.count += 1;
        tally.served += u64::from(matches!(kind, SpanKind::Server | SpanKind::Consumer));
    }
    let is_probe = |tally: &Tally| is_probe(&endpoint_name(study, tally.example));
    let mut served_by = HashMap::<Sym, u64>::default();
    for (endpoint, tally) in tallies.iter().filter(|(_, tally)| !is_probe(tally)) {
        *served_by.entry(endpoint.0).or_default() += tally.served;
    }
    let reason = |endpoint: &Endpoint, tally: &Tally| match served_by.get(&endpoint.0) {
        _ if is_probe(tally) && !served_by.is_empty() => Some("health check"),
        Some(&served) if tally.served == 0 && tally.count <= served => Some("not a request"),
        _ => None,
    };
    let aside: HashMap<Endpoint, SetAside> = (tallies.iter())
        .filter_map(|(endpoint, tally)| {
            let reason = reason(endpoint, tally)?.to_owned();
            Some((
                *endpoint,
                SetAside { name: endpoint_name(study, tally.example), count: tally.count, reason },
            ))
        })
        .collect();
    if !aside.is_empty() {
        requests.retain(|request| !aside.contains_key(&endpoint(study, request.root)));
    }
    let mut aside: Vec<SetAside> = aside.into_values().collect();
    aside.sort_by(|a, b| (Reverse(a.count), &a.name).cmp(&(Reverse(b.count), &b.name)));
    aside
}

fn is_probe(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last_word = name.trim_end_matches('/').rsplit_once('/').map(|(_, word)| word);
    last_word.is_some_and(|word| PROBES.contains(&word)) || name.contains("grpc.health.")
}

fn group(study: &Study, requests: &[Request]) -> Result<Vec<Group>, Error> {
    let by = &study.options.by;
    let attributes =
        by.iter().map(|name| Attribute::resolve(study, name)).collect::<Result<Vec<_>, _>>()?;
    let mut members = HashMap::<_, Vec<Request>>::default();
    for request in requests {
        let values: Vec<_> =
            attributes.iter().map(|key| key.find(study, request, |_| true)).collect();
        members.entry((endpoint(study, request.root), values)).or_default().push(*request);
    }
    let mut services_of = HashMap::<(Sym, Sym), BTreeSet<Sym>>::default();
    for &((service, name, route), _) in members.keys() {
        services_of.entry((name, route)).or_default().insert(service);
    }
    let mut groups: Vec<Group> = (members.into_iter())
        .map(|(((service, name, route), values), requests)| {
            let is_ambiguous = services_of[&(name, route)].len() > 1;
            let service =
                (!service.is_empty()).then(|| study.recording.strings.get(service).to_owned());
            let mut name = endpoint_name(study, requests[0].root);
            if let Some(service) = service.as_ref().filter(|_| is_ambiguous) {
                name = format!("{service}: {name}");
            }
            for (key, value) in by.iter().zip(&values) {
                name += &value
                    .as_ref()
                    .map_or(format!(" [no {key}]"), |value| format!(" [{key}={value}]"));
            }
            let labels = by
                .iter()
                .cloned()
                .zip(values.into_iter().map(|value| value.map(Into::into)))
                .collect();
            let (recorded, timelines) = recorded(study, &requests);
            Group { name, service, labels, requests, recorded, timelines }
        })
        .collect();
    groups
        .sort_by(|a, b| b.requests.len().cmp(&a.requests.len()).then_with(|| a.name.cmp(&b.name)));
    Ok(groups)
}

/// Stretches that overlap in figures are taken for one host's clock, and counted once.
fn recorded(study: &Study, requests: &[Request]) -> (Option<Nanos>, usize) {
    let extents = filters::extents(study, requests);
    let has_clock = extents.keys().all(|(clock, _)| *clock != Clock::Absent) && requests.len() > 1;
    let mut stretches: Vec<(Nanos, Nanos)> = extents.into_values().collect();
    stretches.sort_unstable();
    let length = crate::path::union_length(stretches.iter().copied());
    ((has_clock && length > 0).then_some(length), stretches.len())
}
