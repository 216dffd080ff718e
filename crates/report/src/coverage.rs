//! What the data lacks, in words.

use schemars::JsonSchema;
use serde::Serialize;
use tailsight_model::time::to_ms;
use tailsight_model::{Recording, Repair, SampleReason, SourceCoverage};

use crate::Problem;
use crate::number::{count, counted, duration};

pub const THINNED_FOR_MEMORY: &str = "The input was thinned to fit in memory, and queues and batches \
    need every request. Raise --max-memory, or pass fewer files.";

/// The traces were chosen by their latency, and carry no weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct TailSampling {
    pub evidence: BiasEvidence,
    /// The latency from which all were kept; `null` if it does not show.
    pub threshold_ms: Option<f64>,
    /// The requests were weighted to agree with the counters. If not, the percentiles are too high.
    pub is_corrected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BiasEvidence {
    /// The sampler's own attributes.
    Marks,
    /// A step in the latencies at a round number.
    Shape,
    Counters,
}

impl TailSampling {
    /// It stands under the percentiles.
    pub fn sentence(&self) -> String {
        let kept = match self.threshold_ms {
            Some(ms) => {
                format!("A sampler kept the requests over {} and few others", duration(ms))
            }
            None => "A tail sampler chose these requests".to_owned(),
        };
        let likely = if self.threshold_ms.is_none() { "probably " } else { "" };
        match self.is_corrected {
            true => format!("{kept}. These figures are estimates, weighted to match the counters."),
            false => format!(
                "{kept}, without weights, so these percentiles and failures are {likely}too high. Have it write weights, or record before it."
            ),
        }
    }
}

impl Problem {
    /// What the recording lacks, and then the faults of its files.
    pub fn all_of(recording: &Recording) -> Vec<Problem> {
        let problem = |source, message| Problem {
            file: recording.source_name(source).to_owned(),
            message,
            is_of_invalid_run: false,
        };
        let (coverage, read) = (recording.coverage(), recording.log.spans_read);
        let mut problems = Vec::new();
        if let Some((source, _)) = coverage.dropped_spans().max_by_key(|&(_, spans)| spans) {
            let kept = read.saturating_sub(coverage.dropped_spans().map(|(_, spans)| spans).sum());
            let message = format!(
                "the input is too large for the memory limit, so this is a weighted sample that keeps \
                 the slowest requests: {} spans, drawn from {}. For queues and batches, raise \
                 --max-memory or pass fewer files",
                count(kept),
                count(read)
            );
            problems.push(problem(source, message));
        }
        if let Some(interval) = coverage.scrape_interval {
            let first = recording.series.targets.keys().next();
            let file = first.map_or("", |&target| recording.strings.get(target)).to_owned();
            let message = format!(
                "the metrics are too large for the memory limit, so of each server one scrape in \
                 every {} was kept. Totals over the whole input are exact, but --from and --to move to \
                 the nearest scrape, and a gauge's peak may be missed. For all scrapes, raise \
                 --max-memory or pass fewer files",
                duration(to_ms(interval))
            );
            problems.push(Problem { file, message, is_of_invalid_run: false });
        }
        // A run's log and its summary both give its reasons.
        let mut told = std::collections::BTreeSet::new();
        for (source, own) in coverage.sources() {
            let folder = std::path::Path::new(recording.source_name(source)).parent();
            problems.extend(
                own.invalid_because.iter().filter(|&it| told.insert((folder, it))).map(|reason| {
                    let message = format!("the run is invalid. {}", reason.trim_end_matches('.'));
                    Problem { is_of_invalid_run: true, ..problem(source, message) }
                }),
            );
            problems.extend(describe_stored_sample(own).map(|message| problem(source, message)));
        }
        problems.extend(recording.log.problems().map(|it| problem(it.source, it.message)));
        problems
    }
}

/// Why a gate cannot rely on the recording, each as a clause. Empty if it can.
pub fn doubts(recording: &Recording) -> Vec<String> {
    /// Fewer cannot move a p99, even if all of them were slow.
    const MIN_LOST_SHARE: f64 = 0.001;
    const MIN_ORPHAN_SHARE: f64 = 0.02;
    let (coverage, log) = (recording.coverage(), &recording.log);
    let files =
        |has: fn(&SourceCoverage) -> bool| coverage.sources().filter(|it| has(it.1)).count() as u64;
    let [refused, cut] = [files(|it| it.is_refused), files(|it| it.is_cut_short)];
    let lost: u64 = [Repair::BadRecord, Repair::Untimed].map(|it| log.repairs.get(it)).iter().sum();
    let lost = lost + coverage.sources().map(|it| it.1.lost_spans).sum::<u64>();
    let is_lossy = lost as f64 > MIN_LOST_SHARE * recording.spans.trace_ids().len() as f64;
    let unrecorded = coverage.unrecorded_requests();
    let has_gaps = unrecorded as f64 > MIN_LOST_SHARE * recording.spans.trace_ids().len() as f64;
    // A few requests are in flight when any recording ends.
    let orphans = log.repairs.get(Repair::OrphanDropped);
    let has_hung = orphans as f64 > MIN_ORPHAN_SHARE * log.spans_read as f64;
    let doubts = [
        has_hung
            .then(|| format!("{} belong to requests that never ended", counted(orphans, "span"))),
        (refused > 0).then(|| format!("{} could not be read", counted(refused, "file"))),
        (cut > 0).then(|| format!("{} ended early", counted(cut, "file"))),
        has_gaps.then(|| format!("the proxy did not record {}", counted(unrecorded, "request"))),
        is_lossy.then(|| format!("{} could not be used", counted(lost, "record"))),
        (files(|it| !it.invalid_because.is_empty()) > 0)
            .then(|| "the load run is invalid".to_owned()),
    ];
    doubts.into_iter().flatten().collect()
}

/// For the spans of a store of ours. `None` if nothing is missing, as with a quiet service.
pub fn describe_stored_sample(coverage: &SourceCoverage) -> Option<String> {
    let mut sentences = Vec::new();
    if let Some(sample) =
        coverage.sample.filter(|it| coverage.selection.is_none() || it.kept_spans > 0)
        && sample.reason != SampleReason::MemoryLimit
        && sample.kept_spans != sample.spans
    {
        sentences.push(format!(
            "this is a weighted sample that keeps the slowest requests: {} spans, drawn from {}",
            count(sample.kept_spans),
            count(sample.spans)
        ));
        sentences.push(match sample.reason {
            SampleReason::Retention => "The others are older than the store keeps whole".to_owned(),
            _ if coverage.selection.is_some() => {
                "A few slices of time were read whole too".to_owned()
            }
            _ => "For queues and batches, take a shorter range".to_owned(),
        });
    }
    if coverage.pending_spans > 0 {
        let up_to = if sentences.is_empty() { "up to" } else { "Up to" };
        let pending = count(coverage.pending_spans);
        sentences.push(format!("{up_to} {pending} of the newest spans are not in it yet"));
    }
    (!sentences.is_empty()).then(|| sentences.join(". "))
}
