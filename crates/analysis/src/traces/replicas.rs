//! Tells the copies of a service apart, by their resources or else by where their callers went.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use tailsight_model::{Resource, SpanIdx, Sym};

use super::{Traces, places};

/// Each of these names one running copy, whereas a host may run several.
const OWN_NAMES: &[&str] = &["k8s.pod.name", "service.instance.id"];

/// The spans that may have run on any replica of one service.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Service(Sym),
    /// One that is not traced is known by the route that is asked of it.
    Route(String),
}

impl Traces {
    /// Where the resources of replicas are alike, each gets its address for an instance.
    pub(super) fn separate_replicas(&mut self) {
        let [own_names, pids] = [OWN_NAMES, &["process.pid"]].map(|it| self.recording.keys(it));
        let has = |span, keys: &[Sym]| {
            keys.iter().any(|&key| self.recording.resource_of(span).attribute(key).is_some())
        };
        let mut alike = BTreeMap::<_, BTreeMap<String, Vec<SpanIdx>>>::new();
        for (call, callee) in self.callees().filter(|it| !has(it.1, &own_names)) {
            let Some(address) = self.address_of(call) else { continue };
            let [caller, resource] = [call, callee].map(|it| self.recording.resource_of(it));
            // One host may have many names, but each server on it has a port of its own.
            let name =
                match (self.recording.strings.get(resource.instance), address.rsplit_once(':')) {
                    ("", _) => address.to_string(),
                    (host, Some((_, port))) => format!("{host}:{port}"),
                    (host, None) => host.to_owned(),
                };
            let key = (caller.service, resource.service, resource.instance);
            alike.entry(key).or_default().entry(name).or_default().push(callee);
        }
        alike.retain(|_, replicas| {
            let mut seen = BTreeSet::new();
            let has_own_processes = |entries: &Vec<SpanIdx>| {
                let known = entries.iter().filter(|&&it| has(it, &pids));
                BTreeSet::from_iter(known.map(|&it| self.process_of(it)))
                    .into_iter()
                    .all(|it| seen.insert(it))
            };
            replicas.len() > 1 && replicas.values().all(has_own_processes)
        });
        let mut moves = Vec::new();
        for (name, mut pending) in alike.into_values().flatten() {
            let instance = self.recording.strings.intern(&name);
            while let Some(span) = pending.pop() {
                pending.extend(self.forest.children(span).iter().filter(|&&it| !self.is_entry(it)));
                moves.push((span, instance));
            }
        }
        let (recording, mut known) = (&mut self.recording, HashMap::default());
        for (span, instance) in moves {
            let old = recording.spans.resource[span as usize];
            let new = *known.entry((old, instance)).or_insert_with(|| {
                recording.add_resource(Resource { instance, ..recording.resource_of(span).clone() })
            });
            recording.spans.resource[span as usize] = new;
        }
        self.processes = places::processes(&self.recording);
    }

    /// The span with which a replica took over the work that `span` is a part of: its process's
    /// entry, or the call itself if the other side is not traced.
    pub fn visit_of(&self, span: SpanIdx) -> SpanIdx {
        match self.callee_of(span) {
            Some(callee) => callee,
            None if self.is_call(span) => span,
            None => self.entry_of(span),
        }
    }

    /// Of a span that [`Traces::visit_of`] gave.
    pub fn replica_of(&self, visit: SpanIdx) -> Option<(Tier, String)> {
        if self.is_call(visit) {
            // A call that a reader made from a proxy's log asks for what the proxy was asked.
            let passed_on = || {
                let request = self.recording.spans.role(visit).and(self.forest.parent(visit))?;
                Some(self.recording.strings.get(self.folded_name(request)).to_owned())
            };
            let route = Some(self.route_of(visit)).filter(|it| it.len() > 1).or_else(passed_on)?;
            return Some((Tier::Route(route), self.address_of(visit)?.into_owned()));
        }
        let resource = self.recording.resource_of(visit);
        let name = self.recording.strings.get(resource.instance);
        (!name.is_empty()).then(|| (Tier::Service(resource.service), name.to_owned()))
    }

    /// The visit as its caller saw it, with any wait before the server's own span.
    pub fn call_of(&self, visit: SpanIdx) -> SpanIdx {
        self.forest.parent(visit).filter(|_| self.is_entry(visit)).unwrap_or(visit)
    }
}
