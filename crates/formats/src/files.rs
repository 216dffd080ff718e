//! Expands the paths that a user gave into a list of files.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_128;

use crate::ReadError;

pub(crate) struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// `None` for a pipe.
    pub size: Option<u64>,
    /// An export of ours that lies in a folder with other files.
    pub is_passed_over: bool,
}

impl File {
    pub(crate) fn name(&self) -> String {
        self.path.as_ref().map_or("standard input".to_owned(), |path| path.display().to_string())
    }

    /// What it takes to list it and to name it in a report. A day of scrapes is many files.
    pub(crate) fn memory(&self) -> u64 {
        (150 + self.path.as_ref().map_or(0, PathBuf::capacity)) as u64
    }
}

struct Entry {
    path: PathBuf,
    /// Without links. It takes a system call for each folder on the way, so it is worked out only
    /// for what was named and for links.
    real: Option<PathBuf>,
    was_named: bool,
}

/// Folders are walked whole, in natural order, leaving out hidden entries. A file that is reached
/// twice is listed once.
pub(crate) fn list(inputs: &[PathBuf]) -> Result<Vec<File>, ReadError> {
    let mut files = Vec::new();
    let mut seen = HashSet::default();
    let named = |path: &PathBuf| Entry { path: path.clone(), real: None, was_named: true };
    let mut pending = Vec::from_iter(inputs.iter().rev().map(named));
    while let Some(Entry { mut path, real, was_named }) = pending.pop() {
        let real = real.or_else(|| fs::canonicalize(&path).ok()).unwrap_or_else(|| path.clone());
        if !seen.insert(xxh3_128(real.as_os_str().as_encoded_bytes())) {
            continue;
        }
        if path == Path::new("-") {
            files.push(File { path: None, size: None, is_passed_over: false });
            continue;
        }
        let size = match fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => match entries(&path, &real) {
                Ok(entries) => {
                    pending.extend(entries.into_iter().rev());
                    continue;
                }
                Err(cause) => Err(cause),
            },
            // A pipe that happens to lie in a folder would block for ever.
            Ok(metadata) if !metadata.is_file() && !was_named => continue,
            found => found.map(|metadata| metadata.is_file().then_some(metadata.len())),
        };
        let size = match size {
            Err(cause) if was_named => {
                return Err(ReadError::Io { file: path.display().to_string(), cause });
            }
            // Opening it will fail, and be reported with the other problems.
            size => size.unwrap_or(Some(0)),
        };
        let is_passed_over = !was_named && crate::is_export(&path);
        path.shrink_to_fit();
        files.push(File { path: Some(path), size, is_passed_over });
    }
    if files.iter().all(|it| it.is_passed_over) {
        files.iter_mut().for_each(|it| it.is_passed_over = false);
    }
    Ok(files)
}

fn entries(folder: &Path, real: &Path) -> std::io::Result<Vec<Entry>> {
    let name_and_link = |entry: std::io::Result<fs::DirEntry>| {
        entry.map(|it| (it.file_name(), it.file_type().is_ok_and(|kind| !kind.is_symlink())))
    };
    let mut names = fs::read_dir(folder)?.map(name_and_link).collect::<Result<Vec<_>, _>>()?;
    names.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"."));
    names.sort_by_cached_key(|(name, _)| natural_key(name.as_encoded_bytes()));
    let entry = |(name, is_no_link): (OsString, bool)| Entry {
        path: folder.join(&name),
        real: is_no_link.then(|| real.join(&name)),
        was_named: false,
    };
    Ok(names.into_iter().map(entry).collect())
}

/// Puts `trace.json.2` before `trace.json.10`.
fn natural_key(name: &[u8]) -> Vec<(usize, Vec<u8>)> {
    name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}
