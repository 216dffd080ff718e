//! Joins the records of each trace in a trace file, and finds each trace's parent.

use std::vec::Drain;

use foldhash::{HashMap, HashSet, HashSetExt};
use tailsight_model::{NewSpan, SpanId, TraceId};

use super::stages::Member;
use super::trace::{Activity, Stamp, Trace};

/// So many families at each end of a chunk may have more records in the next.
const EDGE_FAMILIES: usize = 8;

/// Consecutive records with one id.
#[derive(Default)]
pub(super) struct Run {
    pub id: i64,
    pub parent_id: Option<i64>,
    pub trace: Trace,
}

impl Run {
    pub(super) fn try_absorb(&mut self, other: Run) -> Option<Run> {
        if self.id != other.id || self.trace.conflicts_with(&other.trace) {
            return Some(other);
        }
        self.parent_id = self.parent_id.or(other.parent_id);
        self.trace.absorb(other.trace);
        None
    }
}

/// The traces of one array, which is all or part of one run of the server.
#[derive(Default)]
pub(super) struct Array {
    runs: Vec<Run>,
    /// Ids start again after a restart, so a file that was merged by hand can reuse one.
    latest_by_id: HashMap<i64, usize>,
}

impl Array {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn add(&mut self, run: Run) {
        let latest = self.latest_by_id.entry(run.id).or_insert(self.runs.len());
        let unmerged = match self.runs.get_mut(*latest) {
            Some(namesake) => namesake.try_absorb(run),
            None => Some(run),
        };
        if let Some(run) = unmerged {
            *latest = self.runs.len();
            self.runs.push(run);
        }
    }

    pub(super) fn members(mut self, template: NewSpan, is_cut: bool) -> Vec<Member> {
        members(self.runs.drain(..), template, is_cut)
    }
}

/// Takes the families that are sure to be whole out of a chunk's runs. Triton writes a family in one
/// piece; if this chunk shows otherwise, the file was reordered, and none is taken.
pub(super) fn take_whole_families(runs: &mut Vec<Run>) -> Vec<Member> {
    let Some(starts) = family_starts(runs).filter(|starts| starts.len() > 2 * EDGE_FAMILIES) else {
        return Vec::new();
    };
    let inner = starts[EDGE_FAMILIES]..starts[starts.len() - EDGE_FAMILIES];
    members(runs.drain(inner), NewSpan::default(), false)
}

/// `None` if the runs of a trace or of a family lie apart.
fn family_starts(runs: &[Run]) -> Option<Vec<usize>> {
    const MAX_DEPTH: usize = 100;
    let by_id: HashMap<i64, &Run> = runs.iter().map(|run| (run.id, run)).collect();
    let eldest = |run: &Run| {
        let parent = |id: &i64| by_id.get(id)?.parent_id.filter(|&id| id != 0);
        std::iter::successors(Some(run.id), parent).take(MAX_DEPTH).last()
    };
    let families: Vec<_> = runs.iter().map(eldest).collect();
    let starts: Vec<_> =
        (0..runs.len()).filter(|&at| at == 0 || families[at - 1] != families[at]).collect();
    let inner = starts.get(1..starts.len().checked_sub(1)?)?;
    let mut seen = HashSet::with_capacity(inner.len());
    let is_new = |&at: &usize| {
        families[at].is_some_and(|root| by_id.contains_key(&root) && seen.insert(root))
    };
    // A family that the edge cuts may look like several.
    let margin = EDGE_FAMILIES / 2;
    let is_in_order = inner.iter().skip(margin).rev().skip(margin).all(is_new);
    (by_id.len() == runs.len() && is_in_order).then_some(starts)
}

fn members(runs: Drain<Run>, template: NewSpan, is_cut: bool) -> Vec<Member> {
    let mut ids: Vec<(i64, usize)> = runs.as_slice().iter().map(|run| run.id).zip(0..).collect();
    ids.sort_unstable();
    let last = runs.len().saturating_sub(1);
    let member = |(idx, run): (usize, Run)| {
        // A family is written in one piece, so the nearest trace with that id is the parent.
        let parent = run.parent_id.filter(|&id| id != 0).map(|id| {
            let after = ids.partition_point(|&other| other < (id, idx));
            let nearby = ids[after.saturating_sub(1)..(after + 1).min(ids.len())].iter();
            let namesakes = nearby.filter(|other| other.0 == id).map(|other| other.1);
            namesakes.min_by_key(|other| other.abs_diff(idx))
        });
        let start = run.trace.frontend_start().or(run.trace.at(Stamp::RequestStart));
        // Two servers reuse each other's ids, but not at the same nanosecond.
        let key = [run.id, start.unwrap_or(0)].map(i64::to_le_bytes);
        let (trace, id) = (TraceId::hashed(key.as_flattened()), SpanId::hashed(&key[0]));
        let is_torn = is_cut && idx == last && run.trace.all(Activity::SendEnd).count() == 0;
        Member {
            span: NewSpan { trace, id, ..template },
            is_root: parent.is_none() && !is_torn,
            parent: parent.flatten(),
            trace: run.trace,
        }
    };
    runs.enumerate().map(member).collect()
}
