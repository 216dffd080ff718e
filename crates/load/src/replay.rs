//! Published workloads that hold arrivals and lengths but no latencies: Azure's and Mooncake's.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tailsight_model::Nanos;
use tailsight_model::time::Unit;

use crate::lengths::MAX_TOKENS;
use crate::{Block, Error, Priorities, Replayed, files};

const HEAD_BYTES: u64 = 256 << 10;
const FIRST_LINES: usize = 20;
const MOONCAKE_BLOCK_TOKENS: u32 = 512;
const AZURE_COLUMNS: [&str; 3] = ["timestamp", "contexttokens", "generatedtokens"];

/// Requests on any one clock, in any order.
#[derive(Debug, Default)]
pub struct Recorded {
    requests: Vec<(Nanos, Replayed)>,
    /// The place in `requests` of each that has an id.
    places: BTreeMap<u64, usize>,
    /// The lines that could not be read.
    pub bad_lines: Vec<usize>,
}

impl Recorded {
    /// `None` if the file is neither workload.
    pub fn read_workload(path: &Path) -> Result<Option<Recorded>, Error> {
        let mut head = Vec::new();
        // A fault shows again when the whole is read.
        let _ = tailsight_formats::open_text(path)?.take(HEAD_BYTES).read_to_end(&mut head);
        let first_lines = || files::lines(&head).take(FIRST_LINES);
        let azure = first_lines().find_map(|(nth, line)| Azure::of(nth, line));
        if azure.is_none() && !first_lines().any(|(_, line)| Mooncake::recognises(line)) {
            return Ok(None);
        }
        let (text, mut recorded) = (files::read(path)?, Recorded::default());
        for (nth, line) in files::lines(&text) {
            let added = match &azure {
                Some(azure) if nth <= azure.header_line => continue,
                Some(azure) => azure.add(&mut recorded, line),
                None => recorded.add_mooncake(line),
            };
            recorded.bad_lines.extend(added.is_none().then_some(nth));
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

    /// Gives the request that was added last an `id`, and has it begin, for a `share` of its
    /// length, as the one with the id `like` does. That one may be missing, as may its length.
    pub fn begin_like(&mut self, id: u64, like: Option<u64>, share: f64) {
        let Some(length) = self.requests.last().and_then(|it| it.1.input_tokens) else { return };
        let missing = Vec::from_iter(like.map(|id| Block { id, tokens: MAX_TOKENS }));
        let earlier = like.and_then(|like| self.places.get(&like));
        let (mut blocks, mut left) = (Vec::new(), (share * f64::from(length)).round() as u32);
        for block in earlier.map_or(&missing[..], |&place| &self.requests[place].1.blocks) {
            let tokens = block.tokens.min(left);
            blocks.extend((tokens > 0).then_some(Block { tokens, ..*block }));
            left -= tokens;
        }
        let shared: u32 = blocks.iter().map(|block| block.tokens).sum();
        blocks.push(Block { id, tokens: length.saturating_sub(shared) });
        let place = self.requests.len() - 1;
        self.requests[place].1.blocks = blocks.into();
        self.places.insert(id, place);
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
        let block = |id: f64| Block { id: id.to_bits(), tokens: MOONCAKE_BLOCK_TOKENS };
        self.requests.last_mut()?.1.blocks = it.hash_ids.into_iter().map(block).collect();
        Some(())
    }
}

#[derive(Deserialize)]
struct Mooncake {
    timestamp: f64,
    input_length: f64,
    output_length: f64,
    #[serde(default)]
    hash_ids: Vec<f64>,
    priority: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl Mooncake {
    fn parse(line: &[u8]) -> Option<Mooncake> {
        serde_json::from_slice(line).ok()
    }

    /// A request log may have the same three keys, and timestamps in another unit.
    fn recognises(line: &[u8]) -> bool {
        Mooncake::parse(line).is_some_and(|it| !it.hash_ids.is_empty() || it.others.is_empty())
    }
}

/// No sound cell of these files holds a separator, so a row needs only splitting.
struct Azure {
    header_line: usize,
    separator: char,
    n_cells: usize,
    columns: [usize; 3],
}

impl Azure {
    fn of(header_line: usize, header: &[u8]) -> Option<Azure> {
        let header = str::from_utf8(header).ok()?;
        [',', ';', '\t'].into_iter().find_map(|separator| {
            let names = cells(header, separator);
            let is = |name: &str, known: &str| name.replace([' ', '_'], "").to_lowercase() == known;
            let [time, input, output] =
                AZURE_COLUMNS.map(|known| names.iter().position(|name| is(name, known)));
            let columns = [time?, input?, output?];
            Some(Azure { header_line, separator, n_cells: names.len(), columns })
        })
    }

    fn add(&self, recorded: &mut Recorded, row: &[u8]) -> Option<()> {
        let row = cells(str::from_utf8(row).ok()?, self.separator);
        let [time, input, output] =
            (row.len() == self.n_cells).then(|| self.columns.map(|nth| row[nth]))?;
        // `4.808` may be a thousand times what it seems.
        let count = |cell: &str| cell.strip_suffix(".0").unwrap_or(cell).parse::<u32>().ok();
        let tokens = [count(input)?, count(output)?].map(|count| Some(f64::from(count)));
        recorded.add(tailsight_formats::parse_timestamp(time)?, tokens, None);
        Some(())
    }
}

/// Less any empty ones at the end.
fn cells(row: &str, separator: char) -> Vec<&str> {
    let cells = row.trim_end_matches(separator).split(separator);
    cells.map(|cell| cell.trim().trim_matches('"')).collect()
}
