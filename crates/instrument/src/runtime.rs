//! Tokio's tasks, blocking pool and timer.

use std::borrow::Cow;
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::task::{EXECUTOR_WAIT, Running, Unfinished};
use crate::{Span, Stage};

const BLOCKING_POOL_WAIT: &str = "blocking pool wait";

impl Span {
    /// Like [`tokio::spawn`], as two stages: `executor wait` until the task first runs, then `name`.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn<F>(&self, name: impl Into<Cow<'static, str>>, work: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        let begin = self.wait_for(EXECUTOR_WAIT, name.into());
        tokio::spawn(async move { begin().run(work).await })
    }

    /// Like [`tokio::task::spawn_blocking`], as two stages: `blocking pool wait` until a thread is
    /// free, then `name`.
    ///
    /// ```
    /// # async fn handle(text: String) -> Result<(), tokio::task::JoinError> {
    /// use tailsight_instrument::current;
    ///
    /// let words = current().spawn_blocking("tokenize", move || text.split(' ').count()).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn_blocking<F, T>(&self, name: impl Into<Cow<'static, str>>, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let begin = self.wait_for(BLOCKING_POOL_WAIT, name.into());
        tokio::task::spawn_blocking(move || begin().time(work))
    }

    /// Starts a wait, which the result turns into the stage that follows, or cancels if dropped.
    fn wait_for(&self, wait: &'static str, then: crate::Name) -> impl FnOnce() -> Stage + use<> {
        let mut waiting = Unfinished::new(self.stage(wait));
        move || waiting.take().unwrap_or_else(|| Stage::new(Span::default())).then(then)
    }
}

impl Stage {
    /// Like [`Stage::run`], but gives up after `limit`, or sooner if the request's
    /// [budget](Span::set_budget) runs out, and returns `default()`.
    ///
    /// The stage is tagged with whether the [fallback](Span::fallback) was used; if so it is
    /// [cancelled](Stage::cancel). A limit of `Duration::MAX` leaves only the budget.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tailsight_instrument::Error> {
    /// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
    /// # let read_features = std::future::pending::<Vec<f32>>;
    /// let request = tracer.request("POST /score");
    /// request.set_budget(Duration::from_millis(100));
    ///
    /// let limit = Duration::from_millis(30);
    /// let features = request.call("MGET", "redis").run_or(limit, read_features(), Vec::new).await;
    /// # assert!(features.is_empty());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with its timer enabled.
    pub fn run_or<F: Future>(
        self,
        limit: Duration,
        work: F,
        default: impl FnOnce() -> F::Output,
    ) -> impl Future<Output = F::Output> {
        let span = self.span();
        span.fallback(false);
        let running = Running::new(self, work);
        async move {
            let limit = span.time_left().map_or(limit, |left| left.min(limit));
            let mut running = Box::pin(running);
            match tokio::time::timeout(limit, &mut running).await {
                Ok(output) => output,
                Err(_) => {
                    span.fallback(true);
                    drop(running);
                    default()
                }
            }
        }
    }
}
