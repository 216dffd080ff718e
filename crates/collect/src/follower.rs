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
    /// Those that were taken and written at that time or later.
    taken: BTreeSet<(Nanos, PathBuf)>,
    /// The latest file, if this host's clock could not date it.
    foreign: Option<Foreign>,
    is_ahead: bool,
}

#[derive(Clone, Copy)]
struct Foreign {
    written: Nanos,
    /// On its own clock.
    last_end: Nanos,
    shift: Nanos,
}

pub struct TraceFile<'a> {
    /// What a later [`Follower::new`] is to be given, once this file is kept.
    pub written_since: Nanos,
    pub content: &'a [u8],
    /// On the wall clock, before any dialect.
    pub spans: &'a mut Recording,
}

impl Follower {
    /// `path` is what Triton was given as `triton,file=`.
    pub fn new(path: PathBuf, written_since: Nanos) -> Follower {
        Follower { path, written_since, taken: BTreeSet::new(), foreign: None, is_ahead: false }
    }

    /// Offers the new files, oldest first. One that `keep` refuses is offered again next time.
    pub fn poll(&mut self, observer: &dyn Observer, mut keep: impl FnMut(TraceFile) -> bool) {
        let started = host::now();
        // A time in the future would hide every file until then.
        let settled = |time: Nanos| if time > started { started - FILE_TIME_SLACK } else { time };
        self.written_since = settled(self.written_since);
        for (written, len, path) in self.new_files() {
            let written_since = self.written_since.max(settled(written));
            let name = path.display().to_string();
            let content = match len {
                ..=MAX_FILE_BYTES => fs::read(&path).map_err(|error| error.to_string()),
                _ => Err("it is over 64 MiB. Lower Triton's log-frequency".to_owned()),
            };
            let is_open = content.as_ref().is_ok_and(|it| !it.trim_ascii_end().ends_with(b"]"));
            if is_open && (host::now() - written).abs() < LONGEST_WRITE {
                return;
            }
            let is_ahead = written > host::now() + FILE_TIME_SLACK;
            if !std::mem::replace(&mut self.is_ahead, is_ahead) && is_ahead {
                observer.warn(&format!("{name} is dated in the future, and taken as written now"));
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
                    self.date(&mut spans, written.min(host::now()), &name, observer);
                    if !keep(TraceFile { written_since, content: &content, spans: &mut spans }) {
                        return;
                    }
                }
                Err(reason) => observer.warn(&format!("{name} is passed over: {reason}")),
            }
            self.written_since = written_since;
            self.taken.insert((written, path));
            self.taken.retain(|(time, _)| *time >= written_since);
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
            (written >= self.written_since && !self.taken.contains(&(written, entry.path())))
                .then(|| (written, file.len(), entry.path()))
        };
        let entries = fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten();
        entries.flatten().filter_map(describe).collect()
    }

    /// By this host's monotonic clock. Times that do not fit it are of another host or boot. The
    /// first such file is taken to end when it was written, and the next keep their distance to it.
    fn date(&mut self, recording: &mut Recording, written: Nanos, name: &str, to: &dyn Observer) {
        let spans = &recording.spans;
        let Some((&first, &last_end)) = spans.start.iter().min().zip(spans.end.iter().max()) else {
            return;
        };
        let clocks = host::read_clocks();
        let plausible = written - LONGEST_HOLD..=written + FILE_TIME_SLACK;
        let own = clocks.monotonic_ns.map(|monotonic| clocks.wall_ns - monotonic);
        let own = own.filter(|shift| plausible.contains(&(last_end + shift)));
        let before = self.foreign.filter(|before| before.has_clock_of(written, last_end));
        let shift = own.or(before.map(|before| before.shift)).unwrap_or_else(|| {
            to.warn(&format!(
                "{name} is from another host or boot. It is taken to end when it was written, and \
                 the next files keep their distance to it, even into the future"
            ));
            written - last_end
        });
        self.foreign = own.is_none().then_some(Foreign { written, last_end, shift });
        // Spans that stay off the wall clock are a damaged file's.
        let fits = first.checked_add(shift).is_some_and(|start| start >= 0)
            && last_end.saturating_add(shift) <= MAX_INSTANT;
        recording.move_to_wall_clock(|_| fits.then_some(shift));
    }
}

impl Foreign {
    /// Whether the next file is of the same boot. Files that are copied together come in any order.
    fn has_clock_of(self, written: Nanos, last_end: Nanos) -> bool {
        let (waited, advance) = (written - self.written, last_end - self.last_end);
        (advance > 0 || waited < LONGEST_WRITE) && advance.abs_diff(waited) <= LONGEST_HOLD as u64
    }
}
