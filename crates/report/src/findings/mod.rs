//! Why requests were slow.

mod causes;
mod evidence;
mod host;
mod json;
mod needs;
mod next_step;
mod pools;
mod prompts;
mod server_advice;
mod steps;

use std::sync::Arc;

pub use causes::CauseId;
pub use evidence::*;
pub use host::{CoreWait, Rival};
pub use needs::Need;
pub(crate) use next_step::NextCheck;
pub use next_step::{Measurement, NextStep, Trial};
pub use pools::{PoolQueue, Transfer};
pub use prompts::Departure;
use schemars::JsonSchema;
use serde::Serialize;
pub use steps::{LossDetail, StepLoss};

use crate::{Arguments, THINNED_FOR_MEMORY};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(into = "json::Finding")]
pub struct Finding {
    pub cause: CauseId,
    pub scope: Scope,
    /// The name of the stage in which most of the time was lost.
    pub stage: String,
    pub explains_ms: f64,
    pub stages: Vec<StageTime>,
    pub strength: Strength,
    pub victims: Victims,
    pub evidence: Evidence,
    /// Another cause that the same data would fit.
    pub also_fits: Option<CauseId>,
    pub examples: Vec<String>,
    pub culprits: Vec<Culprit>,
    /// Nothing more could be said because the input was thinned to fit in memory.
    pub lacks_memory: bool,
    /// The model server whose settings govern the time, where it is known.
    pub server: Option<&'static str>,
    pub next_step: Option<NextStep>,
    /// `None` where no change that can be simulated answers the cause.
    pub trial: Option<Trial>,
    /// Without them, as for files that are about to go, no command is suggested.
    pub arguments: Option<Arc<Arguments>>,
}

/// The time that a finding explains a part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The slow requests' time beyond the typical request's.
    Tail,
    /// All of the typical request's time.
    Typical,
    /// The mean request's time while the cause lasted, which is all that counters show.
    Mean,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    /// Seen in these requests.
    Direct,
    /// The server counted it while these requests ran.
    Counters,
    /// It coincides with them, in time or by an attribute.
    Correlated,
    /// The place of the time was seen, but no mechanism.
    Located,
    Hypothesis,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Scope::Tail => "tail",
            Scope::Typical => "typical",
            Scope::Mean => "mean",
        }
    }
}

impl Strength {
    pub fn name(self) -> &'static str {
        match self {
            Strength::Direct => "direct",
            Strength::Counters | Strength::Correlated | Strength::Located => "correlated",
            Strength::Hypothesis => "hypothesis",
        }
    }
}

impl Finding {
    pub fn summary(&self) -> String {
        let sentence = self.evidence.sentence(self.victims);
        match self.also_fits {
            // That sentence names both.
            Some(_) if matches!(self.evidence, Evidence::Transfer(Transfer::OrQueue { .. })) => {
                sentence
            }
            Some(other) => {
                format!("{sentence} {other} would look the same: {}.", other.deciding_test())
            }
            None => sentence,
        }
    }

    pub fn remedy(&self) -> String {
        let own = self.server.and_then(|it| server_advice::advice(it, self.cause, &self.evidence));
        own.unwrap_or_else(|| self.general_remedy().to_owned())
    }

    fn general_remedy(&self) -> &'static str {
        match self.evidence {
            _ if self.lacks_memory => THINNED_FOR_MEMORY,
            Evidence::SerialCalls { is_loop: true, .. } => {
                "Each step needs the one before, so limit the steps or the time that a request may take, or make a step quicker."
            }
            Evidence::SlowCall { is_write: true, .. } => {
                "Find out on its side why the call is slow. If the reply does not need its result, take it off the request's path."
            }
            Evidence::PoolQueue(PoolQueue { pool, is_one_worker: false, .. }) => {
                pools::remedy(pool)
            }
            Evidence::Transfer(Transfer::OrQueue { .. }) => pools::TELL_APART,
            Evidence::CoreWait(ref wait) => wait.remedy().unwrap_or(self.cause.remedy()),
            Evidence::Slots { .. } => {
                "If its memory has room, let the server run more requests at once (OLLAMA_NUM_PARALLEL, llama.cpp's -np, vLLM's --max-num-seqs). Each reply then streams more slowly. Add replicas only after that."
            }
            Evidence::InSteps(ref loss) => loss.remedy(),
            Evidence::Departure(_) => Departure::REMEDY,
            Evidence::NewProcess { .. } => {
                "If that process loads the model, keep the model loaded: in Ollama, set OLLAMA_KEEP_ALIVE=-1, and raise OLLAMA_MAX_LOADED_MODELS if models take turns."
            }
            Evidence::NeverHits { .. } => {
                "Check that the prefix cache is on. Put what the prompts share first, and what varies (a time, an id) last."
            }
            _ => self.cause.remedy(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StageTime {
    pub stage: String,
    pub ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Culprit {
    pub request: String,
    /// The name of its top span in the process in which it held the others up.
    pub endpoint: String,
    /// How long it, or its batch, held what the others waited for.
    pub held_ms: f64,
    pub input_length: Option<f64>,
    /// The requests that were waiting meanwhile.
    pub victims: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RuledOut {
    #[schemars(with = "String")]
    pub cause: CauseId,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NotChecked {
    #[schemars(with = "String")]
    pub cause: CauseId,
    /// The telemetry that would settle it.
    #[schemars(with = "String")]
    pub needs: Need,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Slo {
    pub limit_ms: f64,
    /// Of the requests, 0 to 1.
    pub share_over: f64,
}

/// A stretch in which the median request was at least 1.3 times as slow as otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Episode {
    /// `warm_up` from the first request, `ongoing` to the last, or `passing`.
    pub kind: String,
    /// After the group's first request.
    pub from_ms: f64,
    pub to_ms: f64,
    /// RFC 3339; `null` without a wall clock.
    pub began_at: Option<String>,
    pub requests: u64,
    pub p50_ms: f64,
    pub usual_p50_ms: f64,
    /// The name of the stage whose median rose most.
    pub stage: Option<String>,
}

/// One of the two intervals is given.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Recurrence {
    pub times: u64,
    pub every_requests: Option<u64>,
    pub every_ms: Option<f64>,
}
