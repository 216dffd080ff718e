//! Writes a proxy's files, so that they can be read whenever it is killed or the disk fills up.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use tailsight_formats::{PROXY_KEY as KEY, PROXY_SUMMARY, PROXY_VERSION};
use tokio::sync::oneshot;

use crate::log::TICK;
use crate::{Error, Log, Sink};

/// A long log comes in parts that can each be read alone.
const PART_BYTES: u64 = 32 << 20;
/// The summary is padded to this and rewritten in place, so that it can tell of a full disk.
const SUMMARY_BYTES: usize = 4096;
const TICKS_PER_SUMMARY: u64 = 10;

pub struct Folder {
    root: PathBuf,
    summary: File,
    logs: Vec<PathBuf>,
    /// With the length of its whole lines.
    part: Option<(File, u64)>,
}

impl Folder {
    /// Makes `root` if need be, and closes it to other users before anything is in it.
    pub fn make_private(root: &Path) -> Result<(), Error> {
        fs::create_dir_all(root).map_err(at(root))?;
        #[cfg(unix)]
        fs::set_permissions(root, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .map_err(at(root))?;
        Ok(())
    }

    pub fn create(root: &Path, log: &Log) -> Result<Folder, Error> {
        let summary = create(&root.join(PROXY_SUMMARY))?;
        let mut folder = Folder { root: root.to_owned(), summary, logs: Vec::new(), part: None };
        folder.write_summary(log)?;
        folder.append(b"")?;
        Ok(folder)
    }

    /// Writes on a thread of its own until the log is closed, and then gives the paths of its parts.
    pub fn keep_writing(mut self, log: Arc<Log>) -> oneshot::Receiver<Vec<PathBuf>> {
        let (done, logs) = oneshot::channel();
        std::thread::spawn(move || {
            let mut lines = Vec::new();
            for tick in 1u64.. {
                std::thread::sleep(TICK);
                let is_last = log.is_closed();
                let count = log.take(Sink::Folder, &mut lines);
                let mut outcome = if count > 0 { self.append(&lines) } else { Ok(()) };
                log.settle(Sink::Folder, count, outcome.is_ok());
                if is_last || outcome.is_err() || tick.is_multiple_of(TICKS_PER_SUMMARY) {
                    outcome = outcome.and(self.write_summary(&log));
                }
                if let Err(error) = outcome {
                    let message = format!("{error}. Requests still go through, and are counted");
                    log.complain("folder".to_owned(), &message);
                }
                if is_last {
                    break;
                }
            }
            let _ = done.send(self.logs);
        });
        logs
    }

    fn append(&mut self, lines: &[u8]) -> Result<(), Error> {
        let (file, len) = match self.part.take_if(|(_, len)| *len < PART_BYTES) {
            Some(part) => part,
            None => self.begin_part()?,
        };
        let (file, len) = self.part.insert((file, len));
        // A full disk takes half a line, which would spoil the next.
        let written = file.write_all(lines).inspect_err(|_| {
            let _ = file.set_len(*len).and_then(|()| file.seek(io::SeekFrom::Start(*len)));
        });
        written.map(|()| *len += lines.len() as u64).map_err(at(&self.logs[self.logs.len() - 1]))
    }

    fn begin_part(&mut self) -> Result<(File, u64), Error> {
        let path = self.root.join(match self.logs.len() {
            0 => "requests.jsonl".to_owned(),
            earlier => format!("requests.{}.jsonl", earlier + 1),
        });
        let (mut part, header) = (create(&path)?, format!("{}\n", json!({KEY: PROXY_VERSION})));
        let written = part.write_all(header.as_bytes());
        written.inspect_err(|_| drop(fs::remove_file(&path))).map_err(at(&path))?;
        self.logs.push(path);
        Ok((part, header.len() as u64))
    }

    fn write_summary(&mut self, log: &Log) -> Result<(), Error> {
        let text = format!("{{\"{KEY}\":{PROXY_VERSION},\"run\":{}}}", json!(log.summary()));
        let padded = format!("{text:0$}\n", SUMMARY_BYTES - 1);
        let written =
            self.summary.rewind().and_then(|()| self.summary.write_all(padded.as_bytes()));
        written.map_err(at(&self.root.join(PROXY_SUMMARY)))
    }
}

fn create(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path).map_err(at(path))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Write { path: path.to_owned(), cause }
}
