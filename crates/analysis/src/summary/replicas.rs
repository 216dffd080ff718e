//! How a group's requests were shared among the replicas of each service that they met.

use std::collections::{BTreeMap, BTreeSet};

use tailsight_model::SpanIdx;
use tailsight_report as report;

use crate::Study;
use crate::groups::Group;
use crate::stats::Distribution;
use crate::traces::Tier;

const MAX_REQUESTS: usize = 2000;
/// Of one request.
const MAX_SPANS: usize = 256;
/// More are the addresses of a crawler, or ids that name no replica.
const MAX_REPLICAS: usize = 200;

pub(super) fn replicas(study: &Study, group: &Group) -> Vec<report::Replica> {
    let step = group.requests.len().div_ceil(MAX_REQUESTS).max(1);
    let mut tiers = BTreeMap::<Tier, BTreeMap<String, Vec<(SpanIdx, f64)>>>::new();
    // An even step would fall in with a balancer that takes its replicas in turn.
    let drawn = group.requests.chunks(step).enumerate();
    for (nth, like) in drawn {
        let request = &like[(nth.wrapping_mul(2_654_435_761) >> 16) % like.len()];
        let mut pending = vec![request.root];
        for _ in 0..MAX_SPANS {
            let Some(span) = pending.pop() else { break };
            pending.extend(study.forest.children(span).iter().take(MAX_SPANS));
            let replica = (study.visit_of(span) == span).then(|| study.replica_of(span));
            if let Some((tier, name)) = replica.flatten() {
                let weight = request.weight * like.len() as f64;
                tiers.entry(tier).or_default().entry(name).or_default().push((span, weight));
            }
        }
    }
    tiers.retain(|_, replicas| (2..=MAX_REPLICAS).contains(&replicas.len()));
    tiers.into_iter().flat_map(|(tier, replicas)| of_tier(study, group, tier, replicas)).collect()
}

fn of_tier(
    study: &Study,
    group: &Group,
    tier: Tier,
    replicas: BTreeMap<String, Vec<(SpanIdx, f64)>>,
) -> Vec<report::Replica> {
    let service = match tier {
        Tier::Service(name) => study.recording.strings.get(name).to_owned(),
        Tier::Route(route) => route,
    };
    let weight = |visits: &[(SpanIdx, f64)]| visits.iter().map(|it| it.1).sum::<f64>();
    let total: f64 = replicas.values().map(|it| weight(it)).sum();
    let names = replica_names(study, replicas.iter().map(|(name, visits)| (name, visits[0].0)));
    let describe = |(visits, name): (&Vec<(SpanIdx, f64)>, String)| {
        let length = |span| study.recording.spans.duration(study.call_of(span));
        let times = Distribution::new(visits.iter().map(|it| (length(it.0), it.1)).collect());
        report::Replica {
            service: service.clone(),
            name,
            requests: weight(visits).round() as u64,
            share: weight(visits) / total,
            in_flight: group.recorded.map(|length| times.sum() / length as f64),
            latency_ms: times.summary(),
        }
    };
    let mut rows = Vec::from_iter(replicas.values().zip(names).map(describe));
    rows.retain(|it| it.requests > 0);
    rows.sort_by_key(|it| std::cmp::Reverse(it.requests));
    rows
}

/// Given each replica's instance and a visit to it. An address says more than a random id does.
pub fn replica_names<'a>(
    study: &Study,
    replicas: impl Iterator<Item = (&'a String, SpanIdx)> + Clone,
) -> Vec<String> {
    const UUID_BYTES: usize = 32;
    let address = |(_, visit)| {
        let call = Some(study.call_of(visit)).filter(|&it| study.is_call(it))?;
        Some(study.address_of(call)?.into_owned())
    };
    let addresses: Option<Vec<String>> = replicas.clone().map(address).collect();
    let addresses = addresses.filter(|all| BTreeSet::from_iter(all).len() == all.len());
    let name = |(nth, (name, _)): (usize, (&String, SpanIdx))| {
        let is_random =
            name.len() >= UUID_BYTES && name.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
        match addresses.as_ref().filter(|_| is_random) {
            Some(addresses) => format!("{} ({})", addresses[nth], &name[..8]),
            None => name.clone(),
        }
    };
    replicas.enumerate().map(name).collect()
}
