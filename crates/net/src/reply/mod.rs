//! What a reply says: when its tokens came, how many there were, and the server's own timings.
//!
//! It does no I/O. Whoever has the bytes calls [`Reply::take_head`], then [`Reply::take_body`] for
//! each piece, however the network cut it, and then [`Reply::finish`].

mod event;
mod headers;
#[cfg(test)]
mod tests;

use std::time::Instant;

use self::event::Event;
pub use self::event::Numbers;
use crate::failure::{Failure, FailureKind};

/// A longer body or event is timed, and not read.
const MAX_READ_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 16 << 10;
/// Bounds the memory of a stream that never ends.
const MAX_CHUNK_TIMES: usize = 1 << 20;
const EVENT_START: &[u8] = b"data:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// For content, counts and timings. It must be JSON, or a stream that says that it is over.
    Tokens,
    /// The same, but any reply will do, and an event of no known shape is content too.
    Anything,
    /// Not at all, unless it is an error.
    Tensors,
    /// Into [`Reply::body`], as it is.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Unread,
    Raw,
    Json,
    /// Its first bytes will tell: some servers send events as plain text.
    Undecided,
    /// Server-sent events.
    Events,
    /// JSON lines.
    Lines,
}

pub struct Reply {
    reading: Reading,
    form: Form,
    pub status: Option<u16>,
    /// The whole body, or in a stream the line that has not ended.
    pub body: Vec<u8>,
    /// The data of the event that has not ended.
    data: Vec<u8>,
    is_error_event: bool,
    is_after_return: bool,
    is_from_llama_cpp: bool,
    /// It may have held tokens or timings, but was compressed or given up on.
    pub is_unread: bool,
    /// When each piece of content came: text, reasoning or a tool call.
    pub chunks: Vec<Instant>,
    /// The first that was not reasoning.
    pub first_answer: Option<Instant>,
    pub numbers: Numbers,
    /// From the headers: each stage's name, which is safe in JSON, and its milliseconds.
    pub stages: Vec<(String, f64)>,
    has_known_event: bool,
    has_last_event: bool,
    error: Option<String>,
}

impl Reply {
    pub fn new(reading: Reading) -> Reply {
        Reply {
            reading,
            form: if reading == Reading::Keep { Form::Raw } else { Form::Unread },
            status: None,
            body: Vec::new(),
            data: Vec::new(),
            is_error_event: false,
            is_after_return: false,
            is_from_llama_cpp: false,
            is_unread: false,
            chunks: Vec::new(),
            first_answer: None,
            numbers: Numbers::default(),
            stages: Vec::new(),
            has_known_event: false,
            has_last_event: false,
            error: None,
        }
    }

