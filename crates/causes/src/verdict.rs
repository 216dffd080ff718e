//! What a cause is, and what it can answer.

use tailsight_model::{Nanos, SpanIdx};
use tailsight_report::{CauseId, Evidence, Need, NextStep, Strength};

use crate::case::{Case, Claims};
use crate::counters::{Counted, Counters};

#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub id: CauseId,
    pub rank: Rank,
    pub examine: fn(&Case) -> Verdict,
    /// For a recording of metrics alone.
    pub count: fn(&Counters) -> Option<Counted>,
    pub explains_tail: bool,
    pub explains_typical: bool,
    /// Healthy services have some of it too, so it is no finding in an ordinary tail.
    pub is_everyday: bool,
}

/// A cause brings about what the later ranks see: a pause makes work slow, and slow work makes a
/// queue. So of two that fit the same time, the earlier rank takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// The process was stopped or replaced, and the data says so.
    Stopped,
    Standstill,
    /// Something happened to the request or its batch.
    Event,
    /// It had more work to do, or a slower place to do it.
    Work,
    /// The shape of the time is known, but not what lies behind it.
    Shape,
    Waiting,
    /// Only the place is known.
    Leftover,
    Unknown,
}

impl Cause {
    pub(crate) const fn new(id: CauseId, rank: Rank, examine: fn(&Case) -> Verdict) -> Cause {
        Cause {
            id,
            rank,
            examine,
            count: |_| None,
            explains_tail: true,
            explains_typical: false,
            is_everyday: false,
        }
    }

    pub(crate) const fn also_typical(self) -> Cause {
        Cause { explains_typical: true, ..self }
    }

    pub(crate) const fn everyday(self) -> Cause {
        Cause { is_everyday: true, ..self }
    }

    pub(crate) const fn counted(self, count: fn(&Counters) -> Option<Counted>) -> Cause {
        Cause { count, ..self }
    }
}

pub(crate) enum Verdict {
    Explains(Box<Explanation>),
    /// The data would have shown it, and did not.
    RuledOut(String),
    /// The time is of this kind, but as little of it as any healthy service has. It is closed
    /// without a finding.
    Ordinary(Claims),
    /// With the telemetry that would settle it.
    NotChecked(Need),
    /// Nothing speaks for it, and too little against it.
    Silent,
}

pub(crate) struct Explanation {
    /// `None` is the cause that was asked.
    pub cause: Option<CauseId>,
    pub strength: Strength,
    pub claims: Claims,
    pub evidence: Evidence,
    pub also_fits: Option<CauseId>,
    /// Beside the slow jobs that the claimed waits were behind.
    pub holders: Vec<Holder>,
    pub next_step: NextStep,
}

/// A span that held other requests up.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub span: SpanIdx,
    pub held: Nanos,
    pub victims: usize,
}

impl Verdict {
    pub(crate) fn explains(strength: Strength, claims: Claims, evidence: Evidence) -> Verdict {
        let (holders, next_step) = (Vec::new(), NextStep::Explain);
        let found = Explanation {
            cause: None,
            strength,
            claims,
            evidence,
            also_fits: None,
            holders,
            next_step,
        };
        Verdict::Explains(found.into())
    }

    pub(crate) fn ruled_out(reason: &str) -> Verdict {
        Verdict::RuledOut(reason.to_owned())
    }

    pub(crate) fn then(self, next_step: NextStep) -> Verdict {
        self.with(|it| it.next_step = next_step)
    }

    pub(crate) fn or(self, also_fits: Option<CauseId>) -> Verdict {
        self.with(|it| it.also_fits = also_fits)
    }

    pub(crate) fn held_by(self, holders: Vec<Holder>) -> Verdict {
        self.with(|it| it.holders = holders)
    }

    pub(crate) fn for_cause(self, cause: CauseId) -> Verdict {
        self.with(|it| it.cause = Some(cause))
    }

    fn with(mut self, change: impl FnOnce(&mut Explanation)) -> Verdict {
        if let Verdict::Explains(explanation) = &mut self {
            change(explanation);
        }
        self
    }
}
