//! The handle to a request or a stage.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::trace::{NOWHERE, ROOT, SpanData, State, Trace};
use crate::value::shorten;
use crate::{Stage, Value, keys, server_timing};

/// A handle to a request or to one of its stages.
///
/// [`Request`](crate::Request) and [`Stage`] dereference to it. A clone is cheap, can go to any
/// thread, and does not keep the request or stage from ending. `Span::default()` records nothing,
/// and neither does a handle whose request has been exported.
///
/// ```
/// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
/// let request = tracer.request("POST /score");
/// request.tag("tenant", "acme");
///
/// let span = request.span();
/// std::thread::spawn(move || span.stage("features").cache_hit(true)).join().unwrap();
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Span {
    pub(crate) trace: Option<Arc<Trace>>,
    pub(crate) index: usize,
}

impl Span {
    /// Starts a stage inside this request or stage.
    ///
    /// Like stages are compared by name, so keep ids and other values out of it: tag with those.
    pub fn stage(&self, name: impl Into<Cow<'static, str>>) -> Stage {
        let (name, now) = (name.into(), Instant::now());
        let index = self.update(|state| state.open(self.index, name, now));
        Stage::new(Span { trace: self.trace.clone(), index: index.unwrap_or(NOWHERE) })
    }

    /// Starts a stage that waits for another service, such as `call("MGET", "redis")`.
    pub fn call(&self, name: impl Into<Cow<'static, str>>, peer: &str) -> Stage {
        let stage = self.stage(name);
        stage.edit(|span| {
            span.is_call = true;
            span.tag(keys::PEER.into(), peer.into());
        });
        stage
    }

    /// Sets an attribute. Any tag can explain a tail, and works with `--by` and `--where`.
    pub fn tag(&self, key: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        let (key, value) = (key.into(), value.into());
        self.edit(|span| span.tag(key, value));
    }

    /// Tags the request with the length of its input, in tokens or whatever unit sets its cost.
    pub fn input_tokens(&self, count: usize) {
        self.tag_request(keys::INPUT_TOKENS, count.into());
    }

    /// Tags the request with the number of tokens that it generated.
    pub fn output_tokens(&self, count: usize) {
        self.tag_request(keys::OUTPUT_TOKENS, count.into());
    }

    /// Tags the request with its priority or lane.
    pub fn priority(&self, priority: impl Into<Value>) {
        self.tag_request(keys::PRIORITY, priority.into());
    }

    /// Says whether a cache had the answer. Mark misses as well as hits.
    pub fn cache_hit(&self, is_hit: bool) {
        self.tag(keys::CACHE_HIT, is_hit);
    }

    /// Says how many attempts came before this one: 0 on the first. Give each attempt a stage of
    /// the same name.
    pub fn retry(&self, earlier_attempts: u32) {
        self.tag(keys::RETRY, earlier_attempts);
    }

    /// Says whether a default stood in for the real answer. `tailsight check` can limit the share
    /// of requests with a fallback.
    pub fn fallback(&self, is_used: bool) {
        self.tag(keys::FALLBACK_USED, is_used);
    }

    /// Marks this request or stage as failed. A failed stage does not fail its request.
    pub fn fail(&self, reason: impl fmt::Display) {
        let reason = shorten(reason.to_string().into());
        self.edit(|span| span.error = Some(reason));
    }

    /// Gives the request a deadline, counted from its start.
    pub fn set_budget(&self, budget: Duration) {
        self.update(|state| state.budget = Some(budget));
    }

    /// What is left of the request's budget: zero once it is spent, `None` if it has none. A budget
    /// ends with its request, so work that goes on in the background has none.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
    /// let request = tracer.request("POST /score");
    /// request.set_budget(Duration::from_millis(100));
    /// assert!(request.time_left().unwrap() <= Duration::from_millis(100));
    /// # Ok::<(), tailsight_instrument::Error>(())
    /// ```
    pub fn time_left(&self) -> Option<Duration> {
        self.update(|state| {
            let is_running = state.spans.get(ROOT)?.end.is_none();
            is_running.then_some(state.budget?.saturating_sub(state.start.elapsed()))
        })?
    }

    /// The `traceparent` header that makes another service's spans children of this one. `None`
    /// outside a request.
    pub fn traceparent(&self) -> Option<String> {
        let index = if self.index == NOWHERE { ROOT } else { self.index };
        Some(self.update(|state| state.ids)?.traceparent(index))
    }

    /// The request's top-level stages so far as the value of a `Server-Timing` header, such as
    /// `queue;dur=4.210, forward;dur=9.300, total;dur=13.720`. `None` outside a request.
    pub fn server_timing(&self) -> Option<String> {
        self.update(|state| server_timing::header(&state.spans, Instant::now()))?
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        Some(self.trace.as_ref()?.update(change))
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&mut SpanData)) {
        self.update(|state| state.spans.get_mut(self.index).map(change));
    }

    fn tag_request(&self, key: &'static str, value: Value) {
        self.update(|state| state.spans.get_mut(ROOT).map(|root| root.tag(key.into(), value)));
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Span").field("traceparent", &self.traceparent()).finish()
    }
}
