//! Which process ran a span, and where a call went.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use tailsight_model::{Nanos, Recording, Resource, SpanIdx, SpanKind, Sym, Value};

use super::{Names, Traces};

/// The workers of one pod stop apart, and one that has restarted is another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process(u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Store {
    /// It serves one command at a time, and has no locks.
    KeyValue,
    Database,
}

/// Bounds a walk up a tree.
const MAX_DEPTH: usize = 64;

/// One for each resource.
pub(super) fn processes(recording: &Recording) -> Vec<Process> {
    let keys = recording.keys(&["process.pid", "service.instance.id"]);
    let mut known = HashMap::default();
    let process = |resource: &Resource| {
        let ids = keys.iter().map(|&key| Some(resource.attribute(key)?.text(&recording.strings)));
        let next = Process(known.len() as u32);
        let identity = (resource.service, resource.instance, resource.clock, Vec::from_iter(ids));
        *known.entry(identity).or_insert(next)
    };
    recording.resources().iter().map(process).collect()
}

/// What was seen of a process.
#[derive(Clone, Copy)]
pub struct Life {
    pub service: Sym,
    pub instance: Sym,
    pub first: Nanos,
    pub last: Nanos,
    /// These two count only while all of its requests were recorded.
    pub spans: u64,
    pub entries: u64,
}

impl Traces {
    pub fn lives(&self) -> &BTreeMap<Process, Life> {
        self.lives.get_or_init(|| {
            let spans = &self.recording.spans;
            let unseen = |it: &Resource| Life {
                service: it.service,
                instance: it.instance,
                first: Nanos::MAX,
                last: Nanos::MIN,
                spans: 0,
                entries: 0,
            };
            let mut lives = vec![None; self.processes.len()];
            for (resource, process) in self.recording.resources().iter().zip(&self.processes) {
                lives[process.0 as usize] = Some(unseen(resource));
            }
            for span in spans.indices().filter(|&it| !spans.retired[it as usize]) {
                let Some(life) = &mut lives[self.process_of(span).0 as usize] else { continue };
                life.first = life.first.min(spans.start[span as usize]);
                life.last = life.last.max(spans.end[span as usize]);
                if self.has_neighbours_of(span) {
                    life.spans += 1;
                    life.entries += u64::from(self.is_entry(span));
                }
            }
            let known =
                lives.into_iter().zip(0..).filter_map(|(life, id)| Some((Process(id), life?)));
            known.filter(|(_, life)| life.first <= life.last).collect()
        })
    }

    #[inline]
    pub fn process_of(&self, span: SpanIdx) -> Process {
        self.processes[self.recording.spans.resource[span as usize].index()]
    }

    /// Whether a request, or a background job, came into its process with this span.
    #[inline]
    pub fn is_entry(&self, span: SpanIdx) -> bool {
        match self.forest.parent(span) {
            Some(parent) => self.process_of(parent) != self.process_of(span),
            None => self.forest.is_root(span),
        }
    }

    pub fn entry_of(&self, span: SpanIdx) -> SpanIdx {
        let lineage = std::iter::successors(Some(span), |&it| self.forest.parent(it));
        lineage.take(MAX_DEPTH).find(|&it| self.is_entry(it)).unwrap_or(span)
    }

    /// The other process's span of a call.
    pub fn callee_of(&self, span: SpanIdx) -> Option<SpanIdx> {
        let (spans, children) = (&self.recording.spans, self.forest.children(span).iter().copied());
        let is_callee = |&it: &SpanIdx| self.is_entry(it) && spans.kind[it as usize].is_awaited();
        (children.take(MAX_DEPTH).filter(is_callee))
            .min_by_key(|&it| (spans.start[it as usize], self.forest.id_rank(it)))
    }

    pub fn is_call(&self, span: SpanIdx) -> bool {
        self.recording.spans.kind[span as usize] == SpanKind::Client
            || self.recording.spans.role(span).is_some_and(|role| role.is_call)
            || self.callee_of(span).is_some()
    }

    /// The database, or the host and port, that a call went to.
    pub fn peer_of(&self, span: SpanIdx) -> Option<String> {
        let named = || Some(self.text(span, &self.keys.peer)?.to_owned());
        let of_url = || Some(split_url(self.text(span, &self.keys.url)?).0.to_owned());
        let of_callee = || {
            let service = self.recording.resource_of(self.callee_of(span)?).service;
            Some(self.recording.strings.get(service).to_owned())
        };
        let of_address = || Some(self.text(span, &self.keys.peer_address)?.to_owned());
        named().or_else(of_callee).or_else(of_url).or_else(of_address)
    }

