//! Reads every input and joins the results.

use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tailsight_model::{Recording, Repair, Source, SourceId};
use tailsight_report::Flag::MaxMemory;
use tailsight_report::number::count;

use crate::dialects::disaggregated;
use crate::files::{self, File};
use crate::format::{Format, ReadOptions};
use crate::input::{Input, Stream};
use crate::parallel::map_in_order;
use crate::prometheus::Repeats;
use crate::{
    ReadError, clients, console, dialects, exports, gpu, jaeger, manifest, otlp, parquet, profiles,
    prometheus, refusal, request_log, triton, zipkin,
};

/// Files up to this size are read side by side; a larger one has all threads to itself.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// The most that one thread takes at a time of the files whose names differ only in their time.
const BATCH_BYTES: u64 = 4 << 20;
const BATCH_FILES: usize = 100;

/// The first match wins, so looser formats come later.
const FORMATS: &[&Format] = &[
    &parquet::FORMAT,
    &profiles::nsight::FORMAT,
    &profiles::trace_events::KINETO,
    &profiles::trace_events::ONNX_RUNTIME,
    &clients::LOAD,
    &clients::PROXY,
    &otlp::PROTOBUF,
    &otlp::JSON,
    &clients::GUIDELLM,
    &clients::AIPERF,
    &clients::VLLM_BENCH,
    &clients::PERF_ANALYZER,
    &disaggregated::DYNAMO,
    &disaggregated::TENSORRT_LLM,
    &gpu::AIPERF_TELEMETRY,
    &gpu::NVIDIA_SMI,
    &manifest::FORMAT,
    &triton::FILE,
    &triton::STATISTICS,
    &prometheus::QUERY_RESULT,
    &jaeger::FORMAT,
    &zipkin::FORMAT,
    &console::FORMAT,
    &exports::collector::FORMAT,
    &disaggregated::SGLANG,
    &prometheus::TEXT,
];

/// The loosest formats, and the only ones that are saved in legacy encodings.
const LOGS: &[&Format] = &[
    &request_log::WRAPPED_JSON,
    &request_log::JSON_LINES,
    &request_log::PREFIXED_JSON,
    &request_log::TEXT_LOG,
    &request_log::DELIMITED,
];

/// A server may write much before its first request. These are looked for so far into a file.
const AFTER_START_UP: &[&Format] = &[&disaggregated::SGLANG, &request_log::TEXT_LOG];
const MAX_START_UP_BYTES: usize = 8 << 20;

/// Told how much of the input, in bytes as stored, has been read.
pub trait Progress: Sync {
    /// `total` is `None` if an input is a pipe.
    fn begin(&self, _total: Option<u64>) {}
    fn advance(&self, _bytes: u64) {}
}

impl Progress for () {}

