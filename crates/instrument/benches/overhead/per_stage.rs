//! The time of a request with five empty stages, each with a tag, divided by five.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use tailsight_instrument::{Batch, Tracer, current};
use tracing::{Dispatch, info_span};
use tracing_subscriber::layer::SubscriberExt;

use crate::{STAGES, quantile, serve};

const TARGET_NANOS: f64 = 1000.0;
const ROUNDS: usize = 41;
/// A round fits into the buffer, so that no request is cheap for being dropped.
const REQUESTS: usize = 4000;
const BATCH_SIZE: usize = 8;

struct Case<'a> {
    name: &'static str,
    has_target: bool,
    round: &'a dyn Fn(),
}

pub fn run() -> Vec<String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = || Tracer::builder("bench").file(file.path());
    let (all, sampled) = (builder().build().unwrap(), builder().keep_one_in(20).build().unwrap());
    let registry = Dispatch::new(tracing_subscriber::registry());
    let layered = Dispatch::new(tracing_subscriber::registry().with(all.tracing_layer()));
    let half = || (0..REQUESTS / 2).for_each(|_| serve(&all));
    let cases = [
        Case { name: "stage", has_target: true, round: &|| repeat(|| serve(&all)) },
        Case {
            name: "stage, 1 in 20 kept",
            has_target: true,
            round: &|| repeat(|| serve(&sampled)),
        },
        Case { name: "future", has_target: true, round: &|| repeat(|| serve_async(&all)) },
        Case { name: "member of a batch", has_target: true, round: &|| serve_batches(&all) },
        Case {
            name: "stage, two threads",
            has_target: true,
            round: &|| {
                std::thread::scope(|scope| {
                    scope.spawn(half);
                    half();
                })
            },
        },
        Case {
            name: "tracing span, our layer",
            has_target: false,
            round: &|| serve_traced(&layered),
        },
        Case {
            name: "tracing span, no layer",
            has_target: false,
            round: &|| serve_traced(&registry),
        },
    ];

    // The cases take turns, so that a change in the machine's speed meets them all.
    let mut times = cases.each_ref().map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (case, [marking, whole]) in cases.iter().zip(&mut times) {
            let start = Instant::now();
            let per_stage = || start.elapsed().as_nanos() as f64 / (REQUESTS * STAGES.len()) as f64;
            (case.round)();
            marking.push(per_stage());
            assert!([&all, &sampled].iter().all(|tracer| tracer.flush(Duration::from_secs(60))));
            whole.push(per_stage());
            file.as_file().set_len(0).unwrap();
        }
    }
    assert_eq!(all.stats().dropped + sampled.stats().dropped, 0);

    let medians = times.map(|times| times.map(|mut times| quantile(&mut times, 0.5)));
    let peer = medians[cases.len() - 1][0];
    println!("ns a stage  to the last row  until written");
    let mut missed = Vec::new();
    for (case, [marking, whole]) in cases.iter().zip(medians) {
        println!("{marking:10.0}  {:15.2}  {whole:13.0}  {}", marking / peer, case.name);
        if case.has_target && marking >= TARGET_NANOS {
            missed.push(format!("{} takes {marking:.0} ns, not under {TARGET_NANOS}", case.name));
        }
    }
    missed
}

fn repeat(serve: impl Fn()) {
    (0..REQUESTS).for_each(|_| serve());
}

fn serve_async(tracer: &Tracer) {
    let handle = tracer.request("POST /embed").run(async {
        for name in STAGES {
            current().stage(name).run(async { current().tag("items", 17) }).await;
        }
    });
    assert!(pin!(handle).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

fn serve_batches(tracer: &Tracer) {
    for _ in 0..REQUESTS / BATCH_SIZE {
        let requests = [(); BATCH_SIZE].map(|()| tracer.request("POST /embed"));
        let mut batch = Batch::start(STAGES[1]);
        requests.iter().for_each(|request| batch.add(request.stage(STAGES[0]), 17));
        STAGES[2..].iter().fold(batch, |batch, name| batch.then(*name)).end();
    }
}

fn serve_traced(subscriber: &Dispatch) {
    tracing::dispatcher::with_default(subscriber, || {
        repeat(|| {
            let _request = info_span!("POST /embed", otel.kind = "server").entered();
            STAGES.iter().for_each(|_| drop(info_span!("stage", items = 17).entered()));
        });
    });
}
