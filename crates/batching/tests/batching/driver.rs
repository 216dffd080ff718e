//! The driver, with a model that runs each batch only when the test lets it.

use std::pin::Pin;
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde_json::Value;
use tailsight_batching::{Driver, Failure, Job, Policy, Refusal};
use tailsight_instrument::Tracer;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);
const FOR_EVER: Duration = Duration::MAX;

const PANICS: u32 = 1000;
const FAILS: u32 = 1001;
const GIVES_TOO_FEW: u32 = 1002;

fn double(inputs: Vec<u32>) -> Result<Vec<u32>, &'static str> {
    assert!(!inputs.contains(&PANICS), "as the test asked");
    if inputs.contains(&FAILS) {
        return Err("out of memory");
    }
    Ok(inputs.into_iter().filter(|&input| input != GIVES_TOO_FEW).map(|input| input * 2).collect())
}

struct Model {
    started: mpsc::Receiver<Vec<u32>>,
    permits: mpsc::Sender<()>,
}

impl Model {
    fn start(policy: Policy) -> (Driver<u32, u32>, Model) {
        let ((announce, started), (permits, gate)) = (mpsc::channel(), mpsc::channel());
        let worker = move |inputs: Vec<u32>| {
            announce.send(inputs.clone()).unwrap();
            gate.recv().unwrap();
            double(inputs)
        };
        (Driver::start(policy, [worker]).unwrap(), Model { started, permits })
    }

    #[track_caller]
    fn expect(&self, batch: &[u32]) {
        assert_eq!(self.started.recv_timeout(PATIENCE).unwrap(), batch);
    }

    fn finish(&self) {
        self.permits.send(()).unwrap();
    }
}

/// Polls once, which puts the job in the queue.
fn queued<F: Future>(submission: F) -> Pin<Box<F>> {
    let mut submission = Box::pin(submission);
    assert!(submission.as_mut().now_or_never().is_none(), "it was answered at once");
    submission
}

async fn soon<F: Future>(future: F) -> F::Output {
    timeout(PATIENCE, future).await.expect("no answer")
}

#[tokio::test]
async fn a_failed_batch_fails_only_its_own_members() {
    let driver = Driver::start(Policy::new(2, FOR_EVER), [double]).unwrap();
    let inputs = [1, 2, 3, PANICS, 4, 5, FAILS, 6, 7, GIVES_TOO_FEW, 8, 9];
    let outcomes = soon(join_all(inputs.map(|input| driver.submit(Job::new(input))))).await;
    let text = |outcome: &Result<u32, Failure>| {
        outcome.as_ref().map_or_else(Failure::to_string, u32::to_string)
    };
    let pairs: Vec<_> = outcomes.chunks(2).map(|pair| [text(&pair[0]), text(&pair[1])]).collect();
    let expected = [
        ["2", "4"],
        ["the model panicked"; 2],
        ["8", "10"],
        ["the model failed: out of memory"; 2],
        ["the model failed: it gave 1 outputs for 2 inputs"; 2],
        ["16", "18"],
    ];
    assert_eq!(pairs, expected);
}

#[tokio::test]
async fn a_cancelled_job_leaves_the_queue_and_spares_its_batch() {
    let (driver, model) = Model::start(Policy::new(2, FOR_EVER).max_queue(3));
    let submit = |input| queued(driver.submit(Job::new(input)));
    let (running, its_mate) = (submit(1), submit(2));
    model.expect(&[1, 2]);
    let (first, waiting, second) = (submit(3), submit(4), submit(5));
    let refused = driver.submit(Job::new(6)).await;
    assert!(matches!(refused, Err(Failure::Refused(Refusal::QueueFull))));

    drop((running, waiting));
    let in_its_place = submit(7);
    drop(first);
    model.finish();
    assert_eq!(soon(its_mate).await.unwrap(), 4);
    model.expect(&[5, 7]);
    model.finish();
    assert_eq!((soon(second).await.unwrap(), soon(in_its_place).await.unwrap()), (10, 14));
}

#[tokio::test]
async fn withdrawn_jobs_are_freed_while_the_model_hangs() {
    let (_hold, gate) = mpsc::channel::<()>();
    let (announce, started) = mpsc::channel();
    let hang = move |_: Vec<Arc<()>>| {
        announce.send(()).unwrap();
        gate.recv().map(|()| vec![()])
    };
    let (driver, input) = (Driver::start(Policy::new(1, FOR_EVER), [hang]).unwrap(), Arc::new(()));
    let _running = queued(driver.submit(Job::new(input.clone())));
    started.recv_timeout(PATIENCE).unwrap();
    (0..1000).for_each(|_| drop(queued(driver.submit(Job::new(input.clone())))));
    assert!(Arc::strong_count(&input) <= 3);
}

