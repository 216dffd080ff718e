//! One request as a line of the log.

use tailsight_net::Line;

use super::outcome::Outcome;
use super::shared::Shared;

pub(super) fn write(out: &mut Vec<u8>, outcome: &Outcome, shared: &Shared) {
    let (job, request) = (outcome.job, &outcome.job.request);
    let start_ns = shared.wall_ns as u64 + (job.due - shared.start).as_nanos() as u64;
    let mut line = Line::begin(out, &request.id.0, request.serial, (job.due, start_ns));
    line.instant("latency_ms", Some(outcome.ended));
    line.instant("lag_ms", shared.is_open_loop().then_some(job.due + outcome.lag));
    if job.is_warm_up {
        line.key("warm_up").extend_from_slice(b"true");
    }
    line.word("priority", request.priority.as_deref().map(str::as_bytes));
    line.count("asked_input_tokens", request.input_tokens.map(u64::from));
    line.count("asked_output_tokens", request.output_tokens.map(u64::from));
    line.end(outcome.exchange, outcome.failure.map(|failure| failure.kind));
}
