//! A finding as programs read it, with its words and commands written out.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Serialize;

use super::{Culprit, StageTime};

#[derive(Serialize, JsonSchema)]
pub(super) struct Finding {
    /// Such as `padding` or `saturation`.
    cause: String,
    /// `tail`; `typical` where the typical request misses the objective; `mean` from metrics alone.
    scope: String,
    /// The name of the stage in which most of the time was lost.
    stage: String,
    /// Of the tail excess, or of the typical request's time. No two findings of one scope share a
    /// millisecond. From metrics alone it is of the mean request while the cause lasted.
    explains_ms: f64,
    /// `explains_ms` by stage: a slow stage also makes others queue.
    stages: Vec<StageTime>,
    /// `direct`, `correlated` or `hypothesis`.
    evidence: String,
    summary: String,
    /// Another cause that the same data would fit. The summary says how to tell them apart.
    also_fits: Option<String>,
    /// The ids of the requests that it hit hardest.
    examples: Vec<String>,
    /// Those that others waited behind.
    culprits: Vec<Culprit>,
    remedy: String,
    /// A command where there is one.
    next_check: Option<String>,
    /// The command that predicts what the remedy would buy, where it can be simulated.
    whatif: Option<String>,
}

impl From<super::Finding> for Finding {
    fn from(finding: super::Finding) -> Finding {
        Finding {
            cause: finding.cause.to_string(),
            scope: finding.scope.name().to_owned(),
            explains_ms: finding.explains_ms,
            evidence: finding.strength.name().to_owned(),
            summary: finding.summary(),
            also_fits: finding.also_fits.map(|it| it.to_string()),
            remedy: finding.remedy(),
            next_check: finding.next_check().map(|check| check.to_string()),
            whatif: finding.whatif(),
            stage: finding.stage,
            stages: finding.stages,
            examples: finding.examples,
            culprits: finding.culprits,
        }
    }
}

impl JsonSchema for super::Finding {
    fn schema_name() -> Cow<'static, str> {
        Finding::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Finding::json_schema(generator)
    }
}
