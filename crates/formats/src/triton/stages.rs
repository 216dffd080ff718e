//! Turns a Triton request and the requests that it caused into a tree of ordinary spans.
//!
//! ```text
//! plain      receive | frontend | queue | input | infer | output | send
//! ensemble   receive | frontend | step | step      | step | send       each step: queue ... output
//!                                      | step |
//! BLS        ... | infer [ call ] [ call ] | ...
//! decoupled  ... | output | wait after COMPUTE_END | streaming
//! ```

use foldhash::HashMap;
use smallvec::SmallVec;
use tailsight_model::time::{MILLISECOND, to_ms};
use tailsight_model::{
    Nanos, NewSpan, Recording, Repair, Role, SpanId, SpanKind, Status, Sym, Value, vocabulary,
};

use super::roles::{self, Phase};
use super::trace::{Activity, Stamp, Trace};

/// A cache hit and a queue time-out leave the same timestamps; only the wait tells them apart.
/// Lookups take tens of microseconds, or a few milliseconds for tensors of megabytes.
const MAX_CACHE_LOOKUP: Nanos = 5 * MILLISECOND;

pub(super) struct Member {
    pub trace: Trace,
    /// Its ids and resource; for a root, also the caller's span.
    pub span: NewSpan,
    pub is_root: bool,
    pub parent: Option<usize>,
}

pub(super) struct Families {
    members: Vec<Member>,
    /// (parent, child), in order of parent and then of the child's start.
    edges: Vec<(usize, usize)>,
}

/// A step or a call that is still to be written.
struct Pending {
    member: usize,
    parent: SpanId,
    /// When the next step of an ensemble started on its output.
    handed_over: Option<Nanos>,
}

impl Families {
    pub(super) fn new(members: Vec<Member>) -> Families {
        let edge = |(child, member): (usize, &Member)| Some((member.parent?, child));
        let mut edges: Vec<_> = members.iter().enumerate().filter_map(edge).collect();
        edges
            .sort_by_key(|&(parent, child)| (parent, members[child].trace.at(Stamp::RequestStart)));
        Families { members, edges }
    }

    pub(super) fn write(&self, recording: &mut Recording) {
        let mut writer = Writer {
            families: self,
            recording,
            root: NewSpan::default(),
            model: Sym::EMPTY,
            names: HashMap::default(),
            pending: Vec::new(),
            written: 0,
        };
        for (idx, _) in self.members.iter().enumerate().filter(|(_, member)| member.is_root) {
            writer.request(idx);
        }
        let lost = self.members.len().saturating_sub(writer.written);
        recording.log.repairs.add(Repair::OrphanDropped, lost as u64);
    }

    fn children(&self, parent: usize) -> &[(usize, usize)] {
        let edges = &self.edges[self.edges.partition_point(|edge| edge.0 < parent)..];
        &edges[..edges.partition_point(|edge| edge.0 == parent)]
    }
}

struct Writer<'a> {
    families: &'a Families,
    recording: &'a mut Recording,
    root: NewSpan,
    model: Sym,
    /// Of each model's phases, which are known by their address.
    names: HashMap<(Sym, *const Phase), Sym>,
    pending: Vec<Pending>,
    written: usize,
}

/// The spans written under one member's own span.
struct Parent {
    id: SpanId,
    count: u64,
    /// Those in which the model may have called others, with their starts.
    callers: SmallVec<[(SpanId, Nanos); 2]>,
}

impl<'a> Writer<'a> {
    fn request(&mut self, idx: usize) {
        let member = &self.families.members[idx];
        let trace = &member.trace;
        let sent = trace.all(Activity::SendEnd).max();
        let core_end = trace.at(Stamp::RequestEnd).max(trace.all(Activity::Response).max());
        let (role, mut status) = match (trace.frontend_start(), sent) {
            (None, _) => (&roles::CORE_REQUEST, Status::Ok),
            (_, None) => (&roles::UNANSWERED_REQUEST, Status::Failed),
            _ if trace.at(Stamp::GrpcReadEnd).is_some() => (&roles::GRPC_REQUEST, Status::Ok),
            _ => (&roles::HTTP_REQUEST, Status::Ok),
        };
        let start = trace.frontend_start().or(trace.at(Stamp::RequestStart));
        let responses = trace.responses();
        if let (Some(start), [first, _, ..]) = (start, &responses[..]) {
            let first = trace.all(Activity::Response).min().unwrap_or(*first);
            let stall = responses.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
            self.recording.add_attribute(vocabulary::TTFT_MS, Value::Float(to_ms(first - start)));
            self.recording.add_attribute(vocabulary::STALL_MS, Value::Float(to_ms(stall)));
        }
        self.root = member.span;
        let whole =
            NewSpan { start, end: sent.or(core_end), kind: SpanKind::Server, ..member.span };
        let Some(root_row) = self.open(idx, whole, role) else { return };

        let mut parent = Parent { id: member.span.id, count: 0, callers: SmallVec::new() };
        self.frontend(trace, &mut parent);
        status = status.max(self.core(idx, &mut parent));
        self.reply(idx, &responses, &mut parent);
        self.queue_children(idx, &mut parent);
        while let Some(step) = self.pending.pop() {
            status = status.max(self.step(&step));
        }
        self.recording.spans.status[root_row as usize] = status;
    }

