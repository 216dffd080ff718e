//! Prometheus text and OpenMetrics: one scrape, or several after one another.
//!
//! Types are not read: what a series means comes from its name, as it must for a query's result.

use std::io::{BufRead, BufReader, Read};

use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{
    Nanos, Point, Recording, Repair, SeriesId, SeriesKey, SourceId, Sym, Target, TimeSource,
};

use super::line::{self, Reading, Sample};
use super::origin::{Origin, time_in};
use super::repeats::Repeats;
use crate::format::Format;
use crate::input::Input;
use crate::{ReadError, ReadOptions};

pub(crate) const TEXT: Format = Format { name: "Prometheus text", recognises, read };

const MAX_LINE_BYTES: u64 = 1 << 20;
/// Enough to see past the headers of `curl -i`, or a shell's prompt.
const LINES_TO_RECOGNISE: usize = 40;

fn recognises(head: &[u8]) -> bool {
    let (mut samples, mut others, mut looks_like_metrics) = (0, 0, false);
    let lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    for line in lines.filter(|line| !line.is_empty()).take(LINES_TO_RECOGNISE) {
        if is_metadata(line) || line == b"# EOF" {
            return true;
        }
        match line::parse(line) {
            Ok(sample) => {
                samples += 1;
                looks_like_metrics |= !sample.labels.is_empty() || sample.name.contains(&b'_');
            }
            Err(_) => others += usize::from(line[0] != b'#' && marked_time(line).is_none()),
        }
    }
    looks_like_metrics && samples > others
}

fn is_metadata(line: &[u8]) -> bool {
    [b"# TYPE ", b"# HELP ", b"# UNIT "].iter().any(|start| line.starts_with(*start))
}

/// The time that a script wrote between two scrapes, bare or in a comment.
fn marked_time(line: &[u8]) -> Option<Nanos> {
    let text = str::from_utf8(line).ok()?;
    let (place, time) = time_in(text)?;
    let is_bare = !text[..place.start].contains(char::is_alphanumeric);
    ((is_bare || text.starts_with('#')) && !text[place.end..].contains(char::is_alphanumeric))
        .then_some(time)
}

fn timestamp_len(reading: Reading) -> usize {
    reading.timestamp.map_or(0, <[u8]>::len)
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let origin = Origin::of(&input.name);
    let is_open_metrics = memchr::memmem::find(input.head(), b"# EOF").is_some();
    let name = recording.strings.intern(&origin.target);
    recording.series.add_target(name, Target::default());
    let mut reader = Reader {
        source: input.source,
        name,
        repeats: std::mem::take(&mut input.repeats).for_target(name),
        small_unit: if is_open_metrics { Unit::Seconds } else { Unit::Milliseconds },
        time_source: TimeSource::default(),
        scrape: Scrape { time: origin.time, time_source: origin.time_source, ..Scrape::default() },
        previous: None,
        last_timestamp_len: 0,
        recording,
    };
    let mut lines = BufReader::new(&mut *input);
    let mut line = Vec::new();
    for number in 1.. {
        // Only a line that runs past the buffer is copied.
        let buffer = lines.fill_buf().unwrap_or_default();
        if let Some(end) = memchr::memchr(b'\n', buffer) {
            reader.line(number, buffer[..end].trim_ascii(), true);
            lines.consume(end + 1);
            continue;
        }
        line.clear();
        if !matches!((&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
            break;
        }
        let is_terminated = line.ends_with(b"\n");
        if !is_terminated && lines.skip_until(b'\n').is_ok_and(|skipped| skipped > 0) {
            reader.skip(number, "is longer than 1 MiB");
        } else {
            reader.line(number, line.trim_ascii(), is_terminated);
        }
    }
    reader.scrape.is_damaged |= input.failure().is_some();
    reader.end_scrape();
    input.repeats = reader.repeats;
    Ok(())
}

struct Reader<'a> {
    recording: &'a mut Recording,
    source: SourceId,
    name: Sym,
    /// Of timestamps too small to be a date.
    small_unit: Unit,
    repeats: Repeats,
    /// The least trustworthy so far.
    time_source: TimeSource,
    scrape: Scrape,
    /// The number of series and the time of the scrape before, if only a repeated series ended it.
    previous: Option<(usize, Nanos)>,
    last_timestamp_len: usize,
}

/// The samples without a timestamp that were taken together.
#[derive(Default)]
struct Scrape {
    time: Nanos,
    time_source: TimeSource,
    samples: Vec<(SeriesId, f64)>,
    /// How many of them the scrape before had too.
    repeated: usize,
    /// Set if some of its samples have a timestamp.
    stated: Option<Nanos>,
    is_damaged: bool,
}

