//! TLS, headers and secrets.

use super::server::Server;
use super::*;
use crate::mock::{Mock, ok};
use crate::support::*;

const FEW: &str = "--rate 100 --requests 3";

#[test]
fn tls_needs_a_trusted_certificate_and_is_a_stage_of_its_own() {
    let (mock, authority) = Mock::with_tls(|_| ok("{}"));
    let files = Folder::with(&[("ca.pem", authority.as_bytes()), ("text", b"no PEM")]);
    let refusal = |more: &[&str]| Out::new().run(&mock.at("/x"), FEW, more).error();
    assert_contains(&refusal(&[]), "--ca-file");
    assert_contains(&refusal(&["--ca-file", &files.path("text")]), "holds no certificate");
    assert!(mock.requests().is_empty());

    let (report, out) = load_with(&mock.at("/x"), FEW, &["--ca-file", &files.path("ca.pem")]);
    assert_eq!(report["run"]["requests"]["ok"], 3);
    let keys = ["lag_ms", "connected_ms", "secured_ms", "sent_ms", "first_byte_ms", "latency_ms"];
    for line in out.lines() {
        assert!(keys.map(|key| number(&line[key])).is_sorted(), "{line}");
    }
    assert_eq!(named(stages(&report), "tls")["kind"], "network");
}

#[test]
fn secrets_reach_the_server_and_no_output_even_if_it_quotes_them() {
    let server = Server::answering(|request, replier| {
        let status = if request.json()["n"] == 0 { "400 Bad" } else { "401 Unauthorized" };
        let quoted = ["authorization", "x-api-key"].map(|name| request.header(name).unwrap());
        let message = format!("refused {} {quoted:?}", request.head.lines().next().unwrap());
        replier.whole(status, serde_json::json!({"error": {"message": message}}));
    });
    let url = server.at("/x?key=hush-query").replace("//", "//me:hush%2Fword@");
    let more = ["--header", "X-API-Key: hush-header", "--body", r#"{"n":{{n}},"k":"hush-body"}"#];
    let mut outputs = String::new();
    for flags in ["--rate 100 --requests 3", "--rate 100 --requests 3 --json"] {
        let out = Out::new();
        let run = out.run(&url, flags, &more);
        assert_contains(&run.stderr, "http_400: refused POST /x?key=***");
        assert_contains(&run.stderr, "http_401. Check the credentials");
        outputs += &(run.stderr.clone() + &run.text());
        outputs.extend(entries(&out.path).iter().map(|it| std::fs::read_to_string(it).unwrap()));
    }
    let request = &server.requests()[0];
    assert!(request.head.starts_with("POST /x?key=hush-query "));
    assert_eq!(request.header("authorization"), Some("Basic bWU6aHVzaC93b3Jk"));
    assert_eq!(request.header("x-api-key"), Some("hush-header"));

    for (url, header) in [(&*url, "hush-header"), (&*url, "A: hush\r\nB: c"), ("me:hush@x", "A: b")]
    {
        outputs += &Out::new().run(url, FEW, &["--header", header]).error();
    }
    assert!(!outputs.contains("hush") && !outputs.contains("bWU6"), "{outputs}");
}

#[test]
fn the_users_header_wins_and_a_redirect_is_not_followed() {
    let elsewhere = Server::answering(|_, replier| replier.json("{}"));
    let location = format!("307 Moved\r\nlocation: {}", elsewhere.url);
    let server = Server::answering(move |_, replier| replier.whole(&location, ""));
    let more = ["--header", "Host: model.test", "--header", "X-Request-Id: mine"];
    let (report, _) = load_with(&server.at("/x"), FEW, &more);
    assert_eq!(report["run"]["failures"][0]["error"], "http_307");
    assert!(elsewhere.requests().is_empty());
    let head = &server.requests()[0].head;
    for (name, value) in [("host: ", "model.test"), ("x-request-id: ", "mine")] {
        assert_eq!(Vec::from_iter(head.lines().filter_map(|it| it.strip_prefix(name))), [value]);
    }
}
