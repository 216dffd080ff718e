//! From a real Triton and OpenTelemetry SDK to a real Alertmanager and Prometheus.

use std::process::Command;

use serde_json::{Value, json};

use super::served::*;
use crate::client::{get, post};
use crate::process::Process;
use crate::servers::{Triton, free_addresses, installed};
use crate::support::*;

const TOKEN: &str = "correct-horse-battery";
/// The fault is 300 ms, so that a busy machine is none.
const BUDGET: &str = r#"version = 1
[[group]]
name = "pipeline"
stages = { "*" = {}, "preprocess compute_infer" = { p95 = "200ms" }, "encoder compute_infer" = { p95 = "200ms" } }
"#;

fn deployed(name: &str) -> String {
    repository().join("deploy").join(name).to_str().unwrap().to_owned()
}

#[track_caller]
fn promtool(script: &str, argument: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("\"$0\" {script}"), &installed("promtool"), argument]);
    let run = Process::start(&mut shell).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stdout, run.stderr);
}

fn start(program: &str, config: Value, files: &Folder, flags: &[String]) -> (Process, String) {
    let ([address], file) = (free_addresses(), files.path(&format!("{program}.yml")));
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = Command::new(installed(program));
    command.args([format!("--config.file={file}"), format!("--web.listen-address={address}")]);
    let mut process = Process::start(command.args(flags));
    let url = format!("http://{address}");
    process.wait_until(|_| get(&format!("{url}/-/ready")).is_some_and(|reply| reply.status == 200));
    (process, url)
}

#[test]
#[ignore = "needs Triton, the Python SDK, Prometheus and Alertmanager: run .ci/install-servers and .ci/install-alertmanager"]
fn a_fault_in_triton_is_named_in_alertmanager_and_resolved_when_it_ends() {
    let files = Folder::with(&[("budget", BUDGET.as_bytes()), ("token", TOKEN.as_bytes())]);
    let file = format!("triton,file={}", files.path("trace.json"));
    let triton = Triton::start(&[&file, "triton,log-frequency=5", "level=TIMESTAMPS", "rate=1"]);
    let config = json!({"route": {"receiver": "none"}, "receivers": [{"name": "none"}]});
    // Without the empty address it would gossip on every interface.
    let flags =
        [format!("--storage.path={}", files.path("alerts")), "--cluster.listen-address=".into()];
    let (_alertmanager, alertmanager) = start("alertmanager", config, &files, &flags);
    let mut served = Served::start(&[
        "--token-file",
        &files.path("token"),
        "--triton-traces",
        &files.path("trace.json"),
        "--scrape",
        &triton.metrics_url(),
        "--interval",
        "1s",
        "--budget",
        &files.path("budget"),
        "--alertmanager",
        &alertmanager,
        "--window",
        "10s",
        "--hold",
        "1s",
        "--min-requests",
        "20",
    ]);
    let job = json!({"job_name": "tailsight", "authorization": {"credentials": TOKEN},
        "static_configs": [{"targets": [served.address]}]});
    let config = json!({"global": {"scrape_interval": "500ms", "evaluation_interval": "1s"},
        "rule_files": [deployed("prometheus-rules.yml")], "scrape_configs": [job]});
    let flags = [format!("--storage.tsdb.path={}", files.path("samples"))];
    let (_prometheus, prometheus) = start("prometheus", config, &files, &flags);

    let mut python = Command::new(installed("python/bin/python"));
    python.arg(repository().join("crates/tailsight/tests/servers/sdk_export.py"));
    python.env("OTEL_EXPORTER_OTLP_HEADERS", format!("authorization=Bearer%20{TOKEN}"));
    let run = Process::start(python.arg(&served.address).env("no_proxy", "127.0.0.1")).finish();
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));

    let infer = |is_slow: bool| {
        let input =
            json!({"name": "IN", "datatype": "FP32", "shape": [1], "data": [u8::from(is_slow)]});
        let url = format!("{}/v2/models/pipeline/infer", triton.url);
        assert_eq!(post(&url, &[], json!({"inputs": [input]}).to_string()).status, 200);
    };
    let active = || {
        let url = format!("{alertmanager}/api/v2/alerts?filter=alertname=TailsightStageSlow");
        items(&get(&url).unwrap().json()).to_vec()
    };
    let is_explained = || active().iter().any(|alert| alert["annotations"]["finding"].is_string());
    (0..50).for_each(|_| infer(false));
    assert_eq!(active(), [Value::Null; 0]);
    served.process.wait_until(|_| ((0..8).for_each(|nth| infer(nth == 2)), is_explained()).1);
    let [alert] = &active()[..] else { panic!("{:?}", active()) };
    assert_eq!(
        [&alert["labels"]["endpoint"], &alert["labels"]["stage"]],
        ["pipeline", "preprocess > preprocess compute_infer"]
    );
    assert_eq!(alert["annotations"]["stage"], "preprocess compute_infer");
    assert_contains(
        alert["annotations"]["finding"].as_str().unwrap(),
        "in preprocess compute_infer",
    );
    let with_token = |url: &str| url.replace("://", &format!("://me:{TOKEN}@"));
    let page = get(&with_token(alert["generatorURL"].as_str().unwrap())).unwrap();
    assert_contains(
        &String::from_utf8(page.body).unwrap(),
        "of that is in preprocess compute_infer",
    );
    served.process.wait_until(|_| ((0..5).for_each(|_| infer(false)), active().is_empty()).1);
    assert_contains(&served.process.stderr(), "Resolved TailsightStageSlow");

    served.url = with_token(&served.url);
    let report = analyze(&[&served.url, "--since", "10m"]);
    for way in ["http", "http-gzip", "grpc", "grpc-gzip"] {
        let group = named(&report["groups"], way);
        assert_eq!((&group["requests"], names(&group["stages"])[0]), (&200.into(), "tokenize"));
    }
    assert!(
        named(&report["groups"], "pipeline")["counters"].is_object(),
        "the scrapes are missing"
    );

    std::fs::write(files.path("metrics"), served.text("/metrics")).unwrap();
    promtool("check metrics < \"$1\"", &files.path("metrics"));
    promtool("check rules \"$1\"", &deployed("prometheus-rules.yml"));
    promtool("test rules \"$1\"", &deployed("prometheus-rules.test.yml"));
    let share =
        r#"stage:tailsight_critical_path:share_5m{stage=~".*preprocess compute_infer"} > 0"#;
    for query in dashboard_queries().into_iter().chain([share.to_owned()]) {
        let url = reqwest::Url::parse_with_params(
            &format!("{prometheus}/api/v1/query"),
            [("query", &query)],
        );
        let url = url.unwrap().to_string();
        eprintln!("Waiting for a result of {query}");
        served.process.wait_until(|_| get(&url).unwrap().json()["data"]["result"][0].is_object());
    }
}

/// With their variables filled in.
fn dashboard_queries() -> Vec<String> {
    let dashboard = read_json(&deployed("grafana-dashboard.json"));
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let variables = [("$service", ".*"), ("$endpoint", "pipeline"), ("$__rate_interval", "1m")];
    let filled = |target: &Value| {
        let query = target["expr"].as_str().unwrap().to_owned();
        variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
    };
    targets.map(filled).collect()
}
