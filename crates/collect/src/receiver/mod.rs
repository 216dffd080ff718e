//! Receives OTLP over HTTP and gRPC, both on any port.

mod body;
mod connections;
mod export;
mod grpc;
mod http;
mod rejection;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use tokio::net::TcpListener;

pub use self::connections::{Connection, Connections};
pub use self::export::{Export, Receipt, TraceSink};
use self::export::{Receiver, Signal};
use crate::Error;

/// Where exporters send by default: gRPC, then HTTP.
pub const USUAL_ADDRESSES: [&str; 2] = ["127.0.0.1:4317", "127.0.0.1:4318"];

/// OTLP's routes alone, so that a server can put them beside others.
pub fn routes(sink: Arc<dyn TraceSink>) -> Router {
    let signals = [
        (Signal::Traces, "traces", "trace.v1.TraceService"),
        (Signal::Metrics, "metrics", "metrics.v1.MetricsService"),
        (Signal::Logs, "logs", "logs.v1.LogsService"),
    ];
    let mut router = Router::new();
    for (signal, path, service) in signals {
        let over_http = move |State(receiver), request| http::export(receiver, signal, request);
        let over_grpc = move |State(receiver), request| grpc::export(receiver, signal, request);
        router = router
            .route(&format!("/v1/{path}"), post(over_http))
            .route(&format!("/opentelemetry.proto.collector.{service}/Export"), post(over_grpc));
    }
    router.fallback(unknown_path).with_state(Receiver::new(sink))
}

async fn unknown_path(State(receiver): State<Receiver>, request: Request) -> Response {
    if grpc::is_grpc(request.headers()) {
        return grpc::unknown_method();
    }
    http::unknown_path(receiver, request).await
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
        let _ = axum::serve(Connections::new(self.socket), routes).await;
    }
}
