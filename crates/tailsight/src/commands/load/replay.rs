//! `--replay`: from a recording or a published workload to the requests to send.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tailsight_analysis::{Options, Study};
use tailsight_formats::{ASKED_TOKENS, ReadOptions};
use tailsight_load::{Arrivals, Recorded};
use tailsight_model::Condition;
use tailsight_model::time::Unit;
use tailsight_report::number::{counted, duration, figure};

use crate::{arguments, output};

#[derive(clap::Args)]
#[command(next_help_heading = "Replay")]
pub struct ReplayArgs {
    /// Send at the times, and with the lengths, of the requests in this file or folder: anything
    /// that `analyze` reads, or an Azure or Mooncake workload. Repeat it for more
    #[arg(long, value_name = "INPUT")]
    replay: Vec<PathBuf>,
    /// Replay this many times faster
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, conflicts_with_all = OTHER_PACES)]
    speed: f64,
    /// Replay this service's entry spans, not the traces' roots
    #[arg(long, value_name = "NAME", conflicts_with_all = OTHER_PACES)]
    service: Option<String>,
    /// Replay only the requests with ATTR=VALUE, as in `analyze`
    #[arg(long = "where", value_name = "ATTR=VALUE", conflicts_with_all = OTHER_PACES)]
    conditions: Vec<Condition>,
    /// The unit of a request log's times where it states none: ns, us, ms or s
    #[arg(long, value_parser = arguments::unit, conflicts_with_all = OTHER_PACES)]
    unit: Option<Unit>,
}

const OTHER_PACES: [&str; 2] = ["rate", "concurrency"];

impl ReplayArgs {
    pub fn is_given(&self) -> bool {
        !self.replay.is_empty()
    }

    pub fn arrivals(&self) -> Result<Arrivals> {
        let (mut recorded, mut telemetry) = (Recorded::default(), Vec::new());
        for path in &self.replay {
            // A pipe can be read only once.
            let workload = if path.is_file() { Recorded::read_workload(path)? } else { None };
            let Some(workload) = workload else {
                telemetry.push(path.clone());
                continue;
            };
            if let Some(first) = workload.bad_lines.first() {
                let (file, lines) =
                    (path.display(), counted(workload.bad_lines.len() as u64, "line"));
                let remedy = "Write lengths as plain numbers, and dates as 2023-11-16 18:17:03.97";
                let message =
                    format!("{file}: skipped {lines}, the first at line {first}. {remedy}");
                output::complain("warning", &message);
            }
            recorded.absorb(workload);
        }
        if telemetry.len() == self.replay.len() {
            self.read_telemetry(&mut recorded)?;
        } else if !telemetry.is_empty() || self.service.is_some() || !self.conditions.is_empty() {
            bail!("an Azure or Mooncake workload goes with no other input, --service or --where");
        }
        let requests = recorded.into_requests();
        let last = requests.last().context("--replay found no request. Check the file's rows")?;
        let length = duration(last.at.as_secs_f64() * 1e3);
        output::note(&format!("Read {} over {length}.", counted(requests.len() as u64, "request")));
        Ok(Arrivals::Replay { requests: requests.into(), speed: self.speed })
    }

    fn read_telemetry(&self, recorded: &mut Recorded) -> Result<()> {
        let reading = ReadOptions { unit: self.unit, ..ReadOptions::default() };
        let recording = tailsight_formats::load(&self.replay, &reading, &())?;
        for problem in recording.log.problems() {
            let file = recording.source_name(problem.source);
            output::complain("warning", &format!("{file}: {}", problem.message));
        }
        let (service, conditions) = (self.service.clone(), self.conditions.clone());
        let study = Study::new(recording, Options { service, conditions, ..Options::default() })?;
        let (group, n_others, arrivals) = tailsight_analysis::arrivals(&study, ASKED_TOKENS)
            .context(
                "--replay needs requests whose start times are all on one clock. Give traces, or a \
             request log with a timestamp",
            )?;
        if n_others > 0 {
            let others = counted(n_others as u64, "smaller group");
            output::note(&format!(
                "Replaying {group}, and not {others}: choose with --where name=NAME."
            ));
        }
        let weight = arrivals.iter().map(|it| it.weight).sum::<f64>() / arrivals.len() as f64;
        if weight > 1.0 {
            let weight = figure(weight);
            let message = format!(
                "the traces are a sample of one in {weight}. For the real rate, give --speed {}",
                weight.replace(',', "")
            );
            output::complain("warning", &message);
        }
        for it in arrivals {
            recorded.add(it.start, it.tokens, it.priority.as_deref());
            it.prefix.into_iter().for_each(|it| recorded.begin_like(it.id, it.like, it.share));
        }
        Ok(())
    }
}
