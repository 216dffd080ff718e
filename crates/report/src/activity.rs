//! What happened across requests: workers, queues and batches.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Percentiles;

/// Those of one model stage on one instance, with all the requests that they served.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Workers {
    pub stage: String,
    pub instance: Option<String>,
    /// The most seen to run at once. There may be more that were never needed.
    pub workers: u64,
    /// Of those workers' time, 0 to 1.
    pub busy_share: f64,
    /// `null` if no span shows the wait.
    pub queue_depth: Option<Depth>,
    /// `null` if no requests ran together.
    pub batches: Option<Batches>,
    /// `null` unless it generates tokens. Its `workers` are then sequences.
    pub engine: Option<Engine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Engine {
    pub running: Depth,
    /// The most sequences that it runs. `null` if nobody was seen to wait for one of them to end.
    pub limit: Option<u64>,
    /// The highest in any scrape, 0 to 1. This and the next need the metrics of one server.
    pub kv_usage: Option<f64>,
    /// Prompt and output tokens, as a mean.
    pub tokens_per_step: Option<f64>,
}

/// One of several copies of a service that the requests passed through. Of a large group, the
/// figures are estimated from a sample.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Replica {
    /// For one that is not traced, the route that was called.
    pub service: String,
    /// Its instance. A random id is cut short, and put after its address.
    pub name: String,
    pub requests: u64,
    /// Of that service's requests, 0 to 1.
    pub share: f64,
    /// The mean number of them that it held. `null` without a clock.
    pub in_flight: Option<f64>,
    /// As its caller saw it.
    pub latency_ms: Percentiles,
}

/// A number of requests over time.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Depth {
    pub mean: f64,
    pub peak: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Batches {
    pub count: u64,
    /// In requests.
    pub mean_size: f64,
    pub sizes: Vec<BatchSize>,
    /// How long a batch's first member had waited when it began.
    pub fill_ms: Option<Percentiles>,
    /// In tokens.
    pub input_length: Option<Lengths>,
    /// Of all computed tokens, if every input is padded to its batch's longest. `null` without
    /// lengths, and where batches cost by the sum of their tokens.
    pub padding_share: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct BatchSize {
    pub size: u64,
    pub batches: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Lengths {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

/// Who else was at a model stage when one request came to it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Company {
    pub stage: String,
    pub input_length: Option<f64>,
    pub batch_mates: Vec<Neighbour>,
    pub waited_ms: f64,
    /// The part of the wait in which a worker was free.
    pub idle_ms: f64,
    /// What ran during the wait, in order.
    pub ahead: Vec<Ahead>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Neighbour {
    pub request: String,
    pub input_length: Option<f64>,
}

/// One batch, by its member with the longest input.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Ahead {
    pub request: String,
    pub input_length: Option<f64>,
    pub batch_size: u64,
    pub duration_ms: f64,
    /// Whether it took much longer than is normal for its size.
    pub is_slow: bool,
}
