//! Any text log, by a regular expression whose named groups are the columns of a request log.

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};
use smallvec::SmallVec;
use tailsight_model::Recording;

use super::header::Header;
use super::lines::{Unwrapper, last_line_end, lines};
use super::meaning::Meaning;
use super::reader;
use super::table::{Column, MAX_SAMPLE_ROWS, Table};
use crate::input::Input;
use crate::row::Row;
use crate::{ReadError, ReadOptions};

#[derive(Clone, Debug)]
pub struct LogPattern {
    regex: Regex,
    /// The number and the name of each named group.
    groups: Vec<(usize, String)>,
}

struct Matcher<'a> {
    pattern: &'a LogPattern,
    found: CaptureLocations,
    unwrapper: Unwrapper,
    row: Row,
}

impl LogPattern {
    /// The error is a sentence without its full stop.
    pub fn new(pattern: &str) -> Result<LogPattern, String> {
        let regex = RegexBuilder::new(pattern).unicode(false).build().map_err(|error| {
            let error = error.to_string();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern is not a regular expression: {}", reason.trim_end_matches('.'))
        })?;
        let names = regex.capture_names().enumerate();
        let groups = Vec::from_iter(names.filter_map(|(nth, name)| Some((nth, name?.to_owned()))));
        if !groups.iter().any(|(_, name)| Meaning::of(&Header::new(name)).is_time()) {
            return Err("no group of the pattern is named as a time is".to_owned());
        }
        Ok(LogPattern { regex, groups })
    }

    pub(crate) fn matches_a_line_of(&self, head: &[u8]) -> bool {
        let mut matcher = self.matcher();
        lines(head).any(|(_, line)| matcher.read(line))
    }

    fn matcher(&self) -> Matcher<'_> {
        let found = self.regex.capture_locations();
        Matcher { pattern: self, found, unwrapper: Unwrapper::default(), row: Row::default() }
    }

    /// The groups, and then what a line's prefix gives. A group with the same meaning wins.
    fn columns(&self) -> Vec<Column> {
        let titles = self.groups.iter().map(|(_, name)| &**name);
        let mut columns =
            Vec::from_iter(titles.zip(0..).map(|it| Column::new(it.1, Header::new(it.0))));
        let is_dated = columns
            .iter()
            .any(|it| matches!(it.meaning, Meaning::Instant(_)) || it.header.title == "time");
        for title in ["pod", "hostname", "timestamp"].into_iter().take(if is_dated { 2 } else { 3 })
        {
            columns.push(Column::new(columns.len(), Header::new(title)));
        }
        columns
    }
}

impl Matcher<'_> {
    /// A pattern may be written for the line with its prefix or without.
    fn read(&mut self, raw: &[u8]) -> bool {
        let LogPattern { regex, groups } = self.pattern;
        let line = self.unwrapper.unwrap(raw);
        let mut texts: SmallVec<[_; 3]> = SmallVec::from([line.own, line.whole, line.text]);
        texts.dedup_by_key(|text| text.len());
        let Some(text) =
            texts.into_iter().find(|text| regex.captures_read(&mut self.found, text).is_some())
        else {
            return false;
        };
        let cells = groups.iter().map(|&(nth, _)| self.found.get(nth).map(|it| &text[it.0..it.1]));
        self.row.clear();
        let cells = cells.map(Option::unwrap_or_default).chain([line.pod, line.host, line.time]);
        cells.enumerate().for_each(|(column, cell)| self.row.set(column, cell));
        true
    }
}

pub(super) fn read(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let pattern = options.pattern.as_ref().ok_or_else(|| ReadError::unrecognised(&input.name))?;
    let mut matcher = pattern.matcher();
    let row_of = |(_, line)| matcher.read(line).then(|| matcher.row.clone());
    let rows = lines(input.head()).filter_map(row_of);
    let table = Table::new(pattern.columns(), rows.take(MAX_SAMPLE_ROWS).collect(), false)
        .map_err(|message| input.unusable(message))?;
    reader::read_unknown(input, options, &table, &mut last_line_end, recording, |chunk, reader| {
        let mut matcher = pattern.matcher();
        for (at, line) in lines(&chunk.bytes) {
            if matcher.read(line) {
                reader.push(&matcher.row, at);
            }
        }
    })
}
