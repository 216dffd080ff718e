//! One request as a line of the log. It is written by hand because it is on every request's path,
//! and no text in it needs escaping. docs/stored-formats.md describes the keys.

use std::io::Write;
use std::time::{Duration, Instant};

use super::outcome::Outcome;
use super::shared::Shared;

const STEP_KEYS: [&str; 3] = ["connected_ms", "secured_ms", "sent_ms"];

pub(super) fn write(out: &mut Vec<u8>, outcome: &Outcome, shared: &Shared) {
    let Outcome { job, exchange, .. } = outcome;
    let (request, reply) = (&job.request, &exchange.reply);
    out.extend_from_slice(b"{\"id\":\"");
    out.extend_from_slice(request.id.as_str().as_bytes());
    out.push(b'"');
    let mut line = Line { out, due: job.due };
    line.count("n", Some(request.serial));
    line.count(
        "start_ns",
        Some(shared.wall_ns as u64 + (job.due - shared.start).as_nanos() as u64),
    );
    line.instant("latency_ms", Some(outcome.ended));
    line.instant("lag_ms", shared.is_open_loop().then_some(job.due + outcome.lag));
    STEP_KEYS.iter().zip(exchange.step_ends).for_each(|(key, at)| line.instant(key, at));
    line.instant("first_byte_ms", exchange.first_byte);
    line.count("status", reply.status.map(u64::from));
    if let Some(failure) = outcome.failure {
        let _ = write!(line.key("error"), "\"{}\"", failure.kind);
    }
    if job.is_warm_up {
        line.key("warm_up").extend_from_slice(b"true");
    }
    if let Some(priority) = &request.priority {
        let _ = write!(line.key("priority"), "\"{priority}\"");
    }
    line.count("asked_input_tokens", request.input_tokens.map(u64::from));
    line.count("asked_output_tokens", request.output_tokens.map(u64::from));
    line.count("input_tokens", reply.numbers.input_tokens());
    line.count("output_tokens", reply.numbers.output_tokens());
    line.numbers("server", reply.numbers.timings());
    line.numbers("stages_ms", reply.stages.iter().map(|(name, ms)| (&**name, *ms)));
    if let Some(&first) = reply.chunks.first() {
        line.instant("first_token_ms", Some(first));
        line.instant("first_answer_ms", reply.first_answer.filter(|&answer| answer > first));
        let out = line.key("chunks_ms");
        for (nth, &at) in reply.chunks.iter().enumerate() {
            out.push(if nth == 0 { b'[' } else { b',' });
            write_ms(out, at - job.due);
        }
        out.push(b']');
    }
    line.out.extend_from_slice(b"}\n");
}

struct Line<'a> {
    out: &'a mut Vec<u8>,
    due: Instant,
}

impl Line<'_> {
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(b",\"");
        self.out.extend_from_slice(key.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    fn count(&mut self, key: &str, count: Option<u64>) {
        if let Some(count) = count {
            self.key(key).extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        }
    }

    fn instant(&mut self, key: &str, at: Option<Instant>) {
        if let Some(since_due) = at.map(|at| at - self.due) {
            write_ms(self.key(key), since_due);
        }
    }

    fn numbers<'n>(&mut self, key: &str, numbers: impl Iterator<Item = (&'n str, f64)>) {
        let mut numbers = numbers.peekable();
        if numbers.peek().is_none() {
            return;
        }
        let out = self.key(key);
        for (nth, (name, number)) in numbers.enumerate() {
            let _ = write!(out, "{}\"{name}\":{number}", if nth == 0 { '{' } else { ',' });
        }
        out.push(b'}');
    }
}

/// To the microsecond.
fn write_ms(out: &mut Vec<u8>, time: Duration) {
    let micros = time.as_micros() as u64;
    out.extend_from_slice(itoa::Buffer::new().format(micros / 1000).as_bytes());
    let digit = |place: u64| b'0' + (micros / place % 10) as u8;
    out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}
