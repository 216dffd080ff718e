//! Fits a cost as a sum of a few terms, none of them negative.

const ROUNDS: usize = 8;
/// A sample further from the fit than this share counts for less, so that a stall cannot bend it.
const ORDINARY_ERROR: f64 = 0.1;
/// A further term must take this share off the error.
const TERM_PRICE: f64 = 0.002;
/// A term is explained by the others if they leave less than this share of it. A weak prior may
/// be all that tells two terms apart, so this is only just above rounding.
const COLLINEAR: f64 = 1e-13;

pub(crate) struct Fit<const N: usize> {
    pub weights: [f64; N],
    /// The mean of each sample's relative error, counted up to one.
    pub error: f64,
}

pub(crate) fn sum<const N: usize>(weights: &[f64; N], terms: &[f64; N]) -> f64 {
    weights.iter().zip(terms).map(|(weight, term)| weight * term).sum()
}

/// Of terms and the cost that came with them. Errors are relative: costs span orders of magnitude.
pub(crate) fn fit<const N: usize>(samples: &[([f64; N], f64)]) -> Fit<N> {
    let mut weights = [0.0; N];
    for _ in 0..ROUNDS {
        let mut equations = Equations::EMPTY;
        for (terms, cost) in samples {
            let fitted = Some(sum(&weights, terms)).filter(|&fitted| fitted > 0.0).unwrap_or(*cost);
            let scale = fitted.max(1.0);
            let trust = ORDINARY_ERROR / ((cost - fitted).abs() / scale).max(ORDINARY_ERROR);
            equations.add(terms, *cost, trust / (scale * scale));
        }
        weights = equations.solve(None, TERM_PRICE);
    }
    let error =
        |(terms, cost): &([f64; N], f64)| (cost / sum(&weights, terms) - 1.0).abs().min(1.0);
    Fit { weights, error: samples.iter().map(error).sum::<f64>() / samples.len().max(1) as f64 }
}

/// The normal equations, and the weighted sum of squared costs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Equations<const N: usize> {
    left: [[f64; N]; N],
    right: [f64; N],
    total: f64,
}

impl<const N: usize> Equations<N> {
    pub(crate) const EMPTY: Self = Equations { left: [[0.0; N]; N], right: [0.0; N], total: 0.0 };

    pub(crate) fn add(&mut self, terms: &[f64; N], cost: f64, weight: f64) {
        (0..N).for_each(|row| add_scaled(&mut self.left[row], terms, weight * terms[row]));
        add_scaled(&mut self.right, terms, weight * cost);
        self.total += weight * cost * cost;
    }

    pub(crate) fn absorb(&mut self, other: &Self, weight: f64) {
        (0..N).for_each(|row| add_scaled(&mut self.left[row], &other.left[row], weight));
        add_scaled(&mut self.right, &other.right, weight);
        self.total += weight * other.total;
    }

    /// The best weights of which only `signed` is negative. Each term in use must take the share
    /// `term_price` off the error.
    ///
    /// With so few terms, trying every subset is simpler than an active-set method, and exact.
    pub(crate) fn solve(&self, signed: Option<usize>, term_price: f64) -> [f64; N] {
        let solve_for = |subset: u32| {
            let weights = self.eliminate(subset);
            (0..N).all(|term| weights[term] >= 0.0 || signed == Some(term)).then_some(weights)
        };
        let loss = |(subset, weights): &(u32, [f64; N])| {
            let squares = (self.total - sum(weights, &self.right)).max(1e-9 * self.total);
            squares * (1.0 + term_price * f64::from(subset.count_ones()))
        };
        (1..1u32 << N)
            .filter_map(|subset| Some((subset, solve_for(subset)?)))
            .min_by(|a, b| loss(a).total_cmp(&loss(b)))
            .map_or([0.0; N], |(_, weights)| weights)
    }

    /// Gauss-Jordan, for the terms whose bits are set. One that the others explain gets zero.
    fn eliminate(&self, subset: u32) -> [f64; N] {
        let Equations { mut left, mut right, .. } = *self;
        let mut is_used: [bool; N] = std::array::from_fn(|term| subset >> term & 1 == 1);
        for pivot in 0..N {
            let pivot_row = left[pivot];
            is_used[pivot] &= pivot_row[pivot] > COLLINEAR * self.left[pivot][pivot];
            for row in (0..N).filter(|&row| row != pivot && is_used[pivot] && is_used[row]) {
                let share = left[row][pivot] / pivot_row[pivot];
                add_scaled(&mut left[row], &pivot_row, -share);
                right[row] -= share * right[pivot];
            }
        }
        std::array::from_fn(|term| if is_used[term] { right[term] / left[term][term] } else { 0.0 })
    }
}

fn add_scaled<const N: usize>(sums: &mut [f64; N], terms: &[f64; N], factor: f64) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term * factor);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(cost: impl Fn(f64) -> f64) -> Vec<([f64; 2], f64)> {
        (0..200).map(|nth| f64::from(nth % 8 + 1)).map(|size| ([1.0, size], cost(size))).collect()
    }

    #[test]
    fn a_stall_does_not_bend_the_line() {
        let mut samples = samples(|size| 4000.0 + 1000.0 * size);
        samples[7].1 *= 100.0;
        let [fixed, each] = fit(&samples).weights;
        assert!((fixed - 4000.0).abs() < 40.0 && (each - 1000.0).abs() < 10.0, "{fixed} {each}");
    }

    #[test]
    fn a_signed_term_may_be_negative() {
        let mut equations = Equations::EMPTY;
        for (terms, cost) in samples(|size| 1000.0 * size - 500.0) {
            equations.add(&terms, cost, 1.0);
        }
        assert_eq!(equations.solve(Some(0), 0.0).map(f64::round), [-500.0, 1000.0]);
    }

    #[test]
    fn no_term_is_negative() {
        let [fixed, each] = fit(&samples(|size| 1000.0 * size - 500.0)).weights;
        assert!(fixed == 0.0 && each > 700.0, "{fixed} {each}");
    }
}