    fn step(&mut self, step: &Pending) -> Status {
        let member = &self.families.members[step.member];
        let at = |stamp| member.trace.at(stamp);
        let start = at(Stamp::QueueStart).or(at(Stamp::RequestStart));
        let end = at(Stamp::ComputeEnd).or(at(Stamp::RequestEnd)).or(start);
        let end = end.into_iter().chain(step.handed_over).min();
        let (id, kind) = (member.span.id, SpanKind::Internal);
        let span = NewSpan { id, parent: step.parent, start, end, kind, ..self.root };
        if self.open(step.member, span, &roles::STEP).is_none() {
            return Status::Ok;
        }
        let mut parent = Parent { id, count: 0, callers: SmallVec::new() };
        let status = self.core(step.member, &mut parent);
        self.queue_children(step.member, &mut parent);
        status
    }

    /// Writes a member's own span, named after its model.
    fn open(&mut self, idx: usize, span: NewSpan, role: &'static Role) -> Option<u32> {
        self.written += 1;
        let identity = self.families.members[idx].trace.identity.as_ref();
        let model = identity.map_or(&b"unknown model"[..], |identity| &identity.model);
        let name = self.recording.strings.intern_bytes(model);
        self.model = name;
        if let Some(identity) = identity {
            self.recording.add_attribute(vocabulary::MODEL[0], Value::Text(name));
            if let Some(version) = identity.version {
                self.recording.add_attribute(vocabulary::MODEL_VERSION[0], Value::Int(version));
            }
            if span.kind == SpanKind::Server && !identity.request_id.is_empty() {
                let id = self.recording.strings.intern_bytes(&identity.request_id);
                self.recording.add_attribute(vocabulary::REQUEST_ID[0], Value::Text(id));
            }
        }
        self.recording.push_derived(&NewSpan { name, role: Some(role), ..span })
    }

    fn frontend(&mut self, trace: &Trace, parent: &mut Parent) {
        let [receive, received, read, accepted] = [
            Stamp::HttpReceiveStart,
            Stamp::HttpReceiveEnd,
            Stamp::GrpcReadEnd,
            Stamp::RequestStart,
        ]
        .map(|stamp| trace.at(stamp));
        self.phase(parent, &roles::RECEIVE, receive, received);
        self.phase(parent, &roles::HTTP_FRONTEND, received, accepted);
        self.phase(parent, &roles::GRPC_FRONTEND, read, accepted);
    }

    fn core(&mut self, idx: usize, parent: &mut Parent) -> Status {
        let trace = &self.families.members[idx].trace;
        let queued = trace.at(Stamp::QueueStart);
        let [start, input_end, output_start, end] = [
            Stamp::ComputeStart,
            Stamp::ComputeInputEnd,
            Stamp::ComputeOutputStart,
            Stamp::ComputeEnd,
        ]
        .map(|stamp| trace.at(stamp));
        if start.is_some() {
            self.phase(parent, &roles::QUEUE, queued, start);
            if input_end.is_some() && output_start.is_some() {
                self.phase(parent, &roles::INPUT, start, input_end);
                self.phase(parent, &roles::INFER, input_end, output_start);
                self.phase(parent, &roles::OUTPUT, output_start, end);
            } else {
                self.phase(parent, &roles::COMPUTE, start, end);
            }
            return Status::Ok;
        }
        let is_ensemble = !self.families.children(idx).is_empty();
        let Some(queued_at) = queued.filter(|_| !is_ensemble) else { return Status::Ok };
        let (phase, status) = match answered(trace) {
            None => (&roles::REJECTED, Status::Rejected),
            Some(end) if end - queued_at > MAX_CACHE_LOOKUP => {
                (&roles::TIMED_OUT, Status::TimedOut)
            }
            Some(_) => {
                self.recording.add_attribute(vocabulary::CACHE_HIT, Value::Bool(true));
                (&roles::CACHE_HIT, Status::Ok)
            }
        };
        self.phase(parent, phase, queued, answered(trace).or(trace.all(Activity::SendStart).min()));
        status
    }

