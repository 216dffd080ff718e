//! One file or stream as plain bytes: decompressed, UTF-16 decoded, with its start open to view.

use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use tailsight_model::SourceId;

use crate::ReadError;

/// Enough to see past a long resource, or a program's start-up output, to the first span.
const HEAD_BYTES: usize = 256 << 10;
/// A file may be compressed twice, and then be UTF-16; more layers are no accident.
const MAX_LAYERS: usize = 4;

/// A small text file, whether it was saved as UTF-8 or, with a byte-order mark, as UTF-16.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

/// Reading never fails: an error ends the input early and is kept for [`Input::failure`], so that
/// whatever came before a cut is still used.
pub(crate) struct Input<'a> {
    pub name: String,
    pub source: SourceId,
    /// How much a reader should hand to one thread at a time.
    pub chunk_bytes: usize,
    head: Cursor<Vec<u8>>,
    rest: Stream<'a>,
    failure: Option<io::Error>,
}

impl<'a> Input<'a> {
    pub(crate) fn open(
        name: &str,
        source: SourceId,
        chunk_bytes: usize,
        stream: Stream<'a>,
    ) -> Result<Input<'a>, ReadError> {
        let mut input = Input {
            name: name.to_owned(),
            source,
            chunk_bytes,
            head: Cursor::default(),
            rest: stream,
            failure: None,
        };
        for _ in 0..MAX_LAYERS {
            match input.peek(HEAD_BYTES) {
                [0x1f, 0x8b, ..] => input.decode(|raw| Ok(Box::new(MultiGzDecoder::new(raw)))),
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    input.decode(|raw| Ok(Box::new(zstd::Decoder::new(raw)?)));
                }
                [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                    input.decode(|raw| {
                        let mut decoder = DecodeReaderBytesBuilder::new();
                        Ok(Box::new(decoder.utf8_passthru(true).strip_bom(true).build(raw)))
                    })
                }
                _ => break,
            }
        }
        let file = name.to_owned();
        if !input.peek(HEAD_BYTES).trim_ascii().is_empty() {
            return Ok(input);
        }
        Err(match input.failure {
            Some(cause) => ReadError::Io { file, cause },
            None => ReadError::Empty { file },
        })
    }

    /// The start of the input. Call it before reading.
    pub(crate) fn head(&self) -> &[u8] {
        self.head.get_ref()
    }

    /// As [`Input::head`], made at least `len` long unless the input is shorter.
    pub(crate) fn peek(&mut self, len: usize) -> &[u8] {
        let missing = len.saturating_sub(self.head.get_ref().len());
        if let Err(error) = (&mut self.rest).take(missing as u64).read_to_end(self.head.get_mut()) {
            self.fail(error);
        }
        self.head()
    }

    /// Says how much of `buffer` was filled: all of it, unless the input has ended.
    pub(crate) fn fill(&mut self, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read(&mut buffer[filled..]) {
                Ok(0) | Err(_) => break,
                Ok(count) => filled += count,
            }
        }
        filled
    }

    /// Puts a decoder between the bytes and their reader. Call it before reading.
    pub(crate) fn decode(&mut self, decoder: impl FnOnce(Stream<'a>) -> io::Result<Stream<'a>>) {
        let rest = std::mem::replace(&mut self.rest, Box::new(io::empty()));
        match decoder(Box::new(std::mem::take(&mut self.head).chain(rest))) {
            Ok(decoded) => self.rest = decoded,
            Err(error) => self.fail(error),
        }
    }

    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    pub(crate) fn unusable(&self, message: impl Into<String>) -> ReadError {
        ReadError::Unusable { file: self.name.clone(), message: message.into() }
    }

    fn fail(&mut self, error: io::Error) {
        self.failure.get_or_insert(error);
        self.rest = Box::new(io::empty());
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.head.position() < self.head.get_ref().len() as u64 {
            return self.head.read(buffer);
        }
        self.head = Cursor::default();
        loop {
            match self.rest.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => self.fail(error),
                read => return read,
            }
        }
    }
}
