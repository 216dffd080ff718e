//! Passes one request on, and its reply back.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tailsight_net::reply::Reading;
use tailsight_net::{Failure, FailureKind, grpc, ids};

use crate::bodies::{Reader, ReplyBody, RequestBody};
use crate::headers::{self, Destination};
use crate::labels::Labels;
use crate::prompt::{Prefixes, Scanner};
use crate::record::{Record, Watch};
use crate::upstream::{Client, Connections, Lease};
use crate::{Log, Upstream};

pub(crate) struct Relay {
    pub connections: Connections,
    pub labels: RefCell<Labels>,
    pub prefixes: RefCell<Prefixes>,
    pub log: Arc<Log>,
    destination: Destination,
    serial: Cell<u64>,
}

impl Relay {
    pub(crate) fn new(upstream: Upstream, log: Arc<Log>) -> Relay {
        Relay {
            destination: Destination::of(&upstream.address),
            connections: Connections::new(upstream),
            labels: RefCell::default(),
            prefixes: Prefixes::new(RandomState::new().hash_one(0)).into(),
            log,
            serial: Cell::new(0),
        }
    }

    /// hyper drops this future, or later the reply's body, when the client hangs up. That ends the
    /// call to the upstream, and logs the request.
    pub(crate) async fn pass_on(
        self: Rc<Self>,
        request: Request<Incoming>,
        client: Rc<Client>,
    ) -> Result<Response<ReplyBody>, Infallible> {
        let (start, (mut head, body)) = (Instant::now(), request.into_parts());
        if head.method == Method::CONNECT {
            let why = "this proxy has one upstream. Give its address as the client's base URL";
            return Ok(refusal(StatusCode::METHOD_NOT_ALLOWED, why, false));
        }
        let media = head.headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        let is_grpc = media == b"application/grpc" || media.starts_with(b"application/grpc+");
        let is_http2 = self.connections.address.is_grpc()
            || (head.version == Version::HTTP_2
                && (is_grpc || Box::pin(self.connections.speaks_http2()).await));
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let upgrade = upgrade.filter(|_| headers::asks_to_upgrade(&head.headers));
        headers::end_hop(&mut head.headers, upgrade.is_some());
        if self.destination.address(&mut head, is_http2).is_err() {
            return Ok(refusal(StatusCode::BAD_REQUEST, "the URL cannot be passed on", is_grpc));
        }
        let (watch, reader) = self.begin(&mut head, is_grpc, start);
        let request = Request::from_parts(head, RequestBody::new(body, reader, &watch));
        let answer = match is_http2 {
            true => Box::pin(self.connections.send_http2(request, &watch)).await,
            false => self.connections.send_http1(request, &client, &watch).await,
        };
        let (mut response, lease) = match answer {
            Ok(answer) => answer,
            Err(failure) => return Ok(self.fail(watch, failure, is_grpc)),
        };
        let (status, now) = (response.status(), Instant::now());
        watch.with(|record| {
            record.exchange.first_byte = Some(now);
            let pairs = response.headers().iter().map(|it| (it.0.as_str(), it.1.as_bytes()));
            record.exchange.reply.take_head(status.as_u16(), pairs);
            if is_grpc && response.headers().contains_key("grpc-status") {
                record.failure = grpc::outcome(response.headers()).err().map(|it| it.kind);
            }
        });
        let upgrade = upgrade.filter(|_| status == StatusCode::SWITCHING_PROTOCOLS);
        headers::end_hop(response.headers_mut(), upgrade.is_some());
        // An upstream that speaks HTTP/1.0 must not end the client's connection.
        *response.version_mut() = Version::HTTP_11;
        let lease = match upgrade {
            None => Some(lease),
            Some(upgrade) => {
                let upgraded = hyper::upgrade::on(&mut response);
                tokio::task::spawn_local(tunnel(upgrade, upgraded, lease));
                None
            }
        };
        Ok(response.map(|body| ReplyBody::relayed(body, lease, watch)))
    }

    fn begin(self: &Rc<Self>, head: &mut Parts, is_grpc: bool, start: Instant) -> (Watch, Reader) {
        let (path, serial) = (head.uri.path(), self.serial.replace(self.serial.get() + 1));
        let ends_in = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
        let reading = match () {
            _ if is_grpc || ends_in(&["/infer"]) => Reading::Tensors,
            _ if head.method != Method::POST => Reading::Anything,
            // Any service may have a `/generate` or an `/api/chat`, with replies of its own kind.
            _ if ends_in(&["/completions", "/v1/responses", "/v1/embeddings"]) => Reading::Tokens,
            _ => Reading::Anything,
        };
        let reader = match reading {
            _ if is_grpc && ends_in(&["/ModelInfer", "/ModelStreamInfer"]) => {
                Reader::ModelName(Vec::new())
            }
            Reading::Tensors => Reader::None,
            // An encoder has no prefix cache.
            _ => Reader::Json(Scanner::new(!path.contains("/embed"))),
        };
        let name = self.labels.borrow_mut().route((!is_grpc).then_some(&head.method), path);
        let id = ids::request_id(self.log.run, serial);
        let caller = headers::continue_trace(&mut head.headers, &id);
        let record = Record::new(self.log.clone(), (id, serial), caller, name, start, reading);
        (Watch::new(self.clone(), record), reader)
    }

    fn fail(&self, watch: Watch, failure: Failure, is_grpc: bool) -> Response<ReplyBody> {
        let address = &self.connections.address;
        let why = format!("no reply from {} ({})", address.name_of(""), failure.describe(address));
        if failure.kind != FailureKind::Cancelled {
            self.log.complain(failure.kind.to_string(), &why);
        }
        watch.with(|record| record.failure = Some(failure.kind));
        refusal(StatusCode::BAD_GATEWAY, &why, is_grpc)
    }
}

/// In the shape that OpenAI's clients show.
fn refusal(status: StatusCode, why: &str, is_grpc: bool) -> Response<ReplyBody> {
    const UNAVAILABLE: &str = "14";
    let message = format!("{}: {why}", tailsight_report::recording_help::PROXY_COMMAND);
    let (response, body) = match is_grpc {
        true => {
            let escaped =
                percent_encoding::utf8_percent_encode(&message, percent_encoding::CONTROLS);
            let response = Response::builder()
                .header(header::CONTENT_TYPE, "application/grpc")
                .header("grpc-status", UNAVAILABLE)
                .header("grpc-message", escaped.to_string());
            (response, None)
        }
        false => {
            let body = serde_json::json!({"error": {"message": message, "type": "proxy_error"}});
            let response =
                Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
            (response, Some(body.to_string().into()))
        }
    };
    response.body(ReplyBody::Own(body)).expect("these headers are ASCII")
}

/// Only the handshake is logged. The tunnel keeps its client's place, so a drain waits for it.
async fn tunnel(client: OnUpgrade, server: OnUpgrade, lease: Lease) {
    let Lease::Http1(connection, _place) = lease else { return };
    if let Some(driver) = connection.driver {
        driver.await;
    }
    if let (Ok(client), Ok(server)) = (client.await, server.await) {
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}
