//! What is recorded of a server: its traces, its metrics and the GPUs.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tailsight_collect::Observer;
use tailsight_collect::gpu::{Gpus, Nvml};
use tailsight_collect::receiver::{Listener, USUAL_ADDRESSES};
use tailsight_collect::recorder::{Plan, Recorder};
use tailsight_report::{Flag, number};

use super::watchdog;
use crate::Credentials;

#[derive(Clone)]
pub struct Sources {
    /// Otherwise no port is opened.
    pub receives: bool,
    /// OTLP's usual ports if not given.
    pub listen: Option<String>,
    pub scrape: Vec<String>,
    pub interval: Duration,
    pub trace_triton: Vec<String>,
    pub credentials: Credentials,
    pub scrape_headers: Vec<String>,
    pub triton_headers: Vec<String>,
    /// Prompts and secrets are written as they come.
    pub keeps_content: bool,
    /// The service's main process. Without it, that is found by its port.
    pub pid: Option<u32>,
}

impl Sources {
    pub async fn start(&self, out: &Path, observer: &Arc<dyn Observer>) -> Result<Recorder> {
        let access = &self.credentials;
        let targets = access.others(Flag::ScrapeHeader, &self.scrape_headers, &self.scrape)?;
        let tritons =
            access.others(Flag::TritonHeader, &self.triton_headers, &self.trace_triton)?;
        let watchdog = (!tritons.is_empty()).then(|| watchdog::command(self)).transpose()?;
        let listeners = if self.receives { self.listen(observer).await? } else { Vec::new() };
        let addresses: Vec<_> = listeners.iter().map(|it| it.address.to_string()).collect();
        let (gpus, no_gpus) = match Nvml::open() {
            Ok(nvml) => (Some(Box::new(nvml) as Box<dyn Gpus>), None),
            Err(reason) => (None, Some(reason)),
        };
        let (out, interval, keeps_content) = (out.to_owned(), self.interval, self.keeps_content);
        let plan =
            Plan { out, listeners, targets, gpus, tritons, watchdog, interval, keeps_content };
        let recorder = Recorder::start(plan, observer.clone()).await?;

        if let Some(reason) = no_gpus {
            observer.note(&format!("No GPU is sampled: {reason}."));
        }
        if !addresses.is_empty() {
            observer
                .note(&format!("Receiving OTLP (HTTP and gRPC) on {}", number::list(&addresses)));
        }
        Ok(recorder)
    }

    /// A collector often holds the usual ports, which need not stop a user who only scrapes.
    async fn listen(&self, observer: &Arc<dyn Observer>) -> Result<Vec<Listener>> {
        if let Some(address) = &self.listen {
            return Ok(vec![Listener::bind(address).await?]);
        }
        let mut listeners = Vec::new();
        for address in USUAL_ADDRESSES {
            match Listener::bind(address).await {
                Ok(listener) => listeners.push(listener),
                Err(error) if self.scrape.is_empty() => return Err(error.into()),
                Err(error) => observer.warn(&format!("{error}. No traces are received there")),
            }
        }
        Ok(listeners)
    }
}
