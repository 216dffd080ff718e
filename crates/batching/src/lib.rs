//! Batching policies for inference services.
//!
//! A [`Policy`] says how requests are grouped, and a [`Batcher`] applies it. The batcher is a pure
//! state machine: it has no thread, and reads no clock. Every time is a [`Duration`] since an
//! origin of the caller's choice, so the same code runs in a server and in a simulator.
//!
//! ```
//! use std::time::Duration;
//! use tailsight_batching::{Batcher, Job, Next, Policy};
//!
//! let ms = Duration::from_millis;
//! let mut batcher = Batcher::new(Policy::new(8, ms(5)).buckets([32]));
//! batcher.offer(ms(0), Job::new("query").length(9)).unwrap();
//! batcher.offer(ms(1), Job::new("document").length(200)).unwrap();
//! batcher.offer(ms(2), Job::new("another query").length(12)).unwrap();
//!
//! // Ask whenever a worker is free.
//! let mut jobs = Vec::new();
//! assert_eq!(batcher.next(ms(2), &mut jobs), Next::WaitUntil(ms(5)));
//! assert_eq!(batcher.next(ms(5), &mut jobs), Next::Batch);
//! assert_eq!(jobs.iter().map(|job| job.item).collect::<Vec<_>>(), ["query", "another query"]);
//! ```
//!
//! In a tokio service, use a `Driver` instead (the default feature `tokio`). It owns the batcher
//! and the model's threads, and records each job's wait and batch through `tailsight-instrument`.
//!
//! [`Duration`]: std::time::Duration

#![warn(missing_docs)]

mod batcher;
#[doc(hidden)]
pub mod continuous;
#[cfg(feature = "tokio")]
mod driver;
mod job;
mod lane;
mod policy;

pub use batcher::{Batcher, Next};
#[cfg(feature = "tokio")]
pub use driver::{Driver, Failure};
pub use job::{Job, Refusal, Refused};
pub use policy::Policy;

#[cfg(all(doctest, feature = "tokio"))]
#[doc = include_str!("../../../docs/batching.md")]
struct Manual;
