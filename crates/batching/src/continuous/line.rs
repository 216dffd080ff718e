//! The sequences that wait, in the order of their admission.

use std::collections::VecDeque;

use super::Sequence;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub sequence: Sequence,
    pub generated: u32,
    /// Tokens to prefill before it can generate.
    pub pending: u32,
}

impl Entry {
    /// The last token is always computed, since the next one comes from it.
    fn new(sequence: Sequence) -> Entry {
        Entry {
            sequence,
            generated: 0,
            pending: sequence.prompt.saturating_sub(sequence.cached).max(1),
        }
    }

    pub(super) fn length(&self) -> u32 {
        self.sequence.prompt.saturating_add(self.generated)
    }

    pub(super) fn left(&self) -> u32 {
        self.sequence.output - self.generated
    }

    /// What it holds of the KV cache once it has gained `gain` more tokens.
    pub(super) fn kv_tokens(&self, gain: u32) -> u64 {
        u64::from(self.length()) + u64::from(gain.min(self.left()))
    }
}

const PREEMPTED: usize = 0;
const URGENT: usize = 1;
const ORDINARY: usize = 2;

#[derive(Debug)]
pub(super) struct Line {
    lanes: [VecDeque<Entry>; 3],
    overtakes: u32,
    max_overtakes: Option<u32>,
}

impl Line {
    pub(super) fn new(max_overtakes: Option<u32>) -> Line {
        Line { lanes: Default::default(), overtakes: 0, max_overtakes }
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.iter().map(VecDeque::len).sum()
    }

    pub(super) fn join(&mut self, sequence: Sequence) {
        let lane = if sequence.is_urgent { URGENT } else { ORDINARY };
        self.lanes[lane].push_back(Entry::new(sequence));
    }

    pub(super) fn put_back(&mut self, evicted: Entry) {
        self.lanes[PREEMPTED].push_front(Entry { pending: evicted.pending.max(1), ..evicted });
    }

    /// What an evicted sequence had computed stays in the KV cache until others need the room, and
    /// is lost from its end. `free` is the room that they leave.
    pub(super) fn overwrite(&mut self, mut free: u64) {
        for entry in &mut self.lanes[PREEMPTED] {
            let intact = entry.length().saturating_sub(entry.pending);
            let kept = u64::from(intact).min(free) as u32;
            entry.pending += intact - kept.max(entry.sequence.cached).min(intact);
            free -= u64::from(kept);
        }
    }

    /// Nobody passes a first in line that does not fit, or it might wait for ever.
    pub(super) fn take_if(&mut self, fits: impl FnOnce(&Entry) -> bool) -> Option<Entry> {
        let order = match self.max_overtakes.is_some_and(|most| self.overtakes >= most) {
            true => [PREEMPTED, ORDINARY, URGENT],
            false => [PREEMPTED, URGENT, ORDINARY],
        };
        let lane = order.into_iter().find(|&lane| !self.lanes[lane].is_empty())?;
        self.lanes[lane].front().filter(|first| fits(first))?;
        match lane {
            ORDINARY => self.overtakes = 0,
            URGENT if !self.lanes[ORDINARY].is_empty() => self.overtakes += 1,
            _ => {}
        }
        self.lanes[lane].pop_front()
    }
}
