//! What no honest file comes near, so that a damaged or hostile one is refused quickly.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A record has to fit in memory whole. Collectors write batches of a few megabytes.
pub(crate) const MAX_RECORD_BYTES: usize = 512 << 20;
/// A file may be compressed twice, and then be UTF-16; more layers are no accident.
pub(crate) const MAX_LAYERS: usize = 4;
/// Of one frame or page. Traces shrink ten to fifty times, and a few hundred with a repeated prompt.
pub(crate) const MAX_EXPANSION: u64 = 1000;
/// A whole file repeats more: the scrapes of an idle server shrink over two thousand times.
const MAX_FILE_EXPANSION: u64 = 10_000;
/// So little is quickly read, even as a request log with a row in every two bytes.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "it decompresses to over {MAX_FILE_EXPANSION} times its size, which is the limit. If it is \
     sound, decompress it yourself and pass the result, or pipe that to `-`"
)]
pub(crate) struct Overgrown;

/// Counts the bytes that a decompressor has used, and not those that it has only buffered.
pub(crate) struct Compressed<R> {
    bytes: BufReader<R>,
    used: Arc<AtomicU64>,
}

impl<R: Read> Compressed<R> {
    pub(crate) fn new(bytes: R, used: Arc<AtomicU64>) -> Compressed<R> {
        Compressed { bytes: BufReader::with_capacity(64 << 10, bytes), used }
    }
}

impl<R: Read> Read for Compressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl<R: Read> BufRead for Compressed<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.bytes.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.used.fetch_add(count as u64, Ordering::Relaxed);
        self.bytes.consume(count);
    }
}

/// Fails with [`Overgrown`].
pub(crate) struct Decompressed<R> {
    pub bytes: R,
    /// Used of the file itself, so that the layers of compression share one limit.
    pub stored: Arc<AtomicU64>,
    pub given: u64,
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.given += count as u64;
        let most = self.stored.load(Ordering::Relaxed).saturating_mul(MAX_FILE_EXPANSION);
        match self.given > most.max(ALWAYS_ALLOWED_BYTES) {
            true => Err(io::Error::other(Overgrown)),
            false => Ok(count),
        }
    }
}
