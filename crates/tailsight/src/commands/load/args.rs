//! The flags that `load`, `sweep` and `tune` share: what to call, and with what.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::RangedU64ValueParser;
use tailsight_analysis::{Metric, Options};
use tailsight_load::{
    Arrivals, Bodies, Lengths, Plan, Priorities, Protocol, Shape, Target, TargetSpec, Workload,
};
use tailsight_model::Nanos;
use tailsight_pipeline::Sources;

use crate::commands::analyze::objective;
use crate::commands::record::SourceArgs;
use crate::network::{self, AccessArgs};

#[derive(clap::Args)]
#[command(next_help_heading = "Requests")]
pub struct TargetArgs {
    /// The server, or one of its routes: http://, https://, or grpc:// and grpcs:// for KServe
    #[arg(help_heading = None)]
    url: String,
    /// chat, completions, embeddings, kserve, kserve-grpc, tei, tei-rerank, tgi, ollama-chat,
    /// ollama-generate, ollama-embed or http [default: recognised]
    #[arg(long, value_name = "NAME")]
    protocol: Option<Protocol>,
    /// The model to call [default: the server's only one]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Ask for whole replies, not streams
    #[arg(long)]
    no_stream: bool,
    /// Members to set in every generated body, such as '{"temperature": 0}'
    #[arg(long, value_name = "JSON", conflicts_with_all = ["body", "bodies"])]
    extra: Option<String>,
    /// The shape of a KServe input, such as image=1,3,224,224. Repeat it for more
    #[arg(long = "shape", value_name = "NAME=SIZES", conflicts_with_all = ["body", "bodies"])]
    shapes: Vec<Shape>,
    /// Send this body, or that of @FILE. {{text}}, {{input_tokens}}, {{output_tokens}},
    /// {{priority}}, {{id}} and {{ n }} are filled in
    // clap would print that last one, without its spaces, as a line break.
    #[arg(long, value_name = "TEMPLATE")]
    body: Option<String>,
    /// Send the lines of this JSON lines file as bodies, in turn
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    bodies: Option<PathBuf>,
    /// The HTTP method [default: POST, or GET if there is no body]
    #[arg(long)]
    method: Option<String>,
    #[command(flatten)]
    pub access: AccessArgs,
}

impl TargetArgs {
    /// It blocks, so call it outside the runtime.
    pub fn discover(&self) -> Result<Target> {
        Ok(Target::discover(&self.spec()?)?)
    }

    pub fn spec(&self) -> Result<TargetSpec> {
        let template = self.body.as_ref().map(|body| match body.strip_prefix('@') {
            Some(path) => Bodies::TemplateFile(path.into()),
            None => Bodies::Template(body.clone()),
        });
        // Parsed here, because clap repeats a value that it refuses, and this may hold a key.
        let extra = serde_json::from_str(self.extra.as_deref().unwrap_or("{}")).map_err(|_| {
            anyhow!("--extra is not a JSON object. Write it as '{{\"temperature\": 0}}'")
        })?;
        Ok(TargetSpec {
            url: self.url.clone(),
            headers: self.access.credentials().headers()?,
            ca_file: self.access.ca_file.clone(),
            protocol: self.protocol,
            model: self.model.clone(),
            no_stream: self.no_stream,
            extra,
            shapes: self.shapes.clone(),
            bodies: template.or(self.bodies.clone().map(Bodies::Lines)),
            method: self.method.clone(),
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadArgs {
    /// The length of inputs: 12, 140-250, lognormal:MEDIAN:P99, pareto:MEDIAN:P99, or a mix such
    /// as 8-16=96%,140-250=4%
    #[arg(long, value_name = "LENGTHS", default_value_t = Workload::default().input_tokens)]
    input_tokens: Lengths,
    /// The length of the replies to ask for, written in the same way
    #[arg(long, value_name = "LENGTHS", default_value_t = Workload::default().output_tokens)]
    output_tokens: Lengths,
    /// A mix of priorities, the most urgent first, such as interactive=80%,background=20%
    #[arg(long, value_name = "MIX")]
    priority: Option<Priorities>,
    /// The same seed gives the same arrivals, lengths and text. Without one, runs have the same
    /// arrivals and lengths, and new text that no cache has seen
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Give up on a request this long after it was due
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = network::duration)]
    timeout: Duration,
    /// Hold requests back beyond this many in flight, which makes the run invalid
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = up_to(1_000_000))]
    max_in_flight: usize,
    /// Threads that send and receive
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(256))]
    threads: usize,
}

impl WorkloadArgs {
    /// With no end and no warm-up yet.
    pub fn plan(&self, out: PathBuf, arrivals: Arrivals) -> Plan {
        let defaults = Plan::new(out, arrivals);
        Plan {
            timeout: self.timeout,
            workload: Workload {
                input_tokens: self.input_tokens.clone(),
                output_tokens: self.output_tokens.clone(),
                priorities: self.priority.clone(),
            },
            seed: self.seed.unwrap_or(defaults.seed),
            repeats_content: self.seed.is_some(),
            max_in_flight: self.max_in_flight,
            threads: self.threads,
            ..defaults
        }
    }
}

pub fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(clap::Args)]
#[command(next_help_heading = "Recording alongside")]
pub struct RecordingArgs {
    /// Receive the server's traces and sample the GPUs meanwhile, as `record` does. --listen and
    /// --trace-triton imply it
    #[arg(long)]
    record: bool,
    #[command(flatten)]
    sources: SourceArgs,
}

impl RecordingArgs {
    pub fn describe(&self, access: &AccessArgs) -> Sources {
        self.sources.describe(access, self.record)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Diagnosis")]
pub struct DiagnosisArgs {
    /// The latency to stay within, such as 200ms. If the typical request misses it, that is explained too
    #[arg(long, value_name = "DURATION", value_parser = objective)]
    pub slo: Option<Nanos>,
    /// What to explain: latency, end to end, or ttft, the time to the first token
    #[arg(long, default_value = "latency")]
    pub metric: Metric,
    /// Only send and save
    #[arg(long, conflicts_with_all = ["slo", "metric"])]
    pub no_diagnosis: bool,
}

impl DiagnosisArgs {
    pub fn options(&self) -> Option<Options> {
        (!self.no_diagnosis).then(|| Options {
            metric: self.metric,
            slo: self.slo,
            ..Options::default()
        })
    }
}
