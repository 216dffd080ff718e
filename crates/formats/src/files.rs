//! Expands the paths that a user gave into a list of files.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::ReadError;

pub(crate) struct File {
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    pub name: String,
    /// `None` for a pipe.
    pub size: Option<u64>,
    /// An export of ours that lies in a folder with other files.
    pub is_passed_over: bool,
}

/// Folders are walked whole, in natural order, leaving out hidden entries. A file that is reached
/// twice is listed once.
pub(crate) fn list(inputs: &[PathBuf]) -> Result<Vec<File>, ReadError> {
    let mut files = Vec::new();
    let mut seen = HashSet::default();
    let mut pending: Vec<(PathBuf, bool)> =
        inputs.iter().rev().map(|path| (path.clone(), true)).collect();
    while let Some((path, was_named)) = pending.pop() {
        if !seen.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
            continue;
        }
        if path == Path::new("-") {
            files.push(File {
                path: None,
                name: "standard input".to_owned(),
                size: None,
                is_passed_over: false,
            });
            continue;
        }
        let name = path.display().to_string();
        let io_error = |cause| ReadError::Io { file: name.clone(), cause };
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => match entries(&path) {
                Ok(entries) => pending.extend(entries.into_iter().rev().map(|path| (path, false))),
                Err(cause) if was_named => return Err(io_error(cause)),
                Err(_) => files.push(File {
                    path: Some(path),
                    name,
                    size: Some(0),
                    is_passed_over: false,
                }),
            },
            // A pipe that happens to lie in a folder would block for ever.
            Ok(metadata) if !metadata.is_file() && !was_named => {}
            Ok(metadata) => {
                let size = metadata.is_file().then_some(metadata.len());
                let is_passed_over = !was_named && crate::is_export(&path);
                files.push(File { path: Some(path), name, size, is_passed_over });
            }
            Err(cause) if was_named => return Err(io_error(cause)),
            // Opening it will fail, and be reported with the other problems.
            Err(_) => {
                files.push(File { path: Some(path), name, size: Some(0), is_passed_over: false })
            }
        }
    }
    if files.iter().all(|it| it.is_passed_over) {
        files.iter_mut().for_each(|it| it.is_passed_over = false);
    }
    Ok(files)
}

fn entries(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<std::io::Result<Vec<_>>>()?;
    names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
    names.sort_by_cached_key(|name| natural_key(name.as_encoded_bytes()));
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}

/// Puts `trace.json.2` before `trace.json.10`.
fn natural_key(name: &[u8]) -> Vec<(usize, Vec<u8>)> {
    name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
        .collect()
}
