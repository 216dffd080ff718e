//! HTTP/1.1, with a connection for each request in flight.
//!
//! The calls are made on the socket itself, because the load generator's processor time delays the
//! tokens that it stamps. With 32 connections on loopback, hyper 1.13 took 107 µs for a stream of
//! 128 events where this takes 58, or 211 against 151 with a write for each event. For whole
//! replies the two were within the noise of each other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::USER_AGENT;
use crate::address::Address;
use crate::connector::{Connector, Io};
use crate::exchange::{Exchange, Step};
use crate::failure::{Failure, FailureKind};
use crate::response::ResponseParser;

/// Many servers close a connection that has idled for 5 s. A request that crossed that would fail.
const MAX_IDLE: Duration = Duration::from_secs(4);
const READ_BYTES: usize = 64 << 10;

/// The connections of one thread.
pub struct Pool {
    connector: Connector,
    /// Each with the time of its last use, the latest last.
    idle: RefCell<VecDeque<(Box<dyn Io>, Instant)>>,
    /// One for all, so that an open connection costs little.
    buffer: RefCell<Vec<u8>>,
}

impl Pool {
    pub fn new(connector: Connector) -> Pool {
        Pool { connector, idle: RefCell::default(), buffer: RefCell::new(vec![0; READ_BYTES]) }
    }

    /// Returns the time at which the last byte came.
    pub async fn call(
        &self,
        request: Vec<u8>,
        exchange: &mut Exchange,
    ) -> Result<Instant, Failure> {
        let mut stream = match self.take_idle() {
            Some(stream) => stream,
            // Boxed, since a handshake's state would make every request's task large.
            None => Box::pin(self.connector.connect(exchange)).await?,
        };
        // A server may refuse a request and hang up before it has read it all.
        let was_sent = send(&mut stream, &request, exchange).await.is_ok();
        let mut response = ResponseParser::new(request.starts_with(b"HEAD "));
        // A backlog of large requests would otherwise fill the memory.
        drop(request);
        let ended =
            poll_fn(|context| self.receive(&mut stream, &mut response, exchange, context)).await?;
        if was_sent && response.keeps_alive && !exchange.reply.ends_connection() {
            self.idle.borrow_mut().push_back((stream, ended));
        }
        Ok(ended)
    }

    /// The latest is taken, so that no more stay open than the load needs.
    fn take_idle(&self) -> Option<Box<dyn Io>> {
        let mut idle = self.idle.borrow_mut();
        while idle.front().is_some_and(|(_, since)| since.elapsed() > MAX_IDLE) {
            idle.pop_front();
        }
        let mut context = Context::from_waker(Waker::noop());
        loop {
            let (mut stream, _) = idle.pop_back()?;
            // All that an idle connection can bring is its end.
            let unasked =
                Pin::new(&mut stream).poll_read(&mut context, &mut ReadBuf::new(&mut [0]));
            if unasked.is_pending() {
                return Some(stream);
            }
        }
    }

    fn receive(
        &self,
        stream: &mut Box<dyn Io>,
        response: &mut ResponseParser,
        exchange: &mut Exchange,
        context: &mut Context,
    ) -> Poll<Result<Instant, Failure>> {
        let mut buffer = self.buffer.borrow_mut();
        loop {
            let mut read = ReadBuf::new(&mut buffer);
            let outcome = ready!(Pin::new(&mut *stream).poll_read(context, &mut read));
            let now = Instant::now();
            match outcome {
                // rustls says this of a peer that closes without a goodbye, as many do.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    return Poll::Ready(Err(FailureKind::Closed.because(error)));
                }
                _ if read.filled().is_empty() => return Poll::Ready(response.end().map(|()| now)),
                _ => exchange.first_byte.get_or_insert(now),
            };
            if response.feed(read.filled(), now, &mut exchange.reply)? {
                return Poll::Ready(Ok(now));
            }
        }
    }
}

/// The step ends as its last write begins: a server on this machine may run, and even answer,
/// before that write returns.
async fn send(
    stream: &mut Box<dyn Io>,
    mut rest: &[u8],
    exchange: &mut Exchange,
) -> io::Result<()> {
    exchange.begin(Step::Send);
    let mut last_write = Instant::now();
    let written = poll_fn(|context| {
        while !rest.is_empty() {
            last_write = Instant::now();
            match ready!(Pin::new(&mut *stream).poll_write(context, rest))? {
                0 => return Poll::Ready(Err(io::Error::from(io::ErrorKind::WriteZero))),
                len => rest = &rest[len..],
            }
        }
        Poll::Ready(Ok(()))
    })
    .await;
    exchange.end_step(last_write);
    written.and(stream.flush().await)
}

/// A request's first line and the headers that never change. The user's win over `defaults`.
pub fn head(address: &Address, method: &str, path: &str, defaults: &[(&str, &str)]) -> Vec<u8> {
    let usual = [
        ("host", address.authority()),
        ("user-agent", USER_AGENT),
        ("accept", "*/*"),
        // Without it a server may compress, and its tokens could not be read.
        ("accept-encoding", "identity"),
    ];
    let ours =
        usual.iter().chain(defaults).filter(|(name, _)| !address.headers().contains_key(*name));
    let theirs = address.headers().iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let mut head = format!("{method} {path}{} HTTP/1.1\r\n", address.query()).into_bytes();
    for (name, value) in ours.map(|(name, value)| (*name, value.as_bytes())).chain(theirs) {
        add_header(&mut head, name, value);
    }
    head
}

pub fn add_header(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|part| head.extend_from_slice(part));
}

/// Ends the head.
pub fn add_body(head: &mut Vec<u8>, body: &[u8]) {
    if !body.is_empty() || !(head.starts_with(b"GET ") || head.starts_with(b"HEAD ")) {
        add_header(head, "content-length", itoa::Buffer::new().format(body.len()).as_bytes());
    }
    head.extend_from_slice(b"\r\n");
    head.extend_from_slice(body);
}
