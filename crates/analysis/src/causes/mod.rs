//! Why: the mechanism behind the time that the stages show.
//!
//! The time to be explained is a list of [`case::Item`]s, each one request's extra time in one
//! stage. The causes are asked in turn, the most specific first, and each takes its share of what
//! is still open. So no millisecond is explained twice.

mod case;
mod classes;
mod contrast;
mod episodes;
mod findings;
mod key_words;
mod lengths;
mod recorded_pauses;
mod series;
mod silences;

mod batch_window;
mod cache_miss;
mod cold_start;
mod cpu_throttle;
mod fanout_straggler;
mod global_pause;
mod gpu_throttle;
mod head_of_line;
mod idle_wakeup;
mod kv_preemption;
mod long_input;
mod memory_pressure;
mod overhead;
mod padding;
mod pool_wait;
mod retry;
mod saturation;
mod serial_calls;
mod slow_dependency;
mod slow_input_class;
mod slow_instance;
mod trial;
mod unexplained;
mod untraced;

use case::{Case, Scope};
pub(crate) use episodes::episodes;
pub(crate) use findings::diagnose;

const CAUSES: &[Cause] = &[
    cpu_throttle::CAUSE,
    global_pause::CAUSE,
    retry::CAUSE,
    memory_pressure::CAUSE,
    padding::CAUSE,
    gpu_throttle::CAUSE,
    kv_preemption::CAUSE,
    cold_start::CAUSE,
    cache_miss::CAUSE,
    slow_instance::CAUSE,
    serial_calls::CAUSE,
    fanout_straggler::CAUSE,
    slow_input_class::CAUSE,
    long_input::CAUSE,
    idle_wakeup::CAUSE,
    batch_window::CAUSE,
    pool_wait::CAUSE,
    head_of_line::CAUSE,
    saturation::CAUSE,
    slow_dependency::CAUSE,
    untraced::CAUSE,
    overhead::CAUSE,
    unexplained::CAUSE,
];

/// The usual remedy for the cause of this name.
pub(crate) fn remedy(name: &str) -> &'static str {
    CAUSES.iter().find(|cause| cause.name == name).map_or("", |cause| cause.remedy)
}

struct Cause {
    name: &'static str,
    scopes: &'static [Scope],
    remedy: &'static str,
    examine: fn(&Case) -> Verdict,
}

const TAIL: &[Scope] = &[Scope::Tail];
const BOTH: &[Scope] = &[Scope::Tail, Scope::Typical];

enum Verdict {
    Explains(Explanation),
    RuledOut(String),
    /// The time is of this kind, but as little of it as any healthy service has. It is closed
    /// without a finding.
    Ordinary(Claims, String),
    /// With the telemetry that would settle it.
    NotChecked(&'static str),
    /// None of the open time is in a stage where it could be.
    Irrelevant,
}

/// Items by their index, each with the share of it that is claimed.
type Claims = Vec<(usize, f64)>;

struct Explanation {
    evidence: Evidence,
    claims: Claims,
    summary: String,
    next_check: NextCheck,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// Seen in these requests.
    Direct,
    /// The server counted it while these requests ran. Reported as `correlated`.
    Counters,
    /// Coincides with them, in time or by an attribute.
    Correlated,
    Hypothesis,
}

enum NextCheck {
    /// `explain` on the best example.
    Explain,
    /// `analyze` again with these flags.
    Analyze(String),
    Metrics,
    /// Something to do outside Tailsight.
    Other(&'static str),
}

impl Verdict {
    fn explains(evidence: Evidence, claims: Claims, summary: String) -> Verdict {
        Verdict::Explains(Explanation { evidence, claims, summary, next_check: NextCheck::Explain })
    }

    fn ruled_out(reason: &str) -> Verdict {
        Verdict::RuledOut(reason.to_owned())
    }

    fn then(self, next_check: NextCheck) -> Verdict {
        match self {
            Verdict::Explains(explanation) => {
                Verdict::Explains(Explanation { next_check, ..explanation })
            }
            other => other,
        }
    }
}
