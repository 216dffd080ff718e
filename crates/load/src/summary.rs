//! What a run tells its caller, while it goes and when it has ended.

use std::path::PathBuf;
use std::time::Duration;

use hdrhistogram::Histogram;
use tailsight_report::{LoadRun, Percentiles};

/// Given about ten times a second. Counts include the warm-up.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// Since the start of the warm-up.
    pub elapsed: Duration,
    pub is_warming_up: bool,
    /// False once only the last replies are awaited.
    pub is_sending: bool,
    pub sent: u64,
    pub ok: u64,
    /// Errors and timeouts.
    pub failed: u64,
    /// Due, and not yet ended: the backlog.
    pub in_flight: u64,
    /// Of the requests that have succeeded or timed out, the warm-up left out.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// The first failure of each kind since the last call, in the server's words less any secret.
    /// It may quote a prompt, so it is for the terminal and not for a file.
    pub new_failures: Vec<String>,
    /// The requests that have ended since the last call, unless they were cancelled.
    pub ended: Vec<Ended>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Since the start of the warm-up. The next three count from here.
    pub due: Duration,
    pub lag: Duration,
    pub ttft: Option<Duration>,
    pub latency: Duration,
    /// As the server counted them.
    pub output_tokens: Option<u64>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    TimedOut,
    Failed,
}

/// The caller's answer to [`Progress`]. A run never goes back to an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Control {
    Continue,
    /// Send no more, and wait for the replies that are due, each up to its timeout.
    Drain,
    /// End now. Requests in flight are logged as `cancelled`, with their time so far.
    Abandon,
}

#[derive(Clone, Debug)]
pub struct Summary {
    /// Counts, rates, percentiles, the backlog over time and validity, as saved in the folder.
    pub run: LoadRun,
    pub folder: PathBuf,
    /// The logs of requests in the folder, in order. A long run has several.
    pub logs: Vec<PathBuf>,
    /// After the warm-up, from when each was due. Timeouts count, and other failures do not.
    pub latency: Latencies,
    /// Of those that succeeded: [`Latencies::count_within`] gives the goodput.
    pub ok_latency: Latencies,
    /// Of the streamed replies that had a first token.
    pub ttft: Latencies,
}

/// Times to three significant digits, in bounded memory.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Latencies {
        Latencies(Histogram::new(3).expect("three digits are within the histogram's range"))
    }
}

impl Latencies {
    pub fn add(&mut self, time: Duration) {
        // It grows as needed, and refuses only what no timeout allows.
        let _ = self.0.record(time.as_nanos() as u64);
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn count_within(&self, limit: Duration) -> u64 {
        self.0.count_between(0, limit.as_nanos() as u64)
    }

    /// Nearest rank; `percentile` is from 0 to 100.
    pub fn percentile_ms(&self, percentile: f64) -> Option<f64> {
        let microseconds = || (self.0.value_at_percentile(percentile) as f64 / 1e3).round();
        (!self.0.is_empty()).then(|| microseconds() / 1e3)
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        Some(Percentiles {
            p50: self.percentile_ms(50.0)?,
            p95: self.percentile_ms(95.0)?,
            p99: self.percentile_ms(99.0)?,
            mean: (self.0.mean() / 1e3).round() / 1e3,
            max: self.percentile_ms(100.0)?,
        })
    }
}