    /// The host and port that a call went to.
    pub fn address_of(&self, call: SpanIdx) -> Option<Cow<'_, str>> {
        if let Some(url) = self.text(call, &self.keys.url) {
            return Some(split_url(url).0).filter(|it| !it.is_empty()).map(Cow::from);
        }
        let host = self.text(call, &self.keys.peer_address)?;
        Some(match self.recording.spans.first_attribute(call, &self.keys.peer_port) {
            Some(port) => format!("{host}:{}", port.text(&self.recording.strings)).into(),
            None => host.into(),
        })
    }

    /// The peer with the route, less its ids.
    pub fn destination_of(&self, span: SpanIdx) -> Option<String> {
        Some(self.peer_of(span)? + &self.route_of(span))
    }

    /// Whether nothing says that two spans of one name went to different places. Hosts that serve one
    /// route may be replicas.
    pub fn ask_the_same(&self, a: SpanIdx, b: SpanIdx) -> bool {
        fn agree<T: PartialEq>(
            of: impl Fn(SpanIdx) -> Option<T>,
            a: SpanIdx,
            b: SpanIdx,
        ) -> Option<bool> {
            Some(of(a)? == of(b)?)
        }
        let route = |it| Some(self.route_of(it)).filter(|route| route.len() > 1);
        let callee = |it| Some(self.recording.resource_of(self.callee_of(it)?).service);
        let host = |it| {
            self.text(it, &self.keys.url)
                .map(|url| split_url(url).0)
                .or(self.text(it, &self.keys.peer_address))
        };
        agree(callee, a, b) != Some(false)
            && agree(route, a, b).or_else(|| agree(host, a, b)) != Some(false)
    }

    pub(super) fn route_of(&self, span: SpanIdx) -> String {
        match (self.callee_of(span), self.text(span, &self.keys.url)) {
            (_, Some(url)) => Names::pattern_of(split_url(url).1),
            (Some(callee), _) => {
                format!(" {}", self.recording.strings.get(self.folded_name(callee)))
            }
            _ => self.text(span, &self.keys.route).map(Names::pattern_of).unwrap_or_default(),
        }
    }

    /// The part of a stretch of time for which the span, or one inside it, waited for a call.
    pub fn share_in_calls(&self, span: SpanIdx, from: Nanos, to: Nanos) -> f64 {
        const MAX_SPANS: usize = 256;
        let (spans, mut pending, mut calls) = (&self.recording.spans, vec![span], Vec::new());
        for _ in 0..MAX_SPANS {
            let Some(span) = pending.pop() else { break };
            match self.is_call(span) {
                true => calls
                    .push((spans.start[span as usize].max(from), spans.end[span as usize].min(to))),
                false => pending.extend(self.forest.children(span).iter().take(MAX_SPANS)),
            }
        }
        calls.retain(|(start, end)| start < end);
        calls.sort_unstable();
        crate::intervals::union_length(calls.into_iter()) as f64 / (to - from).max(1) as f64
    }

    /// What a call says that it went to.
    pub fn store_of(&self, span: SpanIdx) -> Option<Store> {
        let system = self.text(span, &self.keys.database)?;
        Some(if ["redis", "valkey", "memcached"].contains(&system) {
            Store::KeyValue
        } else {
            Store::Database
        })
    }

    /// Whether a call changes something.
    pub fn is_write(&self, span: SpanIdx) -> bool {
        tailsight_model::stage_names::names_a_write(
            self.text(span, &self.keys.operation).unwrap_or(self.recording.name_of(span)),
        )
    }

    /// Whether its runtime lets one thread at a time run its code.
    pub fn has_one_interpreter(&self, span: SpanIdx) -> bool {
        let (recording, resource) = (&self.recording, self.recording.resource_of(span));
        let language = recording
            .keys(&["telemetry.sdk.language"])
            .first()
            .and_then(|&key| resource.attribute(key));
        language
            .is_some_and(|it| ["python", "nodejs", "ruby"].contains(&&*it.text(&recording.strings)))
    }

    fn text(&self, span: SpanIdx, keys: &[Sym]) -> Option<&str> {
        match self.recording.spans.first_attribute(span, keys)? {
            Value::Text(text) => Some(self.recording.strings.get(text)),
            _ => None,
        }
    }

    #[inline]
    pub fn folded_name(&self, span: SpanIdx) -> Sym {
        self.names.folded(self.recording.spans.name[span as usize])
    }
}

/// Its host and port, and its path. Credentials and the query may be secret, and are left out.
fn split_url(url: &str) -> (&str, &str) {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    (authority.rsplit('@').next().unwrap_or(authority), path)
}
