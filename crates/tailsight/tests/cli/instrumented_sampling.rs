//! The same requests through the library twice: all kept, and with 5% of the ordinary ones.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tailsight_instrument::{Span, Tracer};

use crate::instrumented::{causes, first_group, traced};
use crate::support::*;

const QUEUE_CAUSES: [&str; 4] = ["saturation", "batch_window", "head_of_line", "pool_wait"];

/// The spans of a request, parents before their children.
type Recorded = Vec<Value>;

fn nanos(time: &Value) -> u64 {
    time.as_str().unwrap().parse().unwrap()
}

/// In order of their end, as a tracer would meet them.
fn requests(path: &str) -> Vec<Recorded> {
    let file = flate2::read::GzDecoder::new(std::fs::File::open(repository().join(path)).unwrap());
    let mut traces = BTreeMap::<String, Recorded>::new();
    for line in BufReader::new(file).lines() {
        let export: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let scopes = items(&export["resourceSpans"]).iter().flat_map(|it| items(&it["scopeSpans"]));
        for span in scopes.flat_map(|scope| items(&scope["spans"])) {
            traces.entry(span["traceId"].to_string()).or_default().push(span.clone());
        }
    }
    let mut requests = Vec::from_iter(traces.into_values());
    for spans in &mut requests {
        // A parent is written after its children.
        spans.reverse();
    }
    requests.sort_by_key(|spans| nanos(&spans[0]["endTimeUnixNano"]));
    requests
}

fn attribute(span: &Value, key: &str) -> Option<u64> {
    let found = span["attributes"].as_array()?.iter().find(|it| it["key"] == key)?;
    Some(nanos(&found["value"]["intValue"]))
}

/// Adds what `Batch` would have stated.
fn with_batch_lengths(mut requests: Vec<Recorded>) -> Vec<Recorded> {
    let mut batches = BTreeMap::<u64, Vec<u64>>::new();
    for spans in &requests {
        let length = attribute(&spans[0], "gen_ai.usage.input_tokens");
        let ids = spans.iter().filter_map(|span| attribute(span, "batch.id"));
        ids.for_each(|id| batches.entry(id).or_default().extend(length));
    }
    for span in requests.iter_mut().flatten() {
        let Some(lengths) = attribute(span, "batch.id").map(|id| &batches[&id]) else { continue };
        let (longest, total) = (*lengths.iter().max().unwrap(), lengths.iter().sum());
        for (key, value) in [("batch.max_length", longest), ("batch.total_length", total)] {
            let tag = serde_json::json!({"key": key, "value": {"intValue": value.to_string()}});
            span["attributes"].as_array_mut().unwrap().push(tag);
        }
    }
    requests
}

fn copy_tags(recorded: &Value, span: &Span) {
    for tag in recorded["attributes"].as_array().into_iter().flatten() {
        let (key, value) = (tag["key"].as_str().unwrap().to_owned(), &tag["value"]);
        match (value["intValue"].is_string(), value["stringValue"].as_str()) {
            (true, _) => span.tag(key, nanos(&value["intValue"])),
            (_, Some(text)) => span.tag(key, text),
            _ => span.tag(key, value["boolValue"] == true),
        }
    }
}

/// The sampler's dice are the trace ids, so `seed` fixes the sample.
fn replay(tracer: &Tracer, requests: &[Recorded], seed: u64) {
    let (origin, mut dice) = (Instant::now(), Xoshiro256PlusPlus::seed_from_u64(seed));
    let first = requests.iter().map(|spans| nanos(&spans[0]["startTimeUnixNano"])).min().unwrap();
    let at = |span: &Value, edge: &str| origin + Duration::from_nanos(nanos(&span[edge]) - first);
    let name = |span: &Value| span["name"].as_str().unwrap().to_owned();
    for spans in requests {
        let (root, stages) = spans.split_first().unwrap();
        let caller = format!("00-{:032x}-{:016x}-01", dice.random::<u128>(), 1);
        let request = tracer.request(name(root)).child_of(&caller);
        let request = request.since(at(root, "startTimeUnixNano"));
        copy_tags(root, &request);
        let mut handles = BTreeMap::from([(root["spanId"].as_str(), request.span())]);
        for span in stages {
            let parent = &handles[&span["parentSpanId"].as_str()];
            let stage = parent.stage(name(span)).since(at(span, "startTimeUnixNano"));
            copy_tags(span, &stage);
            handles.insert(span["spanId"].as_str(), stage.span());
            stage.end_at(at(span, "endTimeUnixNano"));
        }
        request.end_at(at(root, "endTimeUnixNano"));
    }
}

/// `SAMPLES=30` draws more samples, for the figures in the manual.
fn assert_samples_agree(path: &str, p99_tolerance: f64) {
    let requests = with_batch_lengths(requests(path));
    let report = |one_in, seed| first_group(&traced(one_in, |it| replay(it, &requests, seed)));
    let full = report(1, 0);
    for seed in 0..std::env::var("SAMPLES").map_or(4, |count| count.parse().unwrap()) {
        let sample = report(20, seed);
        let ratio = |key: &str| {
            let figure = |group: &Value| number(group.pointer(key).unwrap());
            figure(&sample) / figure(&full)
        };
        let [kept, p50, p99] = ["/requests", "/latency_ms/p50", "/latency_ms/p99"].map(ratio);
        println!("{path}: kept {kept:.3}, p50 {p50:.3}, p99 {p99:.3}, {:?}", causes(&sample));
        assert!(kept < 0.25 && (p50 - 1.0).abs() <= 0.05 && (p99 - 1.0).abs() <= p99_tolerance);
        assert_eq!(sample["stages"][0]["name"], full["stages"][0]["name"]);

        // A sample may explain less, but nothing else, and it must not vouch for the queue.
        assert_eq!(causes(&sample)[0], causes(&full)[0]);
        for cause in causes(&sample).into_iter().filter(|&cause| cause != "unexplained") {
            assert!(causes(&full).contains(&cause) && !QUEUE_CAUSES.contains(&cause), "{cause}");
        }
        let is_of_queue = |entry: &Value| QUEUE_CAUSES.iter().any(|&cause| entry["cause"] == cause);
        assert!(!items(&sample["ruled_out"]).iter().any(is_of_queue), "{}", sample["ruled_out"]);
        assert!(items(&sample["workers"]).is_empty());
    }
}

