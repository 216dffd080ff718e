//! Takes an HTTP/1 response apart as its bytes come, however they are cut.

use std::time::Instant;

use crate::failure::{Failure, FailureKind};
use crate::reply::Reply;

const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Head,
    Counted(u64),
    UntilClose,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    Done,
}

pub struct ResponseParser {
    state: State,
    /// The start of a head or a line whose end has not come.
    partial: Vec<u8>,
    is_to_head: bool,
    /// Whether the connection can take another request afterwards.
    pub keeps_alive: bool,
}

impl ResponseParser {
    /// The response to a `HEAD` request states a length, and has no body.
    pub fn new(is_to_head: bool) -> ResponseParser {
        ResponseParser { state: State::Head, partial: Vec::new(), is_to_head, keeps_alive: false }
    }

    /// Says whether the response is complete.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        now: Instant,
        reply: &mut Reply,
    ) -> Result<bool, Failure> {
        while !bytes.is_empty() && self.state != State::Done {
            let mut pass_on = |most: u64| {
                let len = most.min(bytes.len() as u64);
                reply.take_body(&bytes[..len as usize], now);
                (len as usize, most - len)
            };
            let used;
            (used, self.state) = match self.state {
                State::UntilClose => (pass_on(u64::MAX).0, State::UntilClose),
                State::Counted(left) => match pass_on(left) {
                    (used, 0) => (used, State::Done),
                    (used, left) => (used, State::Counted(left)),
                },
                State::Chunk(left) => match pass_on(left) {
                    (used, 0) => (used, State::ChunkEnd),
                    (used, left) => (used, State::Chunk(left)),
                },
                State::Head => self.read_head(bytes, reply)?,
                _ => self.read_line(bytes)?,
            };
            bytes = &bytes[used..];
            if self.partial.len() > MAX_HEAD_BYTES {
                return Err(FailureKind::BadReply.because("its head is over 256 KiB"));
            }
        }
        self.keeps_alive &= bytes.is_empty();
        Ok(self.state == State::Done)
    }

    /// The server has closed the connection.
    pub fn end(&mut self) -> Result<(), Failure> {
        self.keeps_alive = false;
        match self.state {
            State::UntilClose | State::Trailer | State::Done => Ok(()),
            State::Head => Err(FailureKind::Closed.because("the server hung up without a reply")),
            _ => Err(FailureKind::Closed.because("the server hung up in the middle of its reply")),
        }
    }

    fn read_head(&mut self, bytes: &[u8], reply: &mut Reply) -> Result<(usize, State), Failure> {
        let mut earlier = std::mem::take(&mut self.partial);
        let earlier_len = earlier.len();
        let text = if earlier.is_empty() {
            bytes
        } else {
            earlier.extend_from_slice(bytes);
            &earlier
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let parsed = head.parse(text).map_err(|error| {
            FailureKind::BadReply.because(format_args!("it is not HTTP/1 ({error})"))
        })?;
        let httparse::Status::Complete(len) = parsed else {
            self.partial = text.to_vec();
            return Ok((bytes.len(), State::Head));
        };
        let status = head.code.unwrap_or_default();
        if (100..200).contains(&status) {
            return Ok((len - earlier_len, State::Head));
        }
        reply.take_head(status, head.headers.iter().map(|it| (it.name, it.value)));
        Ok((len - earlier_len, self.framing(&head, status)?))
    }

    fn framing(&mut self, head: &httparse::Response, status: u16) -> Result<State, Failure> {
        let value = |name: &str| {
            let found = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            found.map(|header| header.value)
        };
        let lists = |name: &str, word: &str| {
            let mut words = value(name).unwrap_or_default().split(|&byte| byte == b',');
            words.any(|it| it.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
        };
        self.keeps_alive = match head.version {
            Some(1) => !lists("connection", "close"),
            _ => lists("connection", "keep-alive"),
        };
        if self.is_to_head || matches!(status, 204 | 304) {
            return Ok(State::Done);
        }
        if lists("transfer-encoding", "chunked") {
            return Ok(State::ChunkSize);
        }
        match value("content-length").map(|digits| number(digits, 10)) {
            None => Ok(State::UntilClose),
            Some(Some(0)) => Ok(State::Done),
            Some(Some(len)) => Ok(State::Counted(len)),
            Some(None) => Err(FailureKind::BadReply.because("its Content-Length is no number")),
        }
    }

    fn read_line(&mut self, bytes: &[u8]) -> Result<(usize, State), Failure> {
        let Some(end) = memchr::memchr(b'\n', bytes) else {
            self.partial.extend_from_slice(bytes);
            return Ok((bytes.len(), self.state));
        };
        self.partial.extend_from_slice(&bytes[..end]);
        let line = self.partial.trim_ascii();
        let size = || number(line.split(|&byte| byte == b';').next()?, 16);
        let next = match self.state {
            State::ChunkSize => {
                size().map(|n| if n == 0 { State::Trailer } else { State::Chunk(n) })
            }
            State::ChunkEnd => line.is_empty().then_some(State::ChunkSize),
            _ => Some(if line.is_empty() { State::Done } else { State::Trailer }),
        };
        self.partial.clear();
        Ok((end + 1, next.ok_or_else(|| FailureKind::BadReply.because("a chunk is malformed"))?))
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
}
