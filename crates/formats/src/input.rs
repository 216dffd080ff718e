//! One file or stream as plain bytes: decompressed, past any byte-order mark, with its start open to view.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use encoding_rs::UTF_8;
use flate2::bufread::MultiGzDecoder;
use tailsight_model::SourceId;

use crate::limits::{Compressed, Decompressed, Layer, MAX_LAYERS, Overgrown};
use crate::prometheus::Repeats;
use crate::{ReadError, text};

/// Enough to see past a long resource, or a program's start-up output, to the first span.
const HEAD_BYTES: usize = 256 << 10;

pub(crate) type Stream<'a> = Box<dyn Read + Send + 'a>;

/// Reading never fails: an error ends the input early and is kept for [`Input::failure`], so that
/// whatever came before a cut is still used.
pub(crate) struct Input<'a> {
    pub name: String,
    pub source: SourceId,
    /// How much a reader should hand to one thread at a time.
    pub chunk_bytes: usize,
    /// Set by a reader that knows the format more exactly than by its own name.
    pub format: Option<&'static str>,
    /// What the file before it showed, if that was a scrape of the same server.
    pub repeats: Repeats,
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
            format: None,
            repeats: Repeats::default(),
            head: Cursor::default(),
            rest: stream,
            failure: None,
        };
        let mut innermost = None;
        if (0..=MAX_LAYERS).all(|_| input.unwrap_layer(&mut innermost)) {
            return Err(input.unusable(format!(
                "it has over {MAX_LAYERS} layers of compression, which is the limit. Decompress it"
            )));
        }
        input.decode(|raw| Ok(Box::new(text::decoder(raw, UTF_8))));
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
        self.head.get_mut().reserve(missing.min(HEAD_BYTES));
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

    /// For a format that spreadsheets save, and so may be in a legacy encoding. Call it before
    /// reading.
    pub(crate) fn detect_encoding(&mut self) {
        let encoding = text::detect(self.head());
        self.decode_head(|raw| Box::new(text::decoder(raw, encoding)));
    }

    /// As [`Input::decode`], with the start open to view again.
    pub(crate) fn decode_head(&mut self, decoder: impl FnOnce(Stream<'a>) -> Stream<'a>) {
        self.decode(|raw| Ok(decoder(raw)));
        self.peek(HEAD_BYTES);
    }

    pub(crate) fn failure(&self) -> Option<&io::Error> {
        self.failure.as_ref()
    }

    /// Whether reading was stopped at the limit on decompression.
    pub(crate) fn check_growth(&self) -> Result<(), ReadError> {
        match self.failure.as_ref().and_then(io::Error::get_ref) {
            Some(cause) if cause.is::<Overgrown>() => Err(self.unusable(cause.to_string())),
            _ => Ok(()),
        }
    }

    pub(crate) fn unusable(&self, message: impl Into<String>) -> ReadError {
        ReadError::Unusable { file: self.name.clone(), message: message.into() }
    }

    /// Takes off one layer of compression, and says whether there was one.
    fn unwrap_layer(&mut self, innermost: &mut Option<Arc<Layer>>) -> bool {
        let is_gzip = match self.peek(HEAD_BYTES) {
            [0x1f, 0x8b, ..] => true,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => false,
            _ => return false,
        };
        let layer = Layer::inside(innermost.take());
        *innermost = Some(layer.clone());
        self.decode(|raw| {
            let raw = Compressed::new(raw, layer.clone());
            let bytes: Stream = match is_gzip {
                true => Box::new(MultiGzDecoder::new(raw)),
                false => Box::new(zstd::Decoder::with_buffer(raw)?),
            };
            Ok(Box::new(Decompressed { bytes, layer }))
        });
        true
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

#[cfg(test)]
mod tests {
    use flate2::{Compression, read::GzEncoder};

    use super::*;

    #[test]
    fn a_bomb_of_two_layers_gives_no_more_than_any_file_may() {
        let gzip = |bytes: &[u8]| {
            let mut packed = Vec::new();
            GzEncoder::new(bytes, Compression::default()).read_to_end(&mut packed).unwrap();
            packed
        };
        let bomb = gzip(&gzip(&b"1\n".repeat(500_000)).repeat(1000));
        let mut input = Input::open("bomb", SourceId(0), 1024, Box::new(&bomb[..])).unwrap();
        let given = io::copy(&mut input, &mut io::sink()).unwrap();
        assert!(given <= 1 << 20, "{given}");
        assert!(input.check_growth().is_err());
    }
}
