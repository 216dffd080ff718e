//! What a server's metrics mean, in terms that are the same for every server.

use crate::{Nanos, StageKind, Sym};

/// The owner's label that names the histogram, where no dialect knows what it times.
pub const METRIC_LABEL: &str = "metric";
/// The owner's label for the status of its requests, whatever the server calls that.
pub const STATUS_LABEL: &str = "status";

/// Something that only grows, until its process restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Counter {
    /// Those that succeeded, cache hits included.
    Requests,
    /// Its detail is the reason.
    Failures,
    Batches,
    BatchRows,
    BatchTokens,
    /// Requests answered from a cache of whole responses.
    CacheHits,
    CacheMisses,
    InputTokens,
    OutputTokens,
    /// Both in tokens.
    PrefixLookups,
    PrefixHits,
    Preemptions,
    Drafts,
    DraftTokens,
    AcceptedTokens,
    /// Executions, and the milliseconds that they took. The detail of both is the batch size.
    BatchesOfSize,
    BatchTimeOfSize,
    /// A container's scheduling periods, and those in which its CPU quota ran out.
    CpuPeriods,
    CpuThrottledPeriods,
    CpuThrottledMs,
    /// The time in which some task of a host or a container, or of one core, waited for a core.
    CpuPressureMs,
    /// What the hypervisor took from one core.
    CpuStealMs,
    /// Summed over a service's threads: on a core, waiting for one, and stopped by the hypervisor.
    ThreadRunMs,
    ThreadWaitMs,
    ThreadStolenMs,
    /// The wait of whichever thread waited longest between two samples.
    LongestThreadWaitMs,
    /// On that thread's cores: by other processes, by Tailsight, and by one process that is named.
    NeighbourCpuMs,
    OwnCpuMs,
    NamedNeighbourCpuMs,
}

/// A level at the instant of the scrape. Ratios run from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Gauge {
    Waiting,
    Running,
    KvUsage,
    PrefixHitRate,
    AcceptanceRate,
    /// Tokens that a request gains in one step of speculative decoding.
    AcceptedLength,
    /// When the youngest living child of a service started, in Unix milliseconds.
    NewestProcess,
}

impl Gauge {
    /// Whether those of several engines add up, as ratios do not.
    pub fn counts_requests(self) -> bool {
        matches!(self, Gauge::Waiting | Gauge::Running)
    }
}

/// A length of time that a server adds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Timing {
    Request,
    FirstToken,
    /// Between two outputs of a stream, each of which may hold several tokens.
    OutputGap,
    /// One mean for each request.
    TimePerToken,
    FailedRequest,
    /// Of a KV cache, by one rank of the server that receives it. It lies within the queue's time.
    KvTransfer,
    Stage(StageKind),
    CacheHit,
    CacheMiss,
}

/// Times are in milliseconds once scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Signal {
    Counter(Counter),
    Gauge(Gauge),
    Sum(Timing),
    Count(Timing),
    /// Cumulative. Its detail is the upper bound.
    Bucket(Timing),
    /// Over the server's own sliding window. Its detail is the quantile, 0 to 1.
    Quantile(Timing),
    /// Changes when the process restarts.
    StartTime,
}

impl Signal {
    pub fn is_cumulative(self) -> bool {
        !matches!(self, Signal::Gauge(_) | Signal::Quantile(_) | Signal::StartTime)
    }

    /// Of two values in a row. The last digits of a start time wobble with the system's clock.
    pub fn shows_restart(self, before: f64, after: f64) -> bool {
        /// A smaller fall is a sum printed with fewer digits.
        const ROUNDING: f64 = 1e-9;
        match self {
            Signal::StartTime => after - before > 2.0,
            _ => self.is_cumulative() && after < before * (1.0 - ROUNDING),
        }
    }
}

/// What tells apart the series of one signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Detail {
    None,
    Text(Sym),
    /// The bits of a number that is not negative, which sort as the number does.
    Number(u64),
}

impl Detail {
    pub fn of_number(number: f64) -> Option<Detail> {
        (number >= 0.0).then(|| Detail::Number(number.abs().to_bits()))
    }

    pub fn number(self) -> Option<f64> {
        match self {
            Detail::Number(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}

/// What a dialect made of one series.
#[derive(Clone, Debug)]
pub struct Meaning {
    pub server: &'static Server,
    pub signal: Signal,
    pub detail: Detail,
    /// Takes its values to the signal's unit.
    pub scale: f64,
    /// The labels that say whose it is, sorted, with the model's under the key `model`.
    pub owner: Vec<(Sym, Sym)>,
}

/// What analysis has to know about a server in order to read its signals.
#[derive(Debug)]
pub struct Server {
    pub name: &'static str,
    /// Stages come in the order in which a request passes them.
    pub timers: &'static [Timer],
    /// What a request's time holds besides its stages, and how to see into that.
    pub remainder: &'static str,
    /// The remainder is mostly the model's work, which the server does not time.
    pub remainder_is_work: bool,
    /// True of all its figures, and easily overlooked.
    pub caveat: Option<&'static str>,
    /// Which failures its counters miss.
    pub uncounted_failures: Option<&'static str>,
    /// Its counts of failures carry on when a model is reloaded, while the others start again.
    pub failures_outlive_model: bool,
    /// It neither traces nor counts a request whose client gave up.
    pub omits_aborted: bool,
    pub pipelines: Option<Pipelines>,
    /// A word in the name of each of the spans that last as long as [`Timing::Request`]. Without
    /// any, a request's span is named after its model.
    pub request_spans: &'static [&'static str],
    /// An attribute that those spans have, where their name alone says too little.
    pub request_attribute: Option<&'static str>,
    /// Each prompt of a request with several is counted as a request.
    pub counts_inputs: bool,
    /// Its counters are reported alone, and explain no spans: they may wrap another server's.
    pub is_apart_from_spans: bool,
    /// Labels whose values are different work, and so are reported apart.
    pub split_by: &'static [&'static str],
    /// So is every label that names no process, route or status.
    pub splits_by_all: bool,
    /// How to get a time for each request. It completes "For this server, ...".
    pub tracing: &'static str,
}

impl Server {
    pub const UNDESCRIBED: Server = Server {
        name: "",
        timers: &[],
        remainder: "",
        remainder_is_work: false,
        caveat: None,
        uncounted_failures: None,
        failures_outlive_model: false,
        omits_aborted: false,
        pipelines: None,
        request_spans: &[],
        request_attribute: None,
        counts_inputs: false,
        is_apart_from_spans: false,
        split_by: &[],
        splits_by_all: false,
        tracing: "",
    };
    pub const APART_FROM_SPANS: Server =
        Server { is_apart_from_spans: true, ..Server::UNDESCRIBED };
}

/// For a server whose models may be pipelines of other models, with nothing to mark them so.
#[derive(Debug)]
pub struct Pipelines {
    /// A mean wait this short means that the model has no queue of its own.
    pub max_queue: Nanos,
    pub caveat: &'static str,
}

#[derive(Debug)]
pub struct Timer {
    pub timing: Timing,
    pub name: &'static str,
    pub per: Per,
    /// What `per` counts, in the plural.
    pub denominator: &'static str,
}

/// What a sum of time is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    /// Its own count.
    Observation,
    /// Requests less cache hits.
    ComputedRequest,
    Counter(Counter),
}
