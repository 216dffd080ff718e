//! The change in one figure, and how far noise could move it.
//!
//! The range starts from each side's own noise. The same arrivals narrow it, since a burst that
//! slows both sides is no noise. Several runs a side may widen it, since they show the drift.

use super::estimate::{BLOCKS, Estimate, deviation, logarithm};

/// Pairing is keen enough to see a machine that ran a little slower, and one run a side cannot tell
/// that from a change. So it leaves this much in doubt.
const UNSEEN_DRIFT: f64 = 1.07;
/// Standard errors for 99%, and for 98%: a range that drift widens must pass both tests.
const PAIRED_ERRORS: f64 = 2.58;
const DRIFT_ERRORS: f64 = 2.33;
/// Two runs that differ widely give a factor in the thousands, which tells no more than this does.
const MAX_OF_WORST_RUN: f64 = 3.0;

type Range = [f64; 2];

/// What a range allows for.
#[derive(Clone, Copy)]
pub(super) struct Test {
    /// How many standard errors of each side it reaches.
    pub errors: f64,
    /// How many groups are tested: a gate fails on any one of them.
    pub n_groups: usize,
    /// The independent stretches of paired runs.
    pub n_stretches: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Change {
    pub before: f64,
    pub after: f64,
    /// The range, and one of half its reach.
    ranges: Option<[Range; 2]>,
}

impl Test {
    pub(super) const fn plain(errors: f64) -> Test {
        Test { errors, n_groups: 1, n_stretches: 0 }
    }

    pub(super) fn of(&self, sides: [&Estimate; 2]) -> Change {
        let range = |reach: f64| {
            let (mut range, drift) = (alone(sides, reach * self.errors)?, self.drift(sides));
            let unseen = if drift.is_some() { 0.0 } else { UNSEEN_DRIFT.ln() };
            // The later figure, times factors that are given as logarithms.
            let scaled = |by: Range| by.map(|it| sides[1].value * it.exp() - sides[0].value);
            for [down, up] in self.paired(sides).into_iter().flatten() {
                let [low, high] = scaled([reach * down - unseen, reach * up + unseen]);
                range = [range[0].max(low), range[1].min(high)];
            }
            if let Some([low, high]) = drift.map(|it| scaled([-reach * it, reach * it])) {
                let worst = sides[1].repeats.iter().fold(sides[1].value, |most, it| it.max(most));
                let high = high.min(MAX_OF_WORST_RUN * worst.max(sides[0].value));
                range = [range[0].min(low), range[1].max(high)];
            }
            Some(range)
        };
        let ranges = range(1.0).zip(range(0.5)).map(Into::into);
        Change { before: sides[0].value, after: sides[1].value, ranges }
    }

    /// Two bounds on the error in the logarithm of the sides' ratio. One comes from resampling the
    /// stretches. A queue that never empties is a single stretch, so the other is the least and the
    /// most that any block changed.
    fn paired(&self, [before, after]: [&Estimate; 2]) -> [Option<Range>; 2] {
        let error = |(a, b): (&f64, &f64)| {
            logarithm(*b, after.value)
                - logarithm(*a, before.value)
                - (after.value / before.value).ln()
        };
        let errors = Vec::from_iter(before.shared.iter().zip(&after.shared).map(error));
        let is_usable = before.value.min(after.value) > 0.0;
        let Some((blocks, resamples)) = errors.split_at_checked(BLOCKS).filter(|_| is_usable)
        else {
            return [None; 2];
        };
        let resampled = (self.n_stretches > 1).then(|| {
            let freedom = self.n_stretches as f64 - 1.0;
            let noise = deviation(resamples.iter().copied()) * (1.0 + 1.0 / freedom).sqrt();
            [-1.0, 1.0].map(|sign| sign * noise * self.student(PAIRED_ERRORS, freedom))
        });
        let extremes =
            blocks.iter().fold([0.0f64; 2], |[low, high], it| [low.min(*it), high.max(*it)]);
        // One group in so many has all its blocks on one side by chance.
        let widening = allowing_for(PAIRED_ERRORS, self.n_groups) / PAIRED_ERRORS;
        [resampled, Some(extremes.map(|it| it * widening))]
    }

    /// How far the spread among the runs of each side could move that logarithm.
    fn drift(&self, sides: [&Estimate; 2]) -> Option<f64> {
        const MAX: f64 = 10.0;
        let counts = sides.map(|side| side.repeats.len().max(1) as f64);
        let freedom = Some(counts[0] + counts[1] - 2.0).filter(|it| *it > 0.0)?;
        let squares = sides.iter().filter(|side| !side.repeats.is_empty()).map(|side| {
            let spread = deviation(side.repeats.iter().map(|it| logarithm(*it, side.value)));
            spread * spread * side.repeats.len() as f64
        });
        let variance = squares.sum::<f64>() / freedom * (1.0 / counts[0] + 1.0 / counts[1]);
        Some((variance.sqrt() * self.student(DRIFT_ERRORS, freedom)).min(MAX))
    }

    /// Student's t for a normal distribution's `errors`, by Wallace's approximation.
    fn student(&self, errors: f64, freedom: f64) -> f64 {
        let normal =
            allowing_for(errors, self.n_groups) * (8.0 * freedom + 3.0) / (8.0 * freedom + 1.0);
        (freedom * (normal * normal / freedom).exp_m1()).sqrt()
    }
}

/// The standard errors at which so many tests raise about as many false alarms as one does.
pub(super) fn allowing_for(errors: f64, n_tests: usize) -> f64 {
    (errors * errors + 2.0 * (n_tests.max(1) as f64).ln()).sqrt()
}

/// Each end joins the two sides' reaches in its direction, as independent errors add. A figure
/// cannot fall by more than itself, so their ratio bounds the fall too.
fn alone(sides: [&Estimate; 2], errors: f64) -> Option<Range> {
    let (before, after) = (sides[0].reach(errors)?, sides[1].reach(errors)?);
    let [was, is] = sides.map(|side| side.value);
    let least = was * (is - after[0]) / (was + before[1]) - was;
    Some([(is - was - after[0].hypot(before[1])).max(least), is - was + after[1].hypot(before[0])])
}

impl Change {
    pub(super) fn values(&self) -> [f64; 2] {
        [self.before, self.after]
    }

    pub(super) fn amount(&self) -> f64 {
        self.after - self.before
    }

    /// Whether it is at least `share` of the figure before, either way.
    pub(super) fn reaches(&self, share: f64) -> bool {
        self.amount() != 0.0 && self.amount().abs() >= share * self.before
    }

    pub(super) fn interval(&self) -> Option<Range> {
        self.ranges.map(|[whole, _]| whole)
    }

    pub(super) fn is_significant(&self) -> bool {
        self.excludes_zero(self.interval())
    }

    /// Whether half the interval would exclude zero: no proof, but too much to pass over.
    pub(super) fn is_likely(&self) -> bool {
        self.excludes_zero(self.ranges.map(|[_, half]| half))
    }

    fn excludes_zero(&self, range: Option<Range>) -> bool {
        // Sums of equal times differ in their last digits.
        self.reaches(1e-9) && range.is_some_and(|[low, high]| low > 0.0 || high < 0.0)
    }
}
