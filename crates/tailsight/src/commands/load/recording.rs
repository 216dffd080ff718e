//! `record`, alongside a run.

use std::time::Duration;

use anyhow::Result;
use tailsight_collect::{Observer, recorder};
use tailsight_load::{Control, Plan, Progress, Summary};

use super::watching::Sender;
use crate::commands::record::SourceArgs;
use crate::network::AccessArgs;

/// OpenTelemetry's SDKs send their spans every five seconds.
const LAST_SPANS_WAIT: Duration = Duration::from_secs(6);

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

/// A run, and what was recorded meanwhile.
pub type Sent = (Summary, Option<recorder::Summary>);

impl RecordingArgs {
    pub async fn send(
        &self,
        access: &AccessArgs,
        sender: &mut Sender,
        plan: Plan,
        steer: impl FnMut(&Progress) -> Control + Send + 'static,
    ) -> Result<Sent> {
        let receives = self.record || self.sources.asks_for_traces();
        if !receives && !self.sources.asks_for_scrapes() {
            return Ok((sender.run(plan, steer).await?, None));
        }
        let console = sender.console.clone();
        let mut recorder = self.sources.start(&plan.out, access, receives, &console).await?;
        let summary = {
            let recording = async {
                recorder.run(|_| {}).await;
                // Its failure is told at the end, and need not spoil the run.
                std::future::pending().await
            };
            let sending = async {
                let summary = sender.run(plan, steer).await;
                // The recorder does its own waiting for Triton.
                if summary.is_ok() && receives && !self.sources.traces_triton() {
                    let seconds = LAST_SPANS_WAIT.as_secs();
                    console.note(&format!("Waiting {seconds} s for the server's last spans."));
                    let _ = tokio::time::timeout(LAST_SPANS_WAIT, sender.stops.next()).await;
                }
                summary
            };
            tokio::select! { summary = sending => summary, never = recording => never }
        };
        // Whatever became of the run, Triton must get its settings back.
        let recorded = recorder.finish(sender.stops.next()).await;
        if receives && recorded.tally.spans == 0 && recorded.triton_files.is_empty() {
            console.warn("no span arrived. Point the service's OTLP exporter at this receiver");
        }
        Ok((summary?, Some(recorded)))
    }
}
