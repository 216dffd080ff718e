//! Joins the late parts of a Zipkin span, which repeat its id without its times, to the span.

use foldhash::HashMap;
use tailsight_model::{Recording, Repair, SourceId, SpanId, SpanKind, TraceId};

use super::record::{Endpoint, Record};
use crate::json::Cursor;

/// An id belongs to a client and a server, or a few if the call was retried. The limit keeps
/// matching linear.
const MAX_SPANS_PER_ID: usize = 16;

/// A span that is being put together.
struct JoinedSpan {
    record: Record,
    /// Its row, if one record had both times.
    row: Option<u32>,
    fragments: Vec<Vec<u8>>,
}

/// `fragments` holds the text of the records that lack a time, in the order of the file.
pub(super) fn merge(
    file: &mut Recording,
    source: SourceId,
    fragments: impl Iterator<Item = Vec<u8>>,
) {
    let fragments: Vec<(Record, Vec<u8>)> =
        fragments.filter_map(|text| Some((reparse(&text, file)?, text))).collect();
    file.spans.discard_pending();
    if fragments.is_empty() {
        return;
    }
    let wholes = match_up(file, fragments);

    // Attributes are stored in the order of their spans, so adding to one means a new table.
    let old = std::mem::take(&mut file.spans);
    let copy_details = |row, file: &mut Recording| {
        old.attributes(row).for_each(|(key, value)| file.spans.add_attribute(key, value));
        old.events(row).iter().for_each(|event| file.spans.add_event(event.name, event.time));
    };
    let mut wholes = wholes.into_iter().peekable();
    let finish = |whole: JoinedSpan, file: &mut Recording| {
        for text in &whole.fragments {
            reparse(text, file);
        }
        whole.record.push(file, source);
    };
    for row in old.indices() {
        copy_details(row, file);
        match wholes.next_if(|whole| whole.row == Some(row)) {
            Some(whole) => finish(whole, file),
            None => drop(file.push_derived(&old.row(row))),
        }
    }
    wholes.for_each(|whole| finish(whole, file));
}

/// Also leaves the record's tags and annotations waiting for the next span.
fn reparse(text: &[u8], file: &mut Recording) -> Option<Record> {
    Record::parse(&mut Cursor::new(text, 0), file).ok()?
}

/// Those with a row come first, in the order of their rows.
fn match_up(file: &mut Recording, fragments: Vec<(Record, Vec<u8>)>) -> Vec<JoinedSpan> {
    let key = |record: &Record| (record.span.trace, record.span.id);
    let mut by_id: HashMap<(TraceId, SpanId), Vec<usize>> =
        fragments.iter().map(|(record, _)| (key(record), Vec::new())).collect();
    let mut wholes = Vec::new();
    for row in file.spans.indices() {
        let span = file.spans.row(row);
        if let Some(candidates) = by_id.get_mut(&(span.trace, span.id)) {
            let resource = file.resource_of(row);
            let local = Endpoint { service: resource.service, ip: resource.instance };
            let record = Record { span, duration: Some(file.spans.duration(row)), local };
            candidates.push(wholes.len());
            wholes.push(JoinedSpan { record, row: Some(row), fragments: Vec::new() });
        }
    }
    for (fragment, text) in fragments {
        let candidates = by_id.entry(key(&fragment)).or_default();
        // A fragment of the server's half is marked shared, and so has a kind.
        let owner = (candidates.iter().copied().take(MAX_SPANS_PER_ID))
            .filter(|&idx| fits(&wholes[idx].record, &fragment))
            .min_by_key(|&idx| {
                let is_server = |record: &Record| record.span.kind == SpanKind::Server;
                is_server(&wholes[idx].record) != is_server(&fragment)
            });
        if let Some(idx) = owner {
            fill_in(&mut wholes[idx].record, &fragment);
            wholes[idx].fragments.push(text);
            file.log.repairs.count(Repair::Fragment);
        } else {
            candidates.push(wholes.len());
            wholes.push(JoinedSpan { record: fragment, row: None, fragments: vec![text] });
        }
    }
    wholes
}

fn fits(whole: &Record, fragment: &Record) -> bool {
    fn agree<T: Default + PartialEq>(a: T, b: T) -> bool {
        a == b || a == T::default() || b == T::default()
    }
    agree(whole.local.service, fragment.local.service)
        && agree(whole.local.ip, fragment.local.ip)
        && agree(whole.span.kind, fragment.span.kind)
}

fn fill_in(whole: &mut Record, fragment: &Record) {
    fn fill<T: Default + PartialEq>(field: &mut T, value: T) {
        if *field == T::default() {
            *field = value;
        }
    }
    fill(&mut whole.span.parent, fragment.span.parent);
    fill(&mut whole.span.name, fragment.span.name);
    fill(&mut whole.span.kind, fragment.span.kind);
    fill(&mut whole.span.status, fragment.span.status);
    fill(&mut whole.span.start, fragment.span.start);
    fill(&mut whole.duration, fragment.duration);
    fill(&mut whole.local.service, fragment.local.service);
    fill(&mut whole.local.ip, fragment.local.ip);
}
