//! The simulator against queueing theory, and against timelines worked out by hand.

use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use tailsight_batching::Policy;
use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND as MS;

use super::*;

const PLAIN: Work = Work { length: 0, priority: 0, residual: 1.0, scale: 1.0 };

/// Fitted to batches of one to four that took `nanos`.
fn cost(nanos: impl Fn(u32, u32) -> Nanos) -> Cost {
    let sample = |nth: u32| {
        let size = nth % 4 + 1;
        BatchTiming {
            shape: Shape { size, ..Shape::default() },
            beside: 0,
            nanos: nanos(size, nth) as f64,
        }
    };
    Cost::fit(&Vec::from_iter((0..400).map(sample)))
}

fn server(cost: &Cost, workers: u32, policy: Policy) -> Server<'_> {
    let (noise, wake_ups, turnarounds) = (Noise::Recorded, &[], &[]);
    Server {
        policy,
        closing: Closing::AtStart,
        workers,
        cost,
        noise,
        extrapolation: 0.0,
        crowding: 0.0,
        wake_ups,
        turnarounds,
    }
}

fn one_at_a_time() -> Policy {
    Policy::new(1, Duration::ZERO)
}

/// The sorted times in the system, in mean service times, under Poisson arrivals.
fn stays(workers: u32, utilisation: f64, is_exponential: bool) -> Vec<f64> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(8);
    let mut exponential = || rng.sample::<f64, _>(Exp1);
    let (mut graph, mut now) = (Graph::default(), 0);
    let arrive = |_| {
        now += (exponential() * MS as f64 / (utilisation * f64::from(workers))) as Nanos;
        let residual = if is_exponential { exponential() as f32 } else { 1.0 };
        (now, graph.visit(Point::at(now), 0, Work { residual, ..PLAIN }))
    };
    let visits: Vec<(Nanos, Point)> = (0..400_000).map(arrive).collect();
    let cost = cost(|size, _| MS * Nanos::from(size));
    let run = simulate(&graph, &[server(&cost, workers, one_at_a_time())], 0);
    let stay = |&(start, end): &(Nanos, Point)| (run.time(end) - start) as f64 / MS as f64;
    let mut stays: Vec<f64> = visits.iter().map(stay).collect();
    stays.sort_unstable_by(f64::total_cmp);
    stays
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[track_caller]
fn assert_near(simulated: f64, formula: f64) {
    assert!((simulated / formula - 1.0).abs() < 0.04, "{simulated} against {formula}");
}

#[test]
fn m_m_1_stays_are_exponential() {
    let stays = stays(1, 0.7, true);
    assert_near(mean(&stays), 1.0 / 0.3);
    assert_near(stays[stays.len() / 2], 2f64.ln() / 0.3);
    assert_near(stays[stays.len() * 99 / 100], 100f64.ln() / 0.3);
}

#[test]
fn m_d_1_waits_follow_pollaczek_and_khinchine() {
    assert_near(mean(&stays(1, 0.7, false)) - 1.0, 0.7 / (2.0 * 0.3));
}

#[test]
fn m_m_c_waits_follow_erlang_c() {
    let (workers, load) = (4, 2.8);
    let blocked = (1..=workers).fold(1.0, |b, n| load * b / (f64::from(n) + load * b));
    let waiting = blocked / (1.0 - 0.7 * (1.0 - blocked));
    assert_near(mean(&stays(workers, 0.7, true)) - 1.0, waiting / (f64::from(workers) - load));
}

/// ```text
/// arrivals  0 1 2       9
/// worker      |-a b-|--c--|     2 ms and 1 ms an input; two at most, a window of 4 ms
///                            |--d--|
/// ```
#[test]
fn a_batch_leaves_when_it_is_full_or_its_window_ends() {
    let mut graph = Graph::default();
    let ends = [0, 1, 2, 9].map(|time| graph.visit(Point::at(time * MS), 0, PLAIN));
    let cost = cost(|size, _| (2 + Nanos::from(size)) * MS);
    let run = simulate(&graph, &[server(&cost, 1, Policy::new(2, Duration::from_millis(4)))], 0);
    assert_eq!(ends.map(|end| (run.time(end) + MS / 2) / MS), [5, 5, 9, 16]);
}

/// ```text
/// arrivals  a   b   c  d         10 ms a batch, a window of 1 ms
/// at start   |--a--|-b c d-|
/// ahead      |--a--|---b---|--c d--|
/// ```
#[test]
fn a_batch_that_is_closed_ahead_leaves_later_jobs_behind() {
    let mut graph = Graph::default();
    let ends = [0, 3, 6, 8].map(|time| graph.visit(Point::at(time * MS), 0, PLAIN));
    let cost = cost(|_, _| 10 * MS);
    let ends_with = |closing, max_batch| {
        let policy = Policy::new(max_batch, Duration::from_millis(1));
        let run = simulate(&graph, &[Server { closing, ..server(&cost, 1, policy) }], 0);
        ends.map(|end| (run.time(end) + MS / 2) / MS)
    };
    assert_eq!(ends_with(Closing::AtStart, 4), [11, 21, 21, 21]);
    assert_eq!(ends_with(Closing::Ahead, 3), [11, 21, 31, 31]);
    assert_eq!(ends_with(Closing::AheadAndToppedUp { max_batch: 4 }, 4), [11, 21, 31, 31]);
    assert_eq!(ends_with(Closing::AheadAndToppedUp { max_batch: 3 }, 3), [11, 21, 21, 21]);
}

#[test]
fn a_request_waits_for_its_slower_branch_or_its_timeout() {
    let mut graph = Graph::default();
    let request = |_| {
        let [a, b] = [0, 1].map(|queue| graph.visit(Point::at(0), queue, PLAIN));
        let both = graph.later(a.plus(5 * MS), b);
        graph.earlier(both, Point::at(25 * MS))
    };
    let ends = [0, 1, 2].map(request);
    let [quick, slow] = [6, 10].map(|each| cost(|size, _| each * MS * Nanos::from(size)));
    let run = simulate(&graph, &[&quick, &slow].map(|cost| server(cost, 1, one_at_a_time())), 0);
    assert_eq!(ends.map(|end| (run.time(end) + MS / 2) / MS), [11, 20, 25]);
}

#[test]
fn a_refused_request_visits_no_later_queue() {
    let mut graph = Graph::default();
    let ends = [0, 1, 2].map(|time| {
        let first = graph.visit(Point::at(time), 0, PLAIN);
        graph.visit(first, 1, PLAIN)
    });
    let cost = cost(|size, _| MS * Nanos::from(size));
    let policies = [one_at_a_time().max_queue(1), one_at_a_time()];
    let run = simulate(&graph, &policies.map(|policy| server(&cost, 1, policy)), 0);
    assert_eq!((ends.map(|end| run.is_refused(end)), run.usage[1].jobs), ([false, false, true], 2));
}

#[test]
fn the_seed_alone_decides_the_noise() {
    let mut graph = Graph::default();
    let ends: Vec<Point> = (0..200).map(|nth| graph.visit(Point::at(nth * MS), 0, PLAIN)).collect();
    let cost = cost(|size, nth| MS * Nanos::from(size) + Nanos::from(nth * nth % 13) * MS / 20);
    let servers =
        [Server { noise: Noise::Resampled, ..server(&cost, 1, Policy::new(4, Duration::ZERO)) }];
    let times = |seed| {
        let run = simulate(&graph, &servers, seed);
        Vec::from_iter(ends.iter().map(|&end| run.time(end)))
    };
    assert!(times(1) == times(1) && times(1) != times(2));
}
