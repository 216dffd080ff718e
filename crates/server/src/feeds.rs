//! What the server fetches for itself: scrapes, GPU samples and Triton's trace files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tailsight_collect::follower::{Follower, TraceFile};
use tailsight_collect::gpu::{Gpus, Sample, Sampler};
use tailsight_collect::machine::Machine;
use tailsight_collect::scraper::{Scrape, keep_scraping};
use tailsight_collect::{host_name, name_targets};
use tailsight_model::Nanos;
use tailsight_net::Endpoint;
use tailsight_store::{Batch, GPU_TARGET, Writer};
use tokio::task::{JoinSet, block_in_place};

use crate::health::Health;
use crate::ingest;

const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// A longer one would blur a short wait for a core.
const HOST_INTERVAL: Duration = Duration::from_secs(1);

pub struct Feeds {
    pub targets: Vec<Endpoint>,
    pub gpus: Option<Box<dyn Gpus>>,
    pub machine: Option<Box<Machine>>,
    /// Between scrapes, and between GPU samples.
    pub interval: Duration,
    /// As each Triton was given it.
    pub trace_files: Vec<PathBuf>,
}

#[derive(Clone)]
struct Destination {
    writer: Arc<Writer>,
    health: Arc<Health>,
    keeps_content: bool,
}

impl Feeds {
    /// They run until their tasks are dropped.
    pub(crate) fn start(
        self,
        writer: Arc<Writer>,
        health: Arc<Health>,
        keeps_content: bool,
        tasks: &mut JoinSet<()>,
    ) {
        let (destination, interval) =
            (Destination { writer, health, keeps_content }, self.interval);
        for (name, target) in name_targets(self.targets) {
            let destination = destination.clone();
            let take = move |outcome| block_in_place(|| destination.add_scrape(&name, outcome));
            tasks.spawn(async move { keep_scraping(&target, interval, take).await });
        }
        for path in self.trace_files {
            tasks.spawn(destination.clone().follow(path));
        }
        if let Some(machine) = self.machine {
            let destination = destination.clone();
            let take = move |time, text: &str| destination.add_text("host", time, text.as_bytes());
            let sampler = machine.sample(interval.min(HOST_INTERVAL), take);
            tasks.spawn(async move {
                let _until_dropped = sampler;
                std::future::pending().await
            });
        }
        if let Some(gpus) = self.gpus {
            let host = host_name();
            let take = move |sample: Sample| {
                let text = sample.to_text(host.as_deref());
                destination.add_text(GPU_TARGET, sample.time, text.as_bytes());
            };
            let sampler = Sampler::start(gpus, interval, take);
            tasks.spawn(async move {
                let _until_dropped = sampler;
                std::future::pending().await
            });
        }
    }
}

impl Destination {
    fn add_scrape(&self, target: &str, outcome: Result<Scrape, tailsight_net::Error>) {
        match outcome {
            // A server that is starting has no series yet.
            Ok(scrape) if scrape.text.trim_ascii().is_empty() => {}
            Ok(scrape) => {
                self.add_text(target, scrape.time, &scrape.text_to_keep(self.keeps_content))
            }
            Err(error) => {
                self.health.figures.scrape_failures.add(1);
                self.health.warn(target, &format!("{error}. Scraping goes on"));
            }
        }
    }

    fn add_text(&self, target: &str, time: Nanos, text: &[u8]) {
        if let Err(error) = self.writer.add_scrape(target, time, text) {
            self.health.store_failed(&error);
        }
    }

    async fn follow(self, path: PathBuf) {
        let Destination { writer, health, keeps_content } = &self;
        let key = format!("followed {}", std::path::absolute(&path).unwrap_or_default().display());
        let written_since = block_in_place(|| writer.setting(&key)).ok().flatten();
        let mut follower = Follower::new(path, written_since.unwrap_or(0));
        // After a kill between the two writes, the file is known again by its content.
        let keep = |file: TraceFile| {
            if !keeps_content {
                file.spans.withhold_content();
            }
            let batches = Batch::all_of(file.spans, Some(file.content));
            ingest::store(writer, health, &Vec::from_iter(&batches)).is_some()
                && writer.set(&key, file.written_since).is_ok()
        };
        loop {
            block_in_place(|| follower.poll(health.observer.as_ref(), keep));
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }
}