/// An input that is not on disk, such as a server's reply. Readers take `name` for its path.
pub struct InMemory {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Reads files, folders and `-`. A file that cannot be used is logged and passed over; that is an
/// error only if it leaves nothing, or if a part of it has been taken in.
pub fn load(
    inputs: &[PathBuf],
    options: &ReadOptions,
    progress: &dyn Progress,
) -> Result<Recording, ReadError> {
    load_with(inputs, &[], options, progress)
}

/// As [`load`], with more inputs after the files.
pub fn load_with(
    inputs: &[PathBuf],
    in_memory: &[InMemory],
    options: &ReadOptions,
    progress: &dyn Progress,
) -> Result<Recording, ReadError> {
    let files = files::list(inputs)?;
    progress.begin(files.iter().map(|file| file.size).sum());
    let read = |(idx, file): (usize, &File), recording: &mut Recording, repeats: &mut Repeats| {
        let name = file.name();
        if file.is_passed_over {
            return Err(ReadError::unrecognised(&name).into());
        }
        let stream = open(file).map_err(|cause| ReadError::Io { file: name.clone(), cause })?;
        let stream = Box::new(Counted { stream, progress });
        read_stream(&name, SourceId(idx as u32), stream, options, recording, repeats)
    };

    let listing: u64 = files.iter().map(File::memory).sum();
    let limit = options.max_memory - listing.min(options.max_memory / 2);
    let mut recording = Recording::with_memory_limit(limit, dialects::metrics::signal_of);
    let mut outcomes = Vec::with_capacity(files.len() + in_memory.len());
    let is_small = |file: &File| file.size.is_some_and(|n| n <= SMALL_FILE_BYTES);
    for run in files.chunk_by(|a, b| is_small(a) && is_small(b)) {
        let first = outcomes.len();
        if let [file] = run {
            outcomes.push(read((first, file), &mut recording, &mut Repeats::default()));
            check_series(&recording, file, options)?;
            continue;
        }
        let read_apart = |batch: Range<usize>| {
            let (mut piece, mut repeats) = Default::default();
            let own = batch.map(|nth| read((first + nth, &run[nth]), &mut piece, &mut repeats));
            (Vec::from_iter(own), piece)
        };
        let is_full = AtomicBool::new(false);
        let batches = batches(run).take_while(|_| !is_full.load(Relaxed));
        map_in_order(batches, read_apart, |(own, piece)| {
            outcomes.extend(own);
            recording.absorb(piece);
            is_full.store(recording.has_too_many_series(options.max_memory), Relaxed);
        });
        check_series(&recording, &files[outcomes.len() - 1], options)?;
    }
    recording.lift_memory_limit();
    let mut names: Vec<_> = files.into_iter().map(|file| file.name()).collect();
    for InMemory { name, bytes } in in_memory {
        let (source, stream) = (SourceId(names.len() as u32), Box::new(&bytes[..]));
        let repeats = &mut Repeats::default();
        outcomes.push(read_stream(name, source, stream, options, &mut recording, repeats));
        names.push(name.clone());
    }
    finish(recording, names.into_iter().zip(outcomes), options)
}

/// Scrapes can be dropped to fit in memory, but series cannot.
fn check_series(
    recording: &Recording,
    last: &File,
    options: &ReadOptions,
) -> Result<(), ReadError> {
    if !recording.has_too_many_series(options.max_memory) {
        return Ok(());
    }
    let message = format!(
        "by this file the input has {} series, which are too many for the memory limit. A scrape \
         counts as new series unless its file is named after its time, as in 1772357400.prom. Name \
         the files so, raise {MaxMemory} or pass fewer files",
        count(recording.series.all().len() as u64)
    );
    Err(ReadError::Unusable { file: last.name(), message })
}

/// Scrapes of one server are read together, so that its series are parsed and joined once for all.
fn batches(files: &[File]) -> impl Iterator<Item = Range<usize>> {
    let target = |file: &File| prometheus::timed_target(&file.name()).map(|it| it.0);
    let mut end = 0;
    std::iter::from_fn(move || {
        let (start, ours, mut bytes) = (end, target(files.get(end)?), 0);
        let fits = |file: &&File| {
            bytes += file.size.unwrap_or(0);
            ours.is_some() && bytes <= BATCH_BYTES && target(file) == ours
        };
        end += files[start..].iter().take(BATCH_FILES).take_while(fits).count().max(1);
        Some(start..end)
    })
}

/// As [`load`], for inputs that are all in memory, each with a name.
pub fn load_bytes(inputs: &[(&str, &[u8])], options: &ReadOptions) -> Result<Recording, ReadError> {
    let owned =
        |&(name, bytes): &(&str, &[u8])| InMemory { name: name.into(), bytes: bytes.into() };
    load_with(&[], &inputs.iter().map(owned).collect::<Vec<_>>(), options, &())
}

/// A file of any content as the readers get it: decompressed, and without UTF-16 or a byte-order
/// mark. Where it is cut short or damaged, reading fails.
pub fn open_text(path: &Path) -> Result<impl Read + use<>, ReadError> {
    struct Strict(Input<'static>);

    impl Read for Strict {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            match (self.0.read(buffer)?, self.0.failure()) {
                (0, Some(failure)) => Err(io::Error::other(failure.to_string())),
                (count, _) => Ok(count),
            }
        }
    }

    let name = path.display().to_string();
    let file =
        std::fs::File::open(path).map_err(|cause| ReadError::Io { file: name.clone(), cause })?;
    Input::open(&name, SourceId(0), ReadOptions::default().chunk_bytes, Box::new(file)).map(Strict)
}

/// The name of the format that a file turned out to have.
type Outcome = Result<&'static str, Refusal>;

struct Refusal {
    error: Box<ReadError>,
    /// The recording holds its start, which would pass for all of it.
    is_partly_read: bool,
}

impl From<ReadError> for Refusal {
    fn from(error: ReadError) -> Refusal {
        Refusal { error: Box::new(error), is_partly_read: false }
    }
}

fn open(file: &File) -> io::Result<Stream<'static>> {
    Ok(match &file.path {
        Some(path) => Box::new(std::fs::File::open(path)?),
        None => Box::new(io::stdin()),
    })
}

