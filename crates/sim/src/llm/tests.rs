use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::*;

fn settings(limits: Limits) -> Settings {
    Settings { limits, plans_ahead: false, is_timed_from_intake: false, is_balanced: false }
}

fn slots(count: u32) -> Limits {
    Limits { slots: Some(count), ..Limits::NONE }
}

/// A step of 10 ms, 1 ms more for each further row, and 0.1 ms a prefilled token.
fn cost() -> StepCost {
    StepCost::linear(0.010, 0.001, 0.0001)
}

fn poisson(
    count: usize,
    rate: f64,
    mut job: impl FnMut(&mut Xoshiro256PlusPlus) -> Job,
) -> Vec<Job> {
    let (mut rng, mut sent) = (Xoshiro256PlusPlus::seed_from_u64(3), 0.0);
    let next = |_| {
        sent += rng.sample::<f64, _>(Exp1) / rate;
        Job { sent, ..job(&mut rng) }
    };
    (0..count).map(next).collect()
}

fn chat(rate: f64) -> Vec<Job> {
    poisson(150, rate, |rng| Job::new(0.0, rng.random_range(50..900), rng.random_range(20..200)))
}

/// Each job's first token and end, in milliseconds from the first arrival.
fn times(jobs: &[Job], settings: &Settings) -> Vec<[f64; 2]> {
    let outcomes = replay(jobs, settings, &cost()).outcomes;
    let ms = |outcome: &JobOutcome, time: f64| (1e4 * (outcome.sent + time)).round() / 10.0;
    outcomes.iter().map(|it| [ms(it, it.timing.first_token), ms(it, it.timing.end)]).collect()
}

fn recorded(jobs: Vec<Job>, settings: &Settings) -> Run {
    let timings =
        replay(&jobs, settings, &cost()).outcomes.iter().map(|it| Some(it.timing)).collect();
    Run { jobs, timings, has_starts: true, has_cache_counts: true, has_preemptions: false }
}

fn fit(run: &Run) -> Server {
    Server::fit(run, &[], Known::default()).unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, share: f64) {
    assert!((actual / expected - 1.0).abs() <= share, "{actual} is not near {expected}");
}

#[test]
fn a_newcomer_waits_for_the_step_in_flight_and_its_prefill_stalls_the_others() {
    let jobs = [Job::new(0.0, 100, 6), Job::new(0.035, 200, 2)];
    // Steps end at 20, 30 and 40; then 31 ms with the prefill, 11 for two, and 10.
    assert_eq!(times(&jobs, &settings(Limits::NONE)), [[20.0, 92.0], [71.0, 82.0]]);
    let ahead = Settings { plans_ahead: true, ..settings(Limits::NONE) };
    assert_eq!(times(&jobs, &ahead), [[20.0, 92.0], [81.0, 92.0]]);
    assert_eq!(times(&jobs, &settings(slots(1))), [[20.0, 70.0], [100.0, 110.0]]);
}

#[test]
fn drafts_cost_rows_and_save_steps() {
    let job = Job { drafted: 4.0, accepted: 1.5, ..Job::new(0.0, 100, 26) };
    let limits = Limits { draft_tokens: 4, ..Limits::NONE };
    assert_eq!(times(&[job], &settings(limits)), [[20.0, 20.0 + 10.0 * 14.0]]);
}

#[test]
fn a_client_in_a_closed_loop_waits_for_its_reply() {
    let follows = Some(Follows { replies: 1, pause: 0.005 });
    let jobs = [Job::new(0.0, 100, 6), Job { follows, ..Job::new(0.001, 100, 1) }];
    assert_eq!(times(&jobs, &settings(Limits::NONE))[1], [95.0, 95.0]);
}

#[test]
fn one_slot_and_like_requests_make_an_m_d_1_queue() {
    let (service, load) = (0.1, 0.7);
    let jobs = poisson(100_000, load / service, |_| Job::new(0.0, 100, 9));
    let outcomes = replay(&jobs, &settings(slots(1)), &cost()).outcomes;
    let wait = outcomes.iter().map(|outcome| outcome.timing.start).sum::<f64>() / jobs.len() as f64;
    assert_near(wait, load * service / (2.0 * (1.0 - load)), 0.04);
    assert_near(capacity(&jobs, &settings(slots(1)), &cost()).unwrap(), 1.0 / service, 0.001);
}

