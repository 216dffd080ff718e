//! Unary gRPC calls over HTTP/2.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use h2::SendStream;
use h2::client::SendRequest;
use http::{HeaderMap, HeaderValue, Request, header};
use percent_encoding::percent_decode;
use tokio::sync::OnceCell;

use crate::address::{Address, MODEL_EXAMPLE};
use crate::connector::Connector;
use crate::exchange::{Exchange, Step};
use crate::failure::{Failure, FailureKind};
use crate::{Error, USER_AGENT};

/// The least that servers usually allow. Calls beyond their limit would queue in the client.
const CALLS_PER_CONNECTION: usize = 100;
/// HTTP/2's own 64 KiB would make a large reply wait for the client.
const WINDOW_BYTES: u32 = 64 << 20;
/// A flag for compression, and the message's length.
pub const PREFIX_BYTES: usize = 5;

/// The connections of one thread.
pub struct Channels {
    connector: Connector,
    /// Each call holds its channel, so the count of references is the count of calls.
    open: RefCell<Vec<Rc<Channel>>>,
}

#[derive(Default)]
struct Channel {
    sender: OnceCell<Result<SendRequest<Bytes>, Failure>>,
    has_ended: Arc<AtomicBool>,
}

impl Channel {
    /// After a GOAWAY it lives on for its calls, but refuses new ones.
    fn takes_calls(&self) -> bool {
        let refuses = |sender: &SendRequest<Bytes>| {
            let readiness = sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
            matches!(readiness, Poll::Ready(Err(_)))
        };
        !self.has_ended.load(Ordering::Relaxed)
            && !matches!(self.sender.get(), Some(Ok(sender)) if refuses(sender))
    }
}

impl Channels {
    pub fn new(connector: &Connector) -> Channels {
        Channels { connector: connector.for_grpc(), open: RefCell::default() }
    }

    /// Returns the time at which the reply ended.
    pub async fn call(
        &self,
        head: Request<()>,
        message: Bytes,
        exchange: &mut Exchange,
    ) -> Result<Instant, Failure> {
        let channel = self.choose();
        if !channel.sender.initialized() {
            // A call that finds another one connecting waits as long.
            exchange.begin(Step::Connect);
        }
        let sender =
            channel.sender.get_or_init(|| Box::pin(self.connect(&channel, exchange))).await;
        exchange.end_step(Instant::now());
        let outcome = match sender.clone() {
            Ok(sender) => converse(sender, head, message, exchange).await,
            Err(failure) => {
                channel.has_ended.store(true, Ordering::Relaxed);
                return Err(failure);
            }
        };
        outcome.unwrap_or_else(|error| {
            channel.has_ended.fetch_or(!error.is_reset(), Ordering::Relaxed);
            let is_closed = error.is_io() || error.is_remote();
            Err(if is_closed { FailureKind::Closed } else { FailureKind::BadReply }.because(error))
        })
    }

    fn choose(&self) -> Rc<Channel> {
        let mut open = self.open.borrow_mut();
        open.retain(|channel| channel.takes_calls());
        let with_room = open.iter().find(|it| Rc::strong_count(it) <= CALLS_PER_CONNECTION);
        with_room.cloned().unwrap_or_else(|| {
            let channel = Rc::<Channel>::default();
            open.push(channel.clone());
            channel
        })
    }

    async fn connect(
        &self,
        channel: &Channel,
        exchange: &mut Exchange,
    ) -> Result<SendRequest<Bytes>, Failure> {
        let stream = self.connector.connect(exchange).await?;
        let handshake = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(stream);
        let (sender, connection) =
            handshake.await.map_err(|error| FailureKind::Connect.because(error))?;
        let has_ended = channel.has_ended.clone();
        tokio::spawn(async move {
            // Each call on it gets the error too.
            let _ = connection.await;
            has_ended.store(true, Ordering::Relaxed);
        });
        Ok(sender)
    }
}

async fn converse(
    sender: SendRequest<Bytes>,
    head: Request<()>,
    message: Bytes,
    exchange: &mut Exchange,
) -> Result<Result<Instant, Failure>, h2::Error> {
    exchange.begin(Step::Send);
    let (response, mut stream) = sender.ready().await?.send_request(head, false)?;
    // A server that refuses the message half way says why in its response.
    let _ = send(&mut stream, message).await;
    exchange.end_step(Instant::now());
    let (head, mut body) = response.await?.into_parts();
    exchange.first_byte = Some(Instant::now());
    if head.status != 200 {
        return Ok(Err(FailureKind::Http(head.status.as_u16()).because("in place of gRPC")));
    }
    if head.headers.contains_key("grpc-status") {
        return Ok(outcome(&head.headers));
    }
    while let Some(data) = body.data().await.transpose()? {
        exchange.reply.take_body(&data, Instant::now());
        body.flow_control().release_capacity(data.len())?;
    }
    Ok(outcome(&body.trailers().await?.unwrap_or_default()))
}

/// As fast as the server's window allows, so that the step shows a server that is slow to read.
async fn send(stream: &mut SendStream<Bytes>, mut rest: Bytes) -> Result<(), h2::Error> {
    stream.reserve_capacity(rest.len());
    while !rest.is_empty() {
        let room = match stream.capacity() {
            0 => poll_fn(|context| stream.poll_capacity(context)).await,
            room => Some(Ok(room)),
        };
        let Some(room) = room.transpose()? else { break };
        let part = rest.split_to(room.min(rest.len()));
        stream.send_data(part, rest.is_empty())?;
    }
    Ok(())
}

/// Of a call, by its trailers.
pub fn outcome(headers: &HeaderMap) -> Result<Instant, Failure> {
    let message = headers.get("grpc-message").map_or(&[][..], HeaderValue::as_bytes);
    match headers.get("grpc-status").and_then(|status| status.to_str().ok()?.parse().ok()) {
        Some(0) => Ok(Instant::now()),
        Some(code) => {
            Err(FailureKind::Grpc(code).because(percent_decode(message).decode_utf8_lossy()))
        }
        None => Err(FailureKind::BadReply.because("it has no gRPC status")),
    }
}

/// The head of every call of one method, which is named `SERVICE/METHOD`.
pub fn head(address: &Address, method: &str) -> Result<Request<()>, Error> {
    let mut headers = address.headers().clone();
    let host = headers.remove(header::HOST);
    let authority =
        host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or(address.authority());
    let scheme = if address.has_tls() { "https" } else { "http" };
    let mut head = Request::post(format!("{scheme}://{authority}/{method}"))
        .body(())
        .map_err(|error| Error::BadUrl { reason: error.to_string(), example: MODEL_EXAMPLE })?;
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
    *head.headers_mut() = headers;
    Ok(head)
}

pub fn frame(message: &impl prost::Message) -> Vec<u8> {
    let len = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + len);
    bytes.push(0);
    bytes.extend((len as u32).to_be_bytes());
    message.encode(&mut bytes).expect("a vector has room for any message");
    bytes
}
