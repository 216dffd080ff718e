//! Marks the stages of a request, and exports them as OpenTelemetry.
//!
//! ```
//! use tailsight_instrument::{Batch, Tracer};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("traces.jsonl");
//! let tracer = Tracer::builder("embedder").file(path).build()?;
//!
//! let request = tracer.request("POST /embed");
//! let words = request.stage("tokenize").time(|| "a short text".split(' ').count());
//! request.input_tokens(words);
//!
//! // A stage goes through a queue, or to another thread, with the work that it times.
//! let waiting = request.stage("queue");
//! let model = std::thread::spawn(move || {
//!     let mut batch = Batch::start("forward");
//!     batch.add(waiting, words);
//!     // ... run the model ...
//!     batch.end();
//! });
//! model.join().unwrap();
//! request.end();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `tailsight analyze traces.jsonl` then says where the slow requests spend their time.
//!
//! A [`Tracer`] makes [`Request`]s, which are made of [`Stage`]s. Each of those ends when it is
//! dropped, and dereferences to a [`Span`]: a handle that can be cloned, takes tags and starts
//! further stages. [`current()`] finds that handle where it was not passed down.
//!
//! Marking never waits for I/O and never fails. Finished requests go into a bounded buffer, which
//! one thread exports; [`Tracer::stats`] counts what did not fit.
//!
//! | feature | adds |
//! | --- | --- |
//! | `http` (default) | OTLP to a collector |
//! | `https` | the same over TLS |
//! | `tokio` | `Span::spawn`, `Span::spawn_blocking` and `Stage::run_or` |
//! | `tower` | `Tracer::http_layer`, for axum, hyper and tonic servers |
//! | `tracing` | `Tracer::tracing_layer`, which turns `tracing` spans into stages |

#![warn(missing_docs, missing_debug_implementations)]

mod batch;
mod buffer;
mod builder;
mod current;
mod environment;
mod error;
mod export;
mod ids;
mod keys;
mod kind;
mod open_requests;
mod request;
#[cfg(feature = "tokio")]
mod runtime;
mod sampler;
mod server_timing;
mod span;
mod stage;
mod task;
#[cfg(feature = "tower")]
pub mod tower;
mod trace;
mod tracer;
#[cfg(feature = "tracing")]
mod tracing;
mod value;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use batch::Batch;
pub use buffer::Stats;
pub use builder::Builder;
pub use current::current;
pub use error::Error;
pub use kind::Kind;
pub use request::Request;
pub use span::Span;
pub use stage::Stage;
pub use tracer::Tracer;
#[cfg(feature = "tracing")]
pub use tracing::TracingLayer;
pub use value::Value;

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "tokio", feature = "tower"))]
#[doc = include_str!("../../../docs/instrument-rust.md")]
struct Manual;

type Name = std::borrow::Cow<'static, str>;

/// A panic elsewhere must not spread through the instrumentation.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
