//! What is done to all spans at once.

use std::hash::BuildHasher;

use super::{Event, Link, SpanIdx, Spans};
use crate::{Nanos, ResourceId, Sym, Value};

impl Spans {
    /// `shifts` has an entry for each resource.
    pub(crate) fn shift(&mut self, shifts: &[Nanos]) {
        for (idx, resource) in self.resource.iter().enumerate() {
            self.start[idx] += shifts[resource.index()];
            self.end[idx] += shifts[resource.index()];
        }
        for event in &mut self.events {
            let resource = self.resource.get(event.span as usize);
            event.time = event.time.saturating_add(resource.map_or(0, |id| shifts[id.index()]));
        }
    }

    pub(crate) fn absorb(&mut self, other: &Spans, syms: &[Sym], resources: &[ResourceId]) {
        let first_span = self.len() as SpanIdx;
        let first_attribute = self.attributes.len() as u32;
        let traces: Vec<u32> = other.trace_ids.iter().map(|&id| self.intern_trace(id)).collect();
        let roles: Vec<u16> =
            [0].into_iter().chain(other.roles.iter().map(|role| self.intern_role(role))).collect();
        self.trace.extend(other.trace.iter().map(|&trace| traces[trace as usize]));
        self.id.extend(&other.id);
        self.parent.extend(&other.parent);
        self.name.extend(other.name.iter().map(|name| syms[name.index()]));
        self.resource.extend(other.resource.iter().map(|resource| resources[resource.index()]));
        self.start.extend(&other.start);
        self.end.extend(&other.end);
        self.kind.extend(&other.kind);
        self.status.extend(&other.status);
        self.retired.extend(&other.retired);
        self.role.extend(other.role.iter().map(|&role| roles[role as usize]));
        self.attributes_end.extend(other.attributes_end.iter().map(|end| end + first_attribute));
        self.attributes.absorb(&other.attributes, syms);
        self.events.extend(other.events.iter().map(|event| Event {
            span: event.span + first_span,
            name: syms[event.name.index()],
            time: event.time,
        }));
        self.links
            .extend(other.links.iter().map(|link| Link { span: link.span + first_span, ..*link }));
        self.discard_pending();
    }

    /// `is_kept` has an entry for each trace.
    pub(crate) fn retain_traces(&mut self, is_kept: &[bool]) {
        let kept: Vec<bool> = self.trace.iter().map(|&trace| is_kept[trace as usize]).collect();
        let (rows, traces) = (places_among(&kept), places_among(is_kept));
        let mut kept_attributes = Vec::with_capacity(self.attributes.len());
        let mut count = 0;
        for (end, &is_kept) in self.attributes_end.iter_mut().zip(&kept) {
            count += if is_kept { *end - kept_attributes.len() as u32 } else { 0 };
            kept_attributes.resize(std::mem::replace(end, count) as usize, is_kept);
        }
        self.attributes.retain(&kept_attributes);

        retain(&mut self.trace, &kept);
        retain(&mut self.id, &kept);
        retain(&mut self.parent, &kept);
        retain(&mut self.name, &kept);
        retain(&mut self.resource, &kept);
        retain(&mut self.start, &kept);
        retain(&mut self.end, &kept);
        retain(&mut self.kind, &kept);
        retain(&mut self.status, &kept);
        retain(&mut self.retired, &kept);
        retain(&mut self.role, &kept);
        retain(&mut self.attributes_end, &kept);
        let moves =
            |span: &mut SpanIdx| kept[std::mem::replace(span, rows[*span as usize]) as usize];
        self.events.retain_mut(|event| moves(&mut event.span));
        self.links.retain_mut(|link| moves(&mut link.span));

        self.trace.iter_mut().for_each(|trace| *trace = traces[*trace as usize]);
        retain(&mut self.trace_ids, is_kept);
        self.trace_table.clear();
        let hash = |&trace: &u32| self.hasher.hash_one(self.trace_ids[trace as usize]);
        for trace in 0..self.trace_ids.len() as u32 {
            self.trace_table.insert_unique(hash(&trace), trace, hash);
        }
    }

    /// Replaces each name, key and text.
    pub(crate) fn rename(&mut self, renamed: &mut impl FnMut(Sym) -> Sym) {
        self.rewrite(|_, sym| renamed(sym));
    }

    /// The same, telling of an attribute's text which key it is under.
    pub(crate) fn rewrite(&mut self, mut new: impl FnMut(Option<Sym>, Sym) -> Sym) {
        let of_events = self.events.iter_mut().map(|event| &mut event.name);
        self.name.iter_mut().chain(of_events).for_each(|name| *name = new(None, *name));
        self.attributes.rewrite(new);
    }

    pub(crate) fn replace_values(&mut self, mut new: impl FnMut(Sym, Value) -> Value) {
        let all = std::mem::take(&mut self.attributes);
        for (key, value) in (0..all.len()).map(|idx| all.get(idx)) {
            self.attributes.push(key, new(key, value));
        }
    }

    /// One for each attribute.
    pub(crate) fn attribute_keys(&self) -> &[Sym] {
        self.attributes.keys()
    }
}

fn retain<T>(column: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    column.retain(|_| kept.next() == Some(&true));
}

/// The row that each would have once the others are gone.
fn places_among(kept: &[bool]) -> Vec<u32> {
    let next = |count: &mut u32, &is_kept: &bool| {
        Some(std::mem::replace(count, *count + u32::from(is_kept)))
    };
    kept.iter().scan(0, next).collect()
}
