//! When requests arrive. Times are milliseconds from the start of the recording, here and throughout.

use std::ops::Range;

use super::dice::Dice;

/// A Poisson stream whose rate may change for stretches of consecutive requests.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub requests: usize,
    pub mean_gap: f64,
    /// Bursts and lulls: the requests in them, and their mean gap.
    pub spells: Vec<(Range<usize>, f64)>,
}

impl Traffic {
    pub fn steady(requests: usize, mean_gap: f64) -> Self {
        Self { requests, mean_gap, spells: Vec::new() }
    }

    pub fn arrivals(&self, seed: u64) -> Vec<f64> {
        let mut dice = Dice::new(seed, "arrivals", 0);
        let mut now = 0.0;
        let arrive = |index| {
            let spell = self.spells.iter().find(|(requests, _)| requests.contains(&index));
            now += dice.exponential(spell.map_or(self.mean_gap, |&(_, gap)| gap));
            now
        };
        (0..self.requests).map(arrive).collect()
    }

    /// `count` separate stretches of `length` requests, none of them at the very start.
    pub fn stretches(&self, count: usize, length: usize, dice: &mut Dice) -> Vec<Range<usize>> {
        let skipped = self.requests / 10;
        let slot = (self.requests - skipped) / count;
        let stretch = |index: usize| {
            let first = skipped + index * slot + dice.count(0..=slot.saturating_sub(length + 1));
            first..(first + length).min(self.requests - 1)
        };
        (0..count).map(stretch).collect()
    }

    pub fn add_spells(&mut self, count: usize, length: usize, mean_gap: f64, dice: &mut Dice) {
        let stretches = self.stretches(count, length, dice);
        self.spells.extend(stretches.into_iter().map(|requests| (requests, mean_gap)));
    }
}
