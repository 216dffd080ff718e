//! `tailsight proxy`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tailsight_collect::Observer;
use tailsight_pipeline::proxy::{self, Plan};
use tailsight_pipeline::{Credentials, Sources};
use tailsight_report::{Flag, SCHEMA_VERSION};

use super::load::args::DiagnosisArgs;
use super::load::dated_folder;
use crate::arguments::OutputArgs;
use crate::console::Console;
use crate::network::{self, ProcessArgs};
use crate::output;

/// Time your app's own requests on their way to a server, and diagnose them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight proxy http://localhost:11434 --out run1
  tailsight proxy grpc://localhost:8001 --listen 127.0.0.1:9001 --duration 10m
  tailsight proxy https://llm.example.com/v1 --otlp http://localhost:7099")]
#[command(mut_arg("no_diagnosis", |arg| arg.help("Only relay and save")))]
pub struct Proxy {
    /// The server: http://, https://, grpc:// or grpcs://
    #[arg(value_name = "UPSTREAM_URL")]
    upstream: String,
    /// Where your app is to send its requests
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7100")]
    listen: String,
    /// A new or empty folder [default: proxy-DATE-TIME, or none with --otlp]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stop after this long, such as 90s or 1h [default: at Ctrl-C]
    #[arg(long, value_parser = network::duration)]
    duration: Option<Duration>,
    /// At the end, wait this long for the requests in flight
    #[arg(long, value_name = "DURATION", default_value = "25s", value_parser = network::duration)]
    drain: Duration,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    export: ExportArgs,
    #[command(flatten)]
    sources: SourceArgs,
    #[command(flatten)]
    diagnosis: DiagnosisArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sending spans")]
struct ExportArgs {
    /// Send a span for each request to `tailsight serve`, or to any receiver of OTLP over HTTP
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Send this header to the receiver. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE", requires = "otlp")]
    otlp_header: Vec<String>,
    /// The service of those spans [default: the upstream's HOST:PORT]
    #[arg(long, value_name = "NAME", requires = "otlp")]
    service_name: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording alongside")]
struct SourceArgs {
    /// A /metrics page to scrape, besides the upstream's own. Repeat it for more
    #[arg(long, value_name = "URL")]
    scrape: Vec<String>,
    /// Send this header with each scrape, and never with a request. @FILE gives each line of a file
    #[arg(long, value_name = "NAME: VALUE")]
    scrape_header: Vec<String>,
    /// The time between scrapes, and between GPU samples
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = network::duration)]
    interval: Duration,
    #[command(flatten)]
    process: ProcessArgs,
}

impl Proxy {
    pub fn run(self) -> Result<()> {
        let console = Arc::new(Console::new());
        let run = tailsight_pipeline::block_on(proxy::run(self.plan()?, console.clone()));
        console.clear();
        let run = run?;
        let mut report = tailsight_report::Proxy {
            schema: SCHEMA_VERSION,
            folder: run.folder.as_ref().map(|folder| folder.display().to_string()),
            run: run.summary.clone(),
            diagnosis: None,
            diagnosed_only: Vec::new(),
            arguments: String::new(),
        };
        if let Some(mut found) = run.diagnose(self.diagnosis.options(), &*console) {
            found.analysis.iter_mut().for_each(|it| it.suggest_commands(&found.arguments));
            report.arguments = found.arguments.selection();
            (report.diagnosis, report.diagnosed_only) = (found.analysis, found.only);
        }
        let input = report.diagnosis.as_ref().map(|it| it.input.clone()).unwrap_or_default();
        output::print(&report, &input, &self.output)
    }

    fn plan(&self) -> Result<Plan> {
        let SourceArgs { scrape, scrape_header, interval, process } = &self.sources;
        let ExportArgs { otlp, otlp_header, service_name } = &self.export;
        let credentials = Credentials { headers: Vec::new(), ca_file: self.ca_file.clone() };
        let receiver = credentials.others(Flag::OtlpHeader, otlp_header, otlp.as_slice())?.pop();
        let out = self.out.clone().or_else(|| otlp.is_none().then(|| dated_folder("proxy")));
        if out.is_none() && (!scrape.is_empty() || process.pid.is_some()) {
            anyhow::bail!(
                "--otlp carries only spans. Add --out, or give --scrape and --pid to `serve`"
            );
        }
        Ok(Plan {
            upstream: self.upstream.clone(),
            listen: self.listen.clone(),
            out,
            otlp: receiver.map(|receiver| (receiver, service_name.clone())),
            duration: self.duration,
            drain: self.drain,
            sources: Sources {
                receives: false,
                listen: None,
                scrape: scrape.clone(),
                interval: *interval,
                trace_triton: Vec::new(),
                credentials,
                scrape_headers: scrape_header.clone(),
                triton_headers: Vec::new(),
                keeps_content: false,
                pid: process.pid,
            },
        })
    }
}
