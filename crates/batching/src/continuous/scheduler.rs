//! Who runs in each step.

use super::line::{Entry, Line};
use super::{Limits, Mode, Progress, Sequence, Step, Work};
use crate::Refusal;

#[derive(Debug)]
pub struct Scheduler {
    limits: Limits,
    /// Tokens that a decoding sequence computes in a step.
    width: u32,
    slots: usize,
    line: Line,
    /// Oldest first. The newest is the one evicted, so the oldest always gets to its end.
    running: Vec<Entry>,
    /// Somebody who arrived now would find no room, whatever slots are free.
    is_shut: bool,
    step: Step,
    progress: Progress,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Scheduler {
        let step_tokens = limits.step_tokens.unwrap_or(u32::MAX).max(1);
        let width = limits.draft_tokens.saturating_add(1).min(step_tokens);
        Scheduler {
            limits,
            width,
            slots: limits.slots.unwrap_or(u32::MAX).clamp(1, step_tokens / width) as usize,
            line: Line::new(limits.max_overtakes),
            running: Vec::new(),
            is_shut: false,
            step: Step::default(),
            progress: Progress::default(),
        }
    }

    pub fn offer(&mut self, sequence: Sequence) -> Result<(), Refusal> {
        let sequence = Sequence { output: sequence.output.max(1), ..sequence };
        if u64::from(sequence.prompt) + u64::from(sequence.output) > self.kv_capacity() {
            return Err(Refusal::TooLarge);
        }
        let room = if self.is_shut { 0 } else { self.slots - self.running.len() };
        if self.limits.max_queue.is_some_and(|most| self.line.len() >= room + most as usize) {
            return Err(Refusal::QueueFull);
        }
        self.line.join(sequence);
        Ok(())
    }

    /// The sequences that run or wait.
    pub fn len(&self) -> usize {
        self.running.len() + self.line.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many more tokens the KV cache takes before somebody is evicted.
    pub fn kv_headroom(&self) -> u64 {
        self.kv_capacity().saturating_sub(self.kv_used())
    }

    /// `None` if there is nothing to do.
    pub fn plan(&mut self) -> Option<&Step> {
        let Step { decoding, prefilling, padding, preempted } = &mut self.step;
        [decoding, prefilling, padding].into_iter().for_each(Vec::clear);
        preempted.clear();
        let mut headroom = self.evict();
        self.line.overwrite(headroom);
        let mut budget = self.limits.step_tokens.unwrap_or(u32::MAX).max(1);
        for entry in self.running.iter().filter(|entry| entry.pending == 0) {
            let (key, left) = (entry.sequence.key, entry.left());
            let rows = if left == 0 { &mut self.step.padding } else { &mut self.step.decoding };
            rows.push(Work { key, tokens: self.width, context: entry.length(), left });
            budget -= self.width;
        }
        let is_generating = self.running.iter().any(|entry| entry.pending == 0);
        for entry in self.running.iter().filter(|entry| entry.pending > 0) {
            self.step.prefilling.extend(chunk(entry, &mut budget));
        }
        let is_batched = self.limits.mode != Mode::Continuous;
        let may_join = self.step.preempted.is_empty() && !(is_batched && is_generating);
        let gain = self.kv_gain();
        while may_join && budget > 0 && self.running.len() < self.slots {
            let fits = |entry: &Entry| entry.kv_tokens(gain) <= headroom;
            let Some(entry) = self.line.take_if(fits) else { break };
            headroom -= entry.kv_tokens(gain);
            self.step.prefilling.extend(chunk(&entry, &mut budget));
            self.running.push(entry);
        }
        self.is_shut = !self.running.is_empty() && (is_batched || self.line.len() > 0);
        (!self.running.is_empty()).then_some(&self.step)
    }

    /// `gain` says how many tokens a decoding sequence gained: one, or more if drafts were
    /// accepted or the same step was run several times over.
    pub fn complete(&mut self, mut gain: impl FnMut(&Work) -> u32) -> &Progress {
        let Progress { first_tokens, finished } = &mut self.progress;
        first_tokens.clear();
        finished.clear();
        // Both lists are in the order of `running`.
        let mut decoding = self.step.decoding.iter().peekable();
        let mut prefilling = self.step.prefilling.iter().peekable();
        for entry in &mut self.running {
            let key = entry.sequence.key;
            if let Some(work) = decoding.next_if(|work| work.key == key) {
                entry.generated += gain(work).clamp(1, work.left);
            } else if let Some(work) = prefilling.next_if(|work| work.key == key) {
                entry.pending -= work.tokens;
                if entry.pending == 0 {
                    first_tokens.extend((entry.generated == 0).then_some(key));
                    entry.generated += 1;
                }
            }
        }
        let is_done = |entry: &Entry| entry.left() == 0;
        if self.limits.mode != Mode::Padded || self.running.iter().all(is_done) {
            let done = self.running.iter().filter(|entry| is_done(entry));
            finished.extend(done.map(|entry| entry.sequence.key));
            self.running.retain(|entry| !is_done(entry));
        }
        self.is_shut &= !self.running.is_empty();
        self.step.decoding.clear();
        self.step.prefilling.clear();
        &self.progress
    }

    fn kv_capacity(&self) -> u64 {
        self.limits.kv_tokens.unwrap_or(u64::MAX)
    }

    /// A padded batch cannot give a row up, so each of its rows holds its whole length at once.
    fn kv_gain(&self) -> u32 {
        if self.limits.mode == Mode::Padded { u32::MAX } else { self.width }
    }

    fn kv_used(&self) -> u64 {
        match self.limits.kv_tokens {
            Some(_) => self.running.iter().map(|entry| entry.kv_tokens(self.kv_gain())).sum(),
            None => 0,
        }
    }

    /// Gives the headroom that is left.
    fn evict(&mut self) -> u64 {
        let mut used = self.kv_used();
        while used > self.kv_capacity() {
            let Some(newest) = self.running.pop() else { break };
            used -= newest.kv_tokens(self.kv_gain());
            self.step.preempted.push(newest.sequence.key);
            self.line.put_back(newest);
        }
        self.kv_capacity() - used
    }
}

fn chunk(entry: &Entry, budget: &mut u32) -> Option<Work> {
    let tokens = entry.pending.min(*budget);
    *budget -= tokens;
    let context = entry.length().saturating_sub(entry.pending);
    (tokens > 0).then_some(Work { key: entry.sequence.key, tokens, context, left: entry.left() })
}
