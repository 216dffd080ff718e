//! A request's latency if one stage were shorter.
//!
//! Each span keeps its distance from the siblings that had ended when it began, and waits for all
//! of them. So when the blocking branch shrinks, the next longest takes over.

use tailsight_model::Nanos;

use super::stages::gap_place;
use super::{Catalog, StageId, Tree};

#[derive(Default)]
pub struct Retimer {
    /// For each node, how long the request would wait for it.
    lengths: Vec<Nanos>,
    by_end: Vec<usize>,
    new_ends: Vec<Nanos>,
}

impl Retimer {
    /// `factor` scales every span of `stage`, or for a gap, every such gap.
    pub fn latency(
        &mut self,
        tree: &Tree,
        catalog: &Catalog,
        stage: StageId,
        factor: f64,
    ) -> Nanos {
        let scale = |length: Nanos| (length as f64 * factor) as Nanos;
        let target = &catalog[stage];
        self.lengths.resize(tree.nodes.len(), 0);
        self.new_ends.resize(tree.nodes.len(), 0);
        for (idx, node) in tree.nodes.iter().enumerate().rev() {
            let is_target = node.stage == stage;
            let gap = |length, after, before| {
                let is_own_time = is_target && target.owns_gaps();
                let is_the_gap = node.stage == target.parent
                    && gap_place(tree, idx, after, before) == target.place;
                if is_own_time || is_the_gap { scale(length) } else { length }
            };
            let length = self.replay_children(tree, idx, gap);
            self.lengths[idx] =
                if is_target && !target.owns_gaps() { scale(length) } else { length };
        }
        self.lengths[0]
    }

    fn replay_children(
        &mut self,
        tree: &Tree,
        idx: usize,
        gap: impl Fn(Nanos, Option<usize>, Option<usize>) -> Nanos,
    ) -> Nanos {
        let (nodes, parent) = (&tree.nodes, &tree.nodes[idx]);
        let waited =
            || tree.awaited_children(idx).filter(|&child| nodes[child].start < nodes[child].until);
        self.by_end.clear();
        self.by_end.extend(waited());
        self.by_end.sort_unstable_by_key(|&child| (nodes[child].until, std::cmp::Reverse(child)));

        let mut ended = self.by_end.iter().copied().peekable();
        let (mut latest, mut all_done) = (None, 0);
        let starts = waited().map(|child| (nodes[child].start, Some(child)));
        for (start, child) in starts.chain([(parent.until, None)]) {
            while let Some(done) = ended.next_if(|&done| nodes[done].until <= start) {
                (latest, all_done) = (Some(done), all_done.max(self.new_ends[done]));
            }
            let since = latest.map_or(parent.start, |done| nodes[done].until);
            let new_start = all_done + gap(start - since, latest, child);
            match child {
                Some(child) => self.new_ends[child] = new_start + self.lengths[child],
                None => return new_start,
            }
        }
        all_done
    }
}
