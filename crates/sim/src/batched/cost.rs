//! What a batch costs: `a + b·n + c·T + d·T·L`, for `n` inputs, the longest of `L` tokens, where
//! `T` is `n·L` if inputs are padded and their sum if they are packed.

use rand::rngs::Xoshiro256PlusPlus;
use tailsight_model::quantile::upper_median;

use super::residuals::{Cursor, Residuals};
use crate::least_squares;

/// A size counts as seen from this many batches at it or beyond.
const MIN_EXAMPLES: usize = 3;
/// A shape within this factor of a seen one counts as seen.
const NEAR: f64 = 1.35;
/// The line is followed up to this many times the largest seen size; beyond, batching gains no more.
const TRUSTED: f64 = 2.0;
/// At best, a further input costs this share of what the seen ones do.
const CHEAPEST_INPUT: f64 = 0.15;
/// Packing must fit this much better than padding to be believed.
const PACKED_MARGIN: f64 = 0.85;
const MIN_CROWDED: usize = 20;
const MIN_CROWDING: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shape {
    pub size: u32,
    /// Zero if unknown.
    pub longest: u32,
    pub tokens: u64,
}

impl Shape {
    pub fn single(length: u32) -> Shape {
        Shape { size: 1, longest: length, tokens: length.into() }
    }

    pub fn add(&mut self, length: u32) {
        self.size += 1;
        self.longest = self.longest.max(length);
        self.tokens += u64::from(length);
    }
}

/// One recorded batch.
#[derive(Clone, Copy, Debug)]
pub struct BatchTiming {
    pub shape: Shape,
    /// How many other batches were running as it began.
    pub beside: u32,
    pub nanos: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Cost {
    /// `a` to `d`, in nanoseconds.
    pub weights: [f64; 4],
    pub is_packed: bool,
    /// What each other running batch added, as a share of the cost.
    pub crowding: f64,
    /// The smallest and the largest size that was seen.
    pub sizes: (u32, u32),
    most_tokens: f64,
    residuals: Residuals,
}

impl Cost {
    /// `samples` are in order of time.
    pub fn fit(samples: &[BatchTiming]) -> Cost {
        let (alone, crowded): (Vec<BatchTiming>, Vec<BatchTiming>) =
            samples.iter().partition(|sample| sample.beside == 0);
        if alone.len().min(crowded.len()) < MIN_CROWDED {
            return Cost::fit_with(samples, 0.0);
        }
        let undisturbed = Cost::fit_with(&alone, 0.0);
        let added = |sample| (undisturbed.residual(sample) - 1.0) / f64::from(sample.beside);
        let crowding = upper_median(crowded.iter().map(added)).unwrap_or(0.0).min(1.0);
        Cost::fit_with(samples, if crowding >= MIN_CROWDING { crowding } else { 0.0 })
    }

    fn fit_with(samples: &[BatchTiming], crowding: f64) -> Cost {
        let mut sizes: Vec<u32> = samples.iter().map(|sample| sample.shape.size).collect();
        sizes.sort_unstable();
        let skipped = (MIN_EXAMPLES - 1).min(sizes.len().saturating_sub(1) / 2);
        let seen =
            sizes.get(skipped).map_or((1, 1), |&low| (low, sizes[sizes.len() - 1 - skipped]));
        let alone =
            |sample: &BatchTiming| sample.nanos / (1.0 + crowding * f64::from(sample.beside));
        let [padded, packed] = [false, true].map(|is_packed| {
            let terms = |sample: &BatchTiming| {
                let mut terms = terms(sample.shape, is_packed);
                // One size cannot tell a fixed cost from an input's: assume that nothing is shared.
                terms[0] *= f64::from(u8::from(seen.0 < seen.1));
                (terms, alone(sample))
            };
            least_squares::fit(&Vec::from_iter(samples.iter().map(terms)))
        });
        let is_packed = packed.error < PACKED_MARGIN * padded.error;
        let weights = if is_packed { packed.weights } else { padded.weights };
        let tokens = samples.iter().map(|sample| terms(sample.shape, is_packed)[2]);
        let most_tokens = tokens.fold(0.0, f64::max);
        let residuals = Residuals::default();
        let cost = Cost { weights, is_packed, crowding, sizes: seen, most_tokens, residuals };
        let costs = samples.iter().map(|sample| (cost.line(sample.shape), alone(sample)));
        Cost { residuals: Residuals::new(&Vec::from_iter(costs)), ..cost }
    }

