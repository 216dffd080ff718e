//! `tailsight record`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tailsight_collect::Observer;
use tailsight_collect::gpu::{Gpus, Nvml};
use tailsight_collect::receiver::{Listener, USUAL_ADDRESSES};
use tailsight_collect::recorder::{Plan, Recorder, Summary, Tally};
use tailsight_model::time::{MILLISECOND, to_ms};
use tailsight_report::number::{self, counted};
use tailsight_report::text::printable;

use crate::console::Console;
use crate::network::{self, AccessArgs};
use crate::output;
use crate::signals::Stops;

/// Capture traces, metrics and GPU telemetry into a folder
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight record --out run1 --duration 5m --scrape http://localhost:8000/metrics
  tailsight record --out run2 --scrape http://localhost:8002/metrics \\
      --trace-triton http://localhost:8000")]
pub struct Record {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Stop after this long, such as 90s or 1h [default: at Ctrl-C]
    #[arg(long, value_parser = network::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    access: AccessArgs,
}

// `load` has these flags too.
#[derive(clap::Args)]
pub struct SourceArgs {
    /// Receive OTLP here, over both HTTP and gRPC [default: 127.0.0.1:4317 and 127.0.0.1:4318]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// A /metrics page to scrape. Repeat it for more
    #[arg(long, value_name = "URL")]
    scrape: Vec<String>,
    /// The time between scrapes, and between GPU samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = network::duration)]
    interval: Duration,
    /// Have the Triton at this HTTP address trace every request, and restore its settings
    /// afterwards. Repeat it for more
    #[arg(long, value_name = "URL")]
    trace_triton: Vec<String>,
}

impl Record {
    pub fn run(self) -> Result<()> {
        let console = Arc::new(Console::new());
        let summary = network::block_on(self.record(console.clone()));
        console.clear();
        conclude(&self.out, summary?)
    }

    async fn record(&self, console: Arc<Console>) -> Result<Summary> {
        let mut stops = Stops::catch().context("cannot catch Ctrl-C")?;
        let mut recorder = self.sources.start(&self.out, &self.access, true, &console).await?;
        let end = self.duration.map_or("until Ctrl-C".to_owned(), |duration| {
            format!("for {}", number::duration(duration.as_secs_f64() * 1e3))
        });
        console.note(&format!("Recording into {} {end}.", self.out.display()));
        tokio::select! {
            () = recorder.run(|tally| console.progress(&describe(tally))) => {}
            () = stops.next() => {}
            () = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX)) => {}
        }
        Ok(recorder.finish(stops.next()).await)
    }
}

impl SourceArgs {
    pub fn asks_for_traces(&self) -> bool {
        self.listen.is_some() || self.traces_triton()
    }

    pub fn asks_for_scrapes(&self) -> bool {
        !self.scrape.is_empty()
    }

    pub fn traces_triton(&self) -> bool {
        !self.trace_triton.is_empty()
    }

    /// Unless it `receives` traces, no port is opened.
    pub async fn start(
        &self,
        out: &Path,
        access: &AccessArgs,
        receives: bool,
        console: &Arc<Console>,
    ) -> Result<Recorder> {
        let targets = access.endpoints(&self.scrape)?;
        let tritons = access.endpoints(&self.trace_triton)?;
        let listeners = if receives { self.listen(console).await? } else { Vec::new() };
        let addresses: Vec<_> = listeners.iter().map(|it| it.address.to_string()).collect();
        let (gpus, no_gpus) = match Nvml::open() {
            Ok(nvml) => (Some(Box::new(nvml) as Box<dyn Gpus>), None),
            Err(reason) => (None, Some(reason)),
        };
        let (out, interval) = (out.to_owned(), self.interval);
        let plan = Plan { out, listeners, targets, gpus, tritons, interval };
        let recorder = Recorder::start(plan, console.clone()).await?;

        if let Some(reason) = no_gpus {
            console.note(&format!("No GPU is sampled: {reason}."));
        }
        if !addresses.is_empty() {
            console
                .note(&format!("Receiving OTLP (HTTP and gRPC) on {}", number::list(&addresses)));
        }
        Ok(recorder)
    }

    /// A collector often holds the usual ports, which need not stop a user who only scrapes.
    async fn listen(&self, console: &Console) -> Result<Vec<Listener>> {
        if let Some(address) = &self.listen {
            return Ok(vec![Listener::bind(address).await?]);
        }
        let mut listeners = Vec::new();
        for address in USUAL_ADDRESSES {
            match Listener::bind(address).await {
                Ok(listener) => listeners.push(listener),
                Err(error) if self.scrape.is_empty() => return Err(error.into()),
                Err(error) => console.warn(&format!("{error}. No traces are received there")),
            }
        }
        Ok(listeners)
    }
}

fn conclude(out: &Path, summary: Summary) -> Result<()> {
    let Summary { tally, manifest, triton_files, mut failures } = summary;
    let length = number::duration(to_ms(manifest.last.wall_ns - manifest.first.wall_ns));
    let folder = out.to_string_lossy();
    let mut text = format!("Recorded {} in {length}, into {folder}.\n", describe(&tally));
    let folder = tailsight_report::shell_word(&folder);
    let next = if !triton_files.is_empty() {
        text += "Triton wrote its traces on its own host. Copy them here if that is another.\n";
        let files: Vec<_> =
            triton_files.iter().map(|file| tailsight_report::shell_word(file) + ".*").collect();
        // The files may also hold requests from before the recording.
        let start = manifest.first.wall_ns / MILLISECOND;
        Some(format!("analyze {folder} {} --from {start}", files.join(" ")))
    } else if tally.spans > 0 {
        Some(format!("analyze {folder}"))
    } else {
        (tally.scrapes + tally.gpu_samples > 0).then(|| format!("metrics {folder}"))
    };
    text.extend(next.iter().map(|command| format!("Next  tailsight {command}\n")));
    // The recording is safe, whether or not anyone still reads this.
    let _ = text.lines().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)));

    let last_failure = failures.pop();
    failures.iter().for_each(|failure| output::complain("error", &failure.to_string()));
    match last_failure {
        Some(failure) => Err(failure.into()),
        None if next.is_none() => bail!(
            "nothing arrived. Point the service's OTLP exporter at this receiver, or give --scrape \
             the address of its /metrics page"
        ),
        None => Ok(()),
    }
}

fn describe(tally: &Tally) -> String {
    let mut parts = vec![counted(tally.spans, "span"), counted(tally.scrapes, "scrape")];
    if tally.failed_scrapes > 0 {
        parts[1] += &format!(" ({} more failed)", number::count(tally.failed_scrapes));
    }
    if tally.gpu_samples > 0 {
        parts.push(counted(tally.gpu_samples, "GPU sample"));
    }
    number::list(&parts)
}
