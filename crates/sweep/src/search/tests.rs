use tailsight_report::Sweep;

use super::*;
use crate::simulated::Server;

/// It serves 100 requests a second.
const ONE_SLOT: Server =
    Server { slots: 1, service_ms: 10, max_wait_ms: 3_600_000, has_random_arrivals: false };
const OPEN: Bounds = Bounds { lowest: None, highest: 1e5, length: None, warm_up: None };

fn objectives(text: &str) -> Objectives {
    Objectives::new(text.split(',').map(|one| one.parse().unwrap()).collect())
}

/// `disturb` is given each step with its number, and may change its outcome.
fn sweep_with(
    server: Server,
    slo: &str,
    (bounds, seed): (Bounds, u64),
    disturb: impl Fn(usize, &mut SweepStep),
) -> Sweep {
    let objectives = objectives(slo);
    let search = Search::new(&objectives, bounds, server.service_ms as f64);
    let mut steps = Vec::new();
    loop {
        match search.next(&steps) {
            Next::End(verdict) => return crate::report(String::new(), &objectives, verdict, steps),
            Next::Run(order) => {
                let mut step = server.run(&objectives, order, seed * 100 + steps.len() as u64);
                disturb(steps.len(), &mut step);
                steps.push(step);
            }
        }
    }
}

fn sweep(server: Server, slo: &str, bounds: Bounds) -> Sweep {
    sweep_with(server, slo, (bounds, 0), |_, _| {})
}

#[track_caller]
fn assert_found(report: &Sweep, truth: f64, tolerance: f64) {
    let (met, missed) = (report.met_rate.unwrap(), report.missed_rate.unwrap());
    assert_eq!((report.verdict, report.is_confirmed), (SweepVerdict::Found, true));
    assert!((met / truth - 1.0).abs() <= tolerance, "{met}, not {truth}");
    assert!(met < missed && missed <= RESOLUTION * met);
}

#[test]
fn even_arrivals_find_the_capacity_whatever_its_scale() {
    for (slots, service_ms) in [(1, 10), (3, 7), (64, 150), (1, 2000), (8, 5000)] {
        let (server, slo) = (Server { slots, service_ms, ..ONE_SLOT }, 3 * service_ms);
        let report = sweep(server, &format!("p99<{slo}ms"), OPEN);
        assert_found(&report, slots as f64 * 1000.0 / service_ms as f64, 0.05);
    }
}

#[test]
fn random_arrivals_find_the_limit_of_a_long_run() {
    for (slots, service_ms, slo) in [(1, 10, "p99<100ms"), (4, 20, "p99<60ms"), (8, 500, "p95<2s")]
    {
        let server = Server { slots, service_ms, has_random_arrivals: true, ..ONE_SLOT };
        let capacity = slots as f64 * 1000.0 / service_ms as f64;
        let holds = |rate: &f64| {
            let length = (200_000.0 / rate * SECOND as f64) as Nanos;
            let order = Order { rate: Some(*rate), warm_up: 0, length };
            let objective = objectives(slo).all[0];
            let samples = server.serve(&server.arrivals(order, 7));
            objective.measure(&samples).unwrap() <= objective.describe().limit
        };
        let rates: Vec<f64> = (50..100).map(|percent| capacity * percent as f64 / 100.0).collect();
        let truth = rates[rates.partition_point(holds) - 1];
        let errors: Vec<f64> = (0..40)
            .map(|seed| sweep_with(server, slo, (OPEN, seed), |_, _| {}))
            .map(|report| (report.met_rate.unwrap() / truth - 1.0).abs())
            .collect();
        let n_close = errors.iter().filter(|error| **error <= 0.1).count();
        assert!(n_close >= 38, "{slo}: {truth}, {errors:.2?}");
    }
}

#[test]
fn a_backlog_sets_the_limit_where_no_step_is_long_enough_to_miss_the_objective() {
    let report = sweep(ONE_SLOT, "p99<60s", OPEN);
    assert_found(&report, 100.0, 0.05);
    assert_eq!(report.first_miss().unwrap().outcome, StepOutcome::Backlog);
}

#[test]
fn a_backlog_ends_its_step_early_and_no_higher_rate_is_tried() {
    let report = sweep(ONE_SLOT, "p99<50ms", Bounds { lowest: Some(90.0), ..OPEN });
    let (overload, later) = (&report.steps[1], &report.steps[2..]);
    assert_eq!((overload.rate, overload.outcome), (Some(180.0), StepOutcome::Backlog));
    assert!(overload.duration_ms <= 2100.0 && (overload.throughput - 100.0).abs() < 1.0);
    assert!(overload.goodput == 0.0 && later.iter().all(|step| step.rate < overload.rate));
}

