//! A stage that is in progress.

use std::borrow::Cow;
use std::ops::Deref;
use std::time::Instant;

use crate::current::Entered;
use crate::task::Running;
use crate::trace::NOWHERE;
use crate::{Kind, Name, Span, Value, keys};

/// A stage in progress. It ends when it is dropped, and fails if a panic drops it.
///
/// To time a queue or a hand-over between threads, send the stage along with the work:
///
/// ```
/// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
/// # let request = tracer.request("POST /embed");
/// let (jobs, inbox) = std::sync::mpsc::channel();
/// jobs.send(("some text", request.stage("queue"))).unwrap();
///
/// // On the worker's thread:
/// let (text, waiting) = inbox.recv().unwrap();
/// let length = waiting.then("forward").time(|| text.len());
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a stage ends when it is dropped"]
pub struct Stage {
    span: Span,
}

impl Stage {
    pub(crate) fn new(span: Span) -> Stage {
        Stage { span }
    }

    /// States what the stage does, where its name does not tell.
    pub fn kind(self, kind: Kind) -> Stage {
        self.tag(keys::STAGE_KIND, Value::constant(kind.name()));
        self
    }

    /// Moves the start, for a stage that began before it could be marked.
    pub fn since(self, start: Instant) -> Stage {
        self.edit(|span| span.start = span.end.map_or(start, |end| start.min(end)));
        self
    }

    /// A handle to this stage.
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    /// Calls `work` with this stage as the [`current`](crate::current()) one, and then ends it.
    pub fn time<T>(self, work: impl FnOnce() -> T) -> T {
        let _entered = Entered::new(&self);
        work()
    }

    /// Awaits `work` with this stage as the [`current`](crate::current()) one, and then ends it.
    ///
    /// If the future is dropped first, the stage is [cancelled](Stage::cancel). Whenever its task
    /// is woken but not polled for half a millisecond, that becomes a stage, `executor wait`.
    ///
    /// ```
    /// # async fn read_features() -> Vec<f32> { Vec::new() }
    /// # async fn handle(request: tailsight_instrument::Request) {
    /// let features = request.call("MGET", "redis").run(read_features()).await;
    /// # }
    /// ```
    pub fn run<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        Running::new(self, work)
    }

    /// Ends this stage and starts the next at the same instant, so that no gap lies between them.
    pub fn then(self, name: impl Into<Cow<'static, str>>) -> Stage {
        self.then_at(name.into(), Instant::now())
    }

    /// Ends the stage. Dropping it does the same.
    pub fn end(self) {}

    /// Ends the stage at a time that was taken earlier.
    pub fn end_at(mut self, end: Instant) {
        self.update(|state| state.close(self.index, end));
        self.span.trace = None;
    }

    /// Ends the stage unfinished, with all that is still open inside it. They are tagged
    /// `tailsight.cancelled`, and Tailsight reads their times as lower bounds.
    pub fn cancel(self) {
        let now = Instant::now();
        self.update(|state| state.cancel(self.index, now));
    }

    pub(crate) fn then_at(mut self, name: Name, at: Instant) -> Stage {
        let next = self.update(|state| state.follow(self.index, name, at));
        self.span.index = next.unwrap_or(NOWHERE);
        self
    }
}

impl Deref for Stage {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.span
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.update(|state| {
            if state.close(self.index, Instant::now()) && std::thread::panicking() {
                state.spans[self.index].error.get_or_insert("panicked".into());
            }
        });
    }
}
