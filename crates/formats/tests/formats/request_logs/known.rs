//! Logs whose layout a tool fixes. Each layout has a sample among the fuzzer's seeds.

use tailsight_model::{Clock, Repair, Status};

use super::*;

const SLOT: &[&str] = &["does not time the wait for a slot"];
const LOOP: &[&str] = &["KServe's clock starts"];

/// A file, its format, its requests, and a part of each warning.
#[rustfmt::skip]
const SAMPLES: &[(&str, &str, &[&str], &[&str])] = &[
    ("tei.log", "TEI log", &[
        "embed 40.1: tokenize 0+0.7, queue 0.7+0.3, inference 1+39",
        "rerank 90: queue or inference (several inputs) 0+90",
    ], &[]),
    ("tei.jsonl", "TEI log", &["embed 40.1: tokenize 0+0.7, queue 0.7+0.3, inference 1+39"], &[]),
    ("tgi.log", "TGI log", &["compat_generate 1500: validate 0+5, queue 5+215, prefill and decode 220+1280"], &[]),
    ("llama.log", "llama.cpp log", &[
        "request 217.72: prefill 0+159.08, decode 159.08+58.64",
        "request 247.81: prefill 0+199.42, decode 199.42+48.39",
    ], SLOT),
    ("llama.sse", "llama.cpp replies", &["smol.gguf 153.371: prefill 0+130.929, decode 130.929+22.442"], SLOT),
    ("ollama.log", "Ollama or Gin log", &[
        "GET /api/ps 0.0445: queue and work 0+0.0445",
        "POST /api/generate 839: model load 0+550, queue and work 550+289",
        "POST /api/generate 62000: queue and work 0+62000",
    ], &[]),
    ("ollama.jsonl", "Ollama replies", &[
        "smol 97.513632: model load 0+64.940349, outside the server's timings 64.940349+2.386558, \
         prefill 67.326907+14.949182, decode 82.276089+15.237543",
    ], &[]),
    ("vllm.log", "vLLM log", &[], &[]),
    ("torchserve.log", "TorchServe log", &[
        "POST /predictions/demo 41: queue 0+1, backend 1+40",
        "POST /predictions/demo 60: queue 0+20, backend 20+40",
        "POST /predictions/demo 1",
    ], &[]),
    ("kserve.log", "KServe log", &[
        "POST /predict 35: parsing and replying 0+2, preprocess 2+2, predict 4+30, postprocess 34+1",
        "GET /ready 1",
        "POST /v1/models/m:predict 25.529385: parsing and replying 0+0.956536, preprocess 0.956536+3.293753, \
         predict 4.250289+21.27099, postprocess 25.521279+0.008106",
    ], LOOP),
    ("ray.log", "Ray Serve log", &["POST /embed 90: default_Front POST /embed 64+25"], &[]),
    ("ray.jsonl", "Ray Serve log", &["POST /embed 25"], &["give the proxy's log too"]),
    ("bentoml.log", "BentoML log", &["POST /predict 12.5"], &[]),
    ("nginx.log", "nginx access log", &[
        "POST /v1/embed 40: nginx and client 0+4, upstream connect 4+1, upstream 5+29, upstream body 34+6",
        "POST /v1/embed 5050: upstream 0+5000, upstream 5000+50",
        "GET /logo.png 0",
    ], &[]),
    ("ingress-nginx.log", "nginx access log", &[
        "POST /v1/embed 1052: nginx and client 0+2, upstream 2+1000, upstream 1002+50",
    ], &[]),
    ("nginx.jsonl", "nginx access log", &[
        "POST /v1/embed 42: nginx and client 0+1, upstream 1+41",
        "POST /v1/embed 40: upstream 0+40",
    ], &[]),
    ("envoy.log", "Envoy access log", &[
        "POST /infer 51: upstream 0+50, bodies and proxy 50+1",
        "POST /infer 15000: upstream 0+15000",
    ], &[]),
    ("alb.log", "ALB access log", &[
        "POST /predict 40: receive 0+1, target 1+38, send 39+1",
        "POST /predict 60000: receive 0+1, target 1+59999",
    ], &[]),
    ("litellm.json", "LiteLLM spend log", &["chat 2000: until first token 0+500, streaming 500+1500", "demo-8b 1000"], &[]),
    ("k6.jsonl", "k6 results", &["POST /predict 41.5: sending 0+0.5, waiting 0.5+40, receiving 40.5+1"], &[]),
    ("k6.csv", "k6 results", &[
        "POST predict 41.5: sending 0+0.5, waiting 0.5+40, receiving 40.5+1",
        "POST predict (failed, not timed) 0",
    ], &[]),
    ("jmeter.csv", "JMeter results", &[
        "predict 41: connect 0+2, waiting 2+38, receiving 40+1",
        "predict 3000: connect 0+1",
    ], &[]),
    ("hey.csv", "hey results", &[
        "request 33.3: DNS 0+0.2, dialup 0.2+2, sending 2.2+0.1, waiting 2.3+30, receiving 32.3+1",
        "request 31: waiting 0+30, receiving 30+1",
    ], &[]),
    ("oha.csv", "oha results", &[
        "request 45: DNS 0+0.2, dialup 0.2+1.3, waiting 1.5+42.5, receiving 44+1",
        "request 42: waiting 0+41, receiving 41+1",
    ], &[]),
    ("vegeta.jsonl", "vegeta results", &["POST /predict 1040"], &[]),
    ("vegeta.csv", "vegeta results", &["POST /predict 1040"], &[]),
    ("perf_analyzer.json", "perf_analyzer", &["concurrency 2 70: until first token 0+50, streaming 50+20"], &[]),
];

