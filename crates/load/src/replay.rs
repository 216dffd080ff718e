//! Published workloads that hold arrivals and lengths but no latencies: Azure's and Mooncake's.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use tailsight_model::Nanos;
use tailsight_model::time::Unit;

use crate::lengths::MAX_TOKENS;
use crate::{Error, Priorities, Replayed, files};

const HEAD_BYTES: u64 = 256 << 10;
const AZURE_COLUMNS: [&str; 3] = ["timestamp", "contexttokens", "generatedtokens"];

/// Requests on any one clock, in any order.
#[derive(Debug, Default)]
pub struct Recorded {
    requests: Vec<(Nanos, Replayed)>,
    /// The lines that could not be read.
    pub bad_lines: Vec<usize>,
}

impl Recorded {
    /// `None` if the file is neither workload.
    pub fn read_workload(path: &Path) -> Result<Option<Recorded>, Error> {
        let mut head = Vec::new();
        // A fault shows again when the whole is read.
        let _ = tailsight_formats::open_text(path)?.take(HEAD_BYTES).read_to_end(&mut head);
        let mut first_lines = files::lines(&head).take(20);
        let read: Box<dyn Fn(&mut Recorded, &[u8]) -> Option<()>>;
        let mut header_line = 0;
        if files::lines(&head).take(20).any(|(_, line)| Mooncake::parse(line).is_some()) {
            read = Box::new(|recorded, line| recorded.add_mooncake(line));
        } else if let Some((nth, azure)) =
            first_lines.find_map(|(nth, it)| Some((nth, Azure::of(it)?)))
        {
            header_line = nth;
            read = Box::new(move |recorded, line| azure.add(recorded, line));
        } else {
            return Ok(None);
        }
        let (text, mut recorded) = (files::read(path)?, Recorded::default());
        for (nth, line) in files::lines(&text).skip_while(|(nth, _)| *nth <= header_line) {
            if read(&mut recorded, line).is_none() {
                recorded.bad_lines.push(nth);
            }
        }
        Ok(Some(recorded))
    }

    /// A length of zero is unknown, and a priority that no header could carry is left out.
    pub fn add(&mut self, start: Nanos, tokens: [Option<f64>; 2], priority: Option<&str>) {
        let [input_tokens, output_tokens] =
            tokens.map(|count| count.filter(|it| *it >= 1.0).map(|it| (it as u32).min(MAX_TOKENS)));
        let priority = priority.filter(|name| Priorities::is_name(name)).map(Into::into);
        let request = Replayed { input_tokens, output_tokens, priority, ..Replayed::default() };
        self.requests.push((start, request));
    }

    pub fn absorb(&mut self, other: Recorded) {
        self.requests.extend(other.requests);
    }

    /// In order of time, counted from the first.
    pub fn into_requests(mut self) -> Vec<Replayed> {
        self.requests.sort_by_key(|(start, _)| *start);
        let first = self.requests.first().map_or(0, |(start, _)| *start);
        let since_first = |start: Nanos| Duration::from_nanos(start.abs_diff(first));
        self.requests
            .into_iter()
            .map(|(start, it)| Replayed { at: since_first(start), ..it })
            .collect()
    }

    fn add_mooncake(&mut self, line: &[u8]) -> Option<()> {
        let it = Mooncake::parse(line)?;
        let start = Unit::Milliseconds.times(it.timestamp)?;
        self.add(start, [Some(it.input_length), Some(it.output_length)], it.priority.as_deref());
        self.requests.last_mut()?.1.blocks = it.hash_ids.into();
        Some(())
    }
}

/// A line with any other key is a request log's, whose timestamps may have another unit.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mooncake {
    timestamp: f64,
    input_length: f64,
    output_length: f64,
    #[serde(default)]
    hash_ids: Vec<u64>,
    priority: Option<String>,
}

impl Mooncake {
    fn parse(line: &[u8]) -> Option<Mooncake> {
        line.starts_with(b"{").then(|| serde_json::from_slice(line).ok())?
    }
}

/// No cell of these files holds a separator, so a row needs only splitting.
struct Azure {
    separator: char,
    columns: [usize; 3],
}

impl Azure {
    fn of(header: &[u8]) -> Option<Azure> {
        let header = str::from_utf8(header).ok()?;
        [',', ';', '\t'].into_iter().find_map(|separator| {
            let [time, input, output] = AZURE_COLUMNS
                .map(|name| cells(header, separator).position(|it| it.eq_ignore_ascii_case(name)));
            Some(Azure { separator, columns: [time?, input?, output?] })
        })
    }

    fn add(&self, recorded: &mut Recorded, row: &[u8]) -> Option<()> {
        let row = str::from_utf8(row).ok()?;
        let [time, input, output] = self.columns.map(|nth| cells(row, self.separator).nth(nth));
        let tokens = [Some(input?.parse().ok()?), Some(output?.parse().ok()?)];
        recorded.add(tailsight_formats::parse_timestamp(time?)?, tokens, None);
        Some(())
    }
}

fn cells(row: &str, separator: char) -> impl Iterator<Item = &str> {
    row.split(separator).map(|cell| cell.trim().trim_matches('"'))
}
