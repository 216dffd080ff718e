//! Receives OTLP over HTTP and gRPC, both on any port.

mod body;
mod export;
mod grpc;
mod http;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use tailsight_formats::OtlpEncoding;
use tailsight_model::Recording;
use tokio::net::TcpListener;

use self::export::{Intake, Signal};
use crate::Error;

/// Where exporters send by default: gRPC, then HTTP.
pub const USUAL_ADDRESSES: [&str; 2] = ["127.0.0.1:4317", "127.0.0.1:4318"];

/// One request's spans, decompressed and checked.
pub struct Export<'a> {
    pub encoding: OtlpEncoding,
    pub body: &'a [u8],
    /// The body as the readers take it, before any dialect.
    pub read: &'a Recording,
}

/// Says in the end whether the spans were kept.
pub type Receipt = Pin<Box<dyn Future<Output = bool> + Send>>;

pub trait TraceSink: Send + Sync + 'static {
    /// Keeps the spans, and may block. The sender is answered only after the receipt, and is asked
    /// to try again if that says `false`.
    fn keep(&self, export: &Export) -> Receipt;
    /// Hears why something that was sent is not kept. There are only a few of `kind`.
    fn turned_away(&self, kind: &'static str, reason: &str);
}

/// OTLP's routes alone, so that a server can put them beside others.
pub fn routes(sink: Arc<dyn TraceSink>) -> Router {
    let signals = [
        (Signal::Traces, "traces", "trace.v1.TraceService"),
        (Signal::Metrics, "metrics", "metrics.v1.MetricsService"),
        (Signal::Logs, "logs", "logs.v1.LogsService"),
    ];
    let mut router = Router::new();
    for (signal, path, service) in signals {
        let over_http = move |State(intake), request| http::export(intake, signal, request);
        let over_grpc = move |State(intake), request| grpc::export(intake, signal, request);
        router = router
            .route(&format!("/v1/{path}"), post(over_http))
            .route(&format!("/opentelemetry.proto.collector.{service}/Export"), post(over_grpc));
    }
    router.fallback(unknown_path).with_state(Intake::new(sink))
}

async fn unknown_path(State(intake): State<Intake>, request: Request) -> Response {
    if grpc::is_grpc(request.headers()) {
        return grpc::unknown_method();
    }
    http::unknown_path(intake, request).await
}

pub struct Listener {
    pub socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: &str) -> Result<Listener, Error> {
        let failed = |cause| Error::Listen { address: address.to_owned(), cause };
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Listener { address: socket.local_addr().map_err(failed)?, socket })
    }

    /// Serves until the future is dropped.
    pub async fn serve(self, routes: Router) {
        // axum waits and tries again when accepting fails, so there is no error to handle.
        let _ = axum::serve(self.socket, routes).await;
    }
}
