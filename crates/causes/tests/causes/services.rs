//! For each cause, a small service that suffers from it.

use tailsight_model::Status;
use tailsight_model::signals::Counter;
use tailsight_model::vocabulary::gpu;

use crate::timeline::{Dice, Span, Timeline, Workers, in_turn, request, span};

const REQUESTS: usize = 1500;
const TOKENS: &str = "gen_ai.usage.input_tokens";

/// Requests that come about every 50 ms and do not wait for each other.
pub fn independent(dice: &mut Dice, mut each: impl FnMut(&mut Dice, f64) -> Span) -> Timeline {
    dice.arrivals(REQUESTS, 50.0).into_iter().map(|at| each(dice, at)).collect()
}

/// A request whose model takes `factor` times as long as usual.
fn scaled(dice: &mut Dice, at: f64, factor: f64) -> Span {
    in_turn(at, &[("tokenize", dice.about(2.0)), ("forward", dice.about(10.0 * factor))])
}

/// About every 40 ms, and thirty at once after every three hundred.
pub fn bursts(dice: &mut Dice) -> Vec<f64> {
    let mut times = dice.arrivals(REQUESTS, 40.0);
    for first in (150..REQUESTS - 30).step_by(300) {
        (1..30).for_each(|nth| times[first + nth] = times[first] + 0.3 * nth as f64);
    }
    times
}

fn queued(arrival: f64, (start, end): (f64, f64)) -> Span {
    request(arrival, [span("queue", arrival, start), span("forward", start, end)])
}

/// In which of the recording's seconds a device is held back.
fn is_throttled(second: usize) -> bool {
    (20..24).contains(&second) || (50..54).contains(&second)
}

fn throttled(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        scaled(dice, at, if is_throttled(at as usize / 1000) { 4.0 } else { 1.0 })
    })
}

pub fn batch_window(dice: &mut Dice) -> Timeline {
    let (times, mut requests, mut next) = (dice.arrivals(REQUESTS, 25.0), Vec::new(), 0);
    while let Some(&first) = times.get(next) {
        let members = times[next..].iter().take(4).take_while(|&&at| at < first + 150.0).count();
        let start = if members == 4 { times[next + 3] } else { first + 150.0 };
        let end = start + dice.about(2.0);
        requests.extend(times[next..next + members].iter().map(|&at| queued(at, (start, end))));
        next += members;
    }
    Timeline::from_iter(requests)
}

pub fn cache_miss(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let is_miss = dice.chance(0.04);
        scaled(dice, at, if is_miss { 6.0 } else { 1.0 }).with("cache.hit", !is_miss)
    })
}

pub fn cold_start(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| scaled(dice, at, if at < 1500.0 { 8.0 } else { 1.0 }))
}

pub fn cpu_throttle(dice: &mut Dice) -> Timeline {
    let total = |each: fn(usize) -> f64| (0..90).map(|now| (0..now).map(each).sum()).collect();
    let stopped = total(|second| if is_throttled(second) { 7.0 } else { 0.0 });
    let series = vec![
        ("periods", Some(Counter::CpuPeriods), total(|_| 10.0)),
        ("throttled", Some(Counter::CpuThrottledPeriods), stopped),
    ];
    Timeline { series, ..throttled(dice) }
}

pub fn fanout_straggler(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let calls = (0..8).map(|shard| {
            let usual = if shard == 5 && dice.chance(0.03) { 90.0 } else { 8.0 };
            span("search", at, at + dice.about(usual)).call().with("shard", shard)
        });
        request(at, Vec::from_iter(calls))
    })
}

/// An event loop that does nothing during the `stalls`, and then takes in what has piled up.
fn stalled(dice: &mut Dice, stalls: &[(f64, f64)]) -> Vec<Span> {
    let resumed = |time: f64| {
        stalls.iter().find(|it| (it.0..it.1).contains(&time)).map_or(time, |it| it.1 + time % 3.0)
    };
    let each = |at: f64| {
        let (start, mut stages) = (resumed(at), Vec::<Span>::new());
        for (name, length) in [("parse", 12.0), ("rank", 15.0), ("render", 12.0)] {
            let from = stages.last().map_or(start, |last| last.end);
            stages.push(span(name, from, resumed(from + length * (0.9 + at.fract() / 5.0))));
        }
        request(start, stages)
    };
    dice.arrivals(REQUESTS, 15.0).into_iter().map(each).collect()
}

