//! `tailsight metrics`.

use tailsight_analysis::Instant;
use tailsight_analysis::metrics::MetricsOptions;
use tailsight_model::Nanos;
use tailsight_model::time::parse_duration;

use crate::arguments::{InputArgs, OutputArgs, instant};
use crate::output;
use crate::reading::reading;

/// Read a server's counters and histograms, each with its right denominator
#[derive(clap::Args)]
#[command(after_help = "Examples:
  curl -s localhost:8002/metrics | tailsight metrics -
  tailsight metrics http://prometheus:9090 --since 1h
  tailsight metrics before.prom after.prom
  tailsight metrics scrapes/ --by pod --interval 1m --from -30m")]
#[command(mut_arg("all", |arg| arg.help("Show every model and GPU in full")))]
#[command(mut_arg("config", |arg| arg.hide(true)))]
#[command(mut_arg("unit", |arg| arg.help("The unit of a histogram whose name states none: ns, us, ms or s")))]
#[command(mut_arg("anchor", |arg| arg.hide(true)), mut_arg("max_spans", |arg| arg.hide(true)))]
#[command(mut_arg("max_memory", |arg| arg.help("Keep fewer scrapes of files that would need more, such as 4GB [default: half of the machine's or the container's]")))]
pub struct Metrics {
    #[command(flatten)]
    input: InputArgs,
    /// Split each model by a label, such as pod, instance or target (the folder or URL)
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// The length of each row of the table over time, such as 30s; by default about twelve rows
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    interval: Option<Nanos>,
    /// Start here: 2026-03-01T09:30:00Z, Unix time, 30s after the first scrape, or -5m before the
    /// last
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    from: Option<Instant>,
    /// End here; written as for --from
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    to: Option<Instant>,
    #[command(flatten)]
    output: OutputArgs,
}

impl Metrics {
    pub fn run(self) -> anyhow::Result<()> {
        let Metrics { input, by, interval, from, to, output } = self;
        let options = MetricsOptions { by, interval, from: from.or(input.since()), to };
        let study = reading(|watchers| input.describe().open_metrics(&options, watchers))?;
        let report = tailsight_causes::analyze_metrics(&study, &options)?;
        output::print(&report, &report.input, &output)
    }
}

fn interval(text: &str) -> Result<Nanos, String> {
    let length = parse_duration(text).filter(|length| *length > 0);
    length.ok_or_else(|| "give a length with a unit, such as 30s or 5m".to_owned())
}
