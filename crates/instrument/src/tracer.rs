//! The source of requests, and the owner of the export thread.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::buffer::Buffer;
use crate::trace::{ROOT, Trace};
use crate::{Builder, Request, Span, Stage, Stats};

/// How long a dead collector can hold up the end of a process.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Starts requests and exports them. Make one for the process; clones are cheap and share it.
///
/// Dropping the last clone cancels the requests that are still running, exports what is pending, and
/// waits up to two seconds for that. Where it is never dropped (a `static`, a global `tracing`
/// subscriber, `process::exit`), call [`Tracer::shutdown`] before the process ends.
#[derive(Clone)]
pub struct Tracer(Arc<Owner>);

/// Requests hold the buffer and not this, so that none of them is left to wait for the export.
struct Owner(Arc<Buffer>);

impl Tracer {
    /// Begins to set up a tracer. An empty name leaves it to `OTEL_SERVICE_NAME`.
    pub fn builder(service: impl Into<String>) -> Builder {
        Builder::new(service.into())
    }

    pub(crate) fn new(buffer: Arc<Buffer>) -> Tracer {
        Tracer(Arc::new(Owner(buffer)))
    }

    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.0.0
    }

    /// Starts a request. Requests of one name are analysed and sampled together, so name the
    /// endpoint, such as `POST /embed`, and keep ids out of it.
    pub fn request(&self, name: impl Into<Cow<'static, str>>) -> Request {
        let trace = Trace::new(self.buffer().clone(), name.into());
        Request(Stage::new(Span { trace: Some(trace), index: ROOT }))
    }

    /// Exports the finished requests now, and blocks the thread for at most `timeout`. Returns
    /// whether all that were pending have arrived.
    pub fn flush(&self, timeout: Duration) -> bool {
        self.buffer().flush(timeout)
    }

    /// For the end of the process: records the requests that are still running as cancelled, and
    /// then does what [`Tracer::flush`] does.
    pub fn shutdown(&self, timeout: Duration) -> bool {
        self.buffer().open.cancel_all();
        self.flush(timeout)
    }

    /// The counts so far, for your own metrics.
    ///
    /// ```
    /// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
    /// tracer.request("embed").end();
    /// assert!(tracer.flush(std::time::Duration::from_secs(30)));
    /// assert_eq!((tracer.stats().exported, tracer.stats().dropped), (1, 0));
    /// # Ok::<(), tailsight_instrument::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.buffer().stats()
    }
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracer").field(&self.stats()).finish()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.open.cancel_all();
        self.0.close();
        self.0.flush(CLOSING_TIME);
    }
}
