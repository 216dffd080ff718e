//! What OTLP asks of a receiver.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, fixed64};
use rustix::process::Signal;
use serde_json::json;

use super::client::{self, Reply, post};
use super::process::Recorder;
use crate::support::spans::{otlp, span};
use crate::support::*;

const JSON: (&str, &str) = ("content-type", "application/json");
const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const GRPC: (&str, &str) = ("content-type", "application/grpc");
const GZIP: (&str, &str) = ("content-encoding", "gzip");
const TRACES: &str = "trace.v1.TraceService";

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(number, &content.to_vec(), &mut message);
    message
}

fn protobuf(trace: u8) -> Vec<u8> {
    let mut span = [field(1, &[trace; 16]), field(2, &[1; 8]), field(5, b"embed")].concat();
    fixed64::encode(7, &1_767_225_600_000_000_000, &mut span);
    fixed64::encode(8, &1_767_225_600_010_000_000, &mut span);
    field(1, &field(2, &field(2, &span)))
}

fn json(trace: u64) -> String {
    otlp(&[spans::Span { trace, ..span(1, 0, "embed", 0.0, 10.0) }])
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn call(recorder: &Recorder, service: &str, compression: &str, message: &[u8]) -> Reply {
    let flag = [u8::from(compression != "identity")];
    let frame = [&flag[..], &(message.len() as u32).to_be_bytes(), message].concat();
    let url = recorder.url(&format!("/opentelemetry.proto.collector.{service}/Export"));
    post(&url, &[GRPC, ("grpc-encoding", compression)], frame)
}

#[test]
fn whatever_was_acknowledged_is_read_after_a_kill() {
    let mut recorder = Recorder::start(&[]);
    let url = recorder.url("/v1/traces");
    let indented = format!("{:#}", json(3).parse::<serde_json::Value>().unwrap());
    for reply in [
        post(&url, &[JSON], json(1)),
        post(&url, &[JSON, GZIP], gzip(json(2))),
        post(&url, &[("content-type", "Application/JSON; charset=utf-8")], indented),
        post(&url, &[JSON], "{}"),
    ] {
        assert_eq!((reply.status, reply.header(JSON.0), reply.json()), (200, JSON.1, json!({})));
    }
    for reply in [
        post(&url, &[PROTOBUF], protobuf(4)),
        post(&url, &[PROTOBUF, GZIP], gzip(protobuf(5))),
        post(&url, &[PROTOBUF], ""),
    ] {
        assert_eq!(
            (reply.status, reply.header(PROTOBUF.0), reply.body.len()),
            (200, PROTOBUF.1, 0)
        );
    }
    for reply in [
        call(&recorder, TRACES, "identity", &protobuf(6)),
        call(&recorder, TRACES, "gzip", &gzip(protobuf(7))),
        call(&recorder, TRACES, "identity", b""),
    ] {
        assert_eq!((reply.header("grpc-status"), &reply.body[..]), ("0", &[0; 5][..]));
    }
    assert_eq!(recorder.process.stop(Signal::KILL).code, None);

    let report = analyze(&[&recorder.out]);
    assert_eq!(report["input"]["requests"], 7);
    assert_eq!((repairs(&report), &report["input"]["problems"]), (vec![], &json!([])));
}

#[test]
fn a_bad_request_gets_its_status_in_its_own_encoding_and_is_not_kept() {
    let mut recorder = Recorder::start(&[]);
    let url = recorder.url("/v1/traces");
    for (status, words, reply) in [
        (400, "not valid JSON", post(&url, &[JSON], &json(1)[..80])),
        (400, "not valid JSON", post(&url, &[JSON], json(1) + &json(2))),
        (400, "not an OTLP export", post(&url, &[JSON], "[1]")),
        (400, "not valid gzip", post(&url, &[JSON, GZIP], json(1))),
        (415, "Use gzip", post(&url, &[JSON, ("content-encoding", "br")], json(1))),
        (415, "content type", post(&url, &[("content-type", "text/plain")], json(1))),
        (404, "/v1/traces", post(&recorder.url("/"), &[JSON], json(1))),
    ] {
        assert_eq!(reply.status, status, "{words}");
        assert_contains(reply.json()["message"].as_str().unwrap(), words);
    }
    let torn = post(&url, &[PROTOBUF], &protobuf(1)[..30]);
    assert_eq!((torn.status, torn.header(PROTOBUF.0)), (400, PROTOBUF.1));
    assert_eq!(
        torn.body,
        [&[8, 3], &field(2, b"the body is not valid OTLP protobuf")[..]].concat()
    );
    assert_eq!(client::get(&url).unwrap().status, 405);

    let unframed = recorder.url(&format!("/opentelemetry.proto.collector.{TRACES}/Export"));
    for (code, reply) in [
        ("3", call(&recorder, TRACES, "identity", &protobuf(1)[..30])),
        ("3", post(&unframed, &[GRPC], protobuf(1))),
        ("12", call(&recorder, TRACES, "snappy", &protobuf(1))),
        ("12", call(&recorder, "profiles.v1.ProfilesService", "identity", b"")),
    ] {
        assert_eq!((reply.status, reply.header("grpc-status")), (200, code));
    }
    let run = recorder.interrupt();
    assert_eq!(run.code, Some(2));
    assert_contains(&run.stderr, "error: nothing arrived");
    assert_eq!(run.stderr.matches("not valid OTLP protobuf").count(), 1, "{}", run.stderr);
}

#[test]
fn the_size_limit_holds_before_and_after_decompression() {
    let recorder = Recorder::start(&[]);
    let url = recorder.url("/v1/traces");
    let inflating = gzip(vec![b' '; 1 << 20]).repeat(65);
    assert_eq!(post(&url, &[JSON], vec![b' '; (64 << 20) + 1]).status, 413);
    assert_eq!(post(&url, &[JSON, GZIP], &inflating[..]).status, 413);
    assert_eq!(call(&recorder, TRACES, "gzip", &inflating).header("grpc-status"), "8");
    // Above what gRPC libraries and axum take by default.
    let large = [protobuf(1), field(15, &vec![0; 5 << 20])].concat();
    assert_eq!(call(&recorder, TRACES, "identity", &large).header("grpc-status"), "0");
    assert_eq!(post(&url, &[PROTOBUF], [large, protobuf(2)].concat()).status, 200);
    assert_eq!(analyze(&[&recorder.out])["input"]["requests"], 2);
}

#[test]
fn what_is_not_kept_is_a_partial_success() {
    let mut recorder = Recorder::start(&[]);
    let with_bad_span = json(1).replace(r#""spans":["#, r#""spans":[{"name":"no id"},"#);
    let reply = post(&recorder.url("/v1/traces"), &[JSON], with_bad_span);
    assert_eq!(
        (reply.status, &reply.json()["partialSuccess"]["rejectedSpans"]),
        (200, &json!("1"))
    );
    let reply = post(&recorder.url("/v1/logs"), &[JSON], r#"{"resourceLogs":[]}"#);
    assert_eq!(reply.json(), json!({"partialSuccess": {"errorMessage": "OTLP logs are not kept"}}));
    let reply = call(&recorder, "metrics.v1.MetricsService", "identity", b"");
    assert_eq!(reply.header("grpc-status"), "0");
    assert_contains(&String::from_utf8_lossy(&reply.body), "OTLP metrics are not kept");
    assert_contains(&recorder.interrupt().text(), "Recorded 1 span and 0 scrapes");
}

#[test]
fn spans_that_cannot_be_written_are_to_be_sent_again() {
    let mut recorder = Recorder::start(&[]);
    std::fs::create_dir(format!("{}/traces.jsonl", recorder.out)).unwrap();
    assert_eq!(post(&recorder.url("/v1/traces"), &[JSON], json(1)).status, 503);
    let run = recorder.process.finish();
    assert_eq!(run.code, Some(2));
    assert_contains(&run.stderr, &format!("cannot write {}/traces.jsonl", recorder.out));
}
