//! False alarms and power of `diff`, on seeded single-server queues with Poisson arrivals.

use std::fmt::Write;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::diff::diff_of;
use crate::support::spans::EPOCH_US;

const SERVICE_MS: f64 = 10.0;
const REQUESTS: usize = 5_000;

/// A request log. Service times are exponential, and `slowdown` times as long as `utilisation` says.
fn queue(seed: u64, requests: usize, utilisation: f64, slowdown: f64) -> String {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut exponential = |mean: f64| -mean * (1.0 - rng.random::<f64>()).ln();
    let mut log = "timestamp_us,queue_ms,model_ms\n".to_owned();
    let (mut arrival, mut free_at) = (0.0, 0.0f64);
    for _ in 0..requests {
        arrival += exponential(SERVICE_MS / utilisation);
        let (wait, service) = ((free_at - arrival).max(0.0), exponential(SERVICE_MS * slowdown));
        free_at = arrival + wait + service;
        writeln!(log, "{},{wait:.3},{service:.3}", EPOCH_US + (arrival * 1000.0) as i64).unwrap();
    }
    log
}

/// How many of `pairs` independent pairs are called improved, and how many regressed.
fn calls(pairs: u64, requests: usize, utilisation: f64, slowdown: f64) -> [u64; 2] {
    let case = requests as u64 * 1_000_000 + (utilisation * 1e5 + slowdown * 100.0).round() as u64;
    let verdict = |nth: u64| {
        let seed = (case << 20) + 2 * nth;
        let before = queue(seed, requests, utilisation, 1.0);
        let after = queue(seed + 1, requests, utilisation, slowdown);
        diff_of(&before, &after, &["--json"]).json()["groups"][0]["verdict"].clone()
    };
    let verdicts: Vec<_> = (0..pairs).map(verdict).collect();
    ["improved", "regressed"].map(|name| verdicts.iter().filter(|it| **it == name).count() as u64)
}

fn check(pairs: u64, utilisation: f64) {
    let false_alarms: u64 = calls(2 * pairs, REQUESTS, utilisation, 1.0).iter().sum();
    let [slower, faster] = [1.2, 0.8].map(|factor| calls(pairs, REQUESTS, utilisation, factor));
    println!(
        "utilisation {utilisation}: false alarms {false_alarms} of {}; found {} slower and {} faster of {pairs} each",
        2 * pairs,
        slower[1],
        faster[0]
    );
    assert!(false_alarms * 100 <= 5 * 2 * pairs);
    assert!((slower[1] + faster[0]) * 100 >= 90 * 2 * pairs);
    assert_eq!([slower[0], faster[1]], [0, 0], "called the wrong way round");
}

#[test]
fn a_busy_queue_raises_few_false_alarms_and_shows_a_fifth_more_work() {
    check(10, 0.7);
}

#[test]
#[ignore = "runs hundreds of comparisons"]
fn error_rates_at_the_highest_utilisation() {
    check(100, 0.7);
}

#[test]
#[ignore = "runs hundreds of comparisons"]
fn error_rates_at_lower_utilisations() {
    check(25, 0.5);
    check(25, 0.3);
}

#[test]
#[ignore = "runs hundreds of comparisons"]
fn error_rates_of_short_runs() {
    for requests in [60, 120, 300, 1_000] {
        let false_alarms: u64 = calls(100, requests, 0.7, 1.0).iter().sum();
        println!("{requests} requests: false alarms {false_alarms} of 100");
        assert!(false_alarms <= 5);
    }
}
