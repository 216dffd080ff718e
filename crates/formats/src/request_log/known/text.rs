//! Reads a text log in a known layout, whatever other lines it has.

use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
use smallvec::SmallVec;
use tailsight_model::time::Unit;
use tailsight_model::{Recording, Repair};

use super::LAYOUTS;
use super::binding::Binding;
use super::layout::{COLLECTED_AT, HOST, Layout, POD, Records, Use};
use super::rows::ROUNDING;
use super::template::{Template, for_each_pair};
use crate::chunks::Chunk;
use crate::format::Format;
use crate::input::Input;
use crate::request_log::durations::is_beyond_rounding;
use crate::request_log::header::Header;
use crate::request_log::lines::{Unwrapper, last_line_end, lines};
use crate::request_log::numbers::DecimalMark;
use crate::request_log::reader::{self, RowReader};
use crate::request_log::statistics::most;
use crate::request_log::table::{Column, MAX_SAMPLE_ROWS};
use crate::row::Row;
use crate::{ReadError, ReadOptions};

pub(crate) const TEXT_LOG: Format =
    Format { name: "text log", recognises: |head| fitting(head).next().is_some(), read };

/// Labels of the user's own beyond these are passed over.
const MAX_OTHER_LABELS: usize = 32;
const UNLABELLED: &str = "the times have no labels, so the longest on each line was taken for \
    nginx's $request_time, in seconds, and one nearly as long after it for $upstream_response_time. \
    To be sure, log rt=$request_time urt=\"$upstream_response_time\" upstream_addr=\"$upstream_addr\"";

static GRAMMARS: LazyLock<Vec<Grammar>> = LazyLock::new(|| {
    let of_text = LAYOUTS.iter().filter(|layout| !layout.lines.is_empty());
    of_text.map(|layout| Grammar::new(layout)).collect()
});

struct Grammar {
    layout: &'static Layout,
    templates: Vec<Template>,
    /// Each name of each field, with the field's column.
    labels: Vec<(&'static [u8], usize)>,
    total: Option<usize>,
    method: Option<usize>,
    /// The columns that show a line to be worth reading.
    measures: Vec<usize>,
}

/// Reads lines one after another.
struct LineReader {
    grammar: &'static Grammar,
    unwrapper: Unwrapper,
    row: Row,
    /// The labels that the layout does not know. Their columns follow its own.
    others: Vec<Vec<u8>>,
    learns_labels: bool,
    /// Where the second of two times without labels goes, if the first is the total.
    second_unlabelled: Option<usize>,
    has_unlabelled_total: bool,
}

impl Grammar {
    fn new(layout: &'static Layout) -> Grammar {
        let columns = || layout.columns().enumerate();
        let labels = columns().flat_map(|(column, (names, _))| {
            names.split('|').map(move |name| (name.as_bytes(), column))
        });
        let is_measure = |usage: &Use| match usage {
            Use::Stage(_) => layout.sums_stages,
            _ => matches!(usage, Use::Total | Use::Gauge(..)),
        };
        Grammar {
            layout,
            templates: layout.lines.iter().map(|text| Template::new(text, layout)).collect(),
            labels: labels.collect(),
            total: layout.columns().position(|(_, usage)| matches!(usage, Use::Total)),
            method: layout.columns().position(|(_, usage)| matches!(usage, Use::Method)),
            measures: columns().filter(|(_, it)| is_measure(&it.1)).map(|it| it.0).collect(),
        }
    }
}

impl LineReader {
    fn new(grammar: &'static Grammar, others: &[Vec<u8>]) -> LineReader {
        LineReader {
            grammar,
            unwrapper: Unwrapper::default(),
            row: Row::default(),
            others: others.to_vec(),
            learns_labels: false,
            second_unlabelled: None,
            has_unlabelled_total: false,
        }
    }

    /// Fills `self.row`, and says which template the line fits.
    #[inline]
    fn read(&mut self, raw: &[u8]) -> Option<usize> {
        let LineReader { grammar, row, others, .. } = self;
        let (line, layout) = (self.unwrapper.unwrap(raw), grammar.layout);
        // Its keys say more than a template could.
        if line.text.starts_with(b"{\"") {
            return None;
        }
        let (nth, pairs) = grammar.templates.iter().enumerate().find_map(|(nth, template)| {
            row.clear();
            Some((nth, template.read(line.text, row)?))
        })?;
        // Without the line of an access log around it, a number could be anything.
        let is_access_line = grammar.method.is_some_and(|column| !row.cell(column).is_empty());
        let (mut unlabelled, mut has_unit) = (SmallVec::<[&[u8]; 4]>::new(), false);
        let n_fields = layout.columns().count();
        for_each_pair(pairs, |label, value| {
            if label.is_empty() {
                has_unit |= matches!(value, b"ms" | b"us" | b"ns");
                let last = value.rsplit(|&byte| byte == b' ').next().unwrap_or(value);
                if matches!(last, [.., b'.', _, _, _]) && (layout.is_total)(last) {
                    unlabelled.push(value);
                }
            } else if let Some(&(_, column)) = grammar.labels.iter().find(|it| it.0 == label) {
                row.set(column, value);
            } else if let Some(nth) = others.iter().position(|other| other == label) {
                row.set(n_fields + nth, value);
            } else if self.learns_labels && others.len() < MAX_OTHER_LABELS {
                row.set(n_fields + others.len(), value);
                others.push(label.to_vec());
            }
        });
        if let Some(total) = grammar.total.filter(|_| layout.records != Records::Lines) {
            if row.cell(total).is_empty() && is_access_line && !has_unit {
                let singles = unlabelled.iter().filter(|time| !time.contains(&b' '));
                match (&unlabelled[..], self.second_unlabelled) {
                    ([whole, part], Some(column)) => {
                        row.set(total, whole);
                        row.set(column, part);
                    }
                    _ => row.set(total, singles.max_by_key(|time| (time.len(), *time))?),
                }
                self.has_unlabelled_total = true;
            }
            (layout.is_total)(row.cell(total)).then_some(())?;
        }
        for (column, cell) in [(COLLECTED_AT, line.time), (POD, line.pod), (HOST, line.host)] {
            if !cell.is_empty() {
                row.set(column, cell);
            }
        }
        Some(nth)
    }

