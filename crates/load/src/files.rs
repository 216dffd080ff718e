//! The user's own files: bodies and workloads.

use std::io::Read;
use std::path::Path;

use crate::Error;

const MAX_FILE_MIB: u64 = 1024;

/// Decompressed, and as UTF-8 with no byte-order mark.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let bad = |message| Error::BadFile { path: path.to_owned(), message };
    let mut bytes = Vec::new();
    (tailsight_formats::open_text(path)?.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| bad(format!("reading stopped early ({error}). Copy the file again")))?;
    if bytes.len() as u64 > MAX_FILE_MIB << 20 {
        return Err(bad(format!("it holds over {MAX_FILE_MIB} MiB. Give a part of it")));
    }
    Ok(bytes)
}

/// Those that are not blank, each with its number from 1.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines = text.split(move |&byte| byte == end).map(<[u8]>::trim_ascii);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}