#[tokio::test]
async fn the_models_error_stays_out_of_the_trace() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tracer = Tracer::builder("test").file(file.path()).build().unwrap();
    let driver = Driver::start(Policy::new(1, FOR_EVER), [double]).unwrap();
    soon(tracer.request("embed").run(driver.submit(Job::new(FAILS)))).await.unwrap_err();
    assert!(tracer.flush(PATIENCE));
    let trace = std::fs::read_to_string(file.path()).unwrap();
    assert!(trace.contains("the model failed") && !trace.contains("out of memory"));
}

#[tokio::test]
async fn a_deadline_is_kept_while_the_model_is_busy() {
    let (driver, model) = Model::start(Policy::new(1, FOR_EVER));
    let running = queued(driver.submit(Job::new(1)));
    model.expect(&[1]);
    let deadline = driver.now() + Duration::from_millis(20);
    let outcome = soon(driver.submit(Job::new(2).deadline(deadline))).await;
    assert!(matches!(outcome, Err(Failure::Refused(Refusal::Expired))) && driver.now() >= deadline);

    let in_time = queued(driver.submit(Job::new(3).deadline(FOR_EVER)));
    model.finish();
    model.expect(&[3]);
    model.finish();
    assert_eq!((soon(running).await.unwrap(), soon(in_time).await.unwrap()), (2, 6));
}

#[tokio::test]
async fn workers_run_lanes_side_by_side_once_the_window_closes() {
    let window = Duration::from_millis(30);
    let all_running = Arc::new(Barrier::new(3));
    let worker = move |inputs| {
        all_running.wait();
        double(inputs)
    };
    let driver = Driver::start(Policy::new(8, window).buckets([1, 2]), vec![worker; 3]).unwrap();
    let start = driver.now();
    let outcomes = soon(join_all([1, 2, 3].map(|n| driver.submit(Job::new(n).length(n))))).await;
    assert_eq!(outcomes.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [2, 4, 6]);
    assert!(driver.now() >= start + window);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn racing_callers_get_their_own_output_and_nothing_runs_twice() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let worker = move |inputs: Vec<u32>| {
        log.lock().unwrap().extend(&inputs);
        double(inputs)
    };
    let policy = Policy::new(4, Duration::from_micros(200)).buckets([3]).priorities(2);
    let driver = Driver::start(policy, vec![worker; 2]).unwrap();
    let callers = (0..900).map(|input| {
        let driver = driver.clone();
        tokio::spawn(async move {
            let submission =
                driver.submit(Job::new(input).length(input % 7).priority(input as u8 % 2));
            match input % 3 {
                0 => drop(submission.now_or_never()),
                _ => assert_eq!(submission.await.unwrap(), input * 2),
            }
        })
    });
    soon(join_all(callers)).await.into_iter().for_each(Result::unwrap);
    let mut seen: Vec<u32> = seen.lock().unwrap().clone();
    seen.sort_unstable();
    assert!(seen.len() >= 600 && seen.is_sorted_by(|a, b| a < b));
}

#[test]
fn the_workers_end_with_the_last_driver() {
    let (driver, model) = Model::start(Policy::new(1, FOR_EVER));
    drop(driver);
    assert_eq!(model.started.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    assert!(Driver::start(Policy::new(1, FOR_EVER), [double; 0]).is_err());
}

#[tokio::test]
async fn the_trace_has_each_wait_and_batch() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let tracer = Tracer::builder("test").file(file.path()).build().unwrap();
    let driver = Driver::start(Policy::new(2, FOR_EVER), [double]).unwrap();
    let withdraw = async { drop(queued(driver.submit(Job::new(1)))) };
    tracer.request("withdrawn").run(withdraw).await;
    let serve = |n| tracer.request("served").run(driver.submit(Job::new(n).length(n)));
    soon(join_all([serve(7), serve(90)])).await;
    assert!(tracer.flush(PATIENCE));

    let mut spans = Vec::new();
    for line in std::fs::read_to_string(file.path()).unwrap().lines() {
        let export: Value = serde_json::from_str(line).unwrap();
        spans.extend(
            export["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone(),
        );
    }
    let named = |name: &str| spans.iter().filter(|span| span["name"] == name).collect::<Vec<_>>();
    let tag = |span: &Value, key: &str| {
        let tag = span["attributes"].as_array()?.iter().find(|tag| tag["key"] == key)?;
        Some(tag["value"].as_object()?.values().next()?.to_string().replace('"', ""))
    };
    let (waits, forwards) = (named("queue"), named("forward"));
    // Either request may end first.
    let of_both = |key| {
        let mut values = [0, 1].map(|idx| tag(forwards[idx], key).unwrap());
        values.sort();
        values
    };
    assert_eq!((waits.len(), forwards.len()), (3, 2));
    assert_eq!(tag(waits[0], "tailsight.cancelled").as_deref(), Some("true"));
    assert_eq!(waits[1]["endTimeUnixNano"], forwards[0]["startTimeUnixNano"]);
    assert_eq!(of_both("gen_ai.usage.input_tokens"), ["7", "90"]);
    assert_eq!(of_both("batch.size"), ["2", "2"]);
    assert_eq!(of_both("batch.id")[0], of_both("batch.id")[1]);
}
