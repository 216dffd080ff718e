//! An [`Excerpt`] on its way to another process.

use serde::{Deserialize, Serialize};
use tailsight_formats::{span_id, trace_id};
use tailsight_model::{Excerpt, Nanos, Slice};

#[derive(Serialize, Deserialize)]
pub(crate) struct ExcerptJson {
    /// Trace id, span id and weight.
    drawn: Option<Vec<(String, String, f64)>>,
    slices: Vec<SliceJson>,
}

#[derive(Serialize, Deserialize)]
struct SliceJson {
    core_ns: [Nanos; 2],
    whole_ns: [Nanos; 2],
    weight: f64,
}

impl From<Excerpt> for ExcerptJson {
    fn from(excerpt: Excerpt) -> ExcerptJson {
        let drawn = excerpt.drawn.map(|drawn| {
            let drawn = drawn.into_iter();
            drawn.map(|((trace, span), it)| (trace.to_string(), span.to_string(), it)).collect()
        });
        let slice = |Slice { core, whole, weight }| SliceJson {
            core_ns: [core.start, core.end],
            whole_ns: [whole.start, whole.end],
            weight,
        };
        ExcerptJson { drawn, slices: excerpt.slices.into_iter().map(slice).collect() }
    }
}

impl From<ExcerptJson> for Excerpt {
    fn from(json: ExcerptJson) -> Excerpt {
        let request = |(trace, span, weight): (String, String, f64)| {
            ((trace_id(trace.as_bytes()), span_id(span.as_bytes())), weight)
        };
        let slice = |SliceJson { core_ns: core, whole_ns: whole, weight }| Slice {
            core: core[0]..core[1],
            whole: whole[0]..whole[1],
            weight,
        };
        Excerpt {
            drawn: json.drawn.map(|drawn| drawn.into_iter().map(request).collect()),
            slices: json.slices.into_iter().map(slice).collect(),
            ..Excerpt::default()
        }
    }
}
