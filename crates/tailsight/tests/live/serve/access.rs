//! The token, TLS, and other sites' pages.

use super::served::*;
use crate::support::spans::{otlp, span};
use crate::support::*;

const TOKEN: &str = "correct-horse-battery";
/// `me:` and the token.
const BASIC: &str = "Basic bWU6Y29ycmVjdC1ob3JzZS1iYXR0ZXJ5";

fn status(served: &Served, line: &str, headers: &[&str]) -> u16 {
    let head =
        format!("{line} HTTP/1.1\r\ncontent-type: application/json\r\n{}", headers.join("\r\n"));
    let body = if line.starts_with("POST") { "{}" } else { "" };
    exchange(&served.address, &head, body).unwrap()[9..12].parse().unwrap()
}

#[test]
fn an_address_beyond_loopback_needs_a_strong_token() {
    let folder = Folder::with(&[("weak", b"hunter2")]);
    let serve = ["serve", "--store", &folder.path("store"), "--listen", "0.0.0.0:0"];
    assert_contains(&tailsight(&serve).error(), "so it needs a token");
    let message =
        tailsight(&[&serve[..], &["--token-file", &folder.path("weak")]].concat()).error();
    assert!(message.contains("at least 16 characters") && !message.contains("hunter2"));
    assert_eq!(entries(&folder.path("")), [folder.path("weak")]);
}

#[test]
fn a_token_file_with_more_than_the_token_is_refused_without_being_shown() {
    let folder = Folder::with(&[("token", format!("```\n{TOKEN}\n```\n").as_bytes())]);
    let (file, store) = (folder.path("token"), folder.path("store"));
    let args = ["serve", "--listen", "127.0.0.1:0", "--store", &store, "--token-file", &file];
    let message = tailsight(&args).error();
    assert_contains(&message, &format!("{file}: lines 1 and 2 both hold text"));
    assert!(!message.contains(TOKEN));
}

#[test]
fn the_token_guards_ingest_api_metrics_and_page_alike() {
    let file = Folder::with(&[("token", format!("\u{feff}{TOKEN}\r\n").as_bytes())]);
    let served = Served::start(&["--token-file", &file.path("token")]);
    let grpc = "POST /opentelemetry.proto.collector.trace.v1.TraceService/Export";
    let right = [format!("Bearer {TOKEN}"), BASIC.to_owned()];
    let wrong =
        ["", "Bearer", "Bearer correct-horse", "Bearer correct-horse-batteryy", "Basic !", TOKEN];
    for line in
        ["POST /v1/traces", "GET /api/v1/status", "GET /metrics", "GET /", grpc, "GET /nothing"]
    {
        let with = |value: &str| {
            status(&served, line, &["host: gpu-1", &format!("authorization: {value}")])
        };
        assert_eq!(status(&served, line, &["host: localhost"]), 401, "{line}");
        assert!(wrong.iter().all(|value| with(value) == 401), "{line}");
        assert!(right.iter().all(|value| [200, 404, 415].contains(&with(value))), "{line}");
    }
    assert_eq!(status(&served, "GET /healthz", &["host: gpu-1"]), 200);
    assert_contains(served.get("/").header("www-authenticate"), "Basic");

    let header = format!("Authorization: Bearer {TOKEN}");
    let head = format!("{EXPORT_HEAD}\r\n{header}");
    exchange(&served.address, &head, &otlp(&[span(1, 0, "embed", 0.0, 10.0)])).unwrap();
    assert_contains(&tailsight(&["analyze", &served.url]).error(), "Check the credentials");
    assert_eq!(analyze(&[&served.url, "--header", &header])["input"]["requests"], 1);
    assert!(!served.process.stderr().contains(TOKEN));
}

#[test]
fn another_sites_page_can_only_link_to_it() {
    let served = Served::start(&["--external-url", "https://latency.example.test/tailsight/"]);
    let (own, from_elsewhere) = ("host: localhost:7099", "sec-fetch-site: cross-site");
    for (line, headers, expected) in [
        ("GET /api/v1/status", &["host: [::1]:7099"][..], 200),
        ("GET /api/v1/status", &["host: latency.example.test"], 200),
        ("GET /api/v1/status", &["host: other.test:7099"], 403),
        ("GET /api/v1/status", &["host: localhost.other.test"], 403),
        ("POST /v1/traces", &["host: other.test", "origin: http://other.test"], 403),
        ("POST /v1/traces", &[own, "origin: http://localhost:7099"], 200),
        ("POST /v1/traces", &[own, "origin: http://localhost:8080"], 403),
        ("POST /v1/traces", &[own, "origin: null"], 403),
        ("GET /", &[own, from_elsewhere, "sec-fetch-dest: document"], 200),
        ("GET /", &[own, from_elsewhere, "sec-fetch-dest: iframe"], 403),
        ("GET /api/v1/analyze", &[own, from_elsewhere, "sec-fetch-dest: script"], 403),
    ] {
        assert_eq!(status(&served, line, headers), expected, "{line} {headers:?}");
    }
    let page = served.get("/");
    assert_contains(
        page.header("content-security-policy"),
        "default-src 'none'; script-src 'self'",
    );
    assert_eq!(page.header("access-control-allow-origin"), "");
}

#[test]
fn tls_is_spoken_with_a_certificate_and_its_own_key() {
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let files = Folder::with(&[
        ("cert", own.cert.pem().as_bytes()),
        ("key", own.signing_key.serialize_pem().as_bytes()),
        ("other", other.signing_key.serialize_pem().as_bytes()),
    ]);
    let [cert, key, other] = ["cert", "key", "other"].map(|name| files.path(name));
    for (cert, key, words) in [
        (&cert, &other, "the certificate's own key"),
        (&key, &key, "holds no certificate"),
        (&cert, &cert, "holds no private key"),
    ] {
        let serve = ["serve", "--store", &files.path("store"), "--listen", "127.0.0.1:0"];
        let run = tailsight(&[&serve[..], &["--tls-cert", cert, "--tls-key", key]].concat());
        assert_contains(&run.error(), words);
    }
    let served = Served::start(&["--tls-cert", &cert, "--tls-key", &key]);
    let _silent = std::net::TcpStream::connect(&served.address).unwrap();
    let url = format!("https://{}", served.address);
    assert_contains(&tailsight(&["analyze", &url, "--ca-file", &cert]).error(), "has no spans yet");
    assert_contains(&tailsight(&["analyze", &url]).error(), "certificate");
    assert!(crate::client::get(&served.url).is_none());
}
