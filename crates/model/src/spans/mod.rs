//! All spans of a recording, one vector a column.

mod bulk;
mod row;

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

pub use self::row::{Event, Link, NewSpan, SpanKind, Status};
use crate::attributes::AttributeColumns;
use crate::strings::grow_if_full;
use crate::{Nanos, ResourceId, Role, SpanId, Sym, TraceId, Value};

/// A row of [`Spans`].
pub type SpanIdx = u32;

/// Every span has `start <= end`, both within [`crate::time::MAX_INSTANT`] of zero.
///
/// Attributes, events and links are added first and belong to the next span that is pushed.
#[derive(Clone, Debug, Default)]
pub struct Spans {
    /// An index into [`Spans::trace_ids`].
    pub trace: Vec<u32>,
    pub id: Vec<SpanId>,
    pub parent: Vec<SpanId>,
    pub name: Vec<Sym>,
    pub resource: Vec<ResourceId>,
    pub start: Vec<Nanos>,
    pub end: Vec<Nanos>,
    pub kind: Vec<SpanKind>,
    pub status: Vec<Status>,
    /// A dialect has replaced the span by others, or found that it is no part of a request.
    pub retired: Vec<bool>,
    /// Zero, or one more than an index into `roles`.
    role: Vec<u16>,
    attributes_end: Vec<u32>,

    trace_ids: Vec<TraceId>,
    trace_table: HashTable<u32>,
    hasher: RandomState,
    roles: Vec<&'static Role>,
    attributes: AttributeColumns,
    /// Both in order of `span`.
    events: Vec<Event>,
    links: Vec<Link>,
}

impl Spans {
    pub fn len(&self) -> usize {
        self.trace.len()
    }

    pub fn is_empty(&self) -> bool {
        self.trace.is_empty()
    }

    pub fn indices(&self) -> Range<SpanIdx> {
        0..self.len() as SpanIdx
    }

    pub fn trace_ids(&self) -> &[TraceId] {
        &self.trace_ids
    }

    pub fn trace_id(&self, span: SpanIdx) -> TraceId {
        self.trace_ids[self.trace[span as usize] as usize]
    }

    #[inline]
    pub fn duration(&self, span: SpanIdx) -> Nanos {
        self.end[span as usize] - self.start[span as usize]
    }

