//! What one run is to send, and when.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use tailsight_report::Flag;

use crate::mix::Mix;
use crate::{Error, Lengths};

#[derive(Clone, Debug)]
pub struct Plan {
    /// Created if need be. It may hold a recording, but no other run.
    pub out: PathBuf,
    pub arrivals: Arrivals,
    /// How long to send for, after the warm-up. The run ends at the first of this, `requests` and
    /// the end of a replay; a rate needs one of the first two.
    pub duration: Option<Duration>,
    /// How many to send, after the warm-up.
    pub requests: Option<u64>,
    /// Its requests are logged, but count in no figure.
    pub warm_up: Duration,
    /// For the whole reply, from the time at which the request was due.
    pub timeout: Duration,
    pub workload: Workload,
    /// Decides arrivals, lengths and priorities.
    pub seed: u64,
    /// The seed decides the text and tensors too, which a server's cache will then remember.
    pub repeats_content: bool,
    /// Beyond this many, requests go out late and the run is invalid.
    pub max_in_flight: usize,
    /// Threads that send and receive.
    pub threads: usize,
}

impl Plan {
    /// With no end, no warm-up, and the defaults of the command.
    pub fn new(out: PathBuf, arrivals: Arrivals) -> Plan {
        Plan {
            out,
            arrivals,
            duration: None,
            requests: None,
            warm_up: Duration::ZERO,
            timeout: Duration::from_secs(60),
            workload: Workload::default(),
            seed: 1,
            repeats_content: false,
            max_in_flight: 10_000,
            threads: 1,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let has_end = self.duration.is_some() || self.requests.is_some();
        let problem = match &self.arrivals {
            Arrivals::Rate { per_second, .. } if !(1e-6..=1e7).contains(per_second) => {
                "a rate must be above 0 and at most 10,000,000 a second"
            }
            Arrivals::Replay { speed, .. } if !(1e-3..=1e6).contains(speed) => {
                "a replay's speed must be from 0.001 to 1,000,000"
            }
            Arrivals::Replay { requests, speed }
                if !requests.iter().any(|it| self.measures(it.at.as_secs_f64() / speed)) =>
            {
                let flag = Flag::WarmUp;
                &format!("the replay has no request to measure after the warm-up. Shorten {flag}")
            }
            Arrivals::Rate { .. } | Arrivals::Concurrency(_) if !has_end => {
                &format!("the run has no end. Give {} or {}", Flag::Duration, Flag::Requests)
            }
            Arrivals::Concurrency(0) => "a closed loop needs a caller",
            _ if self.threads == 0 || self.max_in_flight == 0 => {
                "a run needs a thread, and room for a request in flight"
            }
            _ => return Ok(()),
        };
        Err(Error::Usage(problem.to_owned()))
    }

    /// Whether a request that is due after so many seconds is sent, and counts.
    fn measures(&self, due: f64) -> bool {
        let length = self.duration.map_or(f64::INFINITY, |length| length.as_secs_f64());
        (0.0..length).contains(&(due - self.warm_up.as_secs_f64()))
    }
}

#[derive(Clone, Debug)]
pub enum Arrivals {
    /// Open loop. Whatever the spacing, a run of T seconds has `per_second` × T requests.
    Rate { per_second: f64, spacing: Spacing },
    /// Closed loop: each of so many callers sends its next request when the last has ended.
    Concurrency(usize),
    /// Open loop, in order of time. A `speed` of 2 halves every gap.
    Replay { requests: Arc<[Replayed]>, speed: f64 },
}

/// Parsed from `constant`, `poisson`, `bursty` or `bursty:CV`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spacing {
    Constant,
    Poisson,
    /// Gamma-distributed gaps with this coefficient of variation; Poisson's is 1.
    Bursty(f64),
}

impl FromStr for Spacing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Spacing, Self::Err> {
        match text.split_once(':') {
            None if text == "constant" => Ok(Spacing::Constant),
            None if text == "poisson" => Ok(Spacing::Poisson),
            None if text == "bursty" => Ok(Spacing::Bursty(3.0)),
            Some(("bursty", variation)) => (variation.parse().ok())
                .filter(|variation| (1.0..=10.0).contains(variation))
                .map(Spacing::Bursty)
                .ok_or("give the gaps' coefficient of variation, from 1 to 10, as in bursty:3"),
            _ => Err("use constant, poisson, bursty or bursty:CV"),
        }
    }
}

impl fmt::Display for Spacing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Spacing::Constant => f.write_str("constant"),
            Spacing::Poisson => f.write_str("poisson"),
            Spacing::Bursty(variation) => write!(f, "bursty:{variation}"),
        }
    }
}

/// One request of a recording. What it lacks is drawn from the [`Workload`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replayed {
    /// After the first request.
    pub at: Duration,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub priority: Option<Arc<str>>,
    /// How its prompt begins.
    pub blocks: Box<[Block]>,
}

/// A stretch of a prompt. Two with one id have the same text, as far as the shorter goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub id: u64,
    pub tokens: u32,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub input_tokens: Lengths,
    pub output_tokens: Lengths,
    pub priorities: Option<Priorities>,
}

impl Default for Workload {
    fn default() -> Workload {
        Workload {
            input_tokens: Lengths::fixed(32),
            output_tokens: Lengths::fixed(16),
            priorities: None,
        }
    }
}

/// Parsed from `interactive=80%,background=20%`, the most urgent first.
#[derive(Clone, Debug)]
pub struct Priorities(pub(crate) Mix<Arc<str>>);

impl Priorities {
    /// Whether it can stand in a header and in JSON as it is.
    pub(crate) fn is_name(name: &str) -> bool {
        (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    }
}

impl FromStr for Priorities {
    type Err = String;

    fn from_str(text: &str) -> Result<Priorities, String> {
        let name = |name: &str| {
            Priorities::is_name(name).then(|| name.into()).ok_or_else(|| {
                "a name may have letters, digits and -_. as in interactive=80%,background=20%"
                    .to_owned()
            })
        };
        Mix::parse(text, name).map(Priorities)
    }
}
