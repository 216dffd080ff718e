//! When each request of an open loop is due. Times are made as they are needed, so that a run of
//! any length takes the same memory.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_distr::Gamma;

use crate::mix::SeededRng;
use crate::{Arrivals, Plan, Replayed, Spacing};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Slot<'a> {
    /// From the start of the warm-up.
    pub at: Duration,
    pub is_warm_up: bool,
    pub replayed: Option<&'a Replayed>,
}

pub(super) type Slots<'a> = Box<dyn Iterator<Item = Slot<'a>> + Send + 'a>;

/// How long the plan sends for after its warm-up, where that is known beforehand.
pub(super) fn length(plan: &Plan) -> Option<Duration> {
    let by_count = match &plan.arrivals {
        Arrivals::Rate { per_second, .. } => plan.requests.map(|n| seconds(n as f64 / per_second)),
        Arrivals::Replay { .. } => slots(plan).last().map(|it| it.at.saturating_sub(plan.warm_up)),
        Arrivals::Concurrency(_) => None,
    };
    plan.duration.into_iter().chain(by_count).min()
}

/// Empty for a closed loop.
pub(super) fn slots(plan: &Plan) -> Slots<'_> {
    let most = plan.requests.unwrap_or(u64::MAX);
    match plan.arrivals {
        Arrivals::Concurrency(_) => Box::new(std::iter::empty()),
        Arrivals::Rate { per_second, spacing } => {
            let phase = |start: Duration, length: Duration, count: u64, is_warm_up: bool| {
                let rng =
                    SeededRng::seed_from_u64(plan.seed.rotate_left(32) ^ u64::from(is_warm_up));
                let times = times(spacing, per_second, length.as_secs_f64(), count, rng);
                times.map(move |at| Slot { at: start + seconds(at), is_warm_up, replayed: None })
            };
            let count = |length: Duration| (length.as_secs_f64() * per_second).round() as u64;
            let measured = plan.duration.map_or(most, |length| count(length).max(1).min(most));
            let warm_up = phase(Duration::ZERO, plan.warm_up, count(plan.warm_up), true);
            let length = length(plan).unwrap_or_default();
            Box::new(warm_up.chain(phase(plan.warm_up, length, measured, false)))
        }
        Arrivals::Replay { ref requests, speed } => {
            let end = plan.duration.map_or(Duration::MAX, |length| plan.warm_up + length);
            let mut measured = 0;
            let slots = requests.iter().map(move |replayed| {
                let at = seconds(replayed.at.as_secs_f64() / speed);
                Slot { at, is_warm_up: at < plan.warm_up, replayed: Some(replayed) }
            });
            Box::new(slots.take_while(move |slot| {
                measured += u64::from(!slot.is_warm_up);
                slot.at < end && measured <= most
            }))
        }
    }
}

/// `count` times within `length` seconds. Random gaps are drawn given their sum, so that the run
/// has the rate that was asked for and not merely its expectation: each gap takes the share of the
/// time left that one gamma variate has of itself and all later ones.
fn times(
    spacing: Spacing,
    per_second: f64,
    length: f64,
    count: u64,
    mut rng: SeededRng,
) -> impl Iterator<Item = f64> {
    let mut at = 0.0;
    (0..count).map(move |nth| {
        let shape = match spacing {
            Spacing::Constant => return nth as f64 / per_second,
            Spacing::Poisson => 1.0,
            Spacing::Bursty(variation) => variation.powi(-2),
        };
        let mut gamma = |shape| Gamma::new(shape, 1.0).map_or(0.0, |it| rng.sample::<f64, _>(it));
        let (gap, later) = (gamma(shape), gamma(shape * (count - nth) as f64));
        at += (length - at) * gap / (gap + later).max(f64::MIN_POSITIVE);
        at
    })
}

/// Capped where no run reaches, and far below where an `Instant` would overflow.
fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.0, 1e9))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(spacing: Spacing) -> Plan {
        let arrivals = Arrivals::Rate { per_second: 500.0, spacing };
        Plan { duration: Some(Duration::from_secs(100)), ..Plan::new("".into(), arrivals) }
    }

    fn times_of(plan: &Plan) -> Vec<f64> {
        slots(plan).map(|slot| slot.at.as_secs_f64()).collect()
    }

    #[test]
    fn every_spacing_has_the_rate_and_the_variation_asked_for() {
        let cases =
            [(Spacing::Constant, 0.0), (Spacing::Poisson, 1.0), (Spacing::Bursty(3.0), 3.0)];
        for (spacing, expected) in cases {
            let times = times_of(&plan(spacing));
            assert_eq!(times.len(), 50_000);
            assert!(times.is_sorted() && times[49_999] <= 100.0);
            assert!((47.0..53.0).contains(&times[25_000]), "{spacing}: {}", times[25_000]);
            let squares = times.windows(2).map(|pair| ((pair[1] - pair[0]) * 500.0 - 1.0).powi(2));
            let variation = (squares.sum::<f64>() / 50_000.0).sqrt();
            assert!(
                (variation - expected).abs() <= 0.001 + 0.05 * expected,
                "{spacing}: {variation}"
            );
        }
    }

    #[test]
    fn the_seed_decides_the_times_and_a_warm_up_only_moves_them() {
        let first = Plan { requests: Some(100), ..plan(Spacing::Poisson) };
        assert_eq!(times_of(&first), times_of(&first.clone()));
        assert_ne!(times_of(&first), times_of(&Plan { seed: 2, ..first.clone() }));
        let warmed = Plan { warm_up: Duration::from_secs(1), ..first.clone() };
        let measured = slots(&warmed).filter(|slot| !slot.is_warm_up);
        assert!(measured.map(|slot| slot.at - warmed.warm_up).eq(slots(&first).map(|it| it.at)));
        assert_eq!(slots(&warmed).count(), 600);
    }
}
