//! OTLP JSON, one export a line, to a file or any writer.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use super::wire::Export;
use super::{Failure, Sink, json};
use crate::Error;

pub(crate) struct Lines {
    writer: Box<dyn Write + Send>,
    name: String,
    /// The last line was cut short, by a crash or a full disk, and must not spoil the next.
    is_torn: bool,
}

impl Lines {
    pub(crate) fn new(writer: Box<dyn Write + Send>, name: &str) -> Lines {
        Lines { writer, name: name.to_owned(), is_torn: false }
    }

    pub(crate) fn open(path: &Path) -> Result<Lines, Error> {
        let name = path.display().to_string();
        let file = (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| File::options().append(true).create(true).open(path))
            .map_err(|error| {
                Error::new(format!("cannot write to {name}: {error}. Name a file that is writable"))
            })?;
        let is_torn = path.is_file() && last_byte(path).is_ok_and(|byte| byte != b'\n');
        Ok(Lines { is_torn, ..Lines::new(Box::new(file), &name) })
    }
}

fn last_byte(path: &Path) -> io::Result<u8> {
    let (mut file, mut byte) = (File::open(path)?, [0]);
    file.seek(SeekFrom::End(-1))?;
    file.read_exact(&mut byte).map(|()| byte[0])
}

impl Sink for Lines {
    fn encode(&self, export: &Export, body: &mut Vec<u8>) {
        body.extend(self.is_torn.then_some(b'\n'));
        json::encode(export, body);
        body.push(b'\n');
    }

    /// One write, so that processes which append to one file do not mix their lines.
    fn send(&mut self, body: &[u8]) -> Result<(), Failure> {
        // It stays so if the writer panics.
        self.is_torn = true;
        let outcome = self.writer.write_all(body).and_then(|()| self.writer.flush());
        self.is_torn = outcome.is_err();
        outcome.map_err(|error| {
            Failure::of_all(Error::new(format!("cannot write to {}: {error}", self.name)))
        })
    }
}
