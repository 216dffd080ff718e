//! What was seen of disaggregated prefill and decode, and its sentences. Times are milliseconds.

use tailsight_model::Pool;

use super::Victims;
use crate::number::{duration, figure};

pub(super) const TELL_APART: &str = "Measure before changing anything: compare that time with the engine's own for a transfer, such as vllm:nixl_xfer_time_seconds.";

/// Requests waited for a worker of one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolQueue {
    pub pool: Pool,
    pub waited: f64,
    /// The same requests' wait for the other pool, at most.
    pub waited_for_other: f64,
    /// How many a worker ran at once, where only that shows that the time was a wait.
    pub ceiling: Option<f64>,
    /// The pool's other workers had no such queue.
    pub is_one_worker: bool,
    /// What the workers were doing is unknown.
    pub is_sample: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transfer {
    Timed { time: f64, usual: Option<f64> },
    // In these three, the stage also holds the wait for a decode worker.
    BySize { time: f64, tokens: f64, per_1000_tokens: f64 },
    WithRoom { time: f64 },
    OrQueue { time: f64 },
    Counted { time: f64, queue: f64 },
}

impl PoolQueue {
    pub(super) fn sentence(&self, who: Victims) -> String {
        let (pool, other) = (self.pool.name(), self.pool.other().name());
        let (waited, for_other) = (duration(self.waited), duration(self.waited_for_other));
        let verdict = match () {
            _ if self.is_sample => "The sample does not show what kept the workers busy.".into(),
            _ if self.is_one_worker => format!("The other {pool} workers had hardly any queue."),
            _ if 2.0 * self.waited_for_other >= self.waited => "Both pools are short.".into(),
            _ => format!("The {pool} pool is short."),
        };
        let full = self.ceiling.map_or(String::new(), |most| {
            format!(
                " No timestamp separates that wait from the transfer, but the worker stood at its ceiling of about {most:.0} and took them in as others ended."
            )
        });
        format!(
            "{who} waited about {waited} for a {pool} worker, and up to {for_other} for a {other} worker. {verdict}{full}"
        )
    }
}

pub(super) fn remedy(short: Pool) -> &'static str {
    match short {
        Pool::Prefill => {
            "Add prefill workers, or move some over from the decode pool if that has room."
        }
        Pool::Decode => {
            "Let each decode worker run more sequences if its KV cache has room. Otherwise add decode workers, or move some over from the prefill pool."
        }
    }
}

impl Transfer {
    pub(super) fn sentence(&self, who: Victims) -> String {
        let between =
            |time: f64| format!("{who} spent about {} between prefill and decode", duration(time));
        match *self {
            Transfer::Timed { time, usual } => format!(
                "{who} waited about {} for their KV cache to reach the decode worker{}.",
                duration(time),
                usual.map_or(String::new(), |it| format!(", against {} usually", duration(it)))
            ),
            Transfer::BySize { time, tokens, per_1000_tokens } => format!(
                "{}, with prompts of {} tokens. Even at best that step takes {} for each 1,000 tokens, so it is the transfer and no queue.",
                between(time),
                figure(tokens),
                duration(per_1000_tokens)
            ),
            Transfer::WithRoom { time } => {
                format!(
                    "{}, while their decode worker had room for them, unless requests are missing from this data.",
                    between(time)
                )
            }
            Transfer::OrQueue { time } => format!(
                "{}. That is either the transfer of their KV cache or a queue at the decode pool: this data cannot tell which.",
                between(time)
            ),
            Transfer::Counted { time, queue } => format!(
                "A transfer of the KV cache takes {} on average, of the {} that requests spend in the decode servers' queue.",
                duration(time),
                duration(queue)
            ),
        }
    }
}
