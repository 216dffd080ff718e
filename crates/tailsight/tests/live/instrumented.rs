//! `tailsight-instrument` exporting over HTTP: into `record`, and into mocks that misbehave.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use tailsight_instrument::{Batch, Tracer};

use super::mock::{Mock, ok, status};
use super::process::{Process, Recorder};
use crate::support::{PATIENCE, *};

const REQUESTS: usize = 200;
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const AS_JSON: (&str, &str) = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");

/// A test cannot safely set its own variables, so [`service`] starts the calling test again as a
/// process. There it gets no further than this, its first line.
fn be_the_service_if_asked() {
    if std::env::var_os("IS_THE_SERVICE").is_some() {
        let mut builder = Tracer::builder(std::env::var("NAME_IN_CODE").unwrap_or_default());
        if let Ok(url) = std::env::var("URL_IN_CODE") {
            builder = builder.endpoint(url);
        }
        let outcome = builder.build().map(|tracer| serve(&tracer));
        std::process::exit(outcome.inspect_err(|error| eprintln!("{error}")).map_or(2, |()| 0));
    }
}

fn service(variables: &[(&str, &str)]) -> Run {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
    command.env_clear().env("IS_THE_SERVICE", "1").envs(variables.iter().copied());
    Process::start(&mut command).finish()
}

fn serve(tracer: &Tracer) {
    for nth in 0..REQUESTS {
        let request = tracer.request("POST /embed");
        request.tag("request.id", format!("r{nth}"));
        request.tag("tenant", "é".repeat(100));
        request.tag("share", -0.25);
        request.tag("offset", -3);
        request.cache_hit(false);
        Batch::start("forward").add(request.stage("queue"), 300);
        if nth == 7 {
            request.fail("out of memory");
        }
    }
    tracer.flush(PATIENCE);
    println!("{:?}", tracer.stats());
}

