//! Bodies that are read as they pass. Each piece goes on at once, and unchanged.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tailsight_net::{FailureKind, grpc};

use crate::prompt::Scanner;
use crate::record::{Shared, Watch};
use crate::upstream::{Lease, failure_of};

type Polled = Poll<Option<Result<Frame<Bytes>, hyper::Error>>>;

/// What is looked for in a request.
pub(crate) enum Reader {
    None,
    Json(Scanner),
    /// The first field of KServe's gRPC requests, with the bytes so far.
    ModelName(Vec<u8>),
}

pub(crate) struct RequestBody {
    body: Incoming,
    reader: Reader,
    shared: Shared,
}

impl RequestBody {
    pub(crate) fn new(body: Incoming, reader: Reader, watch: &Watch) -> RequestBody {
        RequestBody { body, reader, shared: watch.share() }
    }

    fn read(&mut self, bytes: &[u8]) {
        /// With a longer name, its length would take two bytes.
        const MAX_START: usize = grpc::PREFIX_BYTES + 2 + 127;
        let relay = &self.shared.relay;
        match &mut self.reader {
            Reader::None => {}
            Reader::Json(scanner) => scanner.feed(bytes, relay.prefixes.borrow().key()),
            Reader::ModelName(start) => {
                start.extend(bytes.iter().take(MAX_START - start.len()));
                // Not compressed, and then field 1 with its length.
                if let [0, _, _, _, _, 0x0a, len, rest @ ..] = &start[..]
                    && let Some(model) = rest.get(..usize::from(*len))
                {
                    let model = relay.labels.borrow_mut().model(model);
                    self.shared.with(|it| (it.model, it.is_named_by_model) = (model, true));
                    self.reader = Reader::None;
                }
            }
        }
    }

    fn end(&mut self) {
        let (reader, relay) =
            (std::mem::replace(&mut self.reader, Reader::None), &self.shared.relay);
        self.shared.with(|record| {
            record.end_sending();
            if let Reader::Json(scanner) = reader {
                record.model = relay.labels.borrow_mut().model(&scanner.model);
                record.prefix = relay.prefixes.borrow_mut().compare(scanner, record.serial);
            }
        });
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            Some(Ok(frame)) => frame.data_ref().into_iter().for_each(|bytes| self.read(bytes)),
            Some(Err(_)) => self.shared.with(|it| it.failure = Some(FailureKind::Cancelled)),
            None => {}
        }
        if frame.is_none() || self.body.is_end_stream() {
            self.end();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(crate) enum ReplyBody {
    /// The proxy's own answer.
    Own(Option<Bytes>),
    Relayed(Relayed),
}

pub(crate) struct Relayed {
    body: Incoming,
    lease: Option<Lease>,
    watch: Watch,
    has_ended: bool,
    /// hyper asks for the next piece at once, unless the client is behind.
    handed_over: Option<Instant>,
    /// hyper drops what it has not yet written when a body fails, so that waits for a turn.
    error: Option<hyper::Error>,
}

impl ReplyBody {
    pub(crate) fn relayed(body: Incoming, lease: Option<Lease>, watch: Watch) -> ReplyBody {
        let (has_ended, handed_over, error) = (false, None, None);
        ReplyBody::Relayed(Relayed { body, lease, watch, has_ended, handed_over, error })
    }
}

impl Relayed {
    fn poll(&mut self, context: &mut Context) -> Polled {
        if let Some(error) = self.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        if let Some(since) = self.handed_over.take() {
            self.watch.with(|record| record.held_by_client += since.elapsed());
        }
        if let Some(Lease::Http1(connection, _)) = &mut self.lease {
            connection.drive(context);
        }
        let frame = match ready!(Pin::new(&mut self.body).poll_frame(context)) {
            Some(Ok(frame)) => frame,
            Some(Err(error)) => {
                self.watch.with(|record| _ = record.failure.get_or_insert(failure_of(&error).kind));
                self.error = Some(error);
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            None => {
                self.has_ended = true;
                return Poll::Ready(None);
            }
        };
        let now = Instant::now();
        self.watch.with(|record| match (frame.data_ref(), frame.trailers_ref()) {
            (Some(bytes), _) => record.take_body(bytes, now),
            (_, Some(trailers)) if trailers.contains_key("grpc-status") => {
                record.failure = grpc::outcome(trailers).err().map(|it| it.kind);
            }
            _ => {}
        });
        self.has_ended |= frame.is_trailers();
        self.handed_over = Some(now);
        Poll::Ready(Some(Ok(frame)))
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        let is_whole = self.has_ended || self.body.is_end_stream();
        let mut is_reusable = is_whole;
        self.watch.with(|record| {
            record.has_whole_reply = is_whole;
            is_reusable &= !record.exchange.reply.ends_connection();
        });
        if let Some(Lease::Http1(connection, client)) = self.lease.take().filter(|_| is_reusable) {
            client.give_back(connection);
        }
    }
}

impl Body for ReplyBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Polled {
        match self.get_mut() {
            ReplyBody::Own(bytes) => Poll::Ready(bytes.take().map(|it| Ok(Frame::data(it)))),
            ReplyBody::Relayed(relayed) => relayed.poll(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            ReplyBody::Own(bytes) => bytes.is_none(),
            ReplyBody::Relayed(relayed) => relayed.error.is_none() && relayed.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            ReplyBody::Own(bytes) => {
                SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64)
            }
            ReplyBody::Relayed(relayed) => relayed.body.size_hint(),
        }
    }
}
