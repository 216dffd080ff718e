//! Triton's trace file: one array on one line, with a record for each timestamp.

use std::io::{self, Write};

use super::{MICROSECOND, SERVICE, START, Span};

/// The request, and the stages between its timestamps.
pub(super) const SPANS_PER_REQUEST: u64 = 9;
/// Triton's clock counts from the host's start.
const UPTIME: u64 = 86_400_000_000_000;

/// Takes the service's spans, which end with their request's own.
#[derive(Default)]
pub(super) struct Requests {
    written: u64,
    queued: u64,
    computed: (u64, u64),
}

impl Requests {
    pub(super) fn write(
        &mut self,
        out: &mut impl Write,
        span: &Span,
        is_last: bool,
    ) -> io::Result<()> {
        match span.name {
            "queue" => self.queued = span.start,
            "forward" => self.computed = (span.start, span.end),
            _ => {}
        }
        if span.parent.is_some() {
            return Ok(());
        }
        self.written += 1;
        let (id, (began, ended)) = (self.written, self.computed);
        let stamps = [
            ("HTTP_RECV_START", span.start),
            ("HTTP_RECV_END", span.start + 10 * MICROSECOND),
            ("REQUEST_START", self.queued - 30 * MICROSECOND),
            ("QUEUE_START", self.queued),
            ("COMPUTE_START", began),
            ("COMPUTE_INPUT_END", began + 50 * MICROSECOND),
            ("COMPUTE_OUTPUT_START", ended - 100 * MICROSECOND),
            ("COMPUTE_END", ended),
            ("INFER_RESPONSE_COMPLETE", ended - 20 * MICROSECOND),
            ("HTTP_SEND_START", span.end - 20 * MICROSECOND),
            ("HTTP_SEND_END", span.end),
            ("REQUEST_END", ended + 15 * MICROSECOND),
        ];
        write!(
            out,
            r#"{}{{"id":{id},"model_name":"{SERVICE}","model_version":1,"request_id":"req-{id}"}}"#,
            if id == 1 { "[" } else { "," }
        )?;
        for (name, time) in stamps {
            let time = time - START + UPTIME;
            write!(out, r#",{{"id":{id},"timestamps":[{{"name":"{name}","ns":{time}}}]}}"#)?;
        }
        out.write_all(if is_last { b"]" } else { b"" })
    }
}
