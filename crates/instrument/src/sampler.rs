//! Keeps every slow or failed request, and one in so many of the rest.
//!
//! A coin toss for each request would leave p50 to luck in a short recording. So the requests of
//! each name are sorted into narrow bands of latency, and of each run of `n` in a band exactly one,
//! at a random place, is kept with the weight `n`. Every request still has the chance `1/n`, and no
//! band's weight is ever off by as much as `n`.
//!
//! The choice is made as a request ends. Holding one back until its run is complete would give
//! exact weights, but a live view would then get the slow requests sooner than the others.

use std::collections::HashMap;
use std::time::Duration;

use crate::ids::scramble;

const BANDS_PER_DOUBLING: f64 = 16.0;
/// From a microsecond to over an hour.
const BANDS: usize = 512;
/// A request is slow if its band lies above the one with this quantile.
const SLOW_QUANTILE: f64 = 0.95;
/// All are kept until there are enough to tell which are slow.
const WARM_UP: u64 = 50;
/// The counts are halved this often, so that what is slow follows the service's present state.
const HALF_LIFE: u64 = 10_000;
/// Further names are sampled together.
const MAX_NAMES: usize = 256;

pub(crate) struct Sampler {
    one_in: u32,
    slow_from: Option<Duration>,
    by_name: HashMap<String, Population>,
    other_names: Population,
}

struct Population {
    bands: Vec<Band>,
    seen: u64,
    /// The sum of the bands' counts.
    recent: u64,
}

#[derive(Clone, Copy, Default)]
struct Band {
    count: u32,
    /// Within the present run: the place of the next request, and of the one to keep.
    next: u32,
    chosen: u32,
}

impl Sampler {
    pub(crate) fn new(one_in: u32, slow_from: Option<Duration>) -> Sampler {
        Sampler { one_in, slow_from, by_name: HashMap::new(), other_names: Population::new() }
    }

    /// How many requests this one stands for; `None` if it is left out. `dice` is a random number.
    pub(crate) fn weigh(
        &mut self,
        name: &str,
        latency: Duration,
        is_failure: bool,
        dice: u64,
    ) -> Option<u32> {
        if is_failure {
            return Some(1);
        }
        if self.by_name.len() < MAX_NAMES && !self.by_name.contains_key(name) {
            self.by_name.insert(name.to_owned(), Population::new());
        }
        let population = self.by_name.get_mut(name).unwrap_or(&mut self.other_names);
        let band = band_of(latency);
        let is_slow =
            population.is_slow(band) || self.slow_from.is_some_and(|slow| latency >= slow);
        population.count(band);
        if is_slow {
            return Some(1);
        }
        let dice = scramble(dice.wrapping_add(population.seen));
        population.bands[band].takes_next(self.one_in, dice).then_some(self.one_in)
    }
}

impl Population {
    fn new() -> Population {
        Population { bands: vec![Band::default(); BANDS], seen: 0, recent: 0 }
    }

    fn is_slow(&self, band: usize) -> bool {
        let no_faster: u64 = self.bands[band..].iter().map(|band| u64::from(band.count)).sum();
        self.seen < WARM_UP || (no_faster as f64) < (1.0 - SLOW_QUANTILE) * self.recent as f64
    }

    fn count(&mut self, band: usize) {
        self.bands[band].count += 1;
        self.seen += 1;
        self.recent += 1;
        if self.seen.is_multiple_of(HALF_LIFE) {
            self.bands.iter_mut().for_each(|band| band.count /= 2);
            self.recent = self.bands.iter().map(|band| u64::from(band.count)).sum();
        }
    }
}

impl Band {
    fn takes_next(&mut self, one_in: u32, dice: u64) -> bool {
        if self.next == 0 {
            self.chosen = (dice % u64::from(one_in)) as u32;
        }
        let is_taken = self.next == self.chosen;
        self.next = (self.next + 1) % one_in;
        is_taken
    }
}

fn band_of(latency: Duration) -> usize {
    let micros = (latency.as_secs_f64() * 1e6).max(1.0);
    ((micros.log2() * BANDS_PER_DOUBLING) as usize).min(BANDS - 1)
}
