//! One exchange as a line of a log. It is written by hand because it is on every request's path.
//! docs/stored-formats.md describes the keys.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::{Exchange, FailureKind};

const STEP_KEYS: [&str; 3] = ["connected_ms", "secured_ms", "sent_ms"];

pub struct Line<'a> {
    out: &'a mut Vec<u8>,
    start: Instant,
}

impl<'a> Line<'a> {
    /// The line's instants count from `start`, which is `start_ns` on the wall clock.
    pub fn begin(out: &'a mut Vec<u8>, id: &[u8; 32], n: u64, start: (Instant, u64)) -> Line<'a> {
        out.extend_from_slice(b"{\"id\":\"");
        out.extend_from_slice(id);
        out.push(b'"');
        let mut line = Line { out, start: start.0 };
        line.count("n", Some(n));
        line.count("start_ns", Some(start.1));
        line
    }

    pub fn end(mut self, exchange: &Exchange, failure: Option<FailureKind>) {
        let reply = &exchange.reply;
        STEP_KEYS.iter().zip(exchange.step_ends).for_each(|(key, at)| self.instant(key, at));
        self.instant("first_byte_ms", exchange.first_byte);
        self.count("status", reply.status.map(u64::from));
        if let Some(failure) = failure {
            let _ = write!(self.key("error"), "\"{failure}\"");
        }
        self.count("input_tokens", reply.numbers.input_tokens());
        self.count("output_tokens", reply.numbers.output_tokens());
        self.numbers("server", reply.numbers.timings());
        self.numbers("stages_ms", reply.stages.iter().map(|(name, ms)| (&**name, *ms)));
        if let Some(&first) = reply.chunks.first() {
            self.instant("first_token_ms", Some(first));
            self.instant("first_answer_ms", reply.first_answer.filter(|&answer| answer > first));
            self.key("chunks_ms");
            for (nth, &at) in reply.chunks.iter().enumerate() {
                self.out.push(if nth == 0 { b'[' } else { b',' });
                write_ms(self.out, at - self.start);
            }
            self.out.push(b']');
        }
        self.out.extend_from_slice(b"}\n");
    }

    /// The caller writes the value.
    pub fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(b",\"");
        self.out.extend_from_slice(key.as_bytes());
        self.out.extend_from_slice(b"\":");
        self.out
    }

    pub fn count(&mut self, key: &str, count: Option<u64>) {
        if let Some(count) = count {
            self.key(key).extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        }
    }

    pub fn instant(&mut self, key: &str, at: Option<Instant>) {
        if let Some(since_start) = at.map(|at| at - self.start) {
            write_ms(self.key(key), since_start);
        }
    }

    /// Nothing in `text` may need escaping.
    pub fn word(&mut self, key: &str, text: Option<&[u8]>) {
        if let Some(text) = text {
            let out = self.key(key);
            [b"\"", text, b"\""].iter().for_each(|part| out.extend_from_slice(part));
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
