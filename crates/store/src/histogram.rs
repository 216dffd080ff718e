//! Weighted histograms of times, with 32 bins to a doubling, so that a bin's middle is within 1.6%.

use prost::Message;
use tailsight_model::Nanos;
use tailsight_model::quantile::nearest_rank;

const FINE_BITS: u32 = 5;

#[derive(Clone, PartialEq, Message)]
pub struct Histogram {
    /// Those that are not empty, in order.
    #[prost(uint32, repeated, tag = "1")]
    bins: Vec<u32>,
    #[prost(double, repeated, tag = "2")]
    weights: Vec<f64>,
    /// Of the times by weight, in nanoseconds.
    #[prost(double, tag = "3")]
    pub sum: f64,
}

impl Histogram {
    pub fn add(&mut self, time: Nanos, weight: f64) {
        self.add_to_bin(bin_of(time), weight);
        self.sum += time as f64 * weight;
    }

    pub fn absorb(&mut self, other: &Histogram) {
        let bins = other.bins.iter().zip(&other.weights);
        bins.for_each(|(&bin, &weight)| self.add_to_bin(bin, weight));
        self.sum += other.sum;
    }

    pub fn weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// Each bin's middle, with its weight.
    pub fn bins(&self) -> impl Iterator<Item = (Nanos, f64)> {
        let middle = |&bin: &u32| start_of(bin).midpoint(start_of(bin.saturating_add(1)));
        self.bins.iter().map(middle).zip(self.weights.iter().copied())
    }

    /// By nearest rank. `share` is from 0 to 1.
    pub fn quantile(&self, share: f64) -> Nanos {
        nearest_rank(self.bins(), self.weight(), share).unwrap_or(0)
    }

    fn add_to_bin(&mut self, bin: u32, weight: f64) {
        match self.bins.binary_search(&bin) {
            Ok(at) => self.weights[at] += weight,
            Err(at) => {
                self.bins.insert(at, bin);
                self.weights.insert(at, weight);
            }
        }
    }
}

/// The start of the band that `time` is in, of which there are eight to a doubling.
pub(crate) fn band_of(time: Nanos) -> Nanos {
    start_of(bin_of(time) & !3)
}

fn bin_of(time: Nanos) -> u32 {
    let shift = time.max(1).ilog2().saturating_sub(FINE_BITS);
    (shift << FINE_BITS) + (time.max(0) >> shift) as u32
}

fn start_of(bin: u32) -> Nanos {
    let shift = (bin >> FINE_BITS).saturating_sub(1).min(56);
    Nanos::from(bin - (shift << FINE_BITS)).saturating_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_within_its_bin_at_any_size() {
        for time in (0..55).flat_map(|power| [(1 << power) - 1, 1 << power, 3 << power]) {
            let mut histogram = Histogram::default();
            for (at, weight) in [(0, 98.0), (time, 1.0), (4 * time, 1.0)] {
                histogram.add(at, weight);
            }
            let error = (histogram.quantile(0.99) - time).abs();
            assert!(error as f64 <= 0.016 * time as f64, "{time} is off by {error}");
        }
    }
}
