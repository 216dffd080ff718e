//! Prometheus text and OpenMetrics: one scrape, or several after one another.
//!
//! Types are not read: what a series means comes from its name, as it must for a query's result.

use std::io::{BufRead, BufReader, Read};

use foldhash::HashSet;
use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{
    Nanos, Point, Recording, Repair, SeriesId, SeriesKey, SourceId, Sym, Target, TimeSource,
};

use super::line::{self, Sample};
use super::origin::{Origin, time_in};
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

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let origin = Origin::of(&input.name);
    let is_open_metrics = memchr::memmem::find(input.head(), b"# EOF").is_some();
    let mut reader = Reader {
        source: input.source,
        name: recording.strings.intern(&origin.target),
        small_unit: if is_open_metrics { Unit::Seconds } else { Unit::Milliseconds },
        target: Target::default(),
        scrape: Scrape { time: origin.time, time_source: origin.time_source, ..Scrape::default() },
        last_stated: None,
        recording,
    };
    let mut lines = BufReader::new(&mut *input);
    let mut line = Vec::new();
    for number in 1.. {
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
    reader.recording.series.add_target(reader.name, reader.target);
    Ok(())
}

struct Reader<'a> {
    recording: &'a mut Recording,
    source: SourceId,
    name: Sym,
    /// Of timestamps too small to be a date.
    small_unit: Unit,
    target: Target,
    scrape: Scrape,
    /// The timestamp of the sample before, if it had one.
    last_stated: Option<Nanos>,
}

/// The samples without a timestamp that were taken together.
#[derive(Default)]
struct Scrape {
    time: Nanos,
    time_source: TimeSource,
    seen: HashSet<SeriesId>,
    samples: Vec<(SeriesId, f64)>,
    /// Set if some of its samples have a timestamp.
    stated: Option<Nanos>,
    is_damaged: bool,
}

impl Reader<'_> {
    fn line(&mut self, number: u64, line: &[u8], is_terminated: bool) {
        if line.is_empty() || is_metadata(line) {
            return;
        }
        if line == b"# EOF" {
            return self.end_scrape();
        }
        match line::parse(line) {
            Ok(sample) if is_terminated || !self.is_torn(&sample) => {
                self.scrape.is_damaged |= !is_terminated;
                self.sample(number, &sample);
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

    /// Whether a last line has lost its timestamp, or the end of it.
    fn is_torn(&self, sample: &Sample) -> bool {
        let time = sample.timestamp.and_then(|text| line::time(text, self.small_unit));
        let is_far = |before: Nanos, time: Nanos| time.abs_diff(before) > before.unsigned_abs() / 2;
        let is_date = |before: &Nanos| *before > 1_000_000_000 * SECOND;
        let lost_digits = |before| {
            // Ten digits of a time in milliseconds read as nearly the same time in seconds.
            time.is_none_or(|time| is_far(before, time) || (time < before && time % SECOND == 0))
        };
        self.last_stated.filter(is_date).is_some_and(lost_digits)
    }

    fn sample(&mut self, number: u64, sample: &Sample) {
        let strings = &mut self.recording.strings;
        let labels = (sample.labels.iter().filter(|(_, value)| !value.is_empty()))
            .map(|(key, value)| (strings.intern_bytes(key), strings.intern_bytes(value)))
            .collect();
        let key = SeriesKey { target: self.name, name: strings.intern_bytes(&sample.name), labels };
        let id = self.recording.series.id(key);
        self.last_stated = sample.timestamp.and_then(|text| line::time(text, self.small_unit));
        if let Some(time) = self.last_stated {
            self.scrape.stated = Some(time);
            self.recording.series.points_mut(id).push(Point { time, value: sample.value });
        } else if sample.timestamp.is_some() {
            self.recording.log.repaired(Repair::BadValue, self.source, || {
                format!("line {number}: a sample with a time after 2116 was left out. Write timestamps in seconds or milliseconds")
            });
        } else if self.scrape.seen.insert(id) {
            self.scrape.samples.push((id, sample.value));
        } else if self.scrape.samples.first().is_some_and(|first| first.0 == id)
            || self.scrape.samples.iter().rev().find(|seen| seen.0 == id)
                != Some(&(id, sample.value))
        {
            // A series that comes again starts the next scrape, unless its line was only doubled.
            self.end_scrape();
            self.scrape.seen.insert(id);
            self.scrape.samples.push((id, sample.value));
        }
    }

    fn skip(&mut self, number: u64, fault: &str) {
        self.scrape.is_damaged = true;
        self.recording.log.repaired(Repair::BadRecord, self.source, || {
            format!("line {number}: a line that {fault} was skipped. Save the reply of /metrics unchanged")
        });
    }

    fn end_scrape(&mut self) {
        if self.scrape.samples.is_empty() {
            return;
        }
        let Scrape { mut time, mut time_source, samples, stated, is_damaged, .. } =
            std::mem::take(&mut self.scrape);
        if let Some(stated) = stated.filter(|_| time_source > TimeSource::FileName) {
            (time, time_source) = (stated, TimeSource::Samples);
        }
        for (id, value) in samples {
            self.recording.series.points_mut(id).push(Point { time, value });
        }
        self.target.time_source = self.target.time_source.max(time_source);
        self.target.scrapes.push(time);
        self.target.damaged.extend(is_damaged.then_some(time));
        (self.scrape.time, self.scrape.time_source) = (time + SECOND, TimeSource::Unknown);
    }
}
