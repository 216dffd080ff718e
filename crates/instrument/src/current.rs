//! The request or stage that a thread is working on.

use std::cell::RefCell;
use std::sync::Arc;

use crate::Span;

thread_local! {
    static ENTERED: RefCell<Vec<Span>> = const { RefCell::new(Vec::new()) };
}

/// The innermost request or stage whose `time` or `run` is calling this code. The tower and
/// `tracing` layers set it too. Outside all of those it is a span that records nothing.
///
/// It does not follow work to another thread or task: take the handle along.
///
/// ```
/// use tailsight_instrument::current;
///
/// fn tokenize(text: &str) -> Vec<&str> {
///     let _stage = current().stage("tokenize");
///     text.split(' ').collect()
/// }
///
/// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
/// tracer.request("embed").time(|| tokenize("a short text"));
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
pub fn current() -> Span {
    ENTERED.try_with(|entered| entered.borrow().last().cloned()).ok().flatten().unwrap_or_default()
}

/// Keeps a span current until it is dropped. It must not be held across an `await`.
pub(crate) struct Entered<'a>(&'a Span);

impl Entered<'_> {
    pub(crate) fn new(span: &Span) -> Entered<'_> {
        enter(span);
        Entered(span)
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        exit(self.0);
    }
}

pub(crate) fn enter(span: &Span) {
    // A thread that is exiting has no current span.
    let _ = ENTERED.try_with(|entered| entered.borrow_mut().push(span.clone()));
}

/// `tracing` lets spans be left in any order.
pub(crate) fn exit(span: &Span) {
    let identity = |span: &Span| (span.trace.as_ref().map(Arc::as_ptr), span.index);
    let _left = ENTERED.try_with(|entered| {
        let mut entered = entered.borrow_mut();
        let at = entered.iter().rposition(|other| identity(other) == identity(span))?;
        Some(entered.remove(at))
    });
}
