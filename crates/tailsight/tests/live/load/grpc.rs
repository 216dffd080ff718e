//! KServe over gRPC, against a server that knows the messages from their field numbers alone.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use http::{HeaderMap, Request, Response};
use prost::Message;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};

use super::*;
use crate::mock;
use crate::support::*;

#[derive(Message)]
struct Tensor {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    datatype: String,
    #[prost(int64, repeated, tag = "3")]
    shape: Vec<i64>,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, repeated, tag = "4")]
    inputs: Vec<Tensor>,
}

#[derive(Message)]
struct Infer {
    #[prost(string, tag = "1")]
    model: String,
    #[prost(string, tag = "2")]
    version: String,
    #[prost(string, tag = "3")]
    id: String,
    #[prost(message, repeated, tag = "5")]
    inputs: Vec<Tensor>,
    #[prost(bytes = "vec", repeated, tag = "7")]
    contents: Vec<Vec<u8>>,
}

type Calls = Arc<Mutex<Vec<(HeaderMap, Infer)>>>;

/// Its model `full` refuses every call, and `slow` answers none until 150 are in flight. A call with
/// the header `retire` takes 300 ms, and its connection gets a GOAWAY meanwhile.
fn serve(tls: Option<rustls::ServerConfig>) -> (String, Calls) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, calls) = (listener.local_addr().unwrap().to_string(), Calls::default());
    let (log, tls) = (calls.clone(), tls.map(|it| tokio_rustls::TlsAcceptor::from(Arc::new(it))));
    let accept = async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let (log, tls) = (log.clone(), tls.clone());
            socket.set_nodelay(true).unwrap();
            tokio::spawn(async move {
                match tls {
                    Some(tls) => converse(tls.accept(socket).await.ok()?, log).await,
                    None => converse(socket, log).await,
                }
            });
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(accept));
    (address, calls)
}

async fn converse(socket: impl AsyncRead + AsyncWrite + Unpin, log: Calls) -> Option<()> {
    let handshake = h2::server::Builder::new().max_concurrent_streams(100).handshake(socket);
    let mut connection = handshake.await.ok()?;
    loop {
        let (request, replier) = connection.accept().await?.ok()?;
        if request.headers().contains_key("retire") {
            connection.graceful_shutdown();
        }
        tokio::spawn(answer(request, replier, log.clone()));
    }
}

async fn answer(request: Request<h2::RecvStream>, mut replier: SendResponse<Bytes>, log: Calls) {
    let ((head, mut body), mut bytes) = (request.into_parts(), Vec::new());
    while let Some(Ok(data)) = body.data().await {
        body.flow_control().release_capacity(data.len()).unwrap();
        bytes.extend(data);
    }
    assert_eq!(bytes[1..5], (bytes.len() as u32 - 5).to_be_bytes());
    let reply = match head.uri.path().strip_prefix("/inference.GRPCInferenceService/").unwrap() {
        "ServerLive" => Ok(Vec::new()),
        "ModelMetadata" => {
            let shape = vec![-1, 3, 100, 100];
            let inputs = vec![Tensor { name: "image".into(), datatype: "FP32".into(), shape }];
            Ok(Metadata { inputs }.encode_to_vec())
        }
        "ModelInfer" => {
            let call = Infer::decode(&bytes[5..]).unwrap();
            let model = call.model.clone();
            if head.headers.contains_key("retire") {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            log.lock().unwrap().push((head.headers, call));
            while model == "slow" && log.lock().unwrap().len() < 150 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            if model == "full" { Err("14") } else { Ok(vec![0; 100_000]) }
        }
        _ => Err("12"),
    };
    let head = Response::builder().header("content-type", "application/grpc");
    match reply {
        Err(code) => {
            let head = head.header("grpc-status", code).header("grpc-message", "queue%20is%20full");
            replier.send_response(head.body(()).unwrap(), true).unwrap();
        }
        Ok(message) => {
            let mut stream = replier.send_response(head.body(()).unwrap(), false).unwrap();
            let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
            stream.send_data(framed.into(), false).unwrap();
            let status = ("grpc-status".parse().unwrap(), 0.into());
            stream.send_trailers(HeaderMap::from_iter([status])).unwrap();
        }
    }
}

#[test]
fn a_call_larger_than_the_window_arrives_whole_with_its_ids() {
    let (address, calls) = serve(None);
    let url = format!("grpc://{address}/resnet/versions/2");
    let (report, out) = load_with(&url, "--rate 50 --requests 5", &["--header", "Tenant: blue"]);
    assert_eq!(report["run"]["requests"]["ok"], 5);
    assert_eq!(names(&report["diagnosis"]["groups"]), ["ModelInfer resnet"]);
    let (headers, call) = &calls.lock().unwrap()[0];
    assert_eq!((&*call.model, &*call.version), ("resnet", "2"));
    assert_eq!(
        (&call.inputs[0].shape[..], call.contents[0].len()),
        (&[1, 3, 100, 100][..], 120_000)
    );
    let floats = call.contents[0].chunks(4).map(|it| f32::from_le_bytes(it.try_into().unwrap()));
    assert!(floats.into_iter().all(|float| (0.5..1.0).contains(&float)));
    assert!(out.lines().iter().any(|line| line["id"] == call.id));
    assert!(headers["traceparent"].to_str().unwrap().contains(&call.id));
    assert_eq!(headers["tenant"], "blue");
}

#[test]
fn grpc_is_recognised_at_an_http_address_and_its_statuses_are_results() {
    let (address, _) = serve(None);
    let run = Out::new().run(
        &format!("http://{address}"),
        "--rate 50 --requests 4 --model full --json",
        &[],
    );
    assert_contains(&run.stderr, "a request failed: grpc_14: queue is full");
    let report = run.json();
    assert_eq!(report["run"]["protocol"], "kserve-grpc");
    assert_eq!(report["run"]["failures"], json!([{"error": "grpc_14", "count": 4}]));
}

#[test]
fn calls_do_not_queue_behind_the_servers_limit_on_streams_even_over_tls() {
    let (mut config, authority) = mock::certified();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let ((address, _), files) =
        (serve(Some(config)), Folder::with(&[("ca", authority.as_bytes())]));
    let flags = "--concurrency 150 --requests 150 --shape image=1 --timeout 20s";
    let (report, _) =
        load_with(&format!("grpcs://{address}/slow"), flags, &["--ca-file", &files.path("ca")]);
    assert_eq!(report["run"]["requests"]["ok"], 150);
}

#[test]
fn a_connection_that_the_server_retires_costs_no_request() {
    let url = format!("grpc://{}/resnet", serve(None).0);
    let flags = "--rate 5 --arrivals constant --requests 4 --shape image=1 --header retire:yes";
    let (report, _) = load(&url, flags);
    assert_eq!(report["run"]["requests"]["ok"], 4, "{}", report["run"]["failures"]);
}