#[test]
fn a_server_that_sheds_load_is_limited_by_its_errors() {
    let shedding = Server { max_wait_ms: 20, ..ONE_SLOT };
    assert_found(&sweep(shedding, "p99<50ms", OPEN), 101.0, 0.05);
    assert_found(&sweep(shedding, "p99<50ms,errors<20%", OPEN), 125.0, 0.05);
}

#[test]
fn one_wrong_step_anywhere_does_not_move_the_limit() {
    let server = Server { service_ms: 9, ..ONE_SLOT };
    for wrong in 0..sweep(server, "p99<50ms", OPEN).steps.len() {
        let report = sweep_with(server, "p99<50ms", (OPEN, 0), |nth, step| match step.outcome {
            _ if nth != wrong => {}
            StepOutcome::Met => step.outcome = StepOutcome::Missed,
            _ => step.outcome = StepOutcome::Met,
        });
        assert_found(&report, 111.0, 0.05);
        assert!(report.caveats[0].contains("disagreed"), "{:?}", report.caveats);
    }
}

#[test]
fn a_step_that_the_client_held_up_says_nothing_of_the_server() {
    let held_up_if = |is_held_up: fn(usize, f64) -> bool| {
        sweep_with(ONE_SLOT, "p99<50ms", (OPEN, 0), |nth, step| {
            if is_held_up(nth, step.rate.unwrap()) {
                step.outcome = StepOutcome::ClientLimited;
            }
        })
    };
    assert_found(&held_up_if(|nth, _| nth % 3 == 0), 100.0, 0.05);
    assert_found(&held_up_if(|_, rate| rate > 130.0), 100.0, 0.05);

    let slow_client = held_up_if(|_, rate| rate > 60.0);
    assert_eq!((slow_client.verdict, slow_client.missed_rate), (SweepVerdict::ClientLimited, None));
    assert!((57.0..=60.0).contains(&slow_client.met_rate.unwrap()));
    let no_client = held_up_if(|_, _| true);
    assert_eq!((no_client.verdict, no_client.met_rate), (SweepVerdict::ClientLimited, None));
}

#[test]
fn a_limit_outside_the_bounds_is_not_passed_off_as_found() {
    let capped = sweep(ONE_SLOT, "p99<50ms", Bounds { highest: 70.0, ..OPEN });
    assert_eq!((capped.verdict, capped.met_rate), (SweepVerdict::HighestMet, Some(70.0)));
    assert!(capped.is_confirmed && capped.knee_rate.is_none());

    for (slo, lowest) in [("p99<5ms", None), ("p99<50ms", Some(150.0))] {
        let report = sweep(ONE_SLOT, slo, Bounds { lowest, ..OPEN });
        assert_eq!((report.verdict, report.met_rate), (SweepVerdict::LowestMissed, None));
        assert!(report.steps.len() <= 5);
    }
}

#[test]
fn results_that_never_repeat_end_the_search_unsettled() {
    let tried = std::cell::RefCell::new(Vec::new());
    let report = sweep_with(ONE_SLOT, "p99<50ms", (OPEN, 0), |_, step| {
        if tried.borrow().contains(&step.rate) {
            step.outcome = StepOutcome::Missed;
        }
        tried.borrow_mut().push(step.rate);
    });
    assert_eq!((report.verdict, report.steps.len()), (SweepVerdict::Unsettled, MAX_STEPS));
}

#[test]
fn the_knee_is_where_queueing_theory_puts_it() {
    // Throughput over mean latency peaks at 59% of an M/D/1 queue's capacity.
    let report = sweep(Server { has_random_arrivals: true, ..ONE_SLOT }, "p99<100ms", OPEN);
    assert!((50.0..=71.0).contains(&report.knee_rate.unwrap()), "{:?}", report.knee_rate);
}

#[test]
fn no_percentile_is_met_on_too_few_requests() {
    let report = sweep(ONE_SLOT, "p99.9<50ms", Bounds { length: Some(SECOND), ..OPEN });
    let met = report.steps.iter().filter(|step| step.outcome == StepOutcome::Met);
    assert!(met.map(|step| step.requests).min() >= Some(999), "{:?}", report.steps);
}

#[test]
fn the_first_rate_is_near_the_capacity_that_a_probe_showed() {
    let objectives = Objectives::new(vec!["1s".parse().unwrap()]);
    let first =
        |capacity| match Search::new(&objectives, OPEN, 10.0).starting_near(capacity).next(&[]) {
            Next::Run(order) => order.rate,
            Next::End(_) => None,
        };
    assert_eq!([800.0, 0.0].map(first), [Some(480.0), Some(25.0)]);
}