fn now_and_then(dice: &mut Dice, length: f64) -> Vec<(f64, f64)> {
    let starts = (1..8).map(|nth| 2800.0 * f64::from(nth) + dice.spread(500.0, 0.5));
    starts.map(|start| (start, start + length)).collect()
}

pub fn global_pause(dice: &mut Dice) -> Timeline {
    let stalls = now_and_then(dice, 400.0);
    stalled(dice, &stalls).into_iter().collect()
}

pub fn blocked_process(dice: &mut Dice) -> Timeline {
    let stalls = now_and_then(dice, 400.0);
    let blocker = |&(start, end): &(f64, f64)| Span {
        name: "GET /usage".to_owned(),
        ..request(start, [span("tally", start, end)])
    };
    stalled(dice, &stalls).into_iter().chain(stalls.iter().map(blocker)).collect()
}

/// A gateway's calls wait while the one worker is replaced, after every 400 requests.
pub fn worker_restart(dice: &mut Dice) -> Timeline {
    let (times, mut worker) = (dice.arrivals(REQUESTS, 40.0), Workers::new(1));
    let each = |(nth, at): (usize, f64)| {
        if nth % 400 == 0 && nth > 0 {
            worker.serve(at, 1500.0);
        }
        let (start, end) = worker.serve(at + 0.3, dice.about(8.0));
        let served =
            Span { name: "POST /score".to_owned(), ..in_turn(start, &[("forward", end - start)]) };
        let call = Span {
            children: vec![served.on("scorer", nth / 400)],
            ..span("POST", at, end + 0.3).call()
        };
        request(at, [call])
    };
    times.into_iter().enumerate().map(each).collect()
}

pub fn cpu_contention(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let factor = if is_throttled(at as usize / 1000) { 6.0 } else { 1.0 };
        in_turn(
            at,
            &[("tokenize", dice.about(4.0 * factor)), ("forward", dice.about(10.0 * factor))],
        )
    })
}

pub fn extra_step(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let refresh = dice.chance(0.03).then(|| ("refresh", dice.about(120.0)));
        in_turn(at, &Vec::from_iter(refresh.into_iter().chain([("forward", dice.about(10.0))])))
    })
}

/// The lock is held across a call.
pub fn lock_wait(dice: &mut Dice) -> Timeline {
    let mut lock = Workers::new(1);
    let each = |at: f64| {
        let (start, end) = lock.serve(at, dice.about(8.0));
        request(
            at,
            [
                span("guard", at, start),
                span("UPDATE", start, end).call(),
                span("render", end, end + 3.0),
            ],
        )
    };
    bursts(&mut Dice::new(7)).into_iter().map(each).collect()
}

/// Of three replicas, one gets four requests in five.
pub fn imbalance(dice: &mut Dice) -> Timeline {
    let mut replicas = [(); 3].map(|()| Workers::new(1));
    let each = |at: f64| {
        let replica = if dice.chance(0.8) { 0 } else { 1 + at as usize % 2 };
        queued(at, replicas[replica].serve(at, dice.about(10.0))).on("api", replica)
    };
    Dice::new(7).arrivals(REQUESTS, 9.0).into_iter().map(each).collect()
}

pub fn gpu_throttle(dice: &mut Dice) -> Timeline {
    let reading =
        |slow, usual| (0..90).map(|now| if is_throttled(now) { slow } else { usual }).collect();
    let series = vec![
        (gpu::CLOCK, None, reading(600.0, 1980.0)),
        (gpu::THROTTLE_REASONS, None, reading(32.0, 0.0)),
    ];
    Timeline { series, ..throttled(dice) }
}

pub fn head_of_line(dice: &mut Dice) -> Timeline {
    let mut worker = Workers::new(1);
    let each = |(at, nth): (f64, u32)| {
        queued(at, worker.serve(at, if nth % 400 == 200 { 400.0 } else { 10.0 + at.fract() }))
    };
    dice.arrivals(REQUESTS, 30.0).into_iter().zip(0..).map(each).collect()
}

pub fn idle_wakeup(dice: &mut Dice) -> Timeline {
    let each = |nth: u32| {
        scaled(
            dice,
            f64::from(nth * 30 + nth / 50 * 5000),
            if nth.is_multiple_of(50) { 2.5 } else { 1.0 },
        )
    };
    (1..=REQUESTS as u32).map(each).collect()
}

