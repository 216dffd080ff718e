//! Batched requests simulated a second, on one core: `cargo bench -p tailsight-sim`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_batching::Policy;
use tailsight_sim::batched::{
    BatchTiming, Closing, Cost, Graph, Noise, Point, Server, Shape, Work, simulate,
};

const REQUESTS: usize = 2_000_000;
const ROUNDS: u64 = 5;
const TARGET: f64 = 1e6;
const MEAN_GAP_NANOS: f64 = 4e6;

fn length(rng: &mut Xoshiro256PlusPlus) -> u32 {
    if rng.random_bool(0.04) { rng.random_range(140..250) } else { rng.random_range(8..20) }
}

fn cost(rng: &mut Xoshiro256PlusPlus) -> Cost {
    let sample = |nth: u32| {
        let mut shape = Shape::default();
        (0..=nth % 8).for_each(|_| shape.add(length(rng)));
        let nanos = 2e6 + 1e5 * f64::from(shape.size * shape.longest);
        BatchTiming { shape, beside: 0, nanos: nanos * rng.random_range(0.9..1.2) }
    };
    Cost::fit(&Vec::from_iter((0..2000).map(sample)))
}

fn main() -> ExitCode {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let cost = cost(&mut rng);
    let mut now = 0;
    let arrive = |_| {
        now += (-(1.0 - rng.random::<f64>()).ln() * MEAN_GAP_NANOS) as i64;
        let priority = u8::from(rng.random_bool(0.2));
        (now, Work { length: length(&mut rng), priority, residual: 1.0, scale: 1.0 })
    };
    let arrivals: Vec<(i64, Work)> = (0..REQUESTS).map(arrive).collect();
    let servers = [Server {
        policy: Policy::new(8, Duration::from_millis(10)).buckets([32, 128]).priorities(2),
        closing: Closing::AtStart,
        workers: 1,
        cost: &cost,
        noise: Noise::Resampled,
        extrapolation: 0.0,
        crowding: 0.0,
        wake_ups: &[100_000, 200_000],
        turnarounds: &[50_000, 80_000],
    }];
    let round = |seed| {
        let (began, mut graph) = (Instant::now(), Graph::default());
        let visit = |&(time, work): &(i64, Work)| graph.visit(Point::at(time), 0, work);
        let ends: Vec<Point> = arrivals.iter().map(visit).collect();
        let run = simulate(&graph, &servers, seed);
        let waited: i64 = ends.iter().zip(&arrivals).map(|(&end, job)| run.time(end) - job.0).sum();
        let rate = REQUESTS as f64 / began.elapsed().as_secs_f64();
        let (mean_ms, busy) =
            (waited as f64 / REQUESTS as f64 / 1e6, run.usage[0].busy as f64 / now as f64);
        println!(
            "{rate:.0} requests a second; mean latency {mean_ms:.1} ms, {:.0}% busy",
            100.0 * busy
        );
        rate
    };
    let mut rates: Vec<f64> = (0..ROUNDS).map(round).collect();
    rates.sort_by(f64::total_cmp);
    let median = rates[rates.len() / 2];
    println!("median {median:.0}, target {TARGET:.0}");
    if median >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