    #[inline]
    pub fn role(&self, span: SpanIdx) -> Option<&'static Role> {
        self.role[span as usize].checked_sub(1).map(|idx| self.roles[idx as usize])
    }

    /// The span as it was pushed, for a dialect to make others from.
    pub fn row(&self, span: SpanIdx) -> NewSpan {
        let at = span as usize;
        NewSpan {
            trace: self.trace_id(span),
            id: self.id[at],
            parent: self.parent[at],
            name: self.name[at],
            resource: self.resource[at],
            start: Some(self.start[at]),
            end: Some(self.end[at]),
            kind: self.kind[at],
            status: self.status[at],
            role: self.role(span),
        }
    }

    pub fn attributes(&self, span: SpanIdx) -> impl Iterator<Item = (Sym, Value)> + '_ {
        self.attribute_range(span).map(|idx| self.attributes.get(idx))
    }

    #[inline]
    pub fn attribute(&self, span: SpanIdx, key: Sym) -> Option<Value> {
        self.attributes.find(self.attribute_range(span), key)
    }

    /// The value of the first of `keys` that the span has.
    #[inline]
    pub fn first_attribute(&self, span: SpanIdx, keys: &[Sym]) -> Option<Value> {
        keys.iter().find_map(|&key| self.attribute(span, key))
    }

    pub fn events(&self, span: SpanIdx) -> &[Event] {
        rows_of(&self.events, span, |event| event.span)
    }

    pub fn all_events(&self) -> &[Event] {
        &self.events
    }

    pub fn links(&self, span: SpanIdx) -> &[Link] {
        rows_of(&self.links, span, |link| link.span)
    }

    pub fn all_links(&self) -> &[Link] {
        &self.links
    }

    #[inline]
    pub fn add_attribute(&mut self, key: Sym, value: Value) {
        self.attributes.push(key, value);
    }

    pub fn add_event(&mut self, name: Sym, time: Nanos) {
        self.events.push(Event { span: self.len() as SpanIdx, name, time });
    }

    pub fn add_link(&mut self, to_trace: TraceId, to_span: SpanId) {
        self.links.push(Link { span: self.len() as SpanIdx, to_trace, to_span });
    }

    /// Frees what only reading and linking need. No span can be added, or read by [`Spans::row`],
    /// afterwards.
    pub fn forget_ids(&mut self, keeps_own_ids: bool) {
        self.id.truncate(if keeps_own_ids { self.len() } else { 0 });
        self.parent = Vec::new();
        self.trace_table = HashTable::new();
        // Room to grow takes memory where it lies in a huge page.
        self.start.shrink_to_fit();
        self.end.shrink_to_fit();
        self.id.shrink_to_fit();
        self.trace_ids.shrink_to_fit();
        self.attributes.shrink_to_fit();
    }

    /// Forgets the attributes, events and links added since the last push.
    pub fn discard_pending(&mut self) {
        let next = self.len() as SpanIdx;
        self.attributes.truncate(self.attributes_end.last().map_or(0, |&end| end as usize));
        self.events.truncate(self.events.partition_point(|event| event.span < next));
        self.links.truncate(self.links.partition_point(|link| link.span < next));
    }

    #[inline]
    pub(crate) fn push(&mut self, span: &NewSpan, start: Nanos, end: Nanos) {
        let trace = self.intern_trace(span.trace);
        let role = span.role.map_or(0, |role| self.intern_role(role));
        self.trace.push(trace);
        self.id.push(span.id);
        self.parent.push(span.parent);
        self.name.push(span.name);
        self.resource.push(span.resource);
        self.start.push(start);
        self.end.push(end);
        self.kind.push(span.kind);
        self.status.push(span.status);
        self.retired.push(false);
        self.role.push(role);
        self.attributes_end.push(self.attributes.len() as u32);
    }

    pub(crate) fn find_trace(&self, id: TraceId) -> Option<u32> {
        let is_it = |&idx: &u32| self.trace_ids[idx as usize] == id;
        self.trace_table.find(self.hasher.hash_one(id), is_it).copied()
    }

    #[inline]
    pub(crate) fn intern_trace(&mut self, id: TraceId) -> u32 {
        // The spans of a trace mostly come together.
        if let Some(&last) = self.trace.last()
            && self.trace_ids[last as usize] == id
        {
            return last;
        }
        self.look_up_trace(id)
    }

    fn look_up_trace(&mut self, id: TraceId) -> u32 {
        let Spans { trace_ids, trace_table, hasher, .. } = self;
        grow_if_full(trace_table, |idx| idx, |&idx| hasher.hash_one(trace_ids[idx as usize]));
        let entry = trace_table.entry(
            hasher.hash_one(id),
            |&idx| trace_ids[idx as usize] == id,
            |&idx| hasher.hash_one(trace_ids[idx as usize]),
        );
        let idx = *entry.or_insert(trace_ids.len() as u32).get();
        if idx as usize == trace_ids.len() {
            trace_ids.push(id);
        }
        idx
    }

    fn intern_role(&mut self, role: &'static Role) -> u16 {
        let known = self.roles.iter().position(|known| std::ptr::eq(*known, role));
        let idx = known.unwrap_or_else(|| {
            self.roles.push(role);
            self.roles.len() - 1
        });
        idx as u16 + 1
    }

    #[inline]
    fn attribute_range(&self, span: SpanIdx) -> Range<usize> {
        let start = span.checked_sub(1).map_or(0, |before| self.attributes_end[before as usize]);
        start as usize..self.attributes_end[span as usize] as usize
    }
}

fn rows_of<T>(rows: &[T], span: SpanIdx, owner: impl Fn(&T) -> SpanIdx) -> &[T] {
    let rows = &rows[rows.partition_point(|row| owner(row) < span)..];
    &rows[..rows.partition_point(|row| owner(row) == span)]
}
