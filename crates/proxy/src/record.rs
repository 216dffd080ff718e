//! What is known of one request, from its first byte to its line in the log.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use hyper::body::Body;
use tailsight_net::reply::Reading;
use tailsight_net::{Exchange, FailureKind, Line, Step, ids};

use crate::Log;
use crate::headers::Caller;
use crate::labels::Label;
use crate::prompt::Prefix;
use crate::relay::Relay;

/// For reading one reply, and all those in flight. A reply that would need more is only timed.
const MAX_HELD_BYTES: usize = 8 << 20;
const MAX_HELD_BY_ALL: usize = 32 << 20;
/// A few large replies must not leave a token's bytes without room.
const ALWAYS_HELD_BYTES: usize = 4 << 10;
/// Less is the proxy's own work between two pieces.
const MIN_HELD_BY_CLIENT: Duration = Duration::from_millis(5);

pub(crate) struct Record {
    id: [u8; 32],
    pub serial: u64,
    caller: Option<Caller>,
    name: Label,
    pub model: Option<Label>,
    /// Its route says too little without it.
    pub is_named_by_model: bool,
    pub prefix: Option<Prefix>,
    pub start: Instant,
    start_ns: u64,
    pub end: Instant,
    pub exchange: Exchange,
    pub failure: Option<FailureKind>,
    pub has_whole_reply: bool,
    /// For how long the reply was not read on, because the client had not taken what came before.
    pub held_by_client: Duration,
    /// Its part of [`Log::held_bytes`].
    pub held_bytes: usize,
    log: Arc<Log>,
}

impl Record {
    pub(crate) fn new(
        log: Arc<Log>,
        (id, serial): ([u8; 32], u64),
        caller: Option<Caller>,
        name: Label,
        start: Instant,
        reading: Reading,
    ) -> Record {
        // The wall clock is read each time, since a laptop's sleep stops the other.
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        log.begun.fetch_add(1, Relaxed);
        Record {
            id,
            serial,
            caller,
            name,
            model: None,
            is_named_by_model: false,
            prefix: None,
            start,
            start_ns: since_epoch.saturating_sub(start.elapsed()).as_nanos() as u64,
            end: start,
            exchange: Exchange::new(reading),
            failure: None,
            has_whole_reply: false,
            held_by_client: Duration::ZERO,
            held_bytes: 0,
            log,
        }
    }

    /// A server may answer before the request has ended, as in a stream that runs both ways.
    pub(crate) fn end_sending(&mut self) {
        self.exchange.end_step(self.exchange.first_byte.unwrap_or_else(Instant::now));
    }

    pub(crate) fn take_body(&mut self, bytes: &[u8], now: Instant) {
        let (reply, all) = (&mut self.exchange.reply, &self.log.held_bytes);
        reply.take_body(bytes, now);
        let grown = reply.held_bytes().saturating_sub(self.held_bytes);
        if grown > 0 {
            self.held_bytes += grown;
            let has_room = all.fetch_add(grown, Relaxed) + grown <= MAX_HELD_BY_ALL;
            if self.held_bytes > if has_room { MAX_HELD_BYTES } else { ALWAYS_HELD_BYTES } {
                reply.give_up();
                all.fetch_sub(std::mem::take(&mut self.held_bytes), Relaxed);
            }
        }
    }

    /// Reads what is left of the reply, and settles `failure`.
    pub(crate) fn conclude(&mut self) {
        let reply = &mut self.exchange.reply;
        let is_complete = self.has_whole_reply || reply.is_over();
        let stated = is_complete.then(|| reply.finish(self.end).err());
        // A redirect is an answer: it is for the client to follow.
        let is_fault = |kind: &FailureKind| !matches!(kind, FailureKind::Http(300..400));
        self.failure = self.failure.or(match stated {
            Some(stated) => stated.map(|it| it.kind).filter(is_fault),
            None => Some(FailureKind::Cancelled),
        });
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let mut line = Line::begin(out, &self.id, self.serial, (self.start, self.start_ns));
        line.instant("latency_ms", Some(self.end));
        match self.model.as_ref().filter(|_| self.is_named_by_model) {
            Some(model) => line.word("name", Some(format!("{} {model}", self.name).as_bytes())),
            None => line.word("name", Some(self.name.as_bytes())),
        }
        line.word("model", self.model.as_ref().map(|model| model.as_bytes()));
        line.word("trace", self.caller.as_ref().map(|ids| &ids[..32]));
        line.word("parent", self.caller.as_ref().map(|ids| &ids[33..]));
        if let Some(prefix) = &self.prefix {
            line.count("prompt_chars", Some(prefix.chars.into()));
            line.count("shared_chars", Some(prefix.shared.into()));
            let like = prefix.like.map(|serial| ids::request_id(self.log.run, serial));
            line.word("shared_with", like.as_ref().map(|id| &id[..]));
            if let Some((part, at)) = prefix.departure {
                line.word("departs_in", Some(part.as_bytes()));
                line.count("departs_at", Some(at.into()));
                line.count("repeated_chars", Some(prefix.repeated.into()));
            }
        }
        let held = Some(self.held_by_client).filter(|held| *held >= MIN_HELD_BY_CLIENT);
        line.instant("held_by_client_ms", held.map(|held| self.start + held));
        line.end(&self.exchange, self.failure);
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self.held_bytes > 0 {
            self.log.held_bytes.fetch_sub(self.held_bytes, Relaxed);
        }
    }
}

/// A record that the request's body may add to, for as long as it has not been logged.
#[derive(Clone)]
pub(crate) struct Shared {
    pub relay: Rc<Relay>,
    record: Rc<RefCell<Option<Record>>>,
}

impl Shared {
    pub(crate) fn with(&self, change: impl FnOnce(&mut Record)) {
        if let Some(record) = &mut *self.record.borrow_mut() {
            change(record);
        }
    }
}

/// It logs the request when it is dropped, so that not even an abandoned one is lost.
pub(crate) struct Watch(Shared);

impl Watch {
    pub(crate) fn new(relay: Rc<Relay>, record: Record) -> Watch {
        Watch(Shared { relay, record: Rc::new(Some(record).into()) })
    }

    pub(crate) fn share(&self) -> Shared {
        self.0.clone()
    }

    pub(crate) fn begin_sending(&self, body: &impl Body) {
        self.with(|record| {
            record.exchange.begin(Step::Send);
            if body.is_end_stream() {
                record.end_sending();
            }
        });
    }
}

impl std::ops::Deref for Watch {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(mut record) = self.0.record.take() {
            record.end = Instant::now();
            record.exchange.end_step(record.exchange.first_byte.unwrap_or(record.end));
            self.0.relay.log.add(record);
        }
    }
}
