//! Runs a batcher in a tokio service: tasks submit jobs, and threads run the model.

mod queue;
mod worker;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io, thread};

use tokio::time::timeout;

use crate::{Job, Policy, Refusal};
use queue::Queue;

/// Batches the jobs of async tasks for a model that runs on threads of its own.
///
/// Clones share one queue, and the threads end when the last clone is dropped. A job submitted
/// inside a traced request gets two stages: `queue`, and `forward` with its batch's id and size.
///
/// ```
/// use std::convert::Infallible;
/// use std::time::Duration;
/// use tailsight_batching::{Driver, Job, Policy};
///
/// fn model(texts: Vec<String>) -> Result<Vec<usize>, Infallible> {
///     Ok(texts.iter().map(String::len).collect())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let policy = Policy::new(8, Duration::from_millis(5)).buckets([32, 128]);
/// let driver = Driver::start(policy, [model])?;
///
/// let job = Job::new("some text".to_owned()).length(2);
/// assert_eq!(driver.submit(job).await?, 9);
/// # Ok(())
/// # }
/// ```
pub struct Driver<I, O>(Arc<Owner<I, O>>);

/// The workers hold the queue and not this, so that it is dropped with the last driver.
struct Owner<I, O>(Arc<Queue<I, O>>);

impl<I: Send + 'static, O: Send + 'static> Driver<I, O> {
    /// Starts one thread for each of `workers`. A worker turns the items of a batch into one
    /// output each, in order. If it fails or panics, only that batch fails, and it is called again
    /// for the next.
    ///
    /// # Errors
    ///
    /// If there are no workers, or the system refuses a thread.
    pub fn start<W, E>(policy: Policy, workers: impl IntoIterator<Item = W>) -> io::Result<Self>
    where
        W: FnMut(Vec<I>) -> Result<Vec<O>, E> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        let mut workers = workers.into_iter().peekable();
        if workers.peek().is_none() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a driver needs a worker"));
        }
        let owner = Owner(Arc::new(Queue::new(policy)));
        for (idx, model) in workers.enumerate() {
            let queue = owner.0.clone();
            let thread = thread::Builder::new().name(format!("batch-worker-{idx}"));
            thread.spawn(move || worker::serve(&queue, model))?;
        }
        Ok(Self(Arc::new(owner)))
    }

    /// Queues a job and waits for its output.
    ///
    /// Dropping the future withdraws the job, unless its batch has started.
    ///
    /// # Panics
    ///
    /// If the job has a deadline, outside a tokio runtime with its timer enabled.
    pub async fn submit(&self, job: Job<I>) -> Result<O, Failure> {
        let (queue, deadline) = (&self.0.0, job.deadline);
        let mut ticket = queue.offer(job, tailsight_instrument::current().stage("queue"));
        // The workers may all be busy, so the caller watches its own deadline.
        if let Some(deadline) = deadline {
            match timeout(deadline.saturating_sub(self.now()), ticket.outcome()).await {
                Ok(outcome) => return outcome,
                Err(_) => queue.expire(),
            }
        }
        ticket.outcome().await
    }

    /// The driver's clock, on which deadlines are set.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tailsight_batching::{Driver, Failure, Job};
    /// # async fn embed(driver: Driver<String, usize>, text: String) -> Result<usize, Failure> {
    /// driver.submit(Job::new(text).deadline(driver.now() + Duration::from_millis(50))).await
    /// # }
    /// ```
    pub fn now(&self) -> Duration {
        self.0.0.now()
    }
}

impl<I, O> Clone for Driver<I, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I, O> fmt::Debug for Driver<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

impl<I, O> Drop for Owner<I, O> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Why a submitted job has no output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Failure {
    /// It never reached the model.
    Refused(Refusal),
    /// The model returned this error for its batch, or the wrong number of outputs.
    Model(Arc<dyn Error + Send + Sync>),
    /// The model panicked on its batch.
    Panicked,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => reason.fmt(f),
            Self::Model(error) => write!(f, "the model failed: {error}"),
            Self::Panicked => f.write_str("the model panicked"),
        }
    }
}

impl Error for Failure {}
