//! How one timed request failed. It is a result to be counted, and ends no command.

use std::time::Duration;
use std::{fmt, io};

use crate::Address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    /// It may quote a secret or a prompt.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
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
    pub fn because(self, detail: impl fmt::Display) -> Failure {
        Failure { kind: self, detail: detail.to_string() }
    }

    /// The reply may then quote credentials in any form, so its words are never shown.
    pub fn is_denial(self) -> bool {
        matches!(self, FailureKind::Http(401 | 403 | 407) | FailureKind::Grpc(7 | 16))
    }
}

impl Failure {
    /// For the terminal, without the secrets of `address`.
    pub fn describe(&self, address: &Address) -> String {
        match address.quote(&self.detail) {
            detail if detail.is_empty() || self.kind.is_denial() => self.kind.to_string(),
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

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late = |_| Err(FailureKind::Timeout.because(format!("no answer in {} s", limit.as_secs())));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
