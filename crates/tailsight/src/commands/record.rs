//! `tailsight record`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tailsight_collect::Observer;
use tailsight_collect::machine::Machine;
use tailsight_collect::recorder::{Summary, Tally};
use tailsight_model::time::{MILLISECOND, to_ms};
use tailsight_pipeline::{Profiler, Sources, Stops};
use tailsight_report::Flag;
use tailsight_report::number::{self, counted};
use tailsight_report::text::printable;

use crate::console::Console;
use crate::network::{self, AccessArgs};
use crate::output;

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
    /// Have the vLLM or SGLang at this address profile itself at the start. That slows it meanwhile
    #[arg(long, value_name = "URL")]
    profile: Option<String>,
    /// For how long
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = network::duration, requires = "profile")]
    profile_for: Duration,
    /// Send this header to that server
    #[arg(long, value_name = "NAME: VALUE", requires = "profile")]
    profile_header: Vec<String>,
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
    /// Send this header to the scraped pages. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE", requires = "scrape")]
    scrape_header: Vec<String>,
    /// The time between scrapes, and between GPU samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = network::duration)]
    interval: Duration,
    /// Have the Triton at this HTTP address trace every request, and restore its settings
    /// afterwards. Repeat it for more
    #[arg(long, value_name = "URL")]
    trace_triton: Vec<String>,
    /// Send this header to those Tritons
    #[arg(long, value_name = "NAME: VALUE", requires = "trace_triton")]
    triton_header: Vec<String>,
    /// Write traces and scrapes as they come, with their prompts and secrets
    #[arg(long)]
    keep_content: bool,
    #[command(flatten)]
    process: network::ProcessArgs,
}

impl Record {
    pub fn run(self) -> Result<()> {
        let console = Arc::new(Console::new());
        let summary = tailsight_pipeline::block_on(self.record(console.clone()));
        console.clear();
        conclude(&self.out, summary?, self.profile.is_some())
    }

    async fn record(&self, console: Arc<dyn Observer>) -> Result<Summary> {
        let mut stops = Stops::catch().context("cannot catch Ctrl-C")?;
        let urls = self.sources.scrape.iter().chain(&self.sources.trace_triton).map(String::as_str);
        let machine = Machine::open(self.sources.process.pid, &Vec::from_iter(urls))?;
        let mut sources = self.sources.describe(&self.access, true);
        let (profiled, mut headers) = (self.profile.as_slice(), self.profile_header.clone());
        sources.credentials.lend_headers(vec![
            (Flag::ProfileHeader, profiled, &mut headers),
            (Flag::ScrapeHeader, &sources.scrape, &mut sources.scrape_headers),
            (Flag::TritonHeader, &sources.trace_triton, &mut sources.triton_headers),
        ])?;
        let profiler = sources
            .credentials
            .others(Flag::ProfileHeader, &headers, profiled)?
            .pop()
            .map(Profiler);
        let mut recorder = sources.start(&self.out, &console).await?;
        machine.iter().for_each(|machine| console.note(&machine.describe()));
        let _sampler = machine.map(|machine| machine.sample_into(&self.out));
        let end = self.duration.map_or("until Ctrl-C".to_owned(), |duration| {
            format!("for {}", number::duration(duration.as_secs_f64() * 1e3))
        });
        console.note(&format!("Recording into {} {end}.", self.out.display()));
        let end = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX));
        let until_the_end = async {
            if let Some(profiler) = &profiler {
                profiler.start().await?;
                // However the recording ends, the server must not be left profiling.
                let length = self.profile_for.min(self.duration.unwrap_or(Duration::MAX));
                let was_stopped = tokio::time::timeout(length, stops.next()).await.is_ok();
                profiler.stop().await?;
                console.note("The server wrote its profile into its own profiler folder. Give that to analyze too, or to profile.");
                if was_stopped {
                    return Ok(());
                }
            }
            tokio::select! {
                () = stops.next() => anyhow::Ok(()),
                () = end => Ok(()),
            }
        };
        let outcome = tokio::select! {
            () = recorder.run(|tally| console.progress(&describe(tally))) => None,
            outcome = until_the_end => Some(outcome),
        };
        if let (None, Some(profiler)) = (&outcome, &profiler) {
            let _ = profiler.stop().await;
        }
        let summary = recorder.finish(stops.next()).await;
        outcome.unwrap_or(Ok(())).map(|()| summary)
    }
}

impl SourceArgs {
    pub fn describe(&self, access: &AccessArgs, always_receives: bool) -> Sources {
        Sources {
            receives: always_receives || self.listen.is_some() || !self.trace_triton.is_empty(),
            listen: self.listen.clone(),
            scrape: self.scrape.clone(),
            interval: self.interval,
            trace_triton: self.trace_triton.clone(),
            credentials: access.credentials(),
            scrape_headers: self.scrape_header.clone(),
            triton_headers: self.triton_header.clone(),
            keeps_content: self.keep_content,
            pid: self.process.pid,
        }
    }
}

fn conclude(out: &Path, summary: Summary, has_profile: bool) -> Result<()> {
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
        None if next.is_none() && !has_profile => bail!(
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
