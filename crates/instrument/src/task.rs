//! A stage around a future: it sees cancellation, and the time from a wake-up to the next poll.
//!
//! Only the outermost such stage of a task watches the wake-ups. An inner future that is woken and
//! not polled may be held up by its own task, which is no fault of the executor's.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use crate::current::Entered;
use crate::trace::State;
use crate::{Span, Stage, lock};

pub(crate) const EXECUTOR_WAIT: &str = "executor wait";
/// Waking an idle thread takes up to about this long.
const MIN_WAIT: Duration = Duration::from_micros(500);

thread_local! {
    static IS_WATCHED: Cell<bool> = const { Cell::new(false) };
}

pin_project_lite::pin_project! {
    pub(crate) struct Running<F> {
        // Dropped first, so that stages held by the future are cancelled before they end.
        unfinished: Unfinished,
        #[pin]
        work: F,
    }
}

impl<F> Running<F> {
    pub(crate) fn new(stage: Stage, work: F) -> Running<F> {
        Running { unfinished: Unfinished::new(stage), work }
    }
}

impl<F: Future> Future for Running<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let output = ready!(this.unfinished.poll(cx, |cx| this.work.poll(cx)));
        drop(this.unfinished.take());
        Poll::Ready(output)
    }
}

/// A stage that is cancelled if this is dropped before [`Unfinished::take`].
#[derive(Debug)]
pub(crate) struct Unfinished {
    stage: Option<Stage>,
    alarm: Option<Arc<Alarm>>,
    /// Still set on drop if the work panicked.
    is_inside: bool,
    has_yielded: bool,
}

impl Unfinished {
    pub(crate) fn new(stage: Stage) -> Unfinished {
        Unfinished { stage: Some(stage), alarm: None, is_inside: false, has_yielded: false }
    }

    pub(crate) fn take(&mut self) -> Option<Stage> {
        self.stage.take()
    }

    /// Calls `work` with the stage as the current one.
    pub(crate) fn enter<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _entered = self.stage.as_deref().map(Entered::new);
        self.is_inside = true;
        let result = work();
        self.is_inside = false;
        result
    }

    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let result = self.watch(cx, poll);
        if result.is_pending() && !std::mem::replace(&mut self.has_yielded, true) {
            self.stage.iter().for_each(|stage| stage.edit(|span| span.is_polled = true));
        }
        result
    }

    fn watch<T>(&mut self, cx: &mut Context<'_>, poll: impl FnOnce(&mut Context<'_>) -> T) -> T {
        if IS_WATCHED.get() || self.stage.as_ref().is_none_or(|stage| stage.trace.is_none()) {
            return self.enter(|| poll(cx));
        }
        let _watching = Watching::begin();
        let alarm = self.alarm.get_or_insert_with(|| Arc::new(Alarm::new(cx.waker()))).clone();
        let woken = alarm.reset(cx.waker());
        let wait = woken.map(|woken| (woken, Instant::now()));
        let result = self.enter(|| poll(&mut Context::from_waker(&Waker::from(alarm.clone()))));
        alarm.leave_poll();
        if let (Some(stage), Some((woken, polled))) = (&self.stage, wait)
            && polled - woken >= MIN_WAIT
        {
            record_wait(stage, woken, polled);
        }
        result
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        match self.stage.take() {
            Some(stage) if self.is_inside => stage.fail("panicked"),
            Some(stage) => stage.cancel(),
            None => {}
        }
    }
}

struct Watching;

impl Watching {
    fn begin() -> Watching {
        IS_WATCHED.set(true);
        Watching
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        IS_WATCHED.set(false);
    }
}

/// Passes wake-ups on to the task, and notes the first since the last poll.
#[derive(Debug)]
struct Alarm(Mutex<(Waker, Option<Instant>)>);

impl Alarm {
    fn new(task: &Waker) -> Alarm {
        Alarm(Mutex::new((task.clone(), None)))
    }

    fn reset(&self, task: &Waker) -> Option<Instant> {
        let (waker, woken) = &mut *lock(&self.0);
        waker.clone_from(task);
        woken.take()
    }

    /// A task that was woken while it ran only begins to wait now.
    fn leave_poll(&self) {
        if let Some(woken) = &mut lock(&self.0).1 {
            *woken = Instant::now();
        }
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = lock(&self.0);
        state.1.get_or_insert_with(Instant::now);
        let task = state.0.clone();
        // An executor may poll from inside `wake`.
        drop(state);
        task.wake();
    }
}

fn record_wait(task: &Span, woken: Instant, polled: Instant) {
    task.update(|state| {
        let held_up = held_up_stage(state, task.index, woken, polled);
        let wait = state.open(held_up, EXECUTOR_WAIT.into(), woken);
        state.close(wait, polled);
    });
}

/// The innermost stage that the wait made longer, so that its time is not booked to that stage.
/// Of siblings, that is the last to end in the poll after the wait, or else the newest future.
fn held_up_stage(state: &State, task: usize, woken: Instant, polled: Instant) -> usize {
    let held_up_child = |&parent: &usize| {
        let children = (state.spans.iter().enumerate().skip(parent))
            .filter(|(_, span)| span.parent == Some(parent) && span.start <= woken);
        let held_up =
            children.filter(|(_, span)| span.end.map_or(span.is_polled, |end| end >= polled));
        held_up.max_by_key(|&(index, span)| (span.end, index)).map(|(index, _)| index)
    };
    std::iter::successors(Some(task), held_up_child).last().unwrap_or(task)
}
