//! Bytes become UTF-8 here, and nowhere else. A byte-order mark names the encoding, and chardetng
//! judges text that has none.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// chardetng takes its prior from a country's domain. This one favours Windows-1252.
const WESTERN_DOMAIN: &[u8] = b"uk";
/// Past the ASCII that a text starts with. chardetng spends 2,000 instructions on each such byte.
const SAMPLE_BYTES: usize = 1024;

/// For a small file, such as a config or a token.
pub fn decode_text(bytes: &[u8]) -> String {
    detect(bytes).decode(bytes).0.into_owned()
}

/// `start` may end inside a character.
pub(crate) fn detect(start: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    let len = start.len().min(Encoding::ascii_valid_up_to(start) + SAMPLE_BYTES);
    detector.feed(&start[..len], false);
    detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow)
}

/// Bytes in UTF-8 pass unchecked, so a binary format may go through it too.
pub(crate) fn decoder(bytes: impl Read, encoding: &'static Encoding) -> impl Read {
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding((encoding != UTF_8).then_some(encoding));
    builder.utf8_passthru(true).strip_bom(true).build(bytes)
}