#[test]
fn a_sample_of_the_example_gives_the_same_answer() {
    assert_samples_agree("examples/embedding-service.otlp.jsonl.gz", 0.05);
}

#[test]
#[ignore = "needs ../shared"]
fn samples_of_the_recorded_pipelines_give_the_same_answers() {
    let path = |name| shared(&format!("recordings/pipelines/{name}/traces.otlp.jsonl.gz"));
    for name in ["embed-bucket", "embed-fifo-again", "embed-priority"] {
        assert_samples_agree(&path(name), 0.05);
    }
    // This one misses 5%. Its p99 is the 8th slowest of 700 requests; weights that sum to 699 or
    // less make it the 7th or 6th, which took 6.5% and 7.5% longer.
    assert_samples_agree(&path("fraud-slow-key"), 0.08);
}

#[test]
fn an_endpoint_that_is_kept_whole_is_not_taken_to_have_its_workers_to_itself() {
    let in_flight = |weight_of_others: i64| {
        let spans = spans::requests(300, |nth| {
            let (name, weight) =
                if nth % 2 == 0 { ("rare", 1) } else { ("busy", weight_of_others) };
            let mut request = spans::pipeline(name, &[("queue", 5.0), ("forward", 10.0)]);
            request[0].attributes.push(("sampleRate".to_owned(), weight.into()));
            request
        });
        named(&analyze_text(&spans::otlp(&spans), &[])["groups"], "rare")["in_flight"].clone()
    };
    assert!(in_flight(20).is_null() && !in_flight(1).is_null());
}

#[test]
fn the_usual_time_of_a_stage_is_not_taken_from_the_kept_tail() {
    let spans = spans::requests(400, |nth| {
        let is_ordinary = nth % 4 == 0;
        let mut request =
            spans::pipeline("score", &[("features", if is_ordinary { 2.0 } else { 60.0 })]);
        request[0]
            .attributes
            .push(("sampleRate".to_owned(), if is_ordinary { 100 } else { 1 }.into()));
        request[1].attributes.push(("cache.hit".to_owned(), is_ordinary.into()));
        request
    });
    let report = analyze_text(&spans::otlp(&spans), &[]);
    assert_eq!(causes(&report["groups"][0]), ["cache_miss"]);
}

/// A client's log of 2,000 requests, of which 1.5% are slow and fall back. The server kept those,
/// and one in 20 of the others, with `weight`.
fn whole_log_and_sample(weight: i64) -> Folder {
    let is_slow = |nth: u64| nth % 200 < 3;
    let took = |nth: u64| if is_slow(nth) { 250.0 } else { 10.0 };
    let spans = spans::requests(2000, |nth| {
        let mut request = spans::pipeline("rank", &[("features", took(nth))]);
        request[0] = (request[0].clone().with("request.id", format!("r{nth}")))
            .with("sampleRate", if is_slow(nth) { 1 } else { weight })
            .with("fallback.used", is_slow(nth));
        if is_slow(nth) || nth % 20 == 10 { request } else { Vec::new() }
    });
    let row = |nth: u64| {
        let start = spans::EPOCH_US + nth as i64 * 1_000_000;
        format!("r{nth},rank,{start},{}\n", took(nth) + if nth % 50 == 5 { 60.0 } else { 1.0 })
    };
    let log = "request_id,endpoint,start_us,latency_ms\n".to_owned()
        + &String::from_iter((0..2000).map(row));
    Folder::with(&[("log.csv", log.as_bytes()), ("spans.jsonl", spans::otlp(&spans).as_bytes())])
}

#[test]
fn a_sample_joined_to_a_whole_log_counts_each_request_once() {
    let folder = whole_log_and_sample(20);
    let report = analyze(&[folder.path("")]);
    assert_eq!(names(&report["groups"]), ["rank", "rank (client only)"]);
    assert_eq!(report["input"]["sampling"]["estimated_requests"], 2030.0);
    assert!(causes(&report["groups"][1]).is_empty());
    assert_contains(&report["groups"][1]["caveats"].to_string(), "read the joined group");

    let limits = b"version = 1\nmax_fallback_rate = \"1%\"\nlatency = { p99 = \"150ms\" }";
    let budget = Folder::with(&[("budget.toml", limits)]);
    let run =
        tailsight(&["check", "--json", "--budget", &budget.path("budget.toml"), &folder.path("")]);
    let report = crate::check::report(run);
    let limits = items(&report["groups"][0]["limits"]);
    let measured = |rule| &limits.iter().find(|limit| limit["rule"] == rule).unwrap()["measured"];
    assert_eq!(measured("latency"), 251.0);
    assert_close(measured("fallback_rate"), 0.015, 0.001);
}

#[test]
fn requests_that_the_server_did_not_trace_are_not_blamed_on_missing_spans() {
    let report = analyze(&[whole_log_and_sample(1).path("")]);
    let group = named(&report["groups"], "rank (client only)");
    assert!(!causes(group).contains(&"untraced"));
    assert!(items(&group["not_checked"]).iter().any(|entry| entry["cause"] == "untraced"));
}
