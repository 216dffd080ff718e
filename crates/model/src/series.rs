//! Numbers over time: scraped metrics and GPU telemetry.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::signals::Meaning;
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

/// Where the times of a target's scrapes come from, the most trustworthy first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeSource {
    #[default]
    Samples,
    FileName,
    /// Copying a file changes it.
    FileModified,
    /// The times are made up, and keep only the order of the scrapes.
    Unknown,
}

impl TimeSource {
    /// The public name, as in JSON reports.
    pub fn name(self) -> &'static str {
        match self {
            TimeSource::Samples => "samples",
            TimeSource::FileName => "file_name",
            TimeSource::FileModified => "file_modified",
            TimeSource::Unknown => "unknown",
        }
    }
}

/// How an exporter was scraped.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub time_source: TimeSource,
    /// When it listed all that it had, so that a series missing then did not exist. A query's
    /// result, and samples with times of their own, have none.
    pub scrapes: Vec<Nanos>,
    /// Those of `scrapes` that may have lost a line or a digit.
    pub damaged: Vec<Nanos>,
    /// Files with unrelated names were taken for scrapes of one exporter.
    pub is_assumed: bool,
    /// It repeats, with more detail, what the server's scrapes say.
    pub is_second_view: bool,
}

impl Target {
    fn absorb(&mut self, other: Target) {
        self.time_source = self.time_source.max(other.time_source);
        self.scrapes.extend(other.scrapes);
        self.damaged.extend(other.damaged);
        self.is_assumed |= other.is_assumed;
        self.is_second_view |= other.is_second_view;
    }
}

#[derive(Clone, Debug, Default)]
pub struct SeriesSet {
    /// Those that were read as metrics. A GPU log has no entry.
    pub targets: BTreeMap<Sym, Target>,
    /// For the series that a dialect knows, each with its index in [`SeriesSet::all`].
    pub meanings: Vec<(usize, Meaning)>,
    /// The histograms of times that got no meaning, since their names have no unit.
    pub without_unit: Vec<String>,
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
        for target in self.targets.values_mut() {
            target.scrapes.sort_unstable();
            target.scrapes.dedup();
            target.damaged.sort_unstable();
        }
    }

    pub fn add_target(&mut self, name: Sym, target: Target) {
        self.targets.entry(name).or_default().absorb(target);
    }

    /// Gives targets another name, and shifts their times. Those with one name become one.
    pub fn move_targets(&mut self, moves: &HashMap<Sym, (Sym, Nanos)>) {
        let old = std::mem::take(self);
        let move_of = |target: Sym| moves.get(&target).copied().unwrap_or((target, 0));
        for Series { key, points } in old.all {
            let (target, shift) = move_of(key.target);
            let id = self.id(SeriesKey { target, ..key });
            let shifted = |point: Point| Point { time: point.time.saturating_add(shift), ..point };
            self.points_mut(id).extend(points.into_iter().map(shifted));
        }
        for (name, mut target) in old.targets {
            let (name, shift) = move_of(name);
            for time in target.scrapes.iter_mut().chain(&mut target.damaged) {
                *time = time.saturating_add(shift);
            }
            self.add_target(name, target);
        }
    }

    pub(crate) fn syms(&self) -> impl Iterator<Item = Sym> {
        let of_keys = self.all.iter().flat_map(|Series { key, .. }| {
            key.labels.iter().flat_map(|&(key, value)| [key, value]).chain([key.target, key.name])
        });
        of_keys.chain(self.targets.keys().copied())
    }

    pub(crate) fn absorb(&mut self, other: SeriesSet, syms: &[Sym]) {
        let ours = |sym: Sym| syms[sym.index()];
        other.targets.into_iter().for_each(|(name, target)| self.add_target(ours(name), target));
        for Series { key, points } in other.all {
            let labels = key.labels.iter().map(|&(key, value)| (ours(key), ours(value))).collect();
            let id = self.id(SeriesKey { target: ours(key.target), name: ours(key.name), labels });
            self.points_mut(id).extend(points);
        }
    }
}
