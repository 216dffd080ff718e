//! False alarms and power of `diff`, on seeded single-server queues with Poisson arrivals.

use std::fmt::Write;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use serde_json::{Value, json};

use crate::diff::{assert_verdict, diff_of};
use crate::support::spans::EPOCH_US;
use crate::support::*;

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

/// One run of traffic that can be sent again.
#[derive(Clone, Copy)]
struct Replay {
    traffic: u64,
    requests: usize,
    utilisation: f64,
    slowdown: f64,
    /// Each request's work varies by up to this share from run to run. Without it, its work is
    /// drawn anew, and only its arrival is the same.
    wobble: Option<f64>,
    /// So many requests come first, and each takes a second.
    warm_up: usize,
}

const SHORT: Replay = Replay {
    traffic: 1,
    requests: 120,
    utilisation: 0.8,
    slowdown: 1.0,
    wobble: Some(0.2),
    warm_up: 0,
};

impl Replay {
    fn log(self, run: u64) -> String {
        let [mut traffic, mut own] =
            [self.traffic, !(self.traffic * 100 + run)].map(Xoshiro256PlusPlus::seed_from_u64);
        let exponential = |rng: &mut Xoshiro256PlusPlus| -(1.0 - rng.random::<f64>()).ln();
        let began = EPOCH_US + run as i64 * 3_600_000_000;
        let mut log = "timestamp_us,queue_ms,model_ms\n".to_owned();
        for nth in 1..=self.warm_up as i64 {
            writeln!(log, "{},0,1000", began - 2_000_000 * nth).unwrap();
        }
        let (mut arrival, mut free_at) = (0.0, 0.0f64);
        for _ in 0..self.requests {
            arrival += exponential(&mut traffic) * SERVICE_MS / self.utilisation;
            let work = match self.wobble {
                Some(most) => exponential(&mut traffic) * own.random_range(1.0 - most..1.0 + most),
                None => exponential(&mut own),
            };
            let (wait, service) = ((free_at - arrival).max(0.0), work * SERVICE_MS * self.slowdown);
            free_at = arrival + wait + service;
            // A server stamps a request a little late.
            let stamp = began + (arrival * 1000.0) as i64 + own.random_range(0..500);
            writeln!(log, "{stamp},{wait:.3},{service:.3}").unwrap();
        }
        log
    }

    fn against(self, after: Replay) -> Value {
        diff_of(&self.log(0), &after.log(1), &["--json"]).json()["groups"][0].clone()
    }

    /// How many of so many pairs are called improved, and how many regressed.
    fn calls(self, pairs: u64, slowdown: f64) -> [u64; 2] {
        let verdict = |traffic| {
            let before = Replay { traffic, ..self };
            before.against(Replay { slowdown, ..before })["verdict"].clone()
        };
        let verdicts: Vec<_> = (0..pairs).map(verdict).collect();
        ["improved", "regressed"]
            .map(|name| verdicts.iter().filter(|it| **it == name).count() as u64)
    }
}

#[test]
#[ignore = "runs hundreds of comparisons"]
fn error_rates_of_paired_runs() {
    for utilisation in [0.3, 0.6, 0.8] {
        let replay = Replay { utilisation, ..SHORT };
        let [false_alarms, of_new_work] = [replay, Replay { wobble: None, ..replay }]
            .map(|it| it.calls(100, 1.0).iter().sum::<u64>());
        let [slower, doubled] = [1.2, 2.0].map(|slowdown| replay.calls(50, slowdown));
        println!(
            "paired at {utilisation}: false alarms {false_alarms} of 100, and {of_new_work} with new work; found {} of 50 at 1.2 and {} at 2",
            slower[1], doubled[1]
        );
        assert!(false_alarms.max(of_new_work) <= 5 && slower[0] + doubled[0] == 0);
        assert!(slower[1] >= 40 && doubled[1] >= 48);
    }
}

#[test]
fn the_same_arrivals_are_paired_in_spite_of_a_warm_up() {
    let group = SHORT.against(Replay { slowdown: 1.3, warm_up: 4, ..SHORT });
    assert_verdict(&group, "regressed", "rose");
    assert_eq!((&group["is_paired"], &group["requests"]), (&json!(true), &json!([120, 120])));
    assert_contains(&group["caveats"].to_string(), "warm-up: 4 requests");
    assert_eq!(SHORT.against(Replay { traffic: 2, ..SHORT })["is_paired"], false);
}

#[test]
fn no_range_falls_by_more_than_its_figure() {
    let group = Replay { slowdown: 1.5, traffic: 2, ..SHORT }.against(SHORT);
    for figure in items(&group["figures"]).iter().filter(|it| !it["interval_ms"].is_null()) {
        assert!(number(&figure["interval_ms"][0]) > -number(&figure["before_ms"]), "{figure}");
    }
}

#[test]
fn several_runs_a_side_tell_a_change_from_drift() {
    let diff = |slowdowns: [f64; 6]| {
        let log = |run: usize| {
            Replay { slowdown: slowdowns[run], utilisation: 0.3, ..SHORT }.log(run as u64)
        };
        let logs = Vec::from_iter((0..6).map(|run| (format!("{run}.csv"), log(run))));
        let folder = Folder::with(&Vec::from_iter(logs.iter().map(|it| (&*it.0, it.1.as_bytes()))));
        let [a, b, c, d, e, f] = std::array::from_fn(|run| folder.path(&logs[run].0));
        assert_contains(&tailsight(&["diff", &a, &a, "--after", &d]).error(), "given twice");
        tailsight(&["diff", &a, &b, &c, "--after", &d, &e, &f, "--json"]).json()
    };
    let steady = diff([1.0, 1.02, 0.98, 1.3, 1.28, 1.32]);
    assert_verdict(&steady["groups"][0], "regressed", "rose");
    assert_eq!(
        (&steady["allows_for_drift"], &steady["groups"][0]["requests"]),
        (&json!(true), &json!([360, 360]))
    );
    assert_verdict(
        &diff([1.0, 0.7, 1.3, 1.3, 1.0, 1.6])["groups"][0],
        "inconclusive",
        "could be noise",
    );
}
