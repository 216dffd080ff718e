//! What servers send back: HTTP/1 with its events and timing headers, and ClickHouse's rows.

use std::time::Instant;

use tailsight_net::ResponseParser;
use tailsight_net::reply::{Reading, Reply};
use tailsight_remote::clickhouse::rows::Row;

pub(crate) fn read(bytes: &[u8]) -> bool {
    if !bytes.starts_with(b"HTTP/") {
        rows(bytes);
        return true;
    }
    let reading = [Reading::Tokens, Reading::Anything, Reading::Tensors][bytes.len() % 3];
    let whole = receive(reading, bytes.chunks(bytes.len()));
    let in_pieces = receive(reading, bytes.chunks(1 + bytes.len() % 37));
    assert_eq!(whole, in_pieces, "the outcome depends on where the network cuts the reply");
    true
}

/// `None` if the reply is no HTTP, or is cut short.
fn receive<'a>(reading: Reading, pieces: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    let (now, mut response, mut reply) =
        (Instant::now(), ResponseParser::new(false), Reply::new(reading));
    for piece in pieces {
        if response.feed(piece, now, &mut reply).ok()? {
            break;
        }
    }
    response.end().ok()?;
    let outcome = reply.finish(now).map_err(|failure| failure.kind);
    let tokens = (reply.numbers.input_tokens(), reply.numbers.output_tokens());
    Some(format!("{outcome:?} {} {tokens:?} {:?}", reply.chunks.len(), reply.stages))
}

/// Each value follows a byte that picks its type, as a query would.
fn rows(bytes: &[u8]) {
    let mut row = Row(bytes);
    while let Some(kind) = row.0.split_off_first() {
        let read = match kind % 6 {
            0 => row.count().is_ok(),
            1 => row.int().is_ok_and(|start| row.int().is_ok_and(|length| start + length != 0)),
            2 => row.truth().is_ok(),
            3 => row.text().is_ok(),
            4 => row.array(Row::bytes).is_ok(),
            _ => row.array(Row::int).is_ok(),
        };
        if !read {
            break;
        }
    }
}