    /// Nanoseconds. `extrapolation`, from -1 to 1, moves a shape that was never seen from the
    /// cheapest that is plausible to the dearest.
    pub fn of(&self, shape: Shape, extrapolation: f64) -> f64 {
        let line = self.line(shape);
        let [size, smallest, largest] = [shape.size, self.sizes.0, self.sizes.1].map(f64::from);
        let at = |other: f64| {
            let shared = self.weights[0];
            shared + (line - shared) * other / size
        };
        let [cheapest, likely, dearest] = if size > largest {
            let trusted = size.min(TRUSTED * largest);
            let likely = at(trusted) * size / trusted;
            let cheapest = at(largest) * (1.0 + CHEAPEST_INPUT * (size / largest - 1.0));
            [cheapest.min(line), likely, at(largest) * size / largest]
        } else if size < smallest {
            [at(smallest) * size / smallest, line, at(smallest)]
        } else {
            [line; 3]
        };
        let cost = likely
            + extrapolation
                * if extrapolation > 0.0 { dearest - likely } else { likely - cheapest };
        let beyond = terms(shape, self.is_packed)[2] / self.most_tokens;
        let stretch = if beyond > 1.0 { beyond.powf(0.25 * extrapolation) } else { 1.0 };
        cost * stretch * self.residuals.level(line)
    }

    /// What it took, over what it should have.
    pub fn residual(&self, sample: &BatchTiming) -> f64 {
        let fitted = self.of(sample.shape, 0.0) * (1.0 + self.crowding * f64::from(sample.beside));
        if fitted > 0.0 { sample.nanos / fitted } else { 1.0 }
    }

    pub fn has_seen(&self, shape: Shape) -> bool {
        let [size, smallest, largest] = [shape.size, self.sizes.0, self.sizes.1].map(f64::from);
        (smallest / NEAR..=largest * NEAR).contains(&size)
            && terms(shape, self.is_packed)[2] <= NEAR * self.most_tokens
    }

    pub(super) fn line(&self, shape: Shape) -> f64 {
        least_squares::sum(&self.weights, &terms(shape, self.is_packed))
    }

    pub(super) fn draw(
        &self,
        shape: Shape,
        cursor: &mut Cursor,
        rng: &mut Xoshiro256PlusPlus,
    ) -> f64 {
        self.residuals.draw(self.line(shape), cursor, rng)
    }
}

fn terms(shape: Shape, is_packed: bool) -> [f64; 4] {
    let (size, longest) = (f64::from(shape.size), f64::from(shape.longest));
    let tokens = if is_packed { shape.tokens as f64 } else { size * longest };
    [1.0, size, tokens, tokens * longest]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(lengths: &[u32]) -> Shape {
        let mut shape = Shape::default();
        lengths.iter().for_each(|&length| shape.add(length));
        shape
    }

    fn fitted(largest: usize, nanos: impl Fn(Shape, u32) -> f64) -> Cost {
        let sample = |nth: usize| {
            let lengths =
                (0..=nth % largest).map(|member| 10 + (nth * 37 + member * 61) as u32 % 90);
            let (shape, beside) = (shape(&Vec::from_iter(lengths)), (nth / 7 % 2) as u32);
            BatchTiming { shape, beside, nanos: nanos(shape, beside) }
        };
        Cost::fit(&Vec::from_iter((0..400).map(sample)))
    }

    fn is_near(value: f64, expected: f64) -> bool {
        (value / expected - 1.0).abs() < 0.02
    }

    #[test]
    fn padding_is_told_from_packing() {
        let mixed = shape(&[10, 10, 10, 90]);
        let padded = fitted(4, |shape, _| 2e6 + 1e4 * f64::from(shape.size * shape.longest));
        let packed = fitted(4, |shape, _| 2e6 + 1e4 * shape.tokens as f64);
        assert!(!padded.is_packed && is_near(padded.of(mixed, 0.0), 5.6e6));
        assert!(packed.is_packed && is_near(packed.of(mixed, 0.0), 3.2e6));
    }

    #[test]
    fn batches_of_one_promise_no_gain() {
        let cost = fitted(1, |_, _| 1e7);
        let eight = shape(&[50; 8]);
        assert!(!cost.has_seen(shape(&[10, 10])) && is_near(cost.of(eight, 0.0), 8e7));
        assert!(cost.of(eight, -1.0) < 3e7 && is_near(cost.of(shape(&[50]), -1.0), 1e7));
    }

    #[test]
    fn workers_that_slow_each_other_are_noticed() {
        let cost = fitted(4, |shape, beside| 1e6 * f64::from(shape.size * (2 + beside)));
        assert!(is_near(cost.crowding, 0.5) && is_near(cost.of(shape(&[50]), 0.0), 2e6));
        assert_eq!(fitted(4, |shape, _| 1e6 * f64::from(shape.size)).crowding, 0.0);
    }
}
