//! What the data lacks, in words.

use tailsight_model::{Recording, SampleReason, SourceCoverage};

use crate::Problem;
use crate::number::count;

pub const THINNED_FOR_MEMORY: &str = "The input was thinned to fit in memory, and queues and batches \
    need every request. Raise --max-memory, or pass fewer files.";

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
        for (source, own) in coverage.sources() {
            problems.extend(own.invalid_because.iter().map(|reason| {
                let message = format!("the run is invalid. {}", reason.trim_end_matches('.'));
                Problem { is_of_invalid_run: true, ..problem(source, message) }
            }));
            problems.extend(describe_stored_sample(own).map(|message| problem(source, message)));
        }
        problems.extend(recording.log.problems().map(|it| problem(it.source, it.message)));
        problems
    }
}

/// For the spans of a store of ours. `None` if nothing is missing, as with a quiet service.
pub fn describe_stored_sample(coverage: &SourceCoverage) -> Option<String> {
    let mut sentences = Vec::new();
    if let Some(sample) = coverage.sample.filter(|_| coverage.selection.is_none())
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
