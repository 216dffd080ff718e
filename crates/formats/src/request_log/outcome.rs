//! Whether a request failed, from a status code, an error text or a flag.

use tailsight_model::{Status, digits};

use crate::row::is_one_of;

const TRUE: &[&str] = &["true", "t", "yes", "y", "1", "1.0"];
const FALSE: &[&str] = &["false", "f", "no", "n", "0", "0.0"];
const FINE: &[&str] = &["ok", "success", "unset", "no error"];

const TIMED_OUT: &[&str] = &["timeout", "timed", "deadline"];
const REJECTED: &[&str] =
    &["reject", "unavailable", "exhausted", "overload", "many req", "limit", "throttl"];
const FAILED: &[&str] = &[
    "err",
    "fail",
    "exception",
    "internal",
    "abort",
    "cancel",
    "invalid",
    "refused",
    "denied",
    "unauth",
    "found",
    "dropped",
    "crash",
    "unimplemented",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutcomeKind {
    /// Words, or codes of which only HTTP's are sure.
    Unspecified,
    /// A status column that holds HTTP codes, where zero means that no reply came.
    HttpCode,
    GrpcCode,
    /// A span's status, where 2 is OpenTelemetry's error.
    SpanCode,
    /// Anything in it but "no" is a failure.
    Error,
    Success,
    TimedOut,
}

impl OutcomeKind {
    #[inline]
    pub(crate) fn status(self, cell: &[u8]) -> Status {
        use OutcomeKind::*;
        match (self, code(cell)) {
            (Success, _) if is_one_of(cell, FALSE) => Status::Failed,
            (TimedOut, _) if is_one_of(cell, &TRUE[..5]) => Status::TimedOut,
            (Success | TimedOut, _) => Status::Ok,
            (_, Some(408 | 504)) | (GrpcCode, Some(4)) => Status::TimedOut,
            (_, Some(429 | 503)) | (GrpcCode, Some(8 | 14)) => Status::Rejected,
            (_, Some(200..300)) => Status::Ok,
            (_, Some(400..600)) | (GrpcCode | Error, Some(1..)) => Status::Failed,
            (HttpCode, Some(0)) | (SpanCode, Some(2)) => Status::Failed,
            (_, Some(_)) => Status::Ok,
            _ if is_one_of(cell, FINE) => Status::Ok,
            (Error, _) if is_one_of(cell, FALSE) => Status::Ok,
            _ if mentions(cell, TIMED_OUT) => Status::TimedOut,
            _ if mentions(cell, REJECTED) => Status::Rejected,
            (Error | GrpcCode, _) => Status::Failed,
            _ if mentions(cell, FAILED) || is_one_of(cell, &["false", "oom"]) => Status::Failed,
            (HttpCode, _) if cell.starts_with(b"-") => Status::Failed,
            _ => Status::Ok,
        }
    }
}

/// The number in `503`, `503.0` or `503 Service Unavailable`.
#[inline]
pub(super) fn code(cell: &[u8]) -> Option<u64> {
    digits(cell.split(|byte| matches!(byte, b' ' | b'.' | b',')).next()?)
}

pub(super) fn truth(cell: &[u8]) -> Option<bool> {
    let is_true = is_one_of(cell, TRUE) || is_one_of(cell, &["hit"]);
    (is_true || is_one_of(cell, FALSE) || is_one_of(cell, &["miss"])).then_some(is_true)
}

fn mentions(cell: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| {
        cell.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    })
}
