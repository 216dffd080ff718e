//! Chooses the requests and sorts them into groups: one for each endpoint or top-level model.

mod attributes;
mod endpoint;
mod filters;
mod latency_step;
mod length_classes;
mod set_aside;
mod tail_sampling;

use std::collections::{BTreeMap, BTreeSet};

pub use attributes::Attribute;
use endpoint::Endpoint;
use foldhash::HashMap;
use rayon::prelude::*;
pub use set_aside::is_probe;
use tailsight_model::time::SECOND;
use tailsight_model::{Clock, Nanos, SpanIdx, Sym};
use tailsight_report::{SetAside, TailSampling};

use crate::Error;
use crate::intervals::union_length;
use crate::stats::{median, sort_nearly_sorted};
use crate::traces::{Request, Seen, Traces};

pub struct Group {
    pub name: String,
    pub service: Option<String>,
    pub labels: BTreeMap<String, Option<String>>,
    /// In order of their start.
    pub requests: Vec<Request>,
    /// The other requests of a store's whole slices, which are in no figure.
    pub neighbours: Vec<Request>,
    /// `requests` has those too, with no weight.
    pub is_sliced: bool,
    /// Its requests are those that a store picked from more.
    pub is_selected: bool,
    /// It, or the traffic that it may have queued with, lost requests to the memory limit.
    pub is_thinned: bool,
    /// For how long requests were being recorded.
    pub recorded: Option<Nanos>,
    /// How many clocks that time lies on.
    pub timelines: usize,
    pub seen: Seen,
    /// Only the client has these requests, and the weights of a joined group count them already.
    /// A sampler that keeps the tail has left them without one.
    pub is_left_over: bool,
    /// Its timestamps are fine enough to tell which requests ran at once.
    pub is_timed: bool,
    /// A sampler favoured its slow requests, and wrote no weights.
    pub tail_sampling: Option<TailSampling>,
}

#[derive(Default)]
pub struct Chosen {
    pub groups: Vec<Group>,
    pub set_aside: Vec<SetAside>,
    pub filtered_out: usize,
    /// The requests that are dated far from all the others.
    pub strays: Vec<SpanIdx>,
}

pub fn select(traces: &Traces) -> Result<Chosen, Error> {
    let mut requests: Vec<Request> =
        entry_spans(traces)?.into_par_iter().map(|span| Request::new(traces, span)).collect();
    let spans = &traces.recording.spans;
    sort_nearly_sorted(&mut requests, |a, b| {
        let rest = |span: SpanIdx| {
            (spans.end[span as usize], spans.trace_id(span), traces.forest.id_rank(span))
        };
        (spans.start[a.root as usize].cmp(&spans.start[b.root as usize]))
            .then_with(|| rest(a.root).cmp(&rest(b.root)))
    });
    let asks_by_name = traces.options.conditions.iter().any(|condition| {
        !condition.is_negated()
            && Attribute::resolve(traces, &condition.key).is_ok_and(|key| key.is_name())
    });
    requests.retain(|request| {
        let root = request.root;
        request.weight > 0.0
            || (traces.partial_selection_of(root).is_some() && traces.has_neighbours_of(root))
    });
    let tail_sampled = tail_sampling::recognise(traces, &mut requests);
    let set_aside =
        if asks_by_name { Vec::new() } else { set_aside::take_out(traces, &mut requests) };
    let kept = filters::apply(traces, &requests)?;
    let counted = |requests: &[Request]| requests.iter().filter(|it| it.weight > 0.0).count();
    let filtered_out = counted(&requests) - counted(&kept);
    let (groups, strays) =
        rayon::join(|| group(traces, &kept, &tail_sampled), || filters::strays(traces, &requests));
    Ok(Chosen { groups: groups?, set_aside, filtered_out, strays })
}

