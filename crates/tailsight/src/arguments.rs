//! The flags that several commands share. Flags are a promise to users: add, never rename.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ColorChoice};
use tailsight_analysis::{Instant, Metric, Options, Study};
use tailsight_formats::Stamp;
use tailsight_model::time::{Unit, parse_duration};
use tailsight_model::{Anchor, Condition, Nanos};
use tailsight_pipeline::Inputs;

use crate::network::{self, AccessArgs};
use crate::reading::reading;

#[derive(Args)]
pub struct InputArgs {
    /// Files, folders, - for standard input, a store, or the URL of a /metrics page, of
    /// Prometheus or of `tailsight serve`. Format and compression are recognised
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// The unit of a request log's durations where it states none: ns, us, ms or s
    #[arg(long, value_parser = unit)]
    pub unit: Option<Unit>,
    /// Whether a request log's plain timestamp marks each request's start or its end. By default it
    /// is inferred
    #[arg(long, value_name = "start|end", value_parser = stamp)]
    stamp: Option<Stamp>,
    /// The time zone of an nvidia-smi log: an offset such as -08:00, or a name such as
    /// Europe/Berlin. By default it is inferred from the other inputs
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub gpu_timezone: Option<tailsight_formats::Zone>,
    /// A TOML file with span names' stage kinds, a text log's pattern or a ClickHouse table's columns
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Take only the last stretch, such as 1h: of a file, or up to now from a server or a store
    #[arg(long, value_name = "DURATION", value_parser = network::duration, conflicts_with = "from")]
    since: Option<Duration>,
    /// How long to watch a live /metrics page
    #[arg(long, default_value = "5s", value_parser = network::duration)]
    pub duration: Duration,
    /// Date a Triton trace file: a reading of its host's monotonic clock, and the time then
    #[arg(long, value_name = "SECONDS=TIME", value_parser = anchor)]
    pub anchor: Option<Anchor>,
    /// Thin the ordinary requests and the scrapes of files that would need more, such as 4GB
    /// [default: half of the machine's or the container's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_memory: Option<u64>,
    #[command(flatten)]
    pub access: AccessArgs,

    /// ClickHouse's table of spans [default: the Collector's otel_traces]
    #[arg(long, value_name = "[DATABASE.]TABLE", help_heading = "Access to URLs")]
    table: Option<String>,
    /// With more spans than this in Jaeger, Tempo or ClickHouse, fetch a weighted sample
    #[arg(long, value_name = "N", default_value = "500000", help_heading = "Access to URLs")]
    #[arg(value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000))]
    max_spans: u64,
}

impl InputArgs {
    pub fn describe(&self) -> Inputs {
        Inputs {
            paths: self.inputs.clone(),
            unit: self.unit,
            stamp: self.stamp,
            anchor: self.anchor,
            gpu_timezone: self.gpu_timezone.clone(),
            max_memory: self.max_memory,
            config: self.config.clone(),
            watch: self.duration,
            credentials: self.access.credentials(),
            table: self.table.clone(),
            max_spans: self.max_spans,
            request: None,
            needs_one_stretch: false,
        }
    }

    pub fn open(&self, options: Options) -> anyhow::Result<Study> {
        reading(|watchers| self.describe().open(options, watchers))
    }

    /// What the selection asks of these inputs.
    pub fn options(&self, selection: &SelectionArgs) -> Options {
        Options {
            percentile: selection.percentile,
            metric: selection.metric,
            service: selection.service.clone(),
            by: selection.by.clone(),
            conditions: selection.conditions.clone(),
            from: selection.from.or(self.since()),
            to: selection.to,
            ..Options::default()
        }
    }

