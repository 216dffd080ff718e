//! Follows the trace files that Triton writes with a log frequency: `PATH.0`, `PATH.1` and so on.
//!
//! A restart of Triton uses the same names again, so a file is known by when it was written.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tailsight_formats::read_triton_file_as_otel;
use tailsight_model::time::{MAX_INSTANT, SECOND};
use tailsight_model::{Nanos, Recording};

use crate::{Observer, host};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// A file that has not been closed after this long never will be.
const LONGEST_WRITE: Nanos = 10 * SECOND;
/// When Triton stops, it writes what it still holds, which may be this old.
const LONGEST_HOLD: Nanos = 3600 * SECOND;
/// File systems round their times.
const FILE_TIME_SLACK: Nanos = 2 * SECOND;

pub struct Follower {
    path: PathBuf,
    /// Files that were written before this have been taken.
    written_since: Nanos,
    /// Those that were taken and written at that very time.
    taken: BTreeSet<PathBuf>,
}

pub struct TraceFile<'a> {
    pub written: Nanos,
    pub content: &'a [u8],
    /// On the wall clock, before any dialect.
    pub spans: &'a Recording,
}

impl Follower {
    /// `path` is what Triton was given as `triton,file=`.
    pub fn new(path: PathBuf, written_since: Nanos) -> Follower {
        Follower { path, written_since, taken: BTreeSet::new() }
    }

    /// Offers the new files, oldest first. One that `keep` refuses is offered again next time.
    pub fn poll(&mut self, observer: &dyn Observer, mut keep: impl FnMut(TraceFile) -> bool) {
        for (written, len, path) in self.new_files() {
            let name = path.display().to_string();
            let content = match len {
                ..=MAX_FILE_BYTES => fs::read(&path).map_err(|error| error.to_string()),
                _ => Err("it is over 64 MiB. Lower Triton's log-frequency".to_owned()),
            };
            let is_open = content.as_ref().is_ok_and(|it| !it.trim_ascii_end().ends_with(b"]"));
            if is_open && (host::now() - written).abs() < LONGEST_WRITE {
                return;
            }
            let read = content.and_then(|content| {
                let spans = read_triton_file_as_otel(&name, &content);
                Ok((spans.map_err(|error| error.to_string())?, content))
            });
            match read {
                Ok((mut spans, content)) => {
                    if let Some(problem) = spans.log.problems().next() {
                        observer.warn(&format!("{name}: {}", problem.message));
                    }
                    date(&mut spans, written);
                    if !keep(TraceFile { written, content: &content, spans: &spans }) {
                        return;
                    }
                }
                Err(reason) => observer.warn(&format!("{name} is passed over: {reason}")),
            }
            if std::mem::replace(&mut self.written_since, written) < written {
                self.taken.clear();
            }
            self.taken.insert(path);
        }
    }

    fn new_files(&self) -> BTreeSet<(Nanos, u64, PathBuf)> {
        let folder = self.path.parent().filter(|parent| *parent != Path::new(""));
        let stem = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let is_part = match name.as_encoded_bytes().strip_prefix(stem)? {
                [b'.', number @ ..] => number.iter().all(u8::is_ascii_digit),
                rest => rest.is_empty(),
            };
            let file = is_part.then(|| entry.metadata().ok())?.filter(fs::Metadata::is_file)?;
            let written = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos();
            let written = Nanos::try_from(written).ok().filter(|time| *time <= MAX_INSTANT)?;
            let is_taken = written == self.written_since && self.taken.contains(&entry.path());
            (written >= self.written_since && !is_taken)
                .then(|| (written, file.len(), entry.path()))
        };
        let entries = fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten();
        entries.flatten().filter_map(describe).collect()
    }
}

/// By this host's monotonic clock. Times that do not fit it are of another host or boot, and are
/// taken to end when the file was written.
fn date(recording: &mut Recording, written: Nanos) {
    let spans = &recording.spans;
    let Some((&first, &last)) = spans.start.iter().min().zip(spans.end.iter().max()) else {
        return;
    };
    let clocks = host::read_clocks();
    let plausible = written - LONGEST_HOLD..=written + FILE_TIME_SLACK;
    let own = clocks.monotonic_ns.map(|monotonic| clocks.wall_ns - monotonic);
    let shift = own.filter(|shift| plausible.contains(&(last + shift))).unwrap_or(written - last);
    // Spans that stay off the wall clock are a damaged file's.
    let fits = first.checked_add(shift).is_some_and(|start| start >= 0);
    recording.move_to_wall_clock(|_| fits.then_some(shift));
}
