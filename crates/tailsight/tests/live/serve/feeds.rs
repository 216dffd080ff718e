//! Scrapes, and Triton's trace files.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::served::*;
use crate::mock::{Mock, busy_triton};
use crate::support::*;

const ENSEMBLE: &str = "examples/triton-ensemble.json.gz";

/// Without what only a wall clock or a service's name can give.
fn comparable(report: &Value) -> Value {
    let stages = |group: &Value| -> Value {
        let figures =
            |it: &Value| json!([it["id"], it["kind"], it["duration_ms"], it["tail_excess_ms"]]);
        items(&group["stages"]).iter().map(figures).collect()
    };
    let group = |it: &Value| {
        let causes = Value::from_iter(items(&it["findings"]).iter().map(|it| it["cause"].clone()));
        json!([it["name"], it["requests"], it["failures"], it["latency_ms"], stages(it), causes])
    };
    items(&report["groups"]).iter().map(group).collect()
}

#[test]
fn tritons_files_are_taken_once_each_as_they_rotate() {
    let (content, logs) = (unzipped(ENSEMBLE), Folder::with(&[]));
    let of_file = analyze(&[ENSEMBLE]);
    let requests = number(&of_file["input"]["requests"]) as usize;
    let (store, flags) = (logs.path("store"), ["--triton-traces", &logs.path("trace.json")]);
    let mut served = Served::on(&store, &flags);
    fs::write(logs.path("trace.json.bak"), content.replace("\"ns\":", "\"ns\":7")).unwrap();
    fs::write(logs.path("trace.json.0"), &content[..content.len() / 2]).unwrap();
    std::thread::sleep(Duration::from_millis(1200));
    fs::write(logs.path("trace.json.0"), &content).unwrap();
    served.wait_for_requests("since=1d", requests);
    assert_eq!(comparable(&analyze(&[&store])), comparable(&of_file));

    // Triton starts again too, and writes over its first file.
    served.process.stop(Signal::KILL);
    let mut served = Served::on(&store, &flags);
    fs::write(logs.path("next"), content.replace("\"ns\":", "\"ns\":1")).unwrap();
    let later = SystemTime::now() + Duration::from_secs(1);
    File::options().append(true).open(logs.path("next")).unwrap().set_modified(later).unwrap();
    fs::rename(logs.path("next"), logs.path("trace.json.0")).unwrap();
    served.wait_for_requests("since=1d", 2 * requests);
    assert_eq!(repairs(&analyze(&[&store])), repairs(&of_file));
}

#[test]
#[ignore = "needs ../shared"]
fn every_kind_of_triton_request_keeps_its_stages_in_the_store() {
    for scenario in
        ["05_response_cache", "09a_decoupled_stream", "09b_bls", "13_grpc_failures_client_batches"]
    {
        let path = shared(&format!("recordings/triton/{scenario}/trace.json.gz"));
        let logs = Folder::with(&[("trace.json", unzipped(&path).as_bytes())]);
        let mut served = Served::start(&["--triton-traces", &logs.path("trace.json")]);
        served.wait_for("status", |status| number(&status["spans_stored"]) > 0.0);
        let [of_store, of_file] = [&served.store, &path].map(|input| analyze(&[input]));
        assert_eq!(comparable(&of_store), comparable(&of_file), "{scenario}");
    }
}

#[test]
fn scrapes_are_kept_and_shown_without_any_trace() {
    let target = Mock::start(busy_triton());
    let mut served = Served::start(&["--scrape", &target.at("/metrics"), "--interval", "50ms"]);
    served.process.wait_until(|_| target.requests().len() > 4);
    for input in [&served.url, &served.store] {
        let report = tailsight(&["metrics", input, "--since", "5m", "--json"]).json();
        assert_close(&named(&report["series"][0]["stages"], "queue")["mean_ms"], 3.0, 1e-9);
    }
    assert_contains(&served.text("/"), "<h1>embed");
}

#[test]
fn files_from_another_boot_keep_their_distance_even_after_one_from_the_future() {
    // Years of uptime, which no host's clock fits.
    let later_by = |seconds: i64| {
        let content = unzipped(ENSEMBLE);
        let mut parts = content.split("\"ns\":");
        let start = parts.next().unwrap().to_owned();
        parts.fold(start, |text, part| {
            let (ns, rest) = part.split_at(part.find('}').unwrap());
            let ns = ns.parse::<i64>().unwrap() + (400_000_000 + seconds) * 1_000_000_000;
            text + &format!("\"ns\":{ns}{rest}")
        })
    };
    let logs = Folder::with(&[("trace.json.0", later_by(0).as_bytes())]);
    let first = File::options().append(true).open(logs.path("trace.json.0")).unwrap();
    first.set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    let of_file = &analyze(&[ENSEMBLE])["groups"][0];
    let requests = number(&of_file["requests"]) as usize;
    let mut served = Served::start(&["--triton-traces", &logs.path("trace.json")]);
    served.wait_for_requests("since=1d", requests);
    fs::write(logs.path("trace.json.1"), later_by(600)).unwrap();
    served.wait_for_requests("from=0&to=4000000000", 2 * requests);
    let recorded = &analyze(&[&served.store])["groups"][0]["recorded_ms"];
    assert_close(recorded, number(&of_file["recorded_ms"]) + 600_000.0, 1.0);
    for words in ["dated in the future", "another host or boot"] {
        assert_eq!(served.process.stderr().matches(words).count(), 1, "{words}");
    }
}
