//! A request that is in progress.

use std::ops::Deref;
use std::time::Instant;

use crate::{Span, Stage};

/// A request in progress. It ends when it is dropped, and fails if a panic drops it.
///
/// It is exported once it and all its stages have ended. In async code use [`Request::run`], which
/// also sees when the request is cancelled.
#[derive(Debug)]
#[must_use = "a request ends when it is dropped"]
pub struct Request(pub(crate) Stage);

impl Request {
    /// Joins the caller's trace, given its W3C `traceparent` header. A malformed one is ignored.
    ///
    /// ```
    /// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
    /// let header = "00-5b8efff798038103d269b633813fc60c-eee19b7ec3c1b174-01";
    /// let request = tracer.request("score").child_of(header);
    /// assert!(request.traceparent().unwrap().contains("5b8efff798038103d269b633813fc60c"));
    /// # Ok::<(), tailsight_instrument::Error>(())
    /// ```
    pub fn child_of(self, traceparent: &str) -> Request {
        self.update(|state| state.ids = state.ids.under(traceparent).unwrap_or(state.ids));
        self
    }

    /// Moves the start, for a request that arrived before it could be marked.
    pub fn since(self, start: Instant) -> Request {
        self.update(|state| state.start = start);
        Request(self.0.since(start))
    }

    /// A handle to this request.
    pub fn span(&self) -> Span {
        self.0.span()
    }

    /// Calls `work` with this request as the [`current`](crate::current()) one, and then ends it.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        self.0.time(work)
    }

    /// Awaits `work` with this request as the [`current`](crate::current()) one, and then ends it.
    /// See [`Stage::run`].
    ///
    /// ```
    /// # async fn consume(tracer: tailsight_instrument::Tracer) {
    /// use tailsight_instrument::current;
    ///
    /// let handle = async { current().stage("parse").time(|| "17".parse::<u32>()) };
    /// let parsed = tracer.request("consume").run(handle).await;
    /// # }
    /// ```
    pub fn run<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        self.0.run(work)
    }

    /// Ends the request. Dropping it does the same.
    pub fn end(self) {}

    /// Ends the request at a time that was taken earlier.
    pub fn end_at(self, end: Instant) {
        self.0.end_at(end);
    }

    /// Ends the request unfinished, as a failure. See [`Stage::cancel`].
    pub fn cancel(self) {
        self.0.cancel();
    }
}

impl Deref for Request {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.0
    }
}
