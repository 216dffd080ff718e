//! Writes a run's files, so that they can be read whenever the writer is killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use tailsight_formats::{LOAD_VERSION, private};
use tailsight_report::LoadRun;

use crate::Error;
use crate::target::Settings;

/// A long run's log comes in parts that can each be read alone.
const PART_BYTES: usize = 32 << 20;

pub(super) struct Folder {
    root: PathBuf,
    /// The first line of every part.
    header: String,
    pub logs: Vec<PathBuf>,
    part: Option<File>,
    part_bytes: usize,
}

impl Folder {
    pub(super) fn create(
        root: &Path,
        name: &str,
        model: Option<&str>,
        settings: &Settings,
    ) -> Result<Folder, Error> {
        private::create_folder(root).map_err(at(root))?;
        let (name, model) = (json!(name), json!(model));
        let settings = if settings.is_empty() {
            String::new()
        } else {
            format!(",\"settings\":{}", json!(settings))
        };
        let header = format!(
            "{{\"tailsight_load\":{LOAD_VERSION},\"name\":{name},\"model\":{model}{settings}}}\n"
        );
        let mut folder =
            Folder { root: root.to_owned(), header, logs: Vec::new(), part: None, part_bytes: 0 };
        folder.part = Some(folder.begin_part()?);
        Ok(folder)
    }

    fn begin_part(&mut self) -> Result<File, Error> {
        let path = self.root.join(match self.logs.len() {
            0 => "requests.jsonl".to_owned(),
            earlier => format!("requests.{}.jsonl", earlier + 1),
        });
        let mut part =
            private::file().create_new(true).open(&path).map_err(|cause| match cause.kind() {
                io::ErrorKind::AlreadyExists => Error::FolderInUse { path: self.root.clone() },
                _ => at(&path)(cause),
            })?;
        part.write_all(self.header.as_bytes()).map_err(at(&path))?;
        self.logs.push(path);
        self.part_bytes = 0;
        Ok(part)
    }

    /// Takes whole lines.
    pub(super) fn append(&mut self, lines: &[u8]) -> Result<(), Error> {
        if lines.is_empty() {
            return Ok(());
        }
        let mut part = self.part.take().map_or_else(|| self.begin_part(), Ok)?;
        part.write_all(lines).map_err(at(&self.logs[self.logs.len() - 1]))?;
        self.part_bytes += lines.len();
        self.part = (self.part_bytes < PART_BYTES).then_some(part);
        Ok(())
    }

    pub(super) fn write_summary(&self, run: &LoadRun) -> Result<(), Error> {
        let path = self.root.join(tailsight_formats::LOAD_SUMMARY);
        let run = serde_json::to_string(run).map_err(|error| at(&path)(error.into()))?;
        let json = format!("{{\"tailsight_load\":{LOAD_VERSION},\"run\":{run}}}\n");
        private::write(&path, json.as_bytes()).map_err(at(&path))
    }
}

/// For a caller that must know before it starts anything else.
pub fn check_unused(folder: &Path) -> Result<(), Error> {
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => Err(Error::FolderInUse { path: folder.to_owned() }),
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(at(folder)(cause)),
        _ => Ok(()),
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use tailsight_formats::{ReadOptions, load};

    use super::*;

    #[test]
    fn a_long_log_comes_in_parts_that_can_each_be_read_alone() {
        let root = tempfile::tempdir().unwrap();
        let mut folder = Folder::create(root.path(), "GET /\"x", None, &Settings::new()).unwrap();
        for nth in 1..=5 {
            let padding = " ".repeat(PART_BYTES / 4);
            let line = format!("{{\"id\":\"{nth}\",\"start_ns\":1,\"latency_ms\":2}}{padding}\n");
            folder.append(line.as_bytes()).unwrap();
        }
        let requests = |log: &PathBuf| {
            let recording = load(std::slice::from_ref(log), &ReadOptions::default(), &()).unwrap();
            assert_eq!(recording.name_of(0), "GET /\"x");
            recording.log.spans_read
        };
        assert_eq!(Vec::from_iter(folder.logs.iter().map(requests)), [4, 1]);
        assert!(matches!(
            Folder::create(root.path(), "", None, &Settings::new()),
            Err(Error::FolderInUse { .. })
        ));
    }
}
