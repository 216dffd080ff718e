//! What a cause is, and what it can answer.

use tailsight_report::{CauseId, Evidence, Need, NextStep, Scope, Strength};

use crate::case::{Case, Claims};

pub(crate) struct Cause {
    pub id: CauseId,
    pub scopes: &'static [Scope],
    pub examine: fn(&Case) -> Verdict,
}

pub(crate) const TAIL: &[Scope] = &[Scope::Tail];

pub(crate) const BOTH: &[Scope] = &[Scope::Tail, Scope::Typical];

pub(crate) enum Verdict {
    Explains(Explanation),
    RuledOut(String),
    /// The time is of this kind, but as little of it as any healthy service has. It is closed
    /// without a finding.
    Ordinary(Claims, String),
    /// With the telemetry that would settle it.
    NotChecked(Need),
    /// None of the open time is in a stage where it could be.
    Irrelevant,
}

pub(crate) struct Explanation {
    pub strength: Strength,
    pub claims: Claims,
    pub evidence: Evidence,
    pub next_step: NextStep,
}

impl Verdict {
    pub(crate) fn explains(strength: Strength, claims: Claims, evidence: Evidence) -> Verdict {
        Verdict::Explains(Explanation { strength, claims, evidence, next_step: NextStep::Explain })
    }

    pub(crate) fn ruled_out(reason: &str) -> Verdict {
        Verdict::RuledOut(reason.to_owned())
    }

    pub(crate) fn then(self, next_step: NextStep) -> Verdict {
        match self {
            Verdict::Explains(explanation) => {
                Verdict::Explains(Explanation { next_step, ..explanation })
            }
            other => other,
        }
    }
}