    /// Each header is a name, in any case, and its value.
    pub fn take_head<'a>(
        &mut self,
        status: u16,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) {
        self.status = Some(status);
        let (mut media, mut is_compressed) = ("", false);
        for (name, value) in headers {
            let Ok(value) = str::from_utf8(value) else { continue };
            if name.eq_ignore_ascii_case("content-type") {
                media = value.split(';').next().unwrap_or_default().trim();
            } else if name.eq_ignore_ascii_case("content-encoding") {
                is_compressed = !value.is_empty() && !value.eq_ignore_ascii_case("identity");
            } else if name.eq_ignore_ascii_case("server") {
                self.is_from_llama_cpp = value == "llama.cpp";
            } else {
                headers::read(name, value, &mut self.stages, &mut self.numbers);
            }
        }
        let is = |name: &str| media.eq_ignore_ascii_case(name);
        self.form = match self.reading {
            Reading::Keep => Form::Raw,
            _ if status >= 300 => Form::Raw,
            Reading::Tensors => Form::Unread,
            _ if is_compressed => Form::Unread,
            _ if is("text/event-stream") => Form::Events,
            _ if is("application/x-ndjson") || is("application/jsonl") => Form::Lines,
            _ if is("application/json") => Form::Json,
            Reading::Tokens => Form::Undecided,
            Reading::Anything if is("text/plain") => Form::Undecided,
            Reading::Anything => Form::Unread,
        };
        self.is_unread = is_compressed && status < 300 && self.reading == Reading::Tokens;
    }

    /// The next bytes of the body, without HTTP's framing, which came at `now`.
    pub fn take_body(&mut self, mut bytes: &[u8], now: Instant) {
        match self.form {
            Form::Unread => {}
            Form::Raw if self.reading != Reading::Keep => {
                append(&mut self.body, bytes, MAX_ERROR_BYTES);
            }
            Form::Raw | Form::Json => append(&mut self.body, bytes, MAX_READ_BYTES),
            Form::Undecided => {
                self.body.extend_from_slice(bytes);
                if self.body.len() >= EVENT_START.len() {
                    self.decide(now);
                }
            }
            Form::Events | Form::Lines => {
                while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
                    let ends_crlf = self.is_after_return && bytes[0] == b'\n';
                    self.is_after_return = bytes[end] == b'\r';
                    if !ends_crlf {
                        self.end_line(&bytes[..end], now);
                    }
                    bytes = &bytes[end + 1..];
                }
                self.is_after_return &= bytes.is_empty();
                append(&mut self.body, bytes, MAX_READ_BYTES);
            }
        }
    }

    fn decide(&mut self, now: Instant) {
        let start = std::mem::take(&mut self.body);
        self.form = match self.reading {
            _ if start.starts_with(EVENT_START) => Form::Events,
            Reading::Tokens => Form::Json,
            _ => Form::Unread,
        };
        self.take_body(&start, now);
    }

    /// The body ended at `now`.
    pub fn finish(&mut self, now: Instant) -> Result<(), Failure> {
        if let Some(status) = self.status.filter(|&status| status >= 300) {
            let stated = Event::parse(&self.body, &mut Numbers::default()).error;
            let detail = stated.unwrap_or_else(|| String::from_utf8_lossy(&self.body).into());
            return Err(FailureKind::Http(status).because(detail));
        }
        let fault = match self.form {
            Form::Unread | Form::Raw => None,
            Form::Json | Form::Undecided => {
                // Python writes `NaN`, so a body need not parse to its end.
                let is_json = matches!(self.body.trim_ascii_start(), [b'{' | b'[', ..]);
                (Event::parse(&self.body, &mut self.numbers).error)
                    .or_else(|| (!is_json).then(|| "the reply is not JSON".to_owned()))
            }
            Form::Events | Form::Lines => {
                // The last line, and the last event, may lack their ends.
                (0..2).for_each(|_| self.end_line(b"", now));
                let is_whole = self.has_known_event && self.has_last_event;
                (!is_whole).then(|| "the stream ended before the reply was complete".to_owned())
            }
        };
        let fault = self.error.take().or(fault.filter(|_| self.reading == Reading::Tokens));
        fault.map_or(Ok(()), |fault| Err(FailureKind::InReply.because(fault)))
    }

    /// Whether the stream has said that it is over. A client may then hang up before its last byte.
    pub fn is_over(&self) -> bool {
        self.has_last_event
    }

    /// What is kept in order to read it.
    pub fn held_bytes(&self) -> usize {
        self.body.capacity() + self.data.capacity() + self.chunks.capacity() * size_of::<Instant>()
    }

    /// Frees that, and only times the rest.
    pub fn give_up(&mut self) {
        self.chunks.truncate(1);
        self.chunks.shrink_to_fit();
        (self.body, self.data) = (Vec::new(), Vec::new());
        (self.form, self.is_unread) = (Form::Unread, true);
    }

    /// llama.cpp hangs up after a stream without saying so, and the next request would be lost.
    pub fn ends_connection(&self) -> bool {
        self.is_from_llama_cpp && self.form == Form::Events
    }

    fn end_line(&mut self, rest: &[u8], now: Instant) {
        if self.body.is_empty() {
            return self.take_line(rest, now);
        }
        let mut line = std::mem::take(&mut self.body);
        append(&mut line, rest, MAX_READ_BYTES);
        self.take_line(&line, now);
    }

    fn take_line(&mut self, line: &[u8], now: Instant) {
        if self.form == Form::Lines {
            return self.take_event(line, now);
        }
        if line.is_empty() {
            let mut data = std::mem::take(&mut self.data);
            self.take_event(&data, now);
            data.clear();
            (self.data, self.is_error_event) = (data, false);
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.is_error_event = name.trim_ascii() == b"error";
        } else if let Some(data) = line.strip_prefix(b"data:").or(line.strip_prefix(b"error:")) {
            self.is_error_event |= line.starts_with(b"error:");
            append(&mut self.data, data, MAX_READ_BYTES);
        }
    }

    fn take_event(&mut self, data: &[u8], now: Instant) {
        let data = data.trim_ascii();
        if data.is_empty() || data == b"[DONE]" {
            self.has_last_event |= !data.is_empty();
            return;
        }
        let event = Event::parse(data, &mut self.numbers);
        if event.error.is_some() || self.is_error_event {
            let error = event.error.unwrap_or_else(|| String::from_utf8_lossy(data).into());
            self.error.get_or_insert(error);
            return;
        }
        self.has_known_event |= event.is_known;
        self.has_last_event |= event.is_last;
        let is_answer = event.has_answer || (!event.is_known && self.reading == Reading::Anything);
        if is_answer {
            self.first_answer.get_or_insert(now);
        }
        if (is_answer || event.has_reasoning) && self.chunks.len() < MAX_CHUNK_TIMES {
            self.chunks.push(now);
        }
    }
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) {
    buffer.extend_from_slice(&bytes[..bytes.len().min(limit.saturating_sub(buffer.len()))]);
}
