//! Fits a cost as a sum of a few terms, none of them negative.

const ROUNDS: usize = 8;
/// A sample further from the fit than this share counts for less, so that a stall cannot bend it.
const ORDINARY_ERROR: f64 = 0.1;
/// A further term must take this share off the error.
const TERM_PRICE: f64 = 0.002;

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
        let mut equations = Equations { left: [[0.0; N]; N], right: [0.0; N], total: 0.0 };
        for (terms, cost) in samples {
            let fitted = Some(sum(&weights, terms)).filter(|&fitted| fitted > 0.0).unwrap_or(*cost);
            let scale = fitted.max(1.0);
            let trust = ORDINARY_ERROR / ((cost - fitted).abs() / scale).max(ORDINARY_ERROR);
            equations.add(terms, *cost, trust / (scale * scale));
        }
        weights = equations.solve();
    }
    let error =
        |(terms, cost): &([f64; N], f64)| (cost / sum(&weights, terms) - 1.0).abs().min(1.0);
    Fit { weights, error: samples.iter().map(error).sum::<f64>() / samples.len().max(1) as f64 }
}

/// The normal equations, and the weighted sum of squared costs.
struct Equations<const N: usize> {
    left: [[f64; N]; N],
    right: [f64; N],
    total: f64,
}

impl<const N: usize> Equations<N> {
    fn add(&mut self, terms: &[f64; N], cost: f64, weight: f64) {
        for (row, term) in terms.iter().enumerate() {
            self.left[row]
                .iter_mut()
                .zip(terms)
                .for_each(|(cell, other)| *cell += weight * term * other);
            self.right[row] += weight * term * cost;
        }
        self.total += weight * cost * cost;
    }

    /// With so few terms, trying every subset is simpler than an active-set method, and exact.
    fn solve(&self) -> [f64; N] {
        let loss = |subset: u32, weights: &[f64; N]| {
            let squares = (self.total - sum(weights, &self.right)).max(1e-9 * self.total);
            squares * (1.0 + TERM_PRICE * f64::from(subset.count_ones()))
        };
        (1..1u32 << N)
            .filter_map(|subset| Some((subset, self.solve_for(subset)?)))
            .min_by(|a, b| loss(a.0, &a.1).total_cmp(&loss(b.0, &b.1)))
            .map_or([0.0; N], |(_, weights)| weights)
    }

    /// `None` if the terms cannot be told apart, or one would be negative.
    fn solve_for(&self, subset: u32) -> Option<[f64; N]> {
        let chosen = || (0..N).filter(move |term| subset >> term & 1 == 1);
        let (mut left, mut right) = (self.left, self.right);
        for pivot in chosen() {
            if left[pivot][pivot] <= 1e-9 * self.left[pivot][pivot] {
                return None;
            }
            let pivot_row = left[pivot];
            for row in chosen().filter(|&row| row != pivot) {
                let share = left[row][pivot] / pivot_row[pivot];
                left[row]
                    .iter_mut()
                    .zip(pivot_row)
                    .for_each(|(cell, above)| *cell -= share * above);
                right[row] -= share * right[pivot];
            }
        }
        let mut weights = [0.0; N];
        chosen().for_each(|term| weights[term] = right[term] / left[term][term]);
        weights.iter().all(|&weight| weight >= 0.0).then_some(weights)
    }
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
    fn no_term_is_negative() {
        let [fixed, each] = fit(&samples(|size| 1000.0 * size - 500.0)).weights;
        assert!(fixed == 0.0 && each > 700.0, "{fixed} {each}");
    }
}
