//! The load of each run, and the same load at another rate.

use std::time::Duration;

use tailsight_load::{Arrivals, Plan as Load};

use super::session::Expected;

/// A rate that gives a run fewer requests says nothing.
const MIN_REQUESTS: f64 = 10.0;

/// Its load has an end.
pub(super) struct Traffic(pub Load);

impl Traffic {
    /// As given, without a `rate`.
    pub(super) fn at(&self, rate: Option<f64>) -> (Load, Expected) {
        let mut load = self.0.clone();
        let factor = rate.map_or(1.0, |rate| rate / expected(&load).rate);
        match &mut load.arrivals {
            Arrivals::Rate { per_second: pace, .. } | Arrivals::Replay { speed: pace, .. } => {
                *pace *= factor
            }
            Arrivals::Concurrency(_) => {}
        }
        let own = expected(&load);
        (load, Expected { rate: rate.unwrap_or(own.rate), ..own })
    }

    pub(super) fn least_rate(&self) -> f64 {
        2.0 * MIN_REQUESTS / expected(&self.0).length.as_secs_f64()
    }
}

/// For a closed loop, only the product of the two is known, or only the length.
fn expected(load: &Load) -> Expected {
    const MIN_SECONDS: f64 = 0.001;
    let (warm_up, most) =
        (load.warm_up.as_secs_f64(), load.duration.map_or(f64::MAX, |it| it.as_secs_f64()));
    let (rate, seconds) = match &load.arrivals {
        Arrivals::Rate { per_second, .. } => (*per_second, most),
        Arrivals::Concurrency(callers) => (*callers as f64, most),
        Arrivals::Replay { requests, speed } => {
            let times = requests.iter().map(|it| it.at.as_secs_f64() / speed - warm_up);
            let sent = times.filter(|it| (0.0..most).contains(it));
            let (count, last) =
                sent.fold((0.0, MIN_SECONDS), |(count, last), it| (count + 1.0, it.max(last)));
            (count / last, last)
        }
    };
    let seconds = load.requests.map_or(seconds, |count| seconds.min(count as f64 / rate));
    Expected { rate, length: Duration::from_secs_f64(seconds.clamp(MIN_SECONDS, 1e9)) }
}