pub fn kv_preemption(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let is_preempted = dice.chance(0.03);
        let decode = dice.about(if is_preempted { 900.0 } else { 200.0 });
        in_turn(at, &[("prefill", dice.about(20.0)), ("decode", decode)])
            .with("tailsight.preemptions", u8::from(is_preempted))
    })
}

pub fn long_input(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let tokens = dice.spread(100.0, 0.8).round();
        scaled(dice, at, tokens / 100.0).with(TOKENS, tokens)
    })
}

pub fn memory_pressure(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let retries = u8::from(dice.chance(0.03));
        scaled(dice, at, 1.0 + 9.0 * f64::from(retries))
            .edit(1, |it| it.with("gpu.memory.alloc_retries", retries))
    })
}

pub fn overhead(dice: &mut Dice) -> Timeline {
    let each = |dice: &mut Dice, at| {
        in_turn(at, &[("tokenize", dice.spread(80.0, 0.02)), ("forward", 10.0)])
    };
    Timeline { slo_ms: Some(50.0), ..independent(dice, each) }
}

/// Batches of four that cost by their padded tokens; one in twenty-five holds a long input.
pub fn padding(dice: &mut Dice) -> Timeline {
    let batch = |nth: u32| {
        let longest = if nth % 25 == 10 { 400.0 } else { 20.0 };
        let start = f64::from(nth) * 100.0 + 4.0;
        let end = start + dice.about(0.2 * longest);
        (0..4).map(move |place| {
            queued(start - 4.0 + f64::from(place), (start, end))
                .with(TOKENS, if place == 1 { longest } else { 20.0 })
        })
    };
    (0..400).flat_map(batch).collect()
}

pub fn pool_wait(dice: &mut Dice) -> Timeline {
    let mut pool = Workers::new(2);
    let each = |at: f64| {
        let (start, end) = pool.serve(at, dice.about(15.0));
        request(at, [span("acquire", at, start), span("SELECT", start, end).call()])
    };
    bursts(&mut Dice::new(7)).into_iter().map(each).collect()
}

pub fn retry(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let lost = if dice.chance(0.03) { 100.0 } else { 0.0 };
        let failed = Span { status: Status::Failed, ..span("lookup", at, at + lost).call() };
        let answered = span("lookup", at + lost, at + lost + dice.about(10.0)).call();
        request(at, (lost > 0.0).then_some(failed).into_iter().chain([answered]))
    })
}

pub fn saturation(dice: &mut Dice) -> Timeline {
    let mut worker = Workers::new(1);
    bursts(dice).into_iter().map(|at| queued(at, worker.serve(at, dice.about(10.0)))).collect()
}

pub fn kv_transfer(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let transfer = if dice.chance(0.03) { dice.spread(200.0, 0.3) } else { dice.about(5.0) };
        in_turn(at, &[("prefill", dice.about(10.0)), ("handover", transfer), ("decode", 20.0)])
            .edit(1, |span| span.with("tailsight.stage", "kv_transfer"))
    })
}

pub fn serial_calls(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let calls = if dice.chance(0.03) { 60 } else { 3 };
        let mut root =
            in_turn(at, &Vec::from_iter((0..calls).map(|_| ("SELECT", dice.about(2.0)))));
        root.children = root.children.into_iter().map(Span::call).collect();
        root
    })
}

pub fn slow_dependency(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let (median, sigma) = if dice.chance(0.03) { (300.0, 0.3) } else { (20.0, 0.1) };
        in_turn(at, &[("vendor", dice.spread(median, sigma)), ("forward", 10.0)])
            .edit(0, Span::call)
    })
}

pub fn slow_input_class(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let is_slow = dice.chance(0.04);
        scaled(dice, at, if is_slow { 6.0 } else { 1.0 })
            .with("tenant", if is_slow { "b" } else { "a" })
    })
}

pub fn slow_instance(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let host = at as u32 % 5;
        scaled(dice, at, if host == 3 { 4.0 } else { 1.0 }).on("api", format!("api-{host}"))
    })
}

pub fn unexplained(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let factor = if dice.chance(0.02) { dice.spread(9.0, 0.2) } else { 1.0 };
        scaled(dice, at, factor)
    })
}

pub fn untraced(dice: &mut Dice) -> Timeline {
    independent(dice, |dice, at| {
        let root = scaled(dice, at, 1.0);
        Span { end: root.end + if dice.chance(0.02) { dice.about(90.0) } else { 0.2 }, ..root }
    })
}