fn sample(name: &str) -> String {
    let parser = if name.ends_with(".log") { "text-log" } else { "tool-table" };
    let seeds = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/seeds");
    std::fs::read_to_string(format!("{seeds}/{parser}/{name}")).unwrap()
}

#[test]
fn each_sample_is_read_with_no_flag() {
    for (file, format, expected, warnings) in SAMPLES {
        let log = check_with_problems(sample(file), expected, warnings);
        assert_eq!(log.sources[0].format, Some(*format), "{file}");
    }
}

#[test]
fn prefixes_colours_and_other_lines_change_no_request() {
    let prefixes: [fn(&str) -> String; 9] = [
        |line| if line.starts_with('{') { line.into() } else { line.replace(' ', "\u{a0}") },
        |line| format!("[pod/embed-0/server] {line}"),
        |line| format!("[pod/embed-0/server] 2026-03-14T09:20:00.500000000Z {line}"),
        |line| format!("\x1b[36membed-0  | \x1b[0m{}", line.replace("INFO", "\x1b[32mINFO\x1b[0m")),
        |line| format!("2026-03-14T09:20:00.500000000Z stderr F {line}\r"),
        |line| format!("Mar 14 09:20:00 embed-0 server[812]: {line}"),
        |line| format!("2026-03-14T09:20:00+0000 embed-0 server[812]: {line}\n-- Boot 1a2b --"),
        |line| {
            let log = serde_json::Value::from(format!("{line}\n"));
            format!(r#"{{"log":{log},"stream":"stdout","time":"2026-03-14T09:20:00.5Z"}}"#)
        },
        |line| {
            let text = serde_json::Value::from(line);
            format!(r#"{{"__REALTIME_TIMESTAMP":"1773480000500000","MESSAGE":{text}}}"#)
        },
    ];
    let is_log = |file: &str| file.ends_with(".log") || file.ends_with(".jsonl");
    for (file, format, expected, warnings) in SAMPLES.iter().filter(|it| is_log(it.0)) {
        for prefix in prefixes {
            let lines = Vec::from_iter(sample(file).lines().map(prefix));
            let log = read(lines.join("\n") + "\n");
            let seen = (log.sources[0].format, requests(&log), problems(&log).len());
            let expected = Vec::from_iter(expected.iter().map(|it| it.to_string()));
            assert_eq!(seen, (Some(*format), expected, warnings.len()), "{}", lines[0]);
        }
    }
}

#[test]
fn a_prefix_gives_the_instance_and_a_finer_time() {
    let line = sample("bentoml.log").lines().last().unwrap().to_owned();
    let log = read(format!("[pod/demo-0/app] 2026-03-14T09:20:01.250000000Z {line}\n"));
    assert_eq!(log.spans.end[0], 1_773_480_001_250_000_000);
    assert_eq!(log.strings.get(log.resource_of(0).instance), "demo-0 entry_service:Demo:1");
}

#[test]
fn a_log_is_found_after_a_long_start_up() {
    let start_up = "load_tensors: layer 1 assigned to device CPU\n".repeat(7000);
    let log =
        load_bytes(&[("log", (start_up + &sample("tgi.log")).as_bytes())], &Default::default());
    assert_eq!(roots(&log.unwrap()).len(), 1);
}

#[test]
fn each_attempt_has_its_upstream_and_its_outcome() {
    let log = read(sample("ingress-nginx.log"));
    assert_eq!(attributes(&log, 2), "server.address=10.0.0.9:8000 retry.count=1");
    assert_eq!(attributes(&log, 3), "server.address=10.0.0.5:8000 retry.count=1");
    assert_eq!(log.spans.status, [Status::Ok, Status::Ok, Status::Failed, Status::Ok]);
    assert!(attributes(&read(sample("nginx.jsonl")), 0).ends_with("tenant=ads"));
}

#[test]
fn times_without_labels_give_only_the_request() {
    let line =
        r#"192.0.2.7 - - [14/Mar/2026:09:20:00 +0000] "GET /a HTTP/1.1" 200 3 "-" "b/10.000""#;
    let log = format!("{line} 0.002 0.040 1773480000.250 .\n");
    check_with_problems(log, &["GET /a 40"], &["the times have no labels"]);
    let usual = format!("{line} 0.040 0.039 .\n{line} 0.537 0.521, 0.016 .\n");
    let attempts = [
        "GET /a 40: nginx and client 0+1, upstream 1+39",
        "GET /a 537: upstream 0+521, upstream 521+16",
    ];
    check_with_problems(usual, &attempts, &["the times have no labels"]);
    check_with_problems(format!("{line} 0.040 0.001\n"), &["GET /a 40"], &["no labels"]);
    check_refused(format!("{line} 3.456 ms\n"), "not in a format");
    check_refused("no upstream_host after 1.500 tries\n", "not in a format");
    check_refused(format!("{line}\n{line}\n"), "end the log_format with rt=$request_time");
}

#[test]
fn another_programs_request_time_is_not_nginxs() {
    let row = r#"{"request_time": 12, "body_bytes_sent": 5}"#;
    check_refused(format!("{row}\n{row}\n"), "the unit of `request_time` is ambiguous");
}

#[test]
fn a_torn_line_is_counted() {
    let log = sample("envoy.log");
    let log = read(format!("{}\n{log}{}", &log[..70], &log[..70]));
    let repairs = [Repair::BadRecord, Repair::CutShort].map(|it| log.log.repairs.get(it));
    assert_eq!((roots(&log).len(), repairs), (2, [1, 1]));
}

#[test]
fn a_request_without_its_time_is_counted() {
    let log = read(sample("hey.csv").replace("0.0310", "NaN"));
    assert_eq!((roots(&log).len(), log.log.repairs.get(Repair::BadRecord)), (1, 1));
}

#[test]
fn what_a_log_only_implies_is_worked_out() {
    let llama = read(sample("llama.log").repeat(2).replace("0.01.900", "0.09.900"));
    let tokens = "timings.cache_n=27 gen_ai.usage.output_tokens=3 gen_ai.usage.input_tokens=34";
    assert_eq!((llama.resource_of(0).clock, &*attributes(&llama, 0)), (Clock::Monotonic, tokens));
    // The second run's clock began anew.
    assert!(roots(&llama).iter().map(|&root| llama.spans.start[root as usize]).is_sorted());
    assert_eq!(attributes(&read(sample("tgi.log")), 0), "gen_ai.usage.output_tokens=64");
}

#[test]
fn vllms_line_gives_gauges_unless_its_scrapes_do() {
    let log = read(sample("vllm.log"));
    let last = log
        .series
        .all()
        .iter()
        .map(|it| (log.strings.get(it.key.name), it.points.to_vec()[1].value));
    let names = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"];
    let last = Vec::from_iter(last.map(|(name, value)| (&name["vllm:".len()..], value)));
    assert_eq!(last, Vec::from_iter(names.into_iter().zip([8.0, 9.0, 1.0])));

    let (text, scrape) = (sample("vllm.log"), b"vllm:num_requests_running{engine=\"0\"} 4\n");
    let both = load_bytes(&[("log", text.as_bytes()), ("scrape", scrape)], &Default::default());
    let targets = both.unwrap().series.targets;
    assert_eq!(targets.values().filter(|target| !target.is_second_view).count(), 1);
}

#[test]
fn a_second_layout_in_a_file_is_named() {
    let log = read(sample("envoy.log") + &sample("tgi.log"));
    assert!(
        problems(&log)[0].contains("Envoy access log were passed over"),
        "{:?}",
        problems(&log)
    );
}

#[test]
fn any_other_text_is_read_by_a_pattern() {
    let pattern = r"^(?<timestamp>\S+) (?<path>/\S*) queue=(?<queue_ms>\S+) took (?<total>\S+)";
    let options = ReadOptions { pattern: LogPattern::new(pattern).ok(), ..ReadOptions::default() };
    let log = "starting\napi-1  | 2026-03-14T09:20:00.1Z /a queue=2 took 1.5s\n";
    let log = load_bytes(&[("log", log.as_bytes())], &options).unwrap();
    assert_eq!(requests(&log), ["/a 1500: queue 0+2"]);
    assert_eq!(log.strings.get(log.resource_of(0).instance), "api-1");

    let error = load_bytes(&[("log", b"starting\n")], &options).unwrap_err().to_string();
    assert!(error.contains("pattern matches no line"), "{error}");
    assert!(LogPattern::new("(?<a_ms>").unwrap_err().contains("unclosed group"));
    assert!(LogPattern::new("(?<path>.*)").unwrap_err().contains("no group"));
}