fn read_stream(
    name: &str,
    source: SourceId,
    stream: Stream,
    options: &ReadOptions,
    recording: &mut Recording,
    repeats: &mut Repeats,
) -> Outcome {
    let mut input = Input::open(name, source, options.chunk_bytes, stream)?;
    // Trying every format on each scrape of a server would cost more than reading it.
    let like_the_last = (!repeats.is_empty()).then_some(&prometheus::TEXT);
    let format = (like_the_last.filter(|format| (format.recognises)(input.head())))
        .or_else(|| recognise(&mut input, options))
        .ok_or_else(|| refusal::refuse(name, input.head(), options))?;
    let cuts_before = recording.log.repairs.get(Repair::CutShort);
    let content_before = content(recording);
    std::mem::swap(&mut input.repeats, repeats);
    let outcome = (format.read)(&mut input, options, recording);
    std::mem::swap(&mut input.repeats, repeats);
    if let Err(error) = input.check_growth().and(outcome) {
        return Err(Refusal {
            is_partly_read: content(recording) != content_before,
            ..error.into()
        });
    }
    if let Some(error) = input.failure() {
        if recording.log.repairs.get(Repair::CutShort) == cuts_before {
            recording.log.repairs.count(Repair::CutShort);
        }
        recording.log.coverage.of_mut(source).is_cut_short = true;
        recording.log.problem(source, || {
            format!("reading stopped early ({error}). Copy the file again to get the rest")
        });
    }
    Ok(input.format.unwrap_or(format.name))
}

fn recognise(input: &mut Input, options: &ReadOptions) -> Option<&'static Format> {
    let among = |formats: &[&'static Format], head: &[u8]| {
        formats.iter().copied().find(|format| (format.recognises)(head))
    };
    let by_pattern = |head: &[u8]| {
        let pattern = options.pattern.as_ref();
        pattern.is_some_and(|it| it.matches_a_line_of(head)).then_some(&request_log::BY_PATTERN)
    };
    if let Some(format) = among(FORMATS, input.head()) {
        return Some(format);
    }
    input.detect_encoding();
    let head = input.head();
    let found = by_pattern(head).or_else(|| exports::recognise(head)).or_else(|| among(LOGS, head));
    found.or_else(|| {
        let is_text = !input.head().contains(&0);
        let head = is_text.then(|| input.peek(MAX_START_UP_BYTES))?;
        by_pattern(head).or_else(|| among(AFTER_START_UP, head))
    })
}

fn content(recording: &Recording) -> (u64, usize) {
    (recording.log.spans_read, recording.series.point_count())
}

fn finish(
    mut recording: Recording,
    outcomes: impl IntoIterator<Item = (String, Outcome)>,
    options: &ReadOptions,
) -> Result<Recording, ReadError> {
    let mut errors = Vec::new();
    for (name, outcome) in outcomes {
        let source = SourceId(recording.sources.len() as u32);
        recording.sources.push(Source { name, format: outcome.as_ref().ok().copied() });
        if let Err(Refusal { error, is_partly_read }) = outcome {
            let error = *error;
            // The other files of a newer recording may read, and mean something else.
            if is_partly_read || matches!(error, ReadError::NewerRecording { .. }) {
                return Err(error);
            }
            match error {
                ReadError::Unrecognised { .. } => {}
                ReadError::Empty { .. } | ReadError::Untimed { .. } => {
                    recording.log.problem(source, || error.without_file())
                }
                _ => recording.log.refused(source, error.without_file()),
            }
            errors.push(error);
        }
    }
    if recording.sources.iter().all(|source| source.format.is_none()) {
        // Among a folder's files, one that was nearly readable is the one the user meant.
        errors.sort_by_key(|error| match error {
            ReadError::Unrecognised { is_identified, .. } => Some(!is_identified),
            _ => None,
        });
        if let Some(error) = errors.into_iter().next() {
            return Err(error);
        }
    }
    request_log::join_logs(&mut recording);
    prometheus::join_targets(&mut recording);
    recording.series.sort();
    crate::anchors::apply(&mut recording, options.anchor);
    dialects::apply(&mut recording);
    gpu::settle(&mut recording, options);
    // Last, since a meaning holds the index of its series, and the step before moves series.
    dialects::metrics::interpret(&mut recording, options.unit);
    Ok(recording)
}

struct Counted<'a> {
    stream: Stream<'static>,
    progress: &'a dyn Progress,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&count| self.progress.advance(count as u64))
    }
}
