//! The spans and scrapes of a time range, on their way to the readers or to another process.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use tailsight_formats::{
    InMemory, OtlpEncoding, ReadError, ReadOptions, load_with, read_otlp_export, withhold_labels,
    write_otlp_export,
};
use tailsight_model::{Nanos, Recording, SourceCoverage, SourceId, TraceId};
use tailsight_report::number::{counted, timestamp};

use crate::batch::{compress, decompress};
use crate::coverage_json::{SampleJson, SelectionJson};
use crate::lost::Loss;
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
    /// The privacy rule is applied to whatever is taken from it. A table, or an older store, holds
    /// what it was sent.
    pub withholds_content: bool,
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
    #[serde(default)]
    lost_spans: u64,
    #[serde(default)]
    notes: Vec<String>,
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

    pub(crate) fn lacking(mut self, spans: u64, loss: Loss) -> Extract {
        let why = loss.why();
        self.coverage.lost_spans += spans;
        self.notes
            .extend((spans > 0).then(|| format!("it lacks {} that {why}", counted(spans, "span"))));
        self
    }

    fn withhold_labels(&mut self) {
        for text in self.scrapes.values_mut().filter(|_| self.withholds_content) {
            *text = String::from_utf8_lossy(&withhold_labels(text.as_bytes())).into();
        }
    }

    pub fn into_json(mut self) -> Result<Vec<u8>, Error> {
        self.withhold_labels();
        if self.withholds_content {
            self.otlp = without_content(&self.otlp)?;
        }
        let Extract { otlp, coverage, weights, scrapes, extent: extent_ns, notes, .. } = self;
        let lost_spans = coverage.lost_spans;
        let thinned = SampleJson::new(&coverage, weights);
        let excerpt = coverage.selection.map(SelectionJson::from);
        let otlp_zstd_base64 = STANDARD.encode(compress(&otlp));
        drop(otlp);
        let json = Json {
            schema: VERSION,
            otlp_zstd_base64,
            thinned,
            scrapes,
            extent_ns,
            excerpt,
            lost_spans,
            notes,
        };
        Ok(serde_json::to_vec(&json).unwrap_or_default())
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
        let Json { thinned, scrapes, extent_ns: extent, excerpt, lost_spans, notes, .. } = json;
        let coverage = SourceCoverage {
            sample: thinned.as_ref().map(SampleJson::size),
            pending_spans: thinned.as_ref().map_or(0, |it| it.pending_spans),
            lost_spans,
            selection: excerpt.map(Into::into),
            ..SourceCoverage::default()
        };
        let weights = thinned.map(|it| it.weights).unwrap_or_default();
        Ok(Extract { otlp, coverage, weights, scrapes, extent, notes, ..Extract::default() })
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
        self.withhold_labels();
        let mut recording = load_with(&[], &self.take_inputs(name), &ReadOptions::default(), &())?;
        self.weigh(name, &mut recording);
        if self.withholds_content {
            recording.withhold_content();
        }
        Ok(recording)
    }
}

/// One export request, from either form of [`Extract::otlp`].
fn without_content(mut otlp: &[u8]) -> Result<Vec<u8>, Error> {
    let rewrite = |request: &[u8]| {
        let mut spans =
            read_otlp_export(request, OtlpEncoding::Protobuf).map_err(Error::Damaged)?;
        spans.withhold_content();
        Ok(write_otlp_export(&spans, OtlpEncoding::Protobuf))
    };
    // A request starts with its first field, and no length is that large.
    if otlp.starts_with(&[0x0a]) {
        return rewrite(otlp);
    }
    let mut whole = Vec::new();
    while let Some((len, rest)) = otlp.split_first_chunk() {
        let (record, rest) = rest.split_at(rest.len().min(u32::from_be_bytes(*len) as usize));
        whole.extend(rewrite(&decompress(record)?)?);
        otlp = rest;
    }
    Ok(whole)
}
