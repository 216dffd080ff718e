//! Top-level spans that are not requests: probes, and the start-up and background work of a service
//! that has real requests.

use std::cmp::Reverse;

use foldhash::HashMap;
use tailsight_model::{SpanKind, Sym};
use tailsight_report::SetAside;

use super::endpoint::Endpoint;
use crate::traces::{Request, Traces, fetched_weight};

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

#[derive(Default)]
struct Tally {
    count: u64,
    served: u64,
    is_probe: bool,
}

/// Takes them out of `requests`, and says what they were.
pub(super) fn take_out(traces: &Traces, requests: &mut Vec<Request>) -> Vec<SetAside> {
    let recording = &traces.recording;
    let stated_reason = |request: &Request| {
        let reason = recording.spans.first_attribute(request.root, &traces.keys.not_a_request)?;
        Some(reason.text(&recording.strings))
    };
    let mut tallies = HashMap::<Endpoint, Tally>::default();
    for (endpoint, run) in Endpoint::runs(traces, requests) {
        let mut unstated = run.iter().filter(|request| stated_reason(request).is_none()).peekable();
        if unstated.peek().is_none() {
            continue;
        }
        let tally = (tallies.entry(endpoint)).or_insert_with(|| Tally {
            is_probe: is_probe(&endpoint.name(traces)),
            ..Tally::default()
        });
        for request in unstated {
            let kind = recording.spans.kind[request.root as usize];
            // A store's sample has more than its share of the rarer names.
            let count = fetched_weight(traces, request.root).round() as u64;
            tally.count += count;
            tally.served +=
                count * u64::from(matches!(kind, SpanKind::Server | SpanKind::Consumer));
        }
    }
    let mut served_by = HashMap::<Sym, u64>::default();
    for (endpoint, tally) in tallies.iter().filter(|(_, tally)| !tally.is_probe) {
        *served_by.entry(endpoint.service).or_default() += tally.served;
    }
    let inferred_reason =
        |endpoint: &Endpoint| match (tallies.get(endpoint)?, served_by.get(&endpoint.service)) {
            (tally, _) if tally.is_probe && !served_by.is_empty() => Some("health check".into()),
            (tally, Some(&served)) if tally.served == 0 && tally.count <= served => {
                Some("not a request".into())
            }
            _ => None,
        };
    if traces.keys.not_a_request.is_empty()
        && tallies.keys().all(|it| inferred_reason(it).is_none())
    {
        return Vec::new();
    }
    let mut counts = HashMap::<_, u64>::default();
    requests.retain(|request| {
        let endpoint = Endpoint::of(traces, request.root);
        let Some(reason) = stated_reason(request).or_else(|| inferred_reason(&endpoint)) else {
            return true;
        };
        *counts.entry((endpoint, reason)).or_default() += 1;
        false
    });
    let mut aside: Vec<SetAside> = (counts.into_iter())
        .map(|((endpoint, reason), count)| SetAside {
            name: endpoint.name(traces),
            count,
            reason: reason.into(),
        })
        .collect();
    aside.sort_by(|a, b| {
        (Reverse(a.count), &a.name, &a.reason).cmp(&(Reverse(b.count), &b.name, &b.reason))
    });
    aside
}

pub fn is_probe(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last_word = name.trim_end_matches('/').rsplit_once('/').map(|(_, word)| word);
    last_word.is_some_and(|word| PROBES.contains(&word)) || name.contains("grpc.health.")
}