    fn reply(&mut self, idx: usize, responses: &[Nanos], parent: &mut Parent) {
        let trace = &self.families.members[idx].trace;
        let (compute_end, ready) =
            (trace.at(Stamp::ComputeEnd), trace.all(Activity::Response).min());
        if compute_end.is_some() && ready > compute_end {
            self.phase(parent, &roles::AFTER_COMPUTE, compute_end, ready);
        }
        let sent = trace.all(Activity::SendEnd).max();
        let children = self.families.children(idx).iter();
        let steps_end = (children.filter(|_| compute_end.is_none()))
            .filter_map(|&(_, step)| self.families.members[step].trace.at(Stamp::ComputeEnd))
            .max();
        let worked_until = compute_end.max(answered(trace));
        if responses.len() > 1 {
            // While `execute()` streams in place, the time is already the model's.
            let from = worked_until.max(steps_end);
            if from < sent {
                self.phase(parent, &roles::STREAMING, from, sent);
            }
            return;
        }
        let sending = trace.all(Activity::SendStart).max();
        if worked_until < sending {
            self.phase(parent, &roles::BEFORE_SEND, worked_until, sending);
        }
        if sending >= trace.at(Stamp::ComputeOutputStart) {
            self.phase(parent, &roles::SEND, sending, sent);
        }
    }

    /// Writes the backend's own activities, and lines up the member's steps or calls.
    fn queue_children(&mut self, idx: usize, parent: &mut Parent) {
        let members = &self.families.members;
        let trace = &members[idx].trace;
        let is_ensemble = trace.at(Stamp::ComputeStart).is_none();
        let callers =
            if is_ensemble { SmallVec::new() } else { std::mem::take(&mut parent.callers) };
        let own_id = parent.id;
        let caller_at = |time: Option<Nanos>| {
            let latest = callers.iter().rfind(|(_, start)| Some(*start) <= time);
            latest.or(callers.first()).map_or(own_id, |&(id, _)| id)
        };
        for (name, start, end) in trace.custom_activities() {
            let name = after_model(self.model, name, self.recording);
            self.span(parent, caller_at(Some(start)), name, &roles::CUSTOM, start, end);
        }

        let children = self.families.children(idx);
        let at = |nth: usize, stamp| members[children[nth].1].trace.at(stamp);
        let first_pending = self.pending.len();
        self.pending.extend((0..children.len()).map(|nth| Pending {
            member: children[nth].1,
            parent: caller_at(at(nth, Stamp::RequestStart)),
            handed_over: None,
        }));
        if !is_ensemble {
            return;
        }
        // Edges between steps are not recorded. A step starts inside its producer's output stage,
        // so the producer is the sibling whose output began last before then. So does the reply.
        let mut outputs: Vec<(Nanos, usize)> = (0..children.len())
            .filter_map(|nth| Some((at(nth, Stamp::ComputeOutputStart)?, nth)))
            .collect();
        outputs.sort_unstable();
        let starts = (0..children.len()).filter_map(|nth| at(nth, Stamp::RequestStart));
        for start in starts.chain(trace.all(Activity::Response).min()) {
            let begun = outputs.partition_point(|&(output, _)| output <= start);
            if let Some(&(_, producer)) = outputs[..begun].last() {
                self.pending[first_pending + producer].handed_over.get_or_insert(start);
            }
        }
    }

    fn phase(
        &mut self,
        parent: &mut Parent,
        phase: &'static Phase,
        start: Option<Nanos>,
        end: Option<Nanos>,
    ) {
        let (Some(start), Some(end)) = (start, end) else { return };
        let name = *(self.names.entry((self.model, phase)))
            .or_insert_with(|| after_model(self.model, phase.name, self.recording));
        let id = self.span(parent, parent.id, name, &phase.role, start, end);
        if phase.role.owns_gaps {
            parent.callers.push((id, start));
        }
    }

    fn span(
        &mut self,
        parent: &mut Parent,
        under: SpanId,
        name: Sym,
        role: &'static Role,
        start: Nanos,
        end: Nanos,
    ) -> SpanId {
        parent.count += 1;
        let span = NewSpan {
            id: parent.id.derived(parent.count),
            parent: under,
            name,
            start: Some(start),
            end: Some(end),
            kind: SpanKind::Internal,
            status: Status::Ok,
            role: Some(role),
            ..self.root
        };
        self.recording.push_derived(&span);
        span.id
    }
}

fn after_model(model: Sym, name: &str, recording: &mut Recording) -> Sym {
    let name = format!("{} {name}", recording.strings.get(model));
    recording.strings.intern(&name)
}

/// When the core had its answer, be that a result or an error.
fn answered(trace: &Trace) -> Option<Nanos> {
    trace.all(Activity::Response).min().or(trace.at(Stamp::RequestEnd))
}
