//! What passes through is what was sent, at once, and only to the upstream.

use std::io::{Read, Write};
use std::sync::{Arc, Barrier, mpsc};

use rustix::process::Signal;
use serde_json::json;

use super::{Proxy, read_until};
use crate::client::{cryptography, get, post};
use crate::load::server::{Replier, Server};
use crate::mock::{Mock, ok};
use crate::support::*;

const CHAT: &str = "POST /v1/chat/completions HTTP/1.1";
const TOKEN: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
const DONE: &str = "data: [DONE]\n\n";

fn begin_stream(replier: &mut Replier) {
    replier.raw(
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
    );
    chunk(replier, TOKEN);
}

fn chunk(replier: &mut Replier, text: &str) {
    replier.raw(&format!("{:x}\r\n{text}\r\n", text.len()));
}

#[test]
fn a_chunk_is_passed_on_before_the_next_exists_and_a_drain_waits_for_the_rest() {
    let gate = Arc::new(Barrier::new(2));
    let opened = gate.clone();
    let server = Server::answering(move |_, replier| {
        begin_stream(replier);
        opened.wait();
        [TOKEN, DONE, ""].iter().for_each(|text| chunk(replier, text));
    });
    let mut proxy = Proxy::start(&server.url, &[]);
    let mut socket = proxy.send(CHAT, "{}");
    read_until(&mut socket, TOKEN);
    proxy.process.signal(Signal::TERM);
    proxy.process.wait_for("for 1 request");
    gate.wait();
    read_until(&mut socket, "\r\n0\r\n\r\n");
    let report = proxy.process.finish().json();
    assert_eq!(report["run"]["requests"]["ok"], 1);
    assert_eq!(items(&proxy.lines()[0]["chunks_ms"]).len(), 2);
    check_schema::<tailsight_report::Proxy>("proxy", &report);
}

#[test]
fn a_client_that_hangs_up_is_hung_up_for_and_logged() {
    let (tell, told) = mpsc::channel();
    let server = Server::answering(move |request, replier| {
        if request.body != b"queued" {
            begin_stream(replier);
        }
        if request.body == b"done" {
            chunk(replier, DONE);
        }
        tell.send("came").unwrap();
        let _ = replier.0.read(&mut [0]);
        tell.send("went").unwrap();
    });
    let mut proxy = Proxy::start(&server.url, &[]);
    for (body, end) in [("queued", ""), ("streaming", TOKEN), ("done", DONE)] {
        let mut socket = proxy.send(CHAT, body);
        assert_eq!(told.recv_timeout(PATIENCE), Ok("came"));
        read_until(&mut socket, end);
        drop(socket);
        assert_eq!(told.recv_timeout(PATIENCE), Ok("went"));
    }
    proxy.stop();
    let errors = Vec::from_iter(proxy.lines().iter().map(|line| line["error"].clone()));
    assert_eq!(errors, [json!("cancelled"), json!("cancelled"), json!(null)]);
}

#[test]
fn a_server_that_breaks_off_is_seen_to_and_one_that_says_nothing_gives_502() {
    let server = Server::answering(|request, replier| {
        if !request.body.is_empty() {
            begin_stream(replier);
        }
        replier.hang_up();
    });
    let mut proxy = Proxy::start(&server.url, &[]);
    let mut reply = String::new();
    let _ = proxy.send(CHAT, "{}").read_to_string(&mut reply);
    assert!(reply.trim_end().ends_with(TOKEN.trim_end()), "{reply}");
    let refusal = get(&proxy.at("/")).unwrap();
    assert_eq!(refusal.status, 502);
    assert_contains(
        refusal.json()["error"]["message"].as_str().unwrap(),
        "tailsight proxy: no reply",
    );
    assert_eq!(proxy.stop()["run"]["failures"], json!([{"error": "closed", "count": 2}]));
}

