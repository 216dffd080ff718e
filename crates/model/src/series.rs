//! Numbers over time: scraped metrics and GPU telemetry.

use foldhash::HashMap;

use crate::{Nanos, Sym};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SeriesId(u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    /// The exporter that it came from, such as a folder of scrapes, a URL or a GPU log. Two pods
    /// export the same names and labels.
    pub target: Sym,
    pub name: Sym,
    /// In any order.
    pub labels: Vec<(Sym, Sym)>,
}

impl SeriesKey {
    pub fn label(&self, key: Sym) -> Option<Sym> {
        self.labels.iter().find(|(candidate, _)| *candidate == key).map(|&(_, value)| value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// On the wall clock.
    pub time: Nanos,
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Series {
    pub key: SeriesKey,
    /// In order of time, once the recording is loaded.
    pub points: Vec<Point>,
}

#[derive(Clone, Debug, Default)]
pub struct SeriesSet {
    all: Vec<Series>,
    ids: HashMap<SeriesKey, SeriesId>,
}

impl SeriesSet {
    pub fn all(&self) -> &[Series] {
        &self.all
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Finds the series, or starts it.
    pub fn id(&mut self, mut key: SeriesKey) -> SeriesId {
        key.labels.sort_unstable();
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.all.push(Series { key: key.clone(), points: Vec::new() });
            SeriesId(self.all.len() as u32 - 1)
        })
    }

    pub fn points_mut(&mut self, id: SeriesId) -> &mut Vec<Point> {
        &mut self.all[id.0 as usize].points
    }

    /// Puts every series in order of time, keeping the first of several points at one instant.
    pub fn sort(&mut self) {
        for series in &mut self.all {
            series.points.sort_by_key(|point| point.time);
            series.points.dedup_by_key(|point| point.time);
        }
    }

    pub(crate) fn absorb(&mut self, other: SeriesSet, syms: &[Sym]) {
        let ours = |sym: Sym| syms[sym.index()];
        for Series { key, points } in other.all {
            let labels = key.labels.iter().map(|&(key, value)| (ours(key), ours(value))).collect();
            let id = self.id(SeriesKey { target: ours(key.target), name: ours(key.name), labels });
            self.points_mut(id).extend(points);
        }
    }
}
