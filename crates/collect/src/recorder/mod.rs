//! One run of `record`: joins the receiver, the scraper and the GPU sampler to a folder.

mod sink;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailsight_formats::Manifest;
use tailsight_model::privacy::kept_name;
use tailsight_net::{Endpoint, distinct};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::sink::Sink;
pub use self::sink::Tally;
use crate::folder::{Folder, name_targets};
use crate::gpu::{Gpus, Sampler};
use crate::receiver::{self, Listener};
use crate::triton::{Tracing, Watchdog};
use crate::{Error, Observer, host, scraper};

/// How often the manifest is renewed and progress is shown.
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A target that hangs must not hold up the start or the end.
const EDGE_SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);
/// Triton sends its spans in batches, by default every five seconds.
const LAST_BATCH_WAIT: Duration = Duration::from_secs(6);

pub struct Plan {
    pub out: PathBuf,
    pub listeners: Vec<Listener>,
    pub targets: Vec<Endpoint>,
    pub gpus: Option<Box<dyn Gpus>>,
    /// The servers that are to trace every request.
    pub tritons: Vec<Endpoint>,
    /// Starts a process that [restores](crate::triton::restore_when_orphaned) their settings.
    pub watchdog: Option<std::process::Command>,
    /// Between scrapes, and between GPU samples.
    pub interval: Duration,
    pub keeps_content: bool,
}

pub struct Summary {
    pub tally: Tally,
    pub manifest: Manifest,
    /// The trace files of those Tritons that write to files, as their own hosts name them.
    pub triton_files: Vec<String>,
    /// What ended the recording early, or was left undone.
    pub failures: Vec<Error>,
}

/// A recording under way. It must be finished, for Triton to get its settings back.
pub struct Recorder {
    sink: Arc<Sink>,
    manifest: Manifest,
    /// By the name of their folder.
    targets: BTreeMap<String, Endpoint>,
    tracings: Vec<Tracing>,
    watchdog: Option<Watchdog>,
    receivers: JoinSet<()>,
    scrapers: JoinSet<()>,
    sampler: Option<Sampler>,
}

impl Recorder {
    /// On an error, every server has the settings that it had.
    pub async fn start(plan: Plan, observer: Arc<dyn Observer>) -> Result<Recorder, Error> {
        let mut tracings = Vec::new();
        for server in distinct(plan.tritons) {
            tracings.push(Tracing::plan(server).await?);
        }
        let targets = name_targets(plan.targets);
        let manifest = first_manifest(&targets, &tracings);
        let folder = Folder::create(&plan.out, &manifest, plan.keeps_content)?;
        let watch = |command| Watchdog::start(command, &manifest.triton_settings_to_restore);
        let watchdog = plan.watchdog.map(watch).transpose().map_err(Error::Watchdog)?;
        let sink = Arc::new(Sink::new(folder, observer));
        let mut recorder = Recorder {
            sink: sink.clone(),
            manifest,
            targets,
            tracings: Vec::new(),
            watchdog,
            receivers: JoinSet::new(),
            scrapers: JoinSet::new(),
            sampler: None,
        };
        let routes = receiver::routes(sink.clone());
        for listener in plan.listeners {
            recorder.receivers.spawn(listener.serve(routes.clone()));
        }
        recorder.raise(tracings).await?;
        recorder.scrape_all().await;
        for (name, target) in recorder.targets.clone() {
            let sink = sink.clone();
            let take = move |outcome| sink.add_scrape(&name, outcome);
            let scrape = async move { scraper::keep_scraping(&target, plan.interval, take).await };
            recorder.scrapers.spawn(scrape);
        }
        let host = recorder.manifest.host.clone();
        let take = move |sample| sink.add_gpu_sample(&sample, host.as_deref());
        recorder.sampler = plan.gpus.map(|gpus| Sampler::start(gpus, plan.interval, take));
        Ok(recorder)
    }

    /// Records until the future is dropped. It returns only if the folder cannot be written.
    pub async fn run(&mut self, mut show_progress: impl FnMut(&Tally)) {
        while !self.sink.has_failed() {
            show_progress(&self.sink.tally());
            sleep(HEARTBEAT).await;
            self.renew_manifest();
        }
    }

    /// `hurry` cuts short the wait for Triton's last spans, but never the restoring.
    pub async fn finish(mut self, hurry: impl Future<Output = ()>) -> Summary {
        self.scrapers.shutdown().await;
        self.sampler = None;
        let mut failures = self.restore().await;
        self.scrape_all().await;
        if self.tracings.iter().any(|tracing| tracing.file.is_none()) && !self.sink.has_failed() {
            let seconds = LAST_BATCH_WAIT.as_secs();
            self.sink.note(&format!("Waiting {seconds} s for Triton's last spans."));
            let _ = timeout(LAST_BATCH_WAIT, hurry).await;
        }
        self.receivers.shutdown().await;
        self.renew_manifest();
        let (tally, write_failure) = self.sink.close();
        failures.extend(write_failure);
        let triton_files = self.tracings.into_iter().filter_map(|tracing| tracing.file).collect();
        Summary { tally, manifest: self.manifest, triton_files, failures }
    }