    fn has_measure(&self) -> bool {
        self.grammar.measures.iter().any(|&column| self.row.value(column).is_some())
    }
}

/// The layouts that some line fits.
fn fitting(head: &[u8]) -> impl Iterator<Item = &'static Grammar> {
    // A line in a Markdown page is an example, and one in a table's cell is a message.
    let is_text = !head.starts_with(b"# ") || memmem::find(head, b"\n```").is_none();
    GRAMMARS.iter().filter(move |&grammar| {
        let mut reader = LineReader::new(grammar, &[]);
        is_text && lines(head).any(|(_, line)| reader.read(line).is_some() && reader.has_measure())
    })
}

/// The name of a layout whose telltale is in text that no template fits.
pub(crate) fn resembled_log(head: &[u8]) -> Option<&'static str> {
    let is_telling = |telltale: &str| {
        telltale.len() > " HTTP/".len() && memmem::find(head, telltale.as_bytes()).is_some()
    };
    LAYOUTS.iter().find(|layout| layout.telltale.is_some_and(is_telling)).map(|layout| layout.name)
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let all = Vec::from_iter(fitting(input.head()));
    let Some((&grammar, unread)) = all.split_first() else {
        return Err(ReadError::unrecognised(&input.name));
    };
    let sample = |second_unlabelled| {
        let mut sampler =
            LineReader { learns_labels: true, second_unlabelled, ..LineReader::new(grammar, &[]) };
        let rows =
            lines(input.head()).filter_map(|it| sampler.read(it.1).map(|_| sampler.row.clone()));
        (Vec::from_iter(rows.take(MAX_SAMPLE_ROWS)), sampler)
    };
    let attempts =
        grammar.layout.columns().position(|(_, usage)| matches!(usage, Use::Attempts(_)));
    let (mut rows, mut sampler) = sample(attempts);
    if sampler.has_unlabelled_total && !are_upstream_times(&rows, grammar.total.zip(attempts)) {
        (rows, sampler) = sample(None);
    }
    let others = sampler.others.iter().map(|label| Header::new(&String::from_utf8_lossy(label)));
    let mut notes = Vec::from_iter(unread.iter().map(|other| {
        format!(
            "it was read as {}, and its lines in the layout of {} were passed over. To read both, \
             put each in a file of its own",
            grammar.layout.name, other.layout.name
        )
    }));
    let others = others.map(|header| Column::new(0, header));
    let binding = Binding::of_text(grammar.layout, others.collect(), rows, &mut notes);
    reader::read_known(input, binding, notes, &mut last_line_end, recording, |chunk, reader| {
        let second_unlabelled = sampler.second_unlabelled;
        split(
            chunk,
            LineReader { second_unlabelled, ..LineReader::new(grammar, &sampler.others) },
            reader,
        );
    })
}

/// The upstream takes most of a usual request and no more than all of it, whereas connecting to it
/// takes next to nothing.
fn are_upstream_times(rows: &[Row], columns: Option<(usize, usize)>) -> bool {
    let Some((total, upstream)) = columns else { return false };
    let time =
        |row: &Row, column| DecimalMark::Point.duration(row.value(column)?, Some(Unit::Seconds));
    let pairs = || rows.iter().filter_map(|row| time(row, total).zip(time(row, upstream)));
    most(pairs().map(|(total, upstream)| upstream >= total / 2))
        && pairs().all(|(total, upstream)| !is_beyond_rounding(upstream, total, ROUNDING))
}

fn split(chunk: &Chunk, mut line_reader: LineReader, reader: &mut RowReader) {
    let layout = line_reader.grammar.layout;
    let telltale = layout.telltale.map(Finder::new);
    for (at, line) in lines(&chunk.bytes) {
        if let Some(part) = line_reader.read(line) {
            reader.push_part(&line_reader.row, part, at);
        } else if telltale.as_ref().is_some_and(|telltale| telltale.find(line).is_some()) {
            let is_cut = chunk.is_last && at + line.len() == chunk.bytes.len();
            reader.report(if is_cut { Repair::CutShort } else { Repair::BadRecord }, at, || {
                format!(
                    "this line is cut short, or not in the layout of the {}, so it was skipped. \
                     Correct or remove it",
                    layout.name
                )
            });
        }
    }
    if line_reader.has_unlabelled_total {
        reader.note(UNLABELLED.to_owned());
    }
    for (sign, note) in layout.losses {
        if memmem::find(&chunk.bytes, sign.as_bytes()).is_some() {
            reader.note((*note).to_owned());
        }
    }
}