fn entry_spans(traces: &Traces) -> Result<Vec<SpanIdx>, Error> {
    let (recording, forest) = (&traces.recording, &traces.forest);
    let Some(name) = &traces.options.service else {
        let spans = recording.spans.indices().into_par_iter().with_min_len(10_000);
        return Ok(spans.filter(|&span| forest.is_root(span)).collect());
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

fn group(
    traces: &Traces,
    requests: &[Request],
    tail_sampled: &HashMap<Sym, TailSampling>,
) -> Result<Vec<Group>, Error> {
    let by = &traces.options.by;
    let attributes = by
        .iter()
        .map(|name| Attribute::for_grouping(traces, name))
        .collect::<Result<Vec<_>, _>>()?;
    let mut members = HashMap::<_, Vec<Request>>::default();
    let seen = |request: &Request| traces.forest.joins.seen(&traces.recording, request.root);
    for (endpoint, run) in Endpoint::runs(traces, requests) {
        for alike in run.chunk_by(|a, b| attributes.is_empty() && seen(a) == seen(b)) {
            let values: Vec<_> =
                attributes.iter().map(|key| key.find(traces, &alike[0], |_| true)).collect();
            members.entry((endpoint, seen(&alike[0]), values)).or_default().extend(alike);
        }
    }
    members.retain(|_, requests| requests.iter().any(|request| request.weight > 0.0));
    let mut services_of = HashMap::<(Endpoint, Seen), BTreeSet<Sym>>::default();
    for (endpoint, seen, _) in members.keys() {
        services_of
            .entry((endpoint.without_service(), *seen))
            .or_default()
            .insert(endpoint.service);
    }
    let mut groups: Vec<Group> = (members.into_iter())
        .map(|((endpoint, seen, values), mut requests)| {
            let neighbours = requests.extract_if(.., |request| request.weight == 0.0).collect();
            let is_ambiguous = services_of[&(endpoint.without_service(), seen)].len() > 1;
            let service = Some(traces.recording.strings.get(endpoint.service).to_owned())
                .filter(|name| !name.is_empty());
            let mut name = endpoint.name(traces);
            name += match seen {
                Seen::ClientOnly => " (client only)",
                Seen::ServerOnly => " (server only)",
                Seen::Once | Seen::Both => "",
            };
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
            let (recorded, timelines) = recorded(traces, &requests);
            let is_timed = recorded.is_some() && !is_coarse(traces, &requests);
            Group {
                name,
                service,
                labels,
                is_selected: traces.partial_selection_of(requests[0].root).is_some(),
                is_thinned: requests.iter().any(|request| traces.is_thinned(request.root)),
                tail_sampling: tail_sampled.get(&endpoint.service).copied(),
                requests,
                neighbours,
                is_sliced: false,
                is_timed,
                recorded,
                timelines,
                seen,
                is_left_over: false,
            }
        })
        .collect();
    mark_left_over(traces, &mut groups);
    // A store's sample has more than its share of the small groups.
    let size = |group: &Group| match traces.recording.coverage().selections().next().is_none() {
        true => group.requests.len(),
        false => group.requests.iter().map(|request| request.weight).sum::<f64>().round() as usize,
    };
    let is_untimed = |group: &Group| {
        group.requests.iter().all(|request| traces.recording.spans.duration(request.root) == 0)
    };
    groups.sort_by_cached_key(|group| {
        (group.is_left_over, is_untimed(group), std::cmp::Reverse(size(group)), group.name.clone())
    });
    Ok(groups)
}

fn mark_left_over(traces: &Traces, groups: &mut [Group]) {
    let called_as = |group: &Group| {
        let (recording, root) = (&traces.recording, group.requests[0].root);
        let route = traces.names.missing_route(recording, root, &traces.keys.route);
        (traces.names.folded(recording.spans.name[root as usize]), route)
    };
    let has_weights = |group: &Group| group.requests.iter().any(|request| request.weight > 1.0);
    let sampled: BTreeSet<_> = (groups.iter())
        .filter(|group| group.seen == Seen::Both && has_weights(group))
        .map(called_as)
        .collect();
    for group in groups.iter_mut().filter(|group| group.seen == Seen::ClientOnly) {
        // Weights that the client's requests have too are the client's own.
        group.is_left_over = sampled.contains(&called_as(group)) && !has_weights(group);
    }
}

/// Stretches that overlap in figures are taken for one host's clock, and counted once.
fn recorded(traces: &Traces, requests: &[Request]) -> (Option<Nanos>, usize) {
    let extents = filters::extents(traces, requests);
    let has_clock = extents.keys().all(|(clock, _)| *clock != Clock::Absent) && requests.len() > 1;
    let mut stretches: Vec<(Nanos, Nanos)> = extents.into_values().collect();
    stretches.sort_unstable();
    let length = union_length(stretches.iter().copied());
    ((has_clock && length > 0).then_some(length), stretches.len())
}

/// A log that stamps whole seconds makes all the requests of a second seem to start, or end, together.
fn is_coarse(traces: &Traces, requests: &[Request]) -> bool {
    let spans = &traces.recording.spans;
    let typical =
        median(requests.iter().take(1000).map(|request| spans.duration(request.root) as f64));
    [&spans.start, &spans.end].into_iter().any(|times| {
        let stamps = || requests.iter().map(|request| times[request.root as usize]);
        let is_tick =
            |tick: Nanos| tick as f64 > typical / 2.0 && stamps().all(|stamp| stamp % tick == 0);
        [SECOND, SECOND / 10, SECOND / 100, SECOND / 1000].into_iter().any(is_tick) && {
            let mut stamps = Vec::from_iter(stamps());
            stamps.sort_unstable();
            stamps.windows(2).filter(|pair| pair[0] == pair[1]).count() * 10 > requests.len()
        }
    })
}

impl Group {
    /// The same group with other requests, which are in order of their start.
    pub fn with_requests(&self, requests: Vec<Request>) -> Group {
        let (name, service, labels) =
            (self.name.clone(), self.service.clone(), self.labels.clone());
        Group { name, service, labels, requests, neighbours: Vec::new(), ..*self }
    }

    /// For how long all of its requests were recorded.
    pub fn watched(&self, traces: &Traces) -> Option<Nanos> {
        let Some(selection) = traces.partial_selection_of(self.requests.first()?.root) else {
            return self.recorded;
        };
        Some(union_length(selection.slices.iter().map(|it| (it.whole.start, it.whole.end))))
    }
}