    async fn raise(&mut self, tracings: Vec<Tracing>) -> Result<(), Error> {
        for tracing in tracings {
            let outcome = tracing.raise().await;
            let name = tracing.server.name().to_owned();
            // A request that got no answer may yet have taken effect.
            if !matches!(outcome, Err(tailsight_net::Error::Refused { .. })) {
                self.scrapers.spawn(tracing.clone().keep_raised());
                self.tracings.push(tracing);
            }
            if let Err(error) = outcome {
                for failure in self.restore().await {
                    self.sink.warn_once(&failure.to_string());
                }
                self.sink.folder.remove_if_unused();
                return Err(error.into());
            }
            self.sink
                .note(&format!("Triton at {name} traces every request until the recording ends."));
        }
        Ok(())
    }

    async fn restore(&mut self) -> Vec<Error> {
        let outcomes = join_all(self.tracings.iter().map(Tracing::restore)).await;
        self.watchdog.take().into_iter().for_each(Watchdog::dismiss);
        let mut failures = Vec::new();
        for (tracing, outcome) in self.tracings.iter().zip(outcomes) {
            let (server, command) = (&tracing.server, tracing.restore_command());
            match outcome {
                Ok(()) => {
                    self.manifest.triton_settings_to_restore.remove(server.name());
                    self.sink.note(&format!("Restored the trace settings of {}.", server.name()));
                }
                Err(error) => failures.push(server.unexpected(format!(
                    "may still trace every request ({error}). Unless it has restarted, run: {command}"
                )).into()),
            }
        }
        failures
    }

    /// Counters are read at both edges, so that their increase covers the whole recording.
    async fn scrape_all(&self) {
        let scrape = async |(name, target): (&String, &Endpoint)| {
            let late = |_| Err(target.unexpected("is slow to answer. Check its load"));
            let outcome = timeout(EDGE_SCRAPE_TIMEOUT, scraper::scrape(target)).await;
            self.sink.add_scrape(name, outcome.unwrap_or_else(late));
        };
        join_all(self.targets.iter().map(scrape)).await;
    }

    fn renew_manifest(&mut self) {
        self.manifest.last = host::read_clocks();
        self.sink.write_manifest(&self.manifest);
    }
}

fn first_manifest(targets: &BTreeMap<String, Endpoint>, tracings: &[Tracing]) -> Manifest {
    let now = host::read_clocks();
    Manifest {
        tailsight_recording: Manifest::VERSION,
        first: now,
        last: now,
        host: host::name(),
        targets: targets
            .iter()
            .map(|(name, url)| (name.clone(), kept_name(url.name()).into()))
            .collect(),
        triton_settings_to_restore: (tracings.iter())
            .map(|tracing| (tracing.server.name().to_owned(), tracing.original.clone()))
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use tailsight_formats::ReadOptions;
    use tailsight_model::vocabulary::gpu;

    use super::*;
    use crate::gpu::Reading;

    /// Two GPUs, the second of which warms by a degree at each reading.
    struct Warming(f64);

    impl Gpus for Warming {
        fn read(&mut self) -> Vec<Reading> {
            self.0 += 1.0;
            let reading = |(gpu, value)| Reading { gpu, name: gpu::TEMPERATURE, value };
            [(0, 40.0), (1, self.0)].map(reading).into()
        }
    }

    struct Silent;

    impl Observer for Silent {
        fn note(&self, _: &str) {}
        fn warn(&self, _: &str) {}
    }

    #[tokio::test]
    async fn gpu_samples_are_read_back_as_series_on_the_wall_clock() {
        let folder = tempfile::tempdir().unwrap();
        let plan = Plan {
            out: folder.path().to_owned(),
            listeners: Vec::new(),
            targets: Vec::new(),
            gpus: Some(Box::new(Warming(60.0))),
            tritons: Vec::new(),
            watchdog: None,
            keeps_content: false,
            interval: Duration::from_millis(10),
        };
        let recorder = Recorder::start(plan, Arc::new(Silent)).await.unwrap();
        while recorder.sink.tally().gpu_samples < 3 {
            sleep(Duration::from_millis(10)).await;
        }
        let Summary { tally, manifest, .. } = recorder.finish(async {}).await;

        let inputs = [folder.path().to_owned()];
        let read = tailsight_formats::load(&inputs, &ReadOptions::default(), &()).unwrap();
        let [_, second] = read.series.all() else { panic!("not one series for each GPU") };
        let label = |key| Some(read.strings.get(second.key.label(read.strings.find(key)?)?));
        assert_eq!(read.strings.get(second.key.name), gpu::TEMPERATURE);
        assert_eq!((label(gpu::INDEX), label(gpu::HOST)), (Some("1"), manifest.host.as_deref()));
        let values: Vec<_> = second.points.iter().map(|point| point.value as u64).collect();
        assert_eq!(values, Vec::from_iter(61..61 + tally.gpu_samples));
        assert!(
            (manifest.first.wall_ns..manifest.last.wall_ns)
                .contains(&second.points.to_vec()[1].time)
        );
    }
}
