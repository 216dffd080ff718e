//! The exports of tracing products, each described as data in [`tools`].
//!
//! A record is a JSON value or a row of a table. Either becomes a [`Node`], in which a tool's
//! layouts find the spans, so every layout reads in every encoding.

mod attributes;
pub(crate) mod collector;
mod find;
mod layout;
mod node;
mod python;
mod spans;
mod table;
mod tools;

use bytes::Bytes;
use tailsight_model::Recording;

use self::find::Found;
pub(crate) use self::layout::Tool;
pub(crate) use self::node::{Member, Node};
use self::table::Table;
use self::tools::TOOLS;
use crate::format::Format;
use crate::input::Input;
use crate::json::{self, Cursor};
use crate::{ReadError, ReadOptions};

/// How many records, and how many members of each list in them, a tool is known by.
pub(crate) const SAMPLE: usize = 64;
/// A file is its tool's if this many spans have readable times for each that has not. Otherwise a
/// spreadsheet has rewritten them, which is for the reader of request logs.
const READABLE_FOR_EACH_OTHER: usize = 3;

pub(crate) fn recognise(head: &[u8]) -> Option<&'static Format> {
    let tool = Table::find(head).map(|table| table.tool).or_else(|| Tool::of(&json_sample(head)));
    tool.map(|tool| &tool.format)
}

impl Tool {
    /// The one that wrote these records.
    pub(crate) fn of(records: &[Node]) -> Option<&'static Tool> {
        TOOLS.iter().find(|tool| {
            let spans = records.iter().flat_map(|it| Found::in_record(tool, it, SAMPLE).spans);
            let (mut is_signed, mut readable, mut others) = (false, 0, 0);
            for span in spans.filter(|span| span.trace.is_some()).take(SAMPLE) {
                is_signed |= span.shows(tool.signature);
                match span.times() {
                    [Some(Ok(_)), Some(Ok(_)) | None] => readable += 1,
                    _ => others += 1,
                }
            }
            is_signed && readable >= READABLE_FOR_EACH_OTHER * others
        })
    }

    /// Whether a table with these columns is worth a look at its rows.
    pub(crate) fn may_have_columns(titles: &[Bytes]) -> bool {
        let has = |test: &&str| {
            let path = test.split('=').next().unwrap_or(test).as_bytes();
            test.starts_with('!') || titles.iter().any(|it| node::after(path, it).is_some())
        };
        TOOLS.iter().any(|tool| {
            tool.embedded.iter().any(has) || tool.signature.iter().any(|it| it.iter().all(has))
        })
    }
}

/// The last may be cut short.
fn json_sample(head: &[u8]) -> Vec<Node> {
    let (mut records, mut at) = (Vec::new(), 0);
    for _ in 0..SAMPLE {
        let mut cursor = Cursor::new(head, at);
        let (opens, start) = (matches!(cursor.peek(), Some(b'{' | b'[')), cursor.position());
        if opens {
            let _ = cursor.skip();
            records.push(Node::new(Bytes::copy_from_slice(&head[start..cursor.position()])));
        }
        let Some(line) = memchr::memchr2(b'\n', b'\r', &head[cursor.position()..]) else { break };
        at = cursor.position() + line;
    }
    records
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    if let Some(table) = Table::find(input.head()) {
        return table.read(input, recording);
    }
    let tool = Tool::of(&json_sample(input.head()))
        .ok_or_else(|| input.unusable("its first records are no spans. Export it again"))?;
    json::read_records(input, tool.envelope, recording, |cursor, chunk, piece| {
        let at = cursor.position();
        cursor.object(|cursor, _| cursor.skip())?;
        let record = Node::new(Bytes::copy_from_slice(&chunk.bytes[at..cursor.position()]));
        tool.read_record(&record, chunk.source, || chunk.place(at), piece);
        Ok(())
    })
}
