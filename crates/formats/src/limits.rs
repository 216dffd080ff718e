//! What no honest file comes near, so that a damaged or hostile one is refused quickly.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A record has to fit in memory whole. Collectors write batches of a few megabytes.
pub(crate) const MAX_RECORD_BYTES: usize = 512 << 20;
/// A file may be compressed again by whatever ships it; more layers than this are no accident.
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

/// The bytes that one layer of compression has used and given so far.
#[derive(Default)]
pub(crate) struct Layer {
    used: AtomicU64,
    given: AtomicU64,
    outer: Option<Arc<Layer>>,
}

impl Layer {
    pub(crate) fn inside(outer: Option<Arc<Layer>>) -> Arc<Layer> {
        Arc::new(Layer { outer, ..Layer::default() })
    }

    /// Together with the layers around it. Those have read ahead, so the bytes used of the file
    /// itself would understate it.
    fn expansion(&self) -> f64 {
        let [used, given] = [&self.used, &self.given].map(|count| count.load(Ordering::Relaxed));
        given as f64 / used.max(1) as f64 * self.outer.as_deref().map_or(1.0, Layer::expansion)
    }
}

/// Counts the bytes that a decompressor has used, and not those that it has only buffered.
pub(crate) struct Compressed<R> {
    bytes: BufReader<R>,
    layer: Arc<Layer>,
}

impl<R: Read> Compressed<R> {
    pub(crate) fn new(bytes: R, layer: Arc<Layer>) -> Compressed<R> {
        Compressed { bytes: BufReader::with_capacity(64 << 10, bytes), layer }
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
        self.layer.used.fetch_add(count as u64, Ordering::Relaxed);
        self.bytes.consume(count);
    }
}

/// Fails with [`Overgrown`].
pub(crate) struct Decompressed<R> {
    pub bytes: R,
    pub layer: Arc<Layer>,
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let given = self.layer.given.fetch_add(count as u64, Ordering::Relaxed) + count as u64;
        match given > ALWAYS_ALLOWED_BYTES && self.layer.expansion() > MAX_FILE_EXPANSION as f64 {
            true => Err(io::Error::other(Overgrown)),
            false => Ok(count),
        }
    }
}