#[test]
fn the_fit_finds_the_slots_and_the_cost() {
    let server = fit(&recorded(chat(4.0), &settings(slots(6))));
    assert_eq!(server.settings.limits, slots(6));
    assert_near(server.cost.decode(1.0, 500.0), 0.010, 0.02);
    assert_near(server.cost.decode(6.0, 3000.0), 0.015, 0.02);
    assert_near(server.cost.prompt(500.0), 0.060, 0.02);
}

#[test]
fn a_client_sees_enough_for_the_same() {
    let mut run = Run { has_starts: false, ..recorded(chat(4.0), &settings(slots(6))) };
    run.timings.iter_mut().flatten().for_each(|timing| timing.start = 0.0);
    let server = fit(&run);
    assert_eq!(server.settings.limits, slots(6));
    assert_near(server.cost.decode(6.0, 3000.0), 0.015, 0.03);
    assert_near(server.cost.prompt(500.0), 0.060, 0.05);
}

#[test]
fn a_limit_that_nobody_met_is_not_claimed() {
    let server = fit(&recorded(chat(2.0), &settings(slots(64))));
    assert_eq!(server.settings, settings(Limits::NONE));
    assert!((4..20).contains(&server.peak_running), "{}", server.peak_running);
}

#[test]
fn the_fit_finds_the_mode_the_chunk_and_the_kv_cache() {
    let found = |limits| fit(&recorded(chat(4.0), &settings(limits))).settings.limits;
    for mode in [Mode::Static, Mode::Padded] {
        assert_eq!(found(Limits { mode, ..slots(4) }), Limits { mode, ..slots(4) });
    }
    let chunked = Limits { step_tokens: Some(128), ..Limits::NONE };
    assert_eq!(found(chunked), chunked);
    let limits = found(Limits { kv_tokens: Some(3000), ..Limits::NONE });
    assert_eq!(limits.slots, None);
    assert_near(limits.kv_tokens.unwrap() as f64, 3000.0, 0.05);
}

#[test]
fn batching_that_was_never_seen_gains_nothing_until_another_run_shows_it() {
    let alone = recorded(chat(0.7), &settings(slots(1)));
    let server = fit(&alone);
    assert_near(server.cost.decode(4.0, 2000.0), 0.040, 0.02);
    let drawn = |seed| server.draw(&mut server.jobs.clone(), seed, false).decode(4.0, 2000.0);
    let covered = (0..100).filter(|&seed| drawn(seed) <= 0.013).count();
    assert!((10..50).contains(&covered), "{covered} draws in 100 reach the real cost");

    let batched = recorded(chat(4.0), &settings(slots(6)));
    let both = Server::fit(&alone, &[batched], Known::default()).unwrap();
    assert_eq!(both.settings.limits, slots(1));
    assert_near(both.cost.decode(4.0, 2000.0), 0.013, 0.03);
}

#[test]
fn jobs_without_a_timing_still_count_as_company() {
    let mut run = recorded(chat(4.0), &settings(Limits::NONE));
    run.timings.iter_mut().step_by(3).for_each(|timing| *timing = None);
    assert_near(fit(&run).cost.decode(8.0, 4000.0), 0.017, 0.05);
}

#[test]
fn a_long_run_is_searched_where_it_was_busy() {
    let mut jobs = poisson(2000, 0.5, |rng| Job::new(0.0, 100, rng.random_range(20..60)));
    let burst = jobs[1500].sent;
    jobs[1500..1540].iter_mut().for_each(|job| job.sent = burst);
    let limits = Limits { kv_tokens: Some(1500), ..Limits::NONE };
    let found = fit(&recorded(jobs, &settings(limits))).settings.limits;
    assert_near(found.kv_tokens.unwrap() as f64, 1500.0, 0.05);
}
