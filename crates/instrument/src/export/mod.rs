//! The export thread: it takes requests from the buffer, encodes them and sends them on.

#[cfg(feature = "http")]
mod collector;
mod json;
mod lines;
#[cfg(feature = "http")]
mod protobuf;
#[cfg(feature = "http")]
mod reply;
#[cfg(feature = "https")]
mod tls;
mod wire;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[cfg(feature = "http")]
pub(crate) use collector::Collector;
pub(crate) use lines::Lines;
use wire::{Clock, Export};

use crate::buffer::Buffer;
use crate::open_requests::MAX_LINGER;
use crate::trace::Record;
use crate::{Error, Name, Value};

/// The pauses between the attempts at one export. Meanwhile the buffer fills.
const BACK_OFF_MS: [u64; 5] = [250, 500, 1000, 2000, 4000];
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) type OnError = Box<dyn FnMut(&Error) + Send>;

pub(crate) trait Sink: Send {
    fn encode(&self, export: &Export, body: &mut Vec<u8>);
    fn send(&mut self, body: &[u8]) -> Result<(), Failure>;
}

pub(crate) struct Failure {
    pub error: Error,
    /// `None` if another attempt would fail too.
    pub retry_after: Option<Duration>,
    /// `None` if none of the spans arrived.
    pub rejected_spans: Option<usize>,
}

impl Failure {
    fn of_all(error: Error) -> Failure {
        Failure { error, retry_after: None, rejected_spans: None }
    }
}

pub(crate) struct Exporter {
    buffer: Arc<Buffer>,
    sink: Box<dyn Sink>,
    resource: Vec<(Name, Value)>,
    clock: Clock,
    body: Vec<u8>,
    on_error: OnError,
    last_report: Option<Instant>,
    reported_overflow: u64,
}

impl Exporter {
    pub(crate) fn new(
        buffer: Arc<Buffer>,
        sink: Box<dyn Sink>,
        resource: Vec<(Name, Value)>,
        on_error: OnError,
    ) -> Exporter {
        Exporter {
            buffer,
            sink,
            resource,
            clock: Clock::now(),
            body: Vec::new(),
            on_error,
            last_report: None,
            reported_overflow: 0,
        }
    }

    pub(crate) fn spawn(self) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name("tailsight-export".into());
        (thread.spawn(|| self.run()).map(drop))
            .map_err(|error| Error::new(format!("cannot start the export thread: {error}")))
    }

    fn run(mut self) {
        let mut looked = Instant::now();
        while let Some(records) = self.buffer.take() {
            if looked.elapsed() >= MAX_LINGER {
                self.buffer
                    .open
                    .release_ended_before(std::mem::replace(&mut looked, Instant::now()));
            }
            let export = || if records.is_empty() { Ok(()) } else { self.export(&records) };
            // The writer and `on_error` are the user's code, and this thread must outlive them.
            let outcome = catch_unwind(AssertUnwindSafe(export))
                .unwrap_or_else(|_| Err(Failure::of_all(Error::new("the writer panicked"))));
            // Before settling, which lets a process that is ending go.
            self.report(outcome.as_ref().err().map(|failure| &failure.error));
            // Nothing says whose spans were rejected, so each is taken to spoil a request.
            let lost = outcome.err().map_or(0, |it| it.rejected_spans.unwrap_or(usize::MAX));
            self.buffer.settle(records.len(), lost.min(records.len()));
        }
    }

    fn export(&mut self, records: &[Record]) -> Result<(), Failure> {
        self.clock.follow_steps();
        self.body.clear();
        let export = Export { resource: &self.resource, records, clock: self.clock };
        self.sink.encode(&export, &mut self.body);
        let mut pauses = BACK_OFF_MS.into_iter().map(Duration::from_millis);
        loop {
            let Err(failure) = self.sink.send(&self.body) else { return Ok(()) };
            let pause = pauses.next().zip(failure.retry_after).map(|(own, asked)| own.max(asked));
            if !pause.is_some_and(|pause| self.buffer.pause(pause)) {
                return Err(failure);
            }
        }
    }

    fn report(&mut self, failure: Option<&Error>) {
        if self.last_report.is_some_and(|last| last.elapsed() < REPORT_INTERVAL) {
            return;
        }
        let overflowed = self.buffer.overflowed() - self.reported_overflow;
        let error = match failure {
            Some(error) => Error::new(format!("spans were lost: {error}")),
            None if overflowed > 0 => Error::new(format!(
                "{overflowed} requests did not fit into the buffer and were lost. Raise buffer_spans, or sample with keep_one_in"
            )),
            None => return,
        };
        self.reported_overflow += overflowed;
        self.last_report = Some(Instant::now());
        let _ = catch_unwind(AssertUnwindSafe(|| (self.on_error)(&error)));
    }
}