    /// `--since`, as the `--from` that it stands for.
    pub fn since(&self) -> Option<Instant> {
        self.since.map(|length| Instant::BeforeLast(length.as_nanos() as Nanos))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Choosing requests")]
pub struct SelectionArgs {
    /// Where the tail begins
    #[arg(long, value_name = "P", default_value = "99", value_parser = percentile)]
    pub percentile: f64,
    /// What to explain: latency, end to end, or ttft, the time to the first token
    #[arg(long, default_value = "latency")]
    pub metric: Metric,
    /// Take this service's entry spans as the requests, not the traces' roots
    #[arg(long, value_name = "NAME")]
    pub service: Option<String>,
    /// Split each group by an attribute, or by name, service, instance, outcome or file
    #[arg(long, value_name = "ATTR", value_delimiter = ',')]
    pub by: Vec<String>,
    /// Keep the requests with ATTR=VALUE; also !=, <, <=, > and >=. Repeat it to narrow further
    #[arg(long = "where", value_name = "ATTR=VALUE")]
    pub conditions: Vec<Condition>,
    /// Keep the requests that start from here: 2026-03-01T09:30:00Z, Unix time, 30s after the
    /// first request, or -5m before the last
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    pub from: Option<Instant>,
    /// Keep the requests that start before here; written as for --from
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    pub to: Option<Instant>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print the whole report as JSON
    #[arg(long)]
    pub json: bool,
    /// Show every group, stage and span, however small
    #[arg(long)]
    pub all: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,
}

pub fn unit(text: &str) -> Result<Unit, String> {
    Unit::parse(text).ok_or_else(|| "use ns, us, ms or s".to_owned())
}

fn stamp(text: &str) -> Result<Stamp, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "start" => Ok(Stamp::Start),
        "end" => Ok(Stamp::End),
        _ => Err("give start or end"),
    }
}

fn anchor(text: &str) -> Result<Anchor, String> {
    let parsed = text.split_once('=').and_then(|(seconds, time)| {
        let monotonic = Unit::Seconds.decimal(seconds.as_bytes()).or(parse_duration(seconds))?;
        let Ok(Instant::Wall(wall)) = instant(time) else { return None };
        Some(Anchor { monotonic, wall })
    });
    parsed.ok_or_else(|| "write it as 81234.5=2026-03-01T09:30:00Z, or with Unix time".to_owned())
}

fn percentile(text: &str) -> Result<f64, String> {
    let number = text.trim_start_matches(['p', 'P']).trim_end_matches('%').parse().ok();
    number
        .filter(|number| (50.0..100.0).contains(number))
        .ok_or_else(|| "give a number from 50 to just under 100, such as 99.9".to_owned())
}

pub fn instant(text: &str) -> Result<Instant, String> {
    /// The year 2001 to 2286 in seconds; times in other units lie a thousand times higher each.
    const UNIX_SECONDS: std::ops::Range<f64> = 1e9..1e10;
    let units = [Unit::Seconds, Unit::Milliseconds, Unit::Microseconds, Unit::Nanoseconds];
    let unix = || {
        let number: f64 = text.parse().ok()?;
        let in_seconds = |unit: &Unit| number * unit.nanos() as f64 / 1e9;
        units.iter().find(|unit| UNIX_SECONDS.contains(&in_seconds(unit)))?.decimal(text.as_bytes())
    };
    let offset = match text.strip_prefix('-') {
        Some(length) => parse_duration(length).map(Instant::BeforeLast),
        None if text == "0" => Some(Instant::AfterFirst(0)),
        None => parse_duration(text.trim_start_matches('+')).map(Instant::AfterFirst),
    };
    (offset.or_else(|| unix().or_else(|| tailsight_formats::parse_timestamp(text)).map(Instant::Wall)))
        .ok_or_else(|| "give a time such as 2026-03-01T09:30:00Z, Unix time, or an offset with a unit, such as 30s or -5m".to_owned())
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    const MIN_SIZE: f64 = 16e6;
    let text = text.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (prefix, base) = match unit.trim_end_matches('b').strip_suffix('i') {
        Some(prefix) => (prefix, 1024f64),
        None => (unit.trim_end_matches('b'), 1000.0),
    };
    let power = ["m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    (bytes.map(|(number, power)| number * base.powi(power as i32 + 2)))
        .filter(|bytes| *bytes >= MIN_SIZE)
        .map(|bytes| bytes as u64)
        .ok_or("give 16MB or more with a unit, such as 500MB or 20GiB")
}
