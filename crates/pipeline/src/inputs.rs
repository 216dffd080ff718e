//! Reads files, stores and URLs into one recording.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use tailsight_analysis::metrics::MetricsOptions;
use tailsight_analysis::{Options, Study};
use tailsight_collect::Observer;
use tailsight_formats::{Progress, ReadOptions, Stamp, Zone};
use tailsight_model::time::Unit;
use tailsight_model::{Anchor, Recording};
use tailsight_net::public_url;
use tailsight_report::{ANALYZE, Problem};

use crate::remote::TraceStores;
use crate::{Credentials, config, memory, urls};

/// What to read, and how.
#[derive(Clone)]
pub struct Inputs {
    /// Files, folders, stores, URLs, and `-` for standard input.
    pub paths: Vec<PathBuf>,
    pub unit: Option<Unit>,
    pub stamp: Option<Stamp>,
    pub anchor: Option<Anchor>,
    pub gpu_timezone: Option<Zone>,
    /// Half of the machine's if not given.
    pub max_memory: Option<u64>,
    pub config: Option<PathBuf>,
    /// How long a live page of metrics is watched.
    pub watch: Duration,
    pub credentials: Credentials,
    /// ClickHouse's table of spans.
    pub table: Option<String>,
    /// With more than this in a trace store, a weighted sample is fetched.
    pub max_spans: u64,
    /// The id of a request that must be in any sample.
    pub request: Option<String>,
    /// The requests will be replayed, so a sample must be one unbroken stretch of time.
    pub needs_one_stretch: bool,
}

/// Who is told how the reading goes.
#[derive(Clone, Copy)]
pub struct Watchers<'a> {
    pub observer: &'a dyn Observer,
    pub bytes: &'a dyn Progress,
}

impl Inputs {
    pub fn open(&self, options: Options, watchers: Watchers) -> Result<Study> {
        let (recording, options) = self.read(options, watchers)?;
        Ok(Study::new(recording, options)?)
    }

    pub fn open_metrics(&self, asked: &MetricsOptions, watchers: Watchers) -> Result<Study> {
        let mut range = Options { from: asked.from, to: asked.to, ..Options::default() };
        let recording = self.read_all(&mut range, false, watchers)?;
        if !recording.has_metrics() {
            let remedy = match recording.log.spans_read {
                0 => "Pass the reply of the server's /metrics, or of a query for its raw series"
                    .into(),
                _ => format!("For traces and request logs, use {ANALYZE}"),
            };
            return Err(self.found_none("metrics", &remedy, &recording, watchers));
        }
        Ok(Study::new(recording, Options::default())?)
    }

    /// Without their secrets.
    pub fn names(&self) -> Vec<String> {
        let names = self.paths.iter().map(|path| path.display().to_string());
        names.map(|name| public_url(&name).unwrap_or(name)).collect()
    }

    /// What a study is made of. The options come back with the config file's rules, and with the
    /// start that a store was asked for.
    pub(crate) fn read(
        &self,
        mut options: Options,
        watchers: Watchers,
    ) -> Result<(Recording, Options)> {
        options.kinds = self.config.as_deref().map(config::read).transpose()?.unwrap_or_default();
        let recording = self.read_all(&mut options, true, watchers)?;
        if recording.log.spans_read == 0 && !recording.profiles.is_empty() {
            return Err(crate::OnlyProfiles.into());
        }
        if recording.log.spans_read == 0 && !recording.has_metrics() {
            let remedy = "Check that tracing is on and that the service has had requests";
            return Err(self.found_none("spans", remedy, &recording, watchers));
        }
        Ok((recording, options))
    }

    fn found_none(
        &self,
        what: &str,
        remedy: &str,
        recording: &Recording,
        watchers: Watchers,
    ) -> Error {
        for Problem { file, message, .. } in Problem::all_of(recording) {
            watchers.observer.warn(&format!("{file}: {message}"));
        }
        anyhow!("found no {what} in {}. {remedy}", self.names().join(", "))
    }

    fn read_all(
        &self,
        options: &mut Options,
        reads_traces: bool,
        watchers: Watchers,
    ) -> Result<Recording> {
        let asked = reads_traces.then(|| options.clone());
        let mut stores = TraceStores::new(self, asked.as_ref(), watchers.observer);
        let (paths, mut fetched, extracts) =
            urls::fetch(self, options, &mut stores, watchers.observer)?;
        fetched.extend(stores.take_inputs());
        let reading = ReadOptions {
            unit: self.unit,
            stamp: self.stamp,
            pattern: self.config.as_deref().map(config::log_pattern).transpose()?.flatten(),
            anchor: self.anchor,
            gpu_timezone: self.gpu_timezone.clone(),
            max_memory: self.max_memory.unwrap_or_else(|| memory::installed() / 2),
            ..ReadOptions::default()
        };
        let mut recording =
            tailsight_formats::load_with(&paths, &fetched, &reading, watchers.bytes)?;
        stores.describe(&mut recording);
        extracts.weigh(&mut recording);
        Ok(recording)
    }
}
