//! The tower layer, in a real axum server on loopback.

use std::future::pending;
use std::io;
use std::net::SocketAddr;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::stream::{self, StreamExt};
use http_body_util::{BodyExt, Full};
use tailsight_instrument::tower::HttpLayer;
use tailsight_instrument::{Span, current};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::support::*;

async fn embed(Extension(request): Extension<Span>) -> String {
    current().stage("tokenize").end();
    request.input_tokens(3);
    format!("budget: {}", request.time_left().is_some())
}

fn tokens() -> impl futures_util::Stream<Item = io::Result<&'static str>> {
    stream::iter([10, 1, 30]).then(|pause| async move {
        current().stage("decode").run(sleep(ms(pause))).await;
        Ok("token")
    })
}

async fn grpc_failure() -> Body {
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 13.into())]);
    let body = Body::from_stream(tokens()).with_trailers(async { Some(Ok(status)) });
    Body::new(body)
}

async fn serve(layer: HttpLayer) -> SocketAddr {
    let broken = || tokens().chain(stream::iter([Err(io::Error::other("lost"))]));
    let app = Router::new()
        .route("/v1/users/{id}/embed", get(embed))
        .route("/busy", get(async || StatusCode::SERVICE_UNAVAILABLE))
        .route("/gone", get(async || StatusCode::NOT_FOUND))
        .route("/empty", get(async || StatusCode::NO_CONTENT))
        .route("/full", get(async || Body::new(Full::new(Bytes::from("whole")))))
        .route("/stream", get(async || Body::from_stream(tokens())))
        .route("/sized", get(async || ([("content-length", "15")], Body::from_stream(tokens()))))
        .route("/broken", get(async move || Body::from_stream(broken())))
        .route("/endless", get(async || Body::from_stream(tokens().chain(stream::pending()))))
        .route("/grpc", get(grpc_failure))
        .route("/stuck", get(async || current().stage("queue").run(pending::<()>()).await))
        .layer(layer);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

async fn send(server: SocketAddr, request: &str, headers: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server).await.unwrap();
    let head = format!("{request} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n{headers}\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket
}

async fn fetch(server: SocketAddr, request: &str, headers: &str) -> String {
    let mut reply = String::new();
    send(server, request, headers).await.read_to_string(&mut reply).await.unwrap();
    reply
}

#[tokio::test]
async fn a_request_is_named_joined_and_timed() {
    let probe = Probe::new();
    let server = serve(probe.tracer.http_layer().server_timing(true).budget(PATIENCE)).await;
    let headers = format!("traceparent: {TRACEPARENT}\r\nx-request-id: r-7\r\n");
    let reply = fetch(server, "GET /v1/users/42/embed?key=secret", &headers).await;
    assert!(reply.contains("server-timing: tokenize;dur=") && reply.ends_with("budget: true"));

    let spans = probe.spans();
    let request = spans.one("GET /v1/users/{id}/embed");
    assert_eq!(spans.paths()[1], "GET /v1/users/{id}/embed > tokenize");
    assert_eq!(request.json["traceId"], TRACE_ID);
    assert_eq!(
        serde_json::json!(request.tags),
        serde_json::json!({"http.request.method": "GET", "http.route": "/v1/users/{id}/embed",
            "http.response.status_code": 200, "request.id": "r-7", "gen_ai.usage.input_tokens": 3})
    );
}

#[tokio::test]
async fn server_timing_is_off_unless_asked_for_and_a_route_can_be_given() {
    let probe = Probe::new();
    let prefix = String::from("/users");
    let layer = probe.tracer.http_layer().route(move |_| Some(format!("{prefix}/{{name}}").into()));
    let server = serve(layer).await;
    let reply = fetch(server, "GET /v1/users/ada/embed", "").await;
    assert!(!reply.contains("server-timing") && reply.ends_with("budget: false"));
    assert_eq!(probe.spans().0[0].name, "GET /users/{name}");
}

#[tokio::test]
async fn a_404_keeps_the_name_of_the_route_that_gave_it() {
    let probe = Probe::new();
    let layer = probe.tracer.http_layer();
    let layer = layer.route(|head| (head.uri.path() == "/gone").then(|| head.uri.path().into()));
    let server = serve(layer).await;
    fetch(server, "GET /gone", "").await;
    fetch(server, "GET /wp-admin", "").await;
    assert_eq!(probe.spans().paths(), ["GET /gone", "GET"]);
}

#[tokio::test]
async fn only_what_went_wrong_is_a_failure() {
    let probe = Probe::new();
    let server = serve(probe.tracer.http_layer()).await;
    let cases = [
        ("GET /full", "GET /full", None),
        ("GET /empty", "GET /empty", None),
        ("GET /sized", "GET /sized", None),
        ("HEAD /stream", "HEAD /stream", None),
        ("GET /wp-admin", "GET", None),
        ("GET /busy", "GET /busy", Some("503 Service Unavailable")),
        ("GET /broken", "GET /broken", Some("the reply's body failed")),
        ("GET /grpc", "GET /grpc", Some("gRPC status 13")),
    ];
    for (request, name, error) in cases {
        fetch(server, request, "").await;
        let spans = probe.spans();
        assert_eq!((spans.one(name).error(), spans.one(name).is_cancelled()), (error, false));
        assert_eq!(spans.one(name).tags.contains_key("http.route"), name != "GET");
    }
}

#[tokio::test]
async fn a_stream_lasts_until_its_last_piece() {
    let probe = Probe::new();
    fetch(serve(probe.tracer.http_layer()).await, "GET /stream", "").await;
    let spans = probe.spans();
    let request = spans.one("GET /stream");
    assert_eq!(spans.paths()[1..], ["GET /stream > decode"; 3]);
    let [ttft, stall] =
        ["tailsight.ttft_ms", "tailsight.stall_ms"].map(|key| request.tags[key].as_f64().unwrap());
    assert!(ttft >= 10.0 && stall >= 30.0 && request.duration().as_secs_f64() * 1e3 > ttft + stall);
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_request() {
    let probe = Probe::new();
    let server = serve(probe.tracer.http_layer()).await;
    let stuck = send(server, "GET /stuck", "").await;
    let mut streaming = send(server, "GET /endless", "").await;
    streaming.read_u8().await.unwrap();
    drop((stuck, streaming));
    let both_ended = async {
        while probe.tracer.stats().requests < 2 {
            sleep(ms(5)).await;
        }
    };
    timeout(PATIENCE, both_ended).await.unwrap();
    let spans = probe.spans();
    for name in ["GET /stuck", "queue", "GET /endless"] {
        assert!(spans.one(name).is_cancelled(), "{name}");
    }
}