#[test]
fn record_receives_every_encoding() {
    be_the_service_if_asked();
    for (protocol, compression) in [("", ""), ("http/protobuf", "gzip"), ("http/json", "none")] {
        let mut recorder = Recorder::start(&[]);
        let run = service(&[
            (ENDPOINT, &recorder.url("/")),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_TRACES_COMPRESSION", compression),
            ("OTEL_SERVICE_NAME", "renamed"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=lost, k8s.pod.name=pod%2C1"),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "90"),
        ]);
        assert_contains(&run.text(), "exported: 200, pending: 0, sampled_out: 0, dropped: 0");
        recorder.interrupt().text();

        let report = analyze(&[&recorder.out]);
        let group = named(&report["groups"], "POST /embed");
        assert_eq!((&report["input"]["spans"], repairs(&report)), (&(3 * REQUESTS).into(), vec![]));
        assert!(group["service"] == "renamed" && group["failures"]["errors"] == 1);
        let explained = tailsight(&["explain", &recorder.out, "--request", "r9", "--json"]).json();
        let rows = &explained["request"]["rows"];
        assert_eq!(rows[0]["instance"], "pod,1");
        assert_eq!(
            rows[0]["attributes"],
            serde_json::json!({"tenant": "é".repeat(100), "share": "-0.25", "offset": "-3", "cache.hit": "false"})
        );
        assert_eq!(named(rows, "forward")["attributes"]["batch.max_length"], "300");
    }
}

#[test]
fn a_busy_collector_is_tried_again_and_a_refusal_is_reported_without_secrets() {
    be_the_service_if_asked();
    let calls = AtomicUsize::new(0);
    let busy = Mock::start(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => None,
        1 => status("503 Busy\r\nretry-after: 0", ""),
        _ => ok("{}"),
    });
    let headers = ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20secret==,x-team=ml");
    let once = ("OTEL_BSP_SCHEDULE_DELAY", "60000");
    let run = service(&[(ENDPOINT, &busy.at("/otlp?key=1")), AS_JSON, headers, once]);
    assert_contains(&run.text(), "exported: 200,");
    let requests = busy.requests();
    assert!(requests.len() == 3 && requests[0].body == requests[2].body);
    assert_contains(&requests[2].head, "POST /otlp/v1/traces?key=1 ");
    assert_contains(&requests[2].head, "authorization: Bearer secret== x-team: ml");

    let refusing = Mock::start(|_| status("401 Unauthorized", "secret"));
    let url = refusing.at("/whole?key=secret").replace("//", "//user:secret@");
    let run = service(&[("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &url), AS_JSON, headers, once]);
    assert_contains(&run.stderr, "answered 401 Unauthorized. Check OTEL_EXPORTER_OTLP_HEADERS");
    assert!(!run.stderr.contains("secret"));
    assert_contains(&run.text(), "dropped: 200,");
    assert_eq!(Vec::from_iter(refusing.requests().iter().map(|it| it.path())), ["/whole"]);
}

#[test]
fn spans_that_a_collector_rejects_are_reported_and_not_sent_again() {
    be_the_service_if_asked();
    let collector = Mock::start(|_| ok(r#"{"partialSuccess": {"rejectedSpans": "7"}}"#));
    let (once, whole) =
        (("OTEL_BSP_SCHEDULE_DELAY", "60000"), ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1000"));
    let run = service(&[(ENDPOINT, &collector.url), AS_JSON, once, whole]);
    assert_contains(&run.stderr, "rejected 7 of them");
    assert_contains(&run.text(), "exported: 193, pending: 0, sampled_out: 0, dropped: 7,");
    assert_eq!(collector.requests().len(), 1);
}

#[test]
fn settings_in_the_code_win() {
    be_the_service_if_asked();
    let collector = Mock::start(|_| ok("{}"));
    for (path, posted_to) in [("/whole", "/whole"), ("/", "/v1/traces")] {
        let run = service(&[
            ("NAME_IN_CODE", "embedder"),
            ("URL_IN_CODE", &collector.at(path)),
            ("OTEL_SERVICE_NAME", "overridden"),
            ("OTEL_TRACES_EXPORTER", "none"),
            AS_JSON,
        ]);
        assert_contains(&run.text(), "exported: 200,");
        let requests = collector.requests();
        let last = requests.last().unwrap();
        assert_eq!(last.path(), posted_to);
        assert_contains(&last.body, r#""embedder""#);
    }
}

#[test]
fn tls_trusts_the_stated_authority_and_checks_the_client_key() {
    be_the_service_if_asked();
    let (collector, authority) = Mock::with_tls(|_| ok("{}"));
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    let saved = format!("\u{feff}{}", authority.replace('\n', "\r\n"));
    let files = Folder::with(&[("ca.pem", saved.as_bytes()), ("key.pem", other_key.as_bytes())]);
    let (ca, key) = (files.path("ca.pem"), files.path("key.pem"));
    let trusting = [(ENDPOINT, &*collector.url), AS_JSON, ("OTEL_EXPORTER_OTLP_CERTIFICATE", &ca)];
    assert_contains(&service(&trusting).text(), "exported: 200,");

    let identity =
        [("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &*ca), ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &key)];
    let run = service(&[&trusting[..], &identity].concat());
    assert_eq!(run.code, Some(2));
    assert_contains(&run.stderr, "the private key of the client's certificate");
}

#[test]
fn variables_switch_off_sample_or_are_refused() {
    be_the_service_if_asked();
    let collector = Mock::start(|_| ok("{}"));
    let with = |variables: &[(&str, &str)]| {
        service(&[&[(ENDPOINT, &*collector.url), AS_JSON], variables].concat())
    };
    for off in [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
    ] {
        assert_contains(&with(&[off]).text(), "sampled_out: 200,");
    }
    let ratio = [("OTEL_TRACES_SAMPLER", "traceidratio"), ("OTEL_TRACES_SAMPLER_ARG", "0.25")];
    let console = with(&[ratio[0], ratio[1], ("OTEL_TRACES_EXPORTER", "console")]).text();
    assert_contains(&console, r#""sampleRate","value":{"intValue":"4"}"#);
    for bad in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "secret"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_TRACES_SAMPLER_ARG", "5"),
        ("OTEL_TRACES_EXPORTER", "zipkin"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0"),
    ] {
        let run = with(&[ratio[0], bad]);
        assert!(run.code == Some(2) && !run.stderr.contains("secret"), "{}", run.stderr);
        assert_contains(&run.stderr, &format!("{} cannot be used: set it to", bad.0));
    }
    assert!(collector.requests().is_empty());
}
