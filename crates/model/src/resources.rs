//! Who recorded a span, on which clock, and the file it came from.

use foldhash::HashMap;

use crate::{SourceId, Sym, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Clock {
    /// Since the Unix epoch. Hosts agree only roughly.
    #[default]
    Wall,
    /// Since some moment known only to one instance.
    Monotonic,
    /// The source has durations only; instants keep the order of its rows and nothing else.
    Absent,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Clock::Wall => "wall",
            Clock::Monotonic => "monotonic",
            Clock::Absent => "none",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceId(pub(crate) u32);

impl ResourceId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resource {
    pub source: SourceId,
    /// Empty if the source names none.
    pub service: Sym,
    /// The host, pod or process run; empty if unknown.
    pub instance: Sym,
    pub clock: Clock,
    pub attributes: Vec<(Sym, Value)>,
}

impl Resource {
    pub fn attribute(&self, key: Sym) -> Option<Value> {
        self.attributes.iter().find(|(candidate, _)| *candidate == key).map(|&(_, value)| value)
    }

    /// Whether instants of the two can be subtracted without fear of skew.
    pub fn shares_clock_with(&self, other: &Resource) -> bool {
        let same_host = !self.instance.is_empty() || self.service == other.service;
        self.clock == other.clock && self.instance == other.instance && same_host
    }

    pub(crate) fn syms(&self) -> impl Iterator<Item = Sym> {
        let texts = self.attributes.iter().flat_map(|&(key, value)| match value {
            Value::Text(text) => [key, text],
            _ => [key, key],
        });
        texts.chain([self.service, self.instance])
    }

    pub(crate) fn remapped(&self, syms: &[Sym]) -> Resource {
        let remap = |&(key, value): &(Sym, Value)| (syms[key.index()], value.remapped(syms));
        Resource {
            service: syms[self.service.index()],
            instance: syms[self.instance.index()],
            attributes: self.attributes.iter().map(remap).collect(),
            ..*self
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Resources {
    pub(crate) all: Vec<Resource>,
    ids: HashMap<Resource, ResourceId>,
}

impl Resources {
    /// Call it after changing `all`.
    pub(crate) fn reindex(&mut self) {
        self.ids = self.all.iter().cloned().zip((0..).map(ResourceId)).collect();
    }

    pub(crate) fn intern(&mut self, resource: Resource) -> ResourceId {
        *self.ids.entry(resource).or_insert_with_key(|resource| {
            self.all.push(resource.clone());
            ResourceId(self.all.len() as u32 - 1)
        })
    }
}
