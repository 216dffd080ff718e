//! Makes one request of the lines that Ray Serve's proxy and replicas each write for it, in files of
//! their own. What the proxy timed beyond the replica is the wait for that replica.

use std::cmp::Reverse;

use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, Recording, SpanIdx};

use super::servers::RAY_SERVE;

/// Hosts' clocks differ by less. Lines further apart only reuse an id.
const MAX_SKEW: Nanos = SECOND;
/// With more lines than this, clients send one id with every request.
const MAX_HOPS: usize = 256;
const NO_PROXY: &str = "a replica does not time the wait for it, so that is in no latency here. To see \
    it, give the proxy's log too, from /tmp/ray/session_latest/logs/serve";

pub(super) fn nest(recording: &mut Recording) {
    let is_ray = |source: usize| recording.sources[source].format == Some(RAY_SERVE.name);
    if !(0..recording.sources.len()).any(is_ray) {
        return;
    }
    // The lines do not say which replica made a call, so all calls go under the one that got HTTP.
    let depth = |span: SpanIdx| match recording.strings.get(recording.resource_of(span).service) {
        "proxy" | "http_proxy" => 0,
        _ if recording.name_of(span).starts_with("CALL ") => 2,
        _ => 1,
    };
    let spans = &recording.spans;
    let hops = spans.indices().filter(|&it| is_ray(recording.resource_of(it).source.0 as usize));
    let mut hops =
        Vec::from_iter(hops.map(|it| (spans.trace[it as usize], depth(it), it as usize)));
    hops.sort_unstable();
    let mut parents = Vec::new();
    for request in hops.chunk_by(|a, b| a.0 == b.0).filter(|hops| hops.len() <= MAX_HOPS) {
        for &(_, depth, hop) in request {
            let overhang = |other: usize| {
                (spans.start[other] - spans.start[hop]).max(spans.end[hop] - spans.end[other])
            };
            let around = request.iter().filter(|it| it.1 < depth && overhang(it.2) <= MAX_SKEW);
            let parent = around.max_by_key(|it| (it.1, Reverse(overhang(it.2))));
            parents.extend(parent.map(|parent| (hop, spans.id[parent.2])));
        }
    }
    if let Some(&(.., hop)) = hops.first().filter(|_| hops.iter().all(|it| it.1 > 0)) {
        let source = recording.resource_of(hop as SpanIdx).source;
        recording.log.problem(source, || NO_PROXY.to_owned());
    }
    for (hop, parent) in parents {
        let deployment = recording.strings.get(recording.resource_of(hop as SpanIdx).service);
        let name = format!("{deployment} {}", recording.name_of(hop as SpanIdx));
        (recording.spans.name[hop], recording.spans.parent[hop]) =
            (recording.strings.intern(&name), parent);
    }
}
