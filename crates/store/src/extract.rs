//! The spans and scrapes of a time range, on their way to the readers or to another process.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tailsight_formats::{InMemory, ReadError, ReadOptions, load_with};
use tailsight_model::{Excerpt, Nanos, Recording, SourceId, TraceId};
use tailsight_report::number::{count, timestamp};

use crate::batch::{compress, decompress};
use crate::excerpt::ExcerptJson;
use crate::{Ended, Error};

const VERSION: u32 = 1;

#[derive(Default)]
pub struct Extract {
    /// OTLP in protobuf: one export request, or compressed ones with their lengths.
    pub otlp: Vec<u8>,
    /// `None` if it has every trace of its range.
    pub thinned: Option<Thinned>,
    /// Prometheus text, by a path such as `metrics/TARGET/UNIX_MS.prom`.
    pub scrapes: BTreeMap<String, String>,
    /// The first and the last time that the store has spans of.
    pub extent: Option<[Nanos; 2]>,
    /// What the traces stand for, if they come from ClickHouse.
    pub excerpt: Option<Excerpt>,
    /// What the user must know about them.
    pub notes: Vec<String>,
    /// If its requests are to be chosen by their end.
    pub ended: Option<Ended>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Thinned {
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

#[derive(Serialize, Deserialize)]
struct Json {
    schema: u32,
    otlp_zstd_base64: String,
    thinned: Option<Thinned>,
    scrapes: BTreeMap<String, String>,
    extent_ns: Option<[Nanos; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    excerpt: Option<ExcerptJson>,
}

impl Extract {
    pub fn is_empty(&self) -> bool {
        self.otlp.is_empty() && self.scrapes.is_empty()
    }

    /// A message for an extract that [is empty](Extract::is_empty), from the store `name`.
    pub fn why_empty(&self, name: &str) -> String {
        match self.extent.map(|extent| extent.map(timestamp)) {
            Some([first, last]) => format!(
                "{name} has no spans in that time. It has some from {first} to {last}: give a \
                 range in there"
            ),
            None => {
                format!("{name} has no spans yet. Point a service's OTLP exporter at the server")
            }
        }
    }

    pub fn into_json(self) -> Vec<u8> {
        let Extract { otlp, thinned, scrapes, extent: extent_ns, excerpt, .. } = self;
        let excerpt = excerpt.map(ExcerptJson::from);
        let otlp_zstd_base64 = STANDARD.encode(compress(&otlp));
        drop(otlp);
        let json = Json { schema: VERSION, otlp_zstd_base64, thinned, scrapes, extent_ns, excerpt };
        serde_json::to_vec(&json).unwrap_or_default()
    }

    /// `name` is that of the server.
    pub fn from_json(name: &str, bytes: &[u8]) -> Result<Extract, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        let bad = |cause: &dyn ToString| Error::BadExtract {
            name: name.to_owned(),
            cause: cause.to_string(),
        };
        let Versioned { schema } = serde_json::from_slice(bytes).map_err(|it| bad(&it))?;
        if schema > VERSION {
            return Err(Error::Newer { name: name.to_owned(), version: schema });
        }
        let json: Json = serde_json::from_slice(bytes).map_err(|it| bad(&it))?;
        let compressed = STANDARD.decode(&json.otlp_zstd_base64).map_err(|it| bad(&it))?;
        let otlp = decompress(&compressed).map_err(|it| bad(&it))?;
        let Json { thinned, scrapes, extent_ns: extent, excerpt, .. } = json;
        Ok(Extract {
            otlp,
            thinned,
            scrapes,
            extent,
            excerpt: excerpt.map(Into::into),
            ..Extract::default()
        })
    }

    /// What the readers take, under the store's `name`.
    pub fn take_inputs(&mut self, name: &str) -> Vec<InMemory> {
        let traces = InMemory { name: name.to_owned(), bytes: std::mem::take(&mut self.otlp) };
        let scrapes = std::mem::take(&mut self.scrapes).into_iter();
        (Some(traces).filter(|traces| !traces.bytes.is_empty()).into_iter())
            .chain(scrapes.map(|(path, text)| InMemory {
                name: format!("{name}/{path}"),
                bytes: text.into_bytes(),
            }))
            .collect()
    }

    /// Gives the traces that were read from [`Extract::take_inputs`] their weights, and says so.
    pub fn weigh(&self, name: &str, recording: &mut Recording) {
        let source = recording.sources.iter().position(|source| source.name == name);
        let Some(source) = source.map(|at| SourceId(at as u32)) else { return };
        recording.thinned.extend(self.thinned.iter().flat_map(|thinned| &thinned.weights));
        recording.excerpts.extend(self.excerpt.clone().map(|it| Excerpt { source, ..it }));
        let thinning = self.thinned.as_ref().and_then(Thinned::describe);
        for message in thinning.into_iter().chain(self.notes.iter().cloned()) {
            recording.log.problem(source, || message);
        }
    }

    /// The recording of this extract alone.
    pub fn load(&mut self, name: &str) -> Result<Recording, ReadError> {
        let mut recording = load_with(&[], &self.take_inputs(name), &ReadOptions::default(), &())?;
        self.weigh(name, &mut recording);
        Ok(recording)
    }
}

impl Thinned {
    /// `None` if nothing is missing, as with a quiet service.
    pub fn describe(&self) -> Option<String> {
        let mut sentences = Vec::new();
        if !self.weights.is_empty() {
            sentences.push(format!(
                "this is a weighted sample that keeps the slowest requests: {} spans, drawn from {}",
                count(self.drawn_spans),
                count(self.spans)
            ));
            sentences.push(match self.is_final {
                true => "The others are older than the store keeps whole".to_owned(),
                false => "For queues and batches, take a shorter range".to_owned(),
            });
        }
        if self.pending_spans > 0 {
            let up_to = if sentences.is_empty() { "up to" } else { "Up to" };
            let pending = count(self.pending_spans);
            sentences.push(format!("{up_to} {pending} of the newest spans are not in it yet"));
        }
        (!sentences.is_empty()).then(|| sentences.join(". "))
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
