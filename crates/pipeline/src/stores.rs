//! Stores among a command's inputs: in a folder, or behind a server's URL.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail};
use tailsight_analysis::{Instant, Options, Study};
use tailsight_formats::InMemory;
use tailsight_model::{Nanos, Recording};
use tailsight_store::{Extract, Query, Source, Store};

/// With more spans in the range, about 1.5 GB of memory, a weighted sample is read.
const MAX_SPANS: u64 = 5_000_000;

/// Each with the name of its store.
#[derive(Default)]
pub struct Extracts(Vec<(String, Extract)>);

impl Extracts {
    /// Takes the stores out of `paths`, and reads `range` of each.
    pub fn read(paths: &mut Vec<PathBuf>, range: Range<Nanos>) -> Result<Extracts> {
        let (mut extracts, query) =
            (Vec::new(), Query { range, max_spans: MAX_SPANS, trace: None });
        for path in std::mem::take(paths) {
            match Store::at(&path) {
                Some(store) => extracts.push((path.display().to_string(), store?.extract(&query)?)),
                None => paths.push(path),
            }
        }
        Ok(Extracts(extracts))
    }

    pub fn add_reply(&mut self, InMemory { name, bytes }: InMemory) -> Result<()> {
        let extract = Extract::from_json(&name, &bytes)?;
        self.0.push((name, extract));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take_inputs(&mut self) -> Result<Vec<InMemory>> {
        if let Some((name, extract)) = self.0.iter().find(|(_, extract)| extract.is_empty()) {
            bail!("{}", extract.why_empty(name));
        }
        Ok(self.0.iter_mut().flat_map(|(name, extract)| extract.take_inputs(name)).collect())
    }

    pub fn weigh(&self, recording: &mut Recording) {
        self.0.iter().for_each(|(name, extract)| extract.weigh(name, recording));
    }
}

pub enum ExtractError {
    /// With the reason, and the range that has spans.
    Empty(String),
    Unreadable(tailsight_formats::ReadError),
    Unanswerable(tailsight_analysis::Error),
}

/// The study of what the store `name` gave. If its requests are chosen by their end, the study's
/// range grows to hold their starts.
pub fn open_extract(
    extract: &mut Extract,
    name: &str,
    mut options: Options,
) -> Result<Study, ExtractError> {
    if extract.is_empty() {
        return Err(ExtractError::Empty(extract.why_empty(name)));
    }
    let mut recording = extract.load(name).map_err(ExtractError::Unreadable)?;
    if let Some(ended) = &extract.ended {
        let starts = ended.choose(&mut recording);
        [options.from, options.to] = [starts.start, starts.end].map(|it| Some(Instant::Wall(it)));
    }
    Study::new(recording, options).map_err(ExtractError::Unanswerable)
}
