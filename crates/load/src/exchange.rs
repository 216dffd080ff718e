//! What happened to one request, and when.

use std::time::Instant;
use std::{fmt, io};

use crate::address::Address;
use crate::reply::{Reading, Reply};

/// The client's steps, in order. A request on an open connection has only the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Connect,
    Tls,
    Send,
}

pub(crate) struct Exchange {
    /// When each [`Step`] ended.
    pub step_ends: [Option<Instant>; 3],
    step: Option<Step>,
    pub first_byte: Option<Instant>,
    pub reply: Reply,
}

impl Exchange {
    pub(crate) fn new(reading: Reading) -> Exchange {
        Exchange { step_ends: [None; 3], step: None, first_byte: None, reply: Reply::new(reading) }
    }

    pub(crate) fn begin(&mut self, step: Step) {
        self.step = Some(step);
    }

    /// Also called when the request ends, so that a step which hung gets the time.
    pub(crate) fn end_step(&mut self, at: Instant) {
        if let Some(step) = self.step.take() {
            self.step_ends[step as usize] = Some(at);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    /// It may quote a secret or a prompt.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FailureKind {
    Http(u16),
    Grpc(u32),
    /// The status was 200, but the body is an error, unfinished, or not of the protocol.
    InReply,
    Timeout,
    Cancelled,
    Connect,
    Tls,
    Closed,
    BadReply,
    /// The client ran out of files, ports or memory.
    ClientLimit,
}

impl FailureKind {
    pub(crate) fn because(self, detail: impl fmt::Display) -> Failure {
        Failure { kind: self, detail: detail.to_string() }
    }
}

impl Failure {
    pub(crate) const CHECK_CREDENTIALS: &str =
        "Check the credentials, given as --header 'Authorization: Bearer TOKEN'";

    pub(crate) fn is_denial(&self) -> bool {
        matches!(self.kind, FailureKind::Http(401 | 403 | 407) | FailureKind::Grpc(7 | 16))
    }

    /// For the terminal. A denial may quote credentials in any form, so its words are left out.
    pub(crate) fn told(&self, address: &Address) -> String {
        match address.without_secrets(&self.detail) {
            detail if detail.is_empty() || self.is_denial() => self.kind.to_string(),
            detail => format!("{}: {detail}", self.kind),
        }
    }

    pub(crate) fn of_connecting(error: io::Error) -> Failure {
        /// `ENFILE` and `EMFILE`, which have no `ErrorKind`.
        const OUT_OF_FILES: [i32; 2] = [23, 24];
        let is_ours =
            matches!(error.kind(), io::ErrorKind::AddrNotAvailable | io::ErrorKind::OutOfMemory)
                || error.raw_os_error().is_some_and(|code| OUT_OF_FILES.contains(&code));
        if is_ours { FailureKind::ClientLimit } else { FailureKind::Connect }.because(error)
    }
}

/// These names are stored in the log.
impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            FailureKind::Http(status) => return write!(f, "http_{status}"),
            FailureKind::Grpc(status) => return write!(f, "grpc_{status}"),
            FailureKind::InReply => "reply_error",
            FailureKind::Timeout => "timeout",
            FailureKind::Cancelled => "cancelled",
            FailureKind::Connect => "connect",
            FailureKind::Tls => "tls",
            FailureKind::Closed => "closed",
            FailureKind::BadReply => "bad_reply",
            FailureKind::ClientLimit => "client_limit",
        })
    }
}
