//! Puts what arrives into the folder, counts it, and tells the user of each kind of trouble once.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tailsight_formats::Manifest;

use crate::folder::Folder;
use crate::gpu::Sample;
use crate::receiver::{Export, Receipt, TraceSink};
use crate::scraper::Scrape;
use crate::{Error, Observer};

/// A sender can vary its faults without end.
const MAX_WARNINGS: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub spans: u64,
    pub scrapes: u64,
    pub failed_scrapes: u64,
    pub gpu_samples: u64,
}

pub(super) struct Sink {
    pub folder: Folder,
    observer: Arc<dyn Observer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tally: Tally,
    warnings: BTreeSet<String>,
    targets_down: BTreeSet<String>,
    write_failure: Option<Error>,
    /// Connections and the sampler's thread outlive the recording by a moment.
    is_closed: bool,
}

impl Sink {
    pub(super) fn new(folder: Folder, observer: Arc<dyn Observer>) -> Sink {
        Sink { folder, observer, state: Mutex::default() }
    }

    pub(super) fn add_scrape(&self, target: &str, outcome: Result<Scrape, tailsight_net::Error>) {
        match outcome {
            Ok(scrape) => {
                if self.state().targets_down.remove(target) {
                    self.note(&format!("The scrape target {target} answers again."));
                }
                // A server that is starting has no series yet, and an empty file reads as a fault.
                if !scrape.text.trim_ascii().is_empty() {
                    self.write(|folder| folder.add_scrape(target, &scrape), |sum| sum.scrapes += 1);
                }
            }
            Err(error) => {
                let mut state = self.state();
                state.tally.failed_scrapes += 1;
                if state.targets_down.insert(target.to_owned()) {
                    self.observer.warn(&format!("{error}. Scraping goes on"));
                }
            }
        }
    }

    pub(super) fn add_gpu_sample(&self, sample: &Sample, host: Option<&str>) {
        self.write(|folder| folder.add_gpu_text(&sample.to_text(host)), |sum| sum.gpu_samples += 1);
    }

    pub(super) fn write_manifest(&self, manifest: &Manifest) {
        self.write(|folder| folder.write_manifest(manifest), |_| {});
    }

    pub(super) fn note(&self, message: &str) {
        self.observer.note(message);
    }

    pub(super) fn warn_once(&self, message: &str) {
        let warnings = &mut self.state().warnings;
        if warnings.len() < MAX_WARNINGS && warnings.insert(message.to_owned()) {
            self.observer.warn(message);
        }
    }

    pub(super) fn tally(&self) -> Tally {
        self.state().tally
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state().write_failure.is_some()
    }

    /// Nothing is written after this, so the tally is that of the folder.
    pub(super) fn close(&self) -> (Tally, Option<Error>) {
        let mut state = self.state();
        state.is_closed = true;
        (state.tally, state.write_failure.take())
    }

    /// Says whether it was written.
    fn write(
        &self,
        write: impl FnOnce(&Folder) -> Result<(), Error>,
        count: impl FnOnce(&mut Tally),
    ) -> bool {
        let mut state = self.state();
        if state.is_closed {
            return false;
        }
        let outcome = write(&self.folder).map(|()| count(&mut state.tally));
        outcome.map_err(|error| state.write_failure.get_or_insert(error)).is_ok()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TraceSink for Sink {
    fn keep(&self, export: &Export) -> Receipt {
        let count = |tally: &mut Tally| tally.spans += export.read.log.spans_read;
        let is_kept = self.write(|folder| folder.add_traces(export), count);
        Box::pin(std::future::ready(is_kept.then_some(0)))
    }

    fn keeps_content(&self) -> bool {
        self.folder.keeps_content
    }

    fn turned_away(&self, _: &'static str, reason: &str) {
        self.warn_once(reason);
    }
}
