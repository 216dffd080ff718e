//! The results of load generators: each request as its client saw it.

mod aiperf;
mod guidellm;
mod load;
mod load_stages;
mod load_timings;
mod perf_analyzer;
mod proxy;
mod request;
mod vllm_bench;

pub(crate) use aiperf::AIPERF;
pub(crate) use guidellm::GUIDELLM;
pub use load::{ASKED_TOKENS, LOAD_SUMMARY, LOAD_VERSION};
pub(crate) use load::{LOAD, SENT_MS};
pub(crate) use perf_analyzer::PERF_ANALYZER;
pub(crate) use proxy::PROXY;
pub use proxy::{PROXY_KEY, PROXY_SUMMARY, PROXY_VERSION, proxy_lines_as_otlp};
pub(crate) use request::untimed_failure;
use tailsight_model::{Recording, Repair};
pub(crate) use vllm_bench::VLLM_BENCH;

use crate::ReadError;
use crate::chunks::{Chunk, read_chunks};
use crate::input::Input;
use crate::json::{Cursor, Parsed};

/// The first token that is not reasoning, from the start of the request.
const FIRST_ANSWER_MS: &str = "tailsight.first_answer_ms";

/// Calls `parse` at each JSON document of a file that has to be in memory whole, because what
/// names a request stands apart from it. `parse` keeps what it read before a fault.
fn read_documents(
    input: &mut Input,
    recording: &mut Recording,
    parse: impl Fn(&mut Cursor, &Chunk, &mut Recording) -> Parsed + Sync,
) -> Result<(), ReadError> {
    read_chunks(input, &mut |_: &[u8]| None, recording, |chunk, piece| {
        let mut cursor = Cursor::new(&chunk.bytes, 0);
        while let Some(token) = cursor.peek() {
            if token == b'{' && parse(&mut cursor, chunk, piece).is_ok() {
                continue;
            }
            let repair = if cursor.peek().is_none() { Repair::CutShort } else { Repair::BadRecord };
            return piece.log.repaired(repair, chunk.source, || {
                format!(
                    "{}: the JSON breaks off, so what follows is lost. Copy the file again",
                    chunk.place(cursor.position())
                )
            });
        }
    })
}

/// A pass through a data frame turns `9` into `9.0`.
fn count(cursor: &mut Cursor) -> Parsed<Option<i64>> {
    Ok(cursor.scalar()?.float().filter(|count| count.is_finite()).map(|count| count as i64))
}

fn text(cursor: &mut Cursor) -> Parsed<Option<String>> {
    let scalar = cursor.scalar()?;
    Ok((!scalar.bytes().is_empty()).then(|| String::from_utf8_lossy(scalar.bytes()).into_owned()))
}
