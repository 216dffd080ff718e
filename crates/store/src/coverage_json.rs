//! What an extract lacks, on its way to another process.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tailsight_formats::{span_id, trace_id};
use tailsight_model::{Nanos, SampleReason, SampleSize, Selection, Slice, SourceCoverage, TraceId};

#[derive(Serialize, Deserialize)]
pub(crate) struct SelectionJson {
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

impl From<Selection> for SelectionJson {
    fn from(selection: Selection) -> SelectionJson {
        let drawn = selection.drawn.map(|drawn| {
            let drawn = drawn.into_iter();
            drawn.map(|((trace, span), it)| (trace.to_string(), span.to_string(), it)).collect()
        });
        let slice = |Slice { core, whole, weight }| SliceJson {
            core_ns: [core.start, core.end],
            whole_ns: [whole.start, whole.end],
            weight,
        };
        SelectionJson { drawn, slices: selection.slices.into_iter().map(slice).collect() }
    }
}

impl From<SelectionJson> for Selection {
    fn from(json: SelectionJson) -> Selection {
        let request = |(trace, span, weight): (String, String, f64)| {
            ((trace_id(trace.as_bytes()), span_id(span.as_bytes())), weight)
        };
        let slice = |SliceJson { core_ns: core, whole_ns: whole, weight }| Slice {
            core: core[0]..core[1],
            whole: whole[0]..whole[1],
            weight,
        };
        Selection {
            drawn: json.drawn.map(|drawn| drawn.into_iter().map(request).collect()),
            slices: json.slices.into_iter().map(slice).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SampleJson {
    /// How many spans the sample stands for.
    pub spans: u64,
    /// How many it has.
    #[serde(default)]
    pub drawn_spans: u64,
    /// At most this many more arrived too recently to be in it.
    pub pending_spans: u64,
    /// The other spans are gone, so that a shorter range would not have them either.
    pub is_final: bool,
    /// How many traces each stands for, where that is not one.
    #[serde(with = "hex_keys")]
    pub weights: BTreeMap<TraceId, f64>,
}

impl SampleJson {
    pub(crate) fn new(
        coverage: &SourceCoverage,
        weights: BTreeMap<TraceId, f64>,
    ) -> Option<SampleJson> {
        let SampleSize { reason, spans, kept_spans: drawn_spans } = coverage.sample?;
        let (pending_spans, is_final) = (coverage.pending_spans, reason == SampleReason::Retention);
        Some(SampleJson { spans, drawn_spans, pending_spans, is_final, weights })
    }

    pub(crate) fn size(&self) -> SampleSize {
        let reason = if self.is_final { SampleReason::Retention } else { SampleReason::LongRange };
        SampleSize { reason, spans: self.spans, kept_spans: self.drawn_spans }
    }
}

mod hex_keys {
    use std::collections::BTreeMap;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use tailsight_model::TraceId;

    type Weights = BTreeMap<TraceId, f64>;

    pub fn serialize<S: Serializer>(weights: &Weights, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(weights.iter().map(|(trace, weight)| (trace.to_string(), weight)))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Weights, D::Error> {
        let entry = |(hex, weight): (String, f64)| {
            let trace = u128::from_str_radix(&hex, 16).ok().filter(|_| weight > 0.0);
            Ok((TraceId(trace.ok_or(Error::custom("a weight is malformed"))?), weight))
        };
        BTreeMap::deserialize(input)?.into_iter().map(entry).collect()
    }
}
