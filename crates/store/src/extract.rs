//! The spans and scrapes of a time range, on their way to the readers or to another process.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tailsight_formats::{InMemory, ReadError, ReadOptions, load_with};
use tailsight_model::{Nanos, Recording, SourceCoverage, SourceId, TraceId};
use tailsight_report::number::timestamp;

use crate::batch::{compress, decompress};
use crate::coverage_json::{SampleJson, SelectionJson};
use crate::{Ended, Error};

const VERSION: u32 = 1;

#[derive(Default)]
pub struct Extract {
    /// OTLP in protobuf: one export request, or compressed ones with their lengths.
    pub otlp: Vec<u8>,
    pub coverage: SourceCoverage,
    /// How many traces each stands for, where that is not one.
    pub weights: BTreeMap<TraceId, f64>,
    /// Prometheus text, by a path such as `metrics/TARGET/UNIX_MS.prom`.
    pub scrapes: BTreeMap<String, String>,
    /// The first and the last time that the store has spans of.
    pub extent: Option<[Nanos; 2]>,
    /// What the user must know about them.
    pub notes: Vec<String>,
    /// If its requests are to be chosen by their end.
    pub ended: Option<Ended>,
}

#[derive(Serialize, Deserialize)]
struct Json {
    schema: u32,
    otlp_zstd_base64: String,
    thinned: Option<SampleJson>,
    scrapes: BTreeMap<String, String>,
    extent_ns: Option<[Nanos; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    excerpt: Option<SelectionJson>,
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
        let Extract { otlp, coverage, weights, scrapes, extent: extent_ns, .. } = self;
        let thinned = SampleJson::new(&coverage, weights);
        let excerpt = coverage.selection.map(SelectionJson::from);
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
        let coverage = SourceCoverage {
            sample: thinned.as_ref().map(SampleJson::size),
            pending_spans: thinned.as_ref().map_or(0, |it| it.pending_spans),
            selection: excerpt.map(Into::into),
            ..SourceCoverage::default()
        };
        let weights = thinned.map(|it| it.weights).unwrap_or_default();
        Ok(Extract { otlp, coverage, weights, scrapes, extent, ..Extract::default() })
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
        recording.log.coverage.trace_weights.extend(&self.weights);
        *recording.log.coverage.of_mut(source) = self.coverage.clone();
        for note in &self.notes {
            recording.log.problem(source, || note.clone());
        }
    }

    /// The recording of this extract alone.
    pub fn load(&mut self, name: &str) -> Result<Recording, ReadError> {
        let mut recording = load_with(&[], &self.take_inputs(name), &ReadOptions::default(), &())?;
        self.weigh(name, &mut recording);
        Ok(recording)
    }
}