impl Reader<'_> {
    fn line(&mut self, number: u64, line: &[u8], is_terminated: bool) {
        if let Some((place, rest)) = self.repeats.expected(line).filter(|_| is_terminated)
            && let Ok(reading) = line::reading(rest)
        {
            return self.sample(number, place, reading);
        }
        if line.is_empty() || is_metadata(line) {
            return;
        }
        if line == b"# EOF" {
            self.end_scrape();
            return;
        }
        match line::parse(line) {
            // A last line whose timestamp is shorter than the one before was cut inside it.
            Ok(sample)
                if is_terminated || timestamp_len(sample.reading) >= self.last_timestamp_len =>
            {
                self.scrape.is_damaged |= !is_terminated;
                let place = self.place_of(&sample);
                self.sample(number, place, sample.reading);
            }
            fault => match marked_time(line).filter(|_| fault.is_err()) {
                Some(time) => {
                    self.end_scrape();
                    (self.scrape.time, self.scrape.time_source) = (time, TimeSource::Samples);
                }
                None if line[0] == b'#' => {}
                None if is_terminated => self.skip(number, fault.err().unwrap_or_default()),
                None => {
                    self.scrape.is_damaged = true;
                    self.recording.log.repaired(Repair::CutShort, self.source, || {
                        format!("the file ends inside line {number}, which was left out")
                    });
                }
            },
        }
    }

    fn place_of(&mut self, sample: &Sample) -> usize {
        let strings = &mut self.recording.strings;
        let labels = (sample.labels.iter().filter(|(_, value)| !value.is_empty()))
            .map(|(key, value)| (strings.intern_bytes(key), strings.intern_bytes(value)))
            .collect();
        let key = SeriesKey { target: self.name, name: strings.intern_bytes(&sample.name), labels };
        self.repeats.learn(self.recording.series.id(key), sample.series)
    }

    fn sample(&mut self, number: u64, place: usize, reading: Reading) {
        self.last_timestamp_len = timestamp_len(reading);
        let (Reading { value, timestamp }, current) = (reading, self.repeats.scrape);
        let known = self.repeats.visit(place);
        let id = known.id;
        if let Some(time) = timestamp.and_then(|text| line::time(text, self.small_unit)) {
            self.scrape.stated = Some(time);
            self.recording.series.push(id, Point { time, value });
            self.recording.keep_series_within_limit();
        } else if timestamp.is_some() {
            self.recording.log.repaired(Repair::BadValue, self.source, || {
                format!("line {number}: a sample with a time after 2116 was left out. Write timestamps in seconds or milliseconds")
            });
        } else if known.scrape != Some(current) {
            let before = known.scrape.replace(current);
            self.scrape.repeated += usize::from(before.is_some_and(|it| it + 1 == current));
            self.scrape.samples.push((id, value));
        } else if self.scrape.samples.first().is_some_and(|first| first.0 == id)
            || self.scrape.samples.iter().rev().find(|seen| seen.0 == id) != Some(&(id, value))
        {
            // A series that comes again starts the next scrape, unless its line was only doubled.
            known.scrape = Some(current + 1);
            let count = self.scrape.samples.len();
            self.previous = self.end_scrape().map(|time| (count, time));
            (self.scrape.samples, self.scrape.repeated) = (vec![(id, value)], 1);
        }
    }

    fn skip(&mut self, number: u64, fault: &str) {
        self.scrape.is_damaged = true;
        self.recording.log.repaired(Repair::BadRecord, self.source, || {
            format!("line {number}: a line that {fault} was skipped. Save the reply of /metrics unchanged")
        });
    }

    /// Gives its time, unless it is empty.
    fn end_scrape(&mut self) -> Option<Nanos> {
        if self.scrape.samples.is_empty() {
            return None;
        }
        let Scrape { mut time, mut time_source, samples, repeated, stated, is_damaged } =
            std::mem::take(&mut self.scrape);
        if let Some(stated) = stated.filter(|_| time_source > TimeSource::FileName) {
            (time, time_source) = (stated, TimeSource::Samples);
        }
        // What shares few series with the scrape before is the rest of that one, after a series
        // that its server wrote twice.
        let is_rest = |&(count, _): &(usize, Nanos)| 2 * repeated < samples.len().min(count);
        if let Some((_, before)) = self.previous.take().filter(is_rest) {
            (time, time_source) = (before, self.time_source);
            self.recording.log.repaired(Repair::BadValue, self.source, || {
                "a series stands twice in one scrape, and its first value is used. Check the exporter".to_owned()
            });
        }
        for (id, value) in samples {
            self.recording.series.push(id, Point { time, value });
        }
        self.time_source = self.time_source.max(time_source);
        let (scrapes, damaged) = (vec![time], Vec::from_iter(is_damaged.then_some(time)));
        let target = Target { time_source, scrapes, damaged, ..Target::default() };
        self.recording.series.add_target(self.name, target);
        self.recording.keep_series_within_limit();
        self.repeats.scrape += 1;
        (self.scrape.time, self.scrape.time_source) = (time + SECOND, TimeSource::Unknown);
        Some(time)
    }
}