#[test]
fn only_the_headers_of_the_hop_change_and_nothing_goes_elsewhere() {
    let [server, other] =
        [(); 2].map(|()| Server::answering(|_, it| it.whole("307 Go\r\nx-a: 1", "{}")));
    let mut proxy = Proxy::start(&server.at("/v1"), &[]);
    let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let head = format!(
        "PUT {}?q=%20 HTTP/1.1\r\nhost: {}\r\nconnection: x-hop\r\nx-hop: 1\r\nauthorization: t\r\ntraceparent: {parent}",
        other.at("/a"),
        &other.url["http://".len()..]
    );
    let mut socket = proxy.send(&head, "\0é");
    let reply = read_until(&mut socket, "{}");
    assert!(reply.starts_with("HTTP/1.1 307 Go\r\nx-a: 1\r\n"), "{reply}");
    socket.write_all(b"GET /v1/b HTTP/1.1\r\nhost: page.test\r\n\r\n").unwrap();
    read_until(&mut socket, "{}");
    let tunnel = format!("CONNECT {} HTTP/1.1", &other.url["http://".len()..]);
    assert_contains(&read_until(&mut proxy.send(&tunnel, ""), "\r\n"), "405");

    let [first, second] = &server.requests()[..] else { panic!("not two requests") };
    assert!(first.head.starts_with("PUT /v1/a?q=%20 HTTP/1.1\r\n"), "{}", first.head);
    assert_eq!((&first.body[..], first.header("x-hop")), ("\0é".as_bytes(), None));
    let kept = ["host", "authorization", "traceparent"].map(|name| first.header(name).unwrap());
    assert_eq!(kept, [&server.url["http://".len()..], "t", parent]);
    assert_eq!((second.path(), second.header("host")), ("/v1/b", Some("page.test")));
    assert_eq!((first.connection, other.requests().len()), (second.connection, 0));
    assert_eq!(proxy.stop()["run"]["requests"]["ok"], 2);
    let lines = proxy.lines();
    assert_eq!(lines[0]["trace"], parent[3..35]);
    assert_eq!(lines[1]["id"], second.header("traceparent").unwrap()[3..35]);
}

#[test]
fn an_upgrade_becomes_a_tunnel() {
    let server = Server::answering(|request, replier| {
        assert_eq!(request.header("upgrade"), Some("websocket"));
        replier.raw(
            "HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello",
        );
        std::io::copy(&mut &replier.0, &mut &replier.0).unwrap();
    });
    let mut proxy = Proxy::start(&server.url, &[]);
    let mut socket =
        proxy.send("GET /ws HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket", "");
    assert_contains(&read_until(&mut socket, "hello"), "upgrade: websocket");
    socket.write_all(b"echo").unwrap();
    assert_eq!(read_until(&mut socket, "echo"), "echo");
    drop(socket);
    assert_eq!(proxy.stop()["run"]["requests"]["ok"], 1);
}

#[test]
fn a_client_of_either_version_reaches_a_tls_upstream() {
    let (server, authority) = Mock::with_tls(|request| ok(&request.body));
    let files = Folder::with(&[("ca.pem", authority.as_bytes())]);
    assert_contains(&tailsight(&["proxy", &server.url]).error(), "--ca-file");
    let mut proxy = Proxy::start(&server.url, &["--ca-file", &files.path("ca.pem")]);
    assert_eq!(post(&proxy.at("/"), &[], "one").body, b"one");

    let _ = cryptography().install_default();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge();
    let call = async { client.build()?.post(proxy.at("/")).body("two").send().await?.text().await };
    assert_eq!(tailsight_pipeline::block_on(async { Ok(call.await?) }).unwrap(), "two");
    proxy.stop();
    assert!(proxy.lines().iter().all(|line| line["secured_ms"].is_f64()));
}

#[test]
fn it_starts_before_its_server_but_is_not_its_own() {
    let vacant = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let url = format!("http://{vacant}");
    let out = Folder::with(&[]);
    let own = tailsight(&["proxy", &url, "--listen", &vacant.to_string(), "--out", &out.path("a")]);
    assert_contains(&own.error(), "both the upstream and the proxy's own address");
    let mut proxy = Proxy::start(&url, &[]);
    assert_eq!(get(&proxy.at("/")).unwrap().status, 502);
    assert_contains(&proxy.process.stderr(), "Until it answers");
    assert_eq!(proxy.stop()["run"]["failures"], json!([{"error": "connect", "count": 1}]));
}
