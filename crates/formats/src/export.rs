//! Recognises the table that `analyze --export` writes. Read beside the input that it was made
//! from, it would count each request twice.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

const FIRST_COLUMNS: [&str; 5] = ["group", "id", "trace_id", "start", "offset_ms"];
/// Of a Parquet file's footer, which opens with its schema.
const SCHEMA_BYTES: u64 = 256;

pub fn is_export(path: &Path) -> bool {
    let is = |wanted: &str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
    let header = FIRST_COLUMNS.join(",");
    match () {
        _ if is("csv") => File::open(path)
            .and_then(|file| start_of(file, header.len() as u64))
            .is_ok_and(|it| it == header.as_bytes()),
        _ if is("parquet") => schema(path).is_ok_and(|schema| {
            let mut rest = Some(&schema[..]);
            for name in FIRST_COLUMNS {
                rest = rest.and_then(|it| {
                    Some(&it[memchr::memmem::find(it, name.as_bytes())? + name.len()..])
                });
            }
            rest.is_some()
        }),
        _ => false,
    }
}

fn start_of(file: File, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

fn schema(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut length) = (File::open(path)?, [0; 4]);
    file.seek(SeekFrom::End(-8))?;
    file.read_exact(&mut length)?;
    file.seek(SeekFrom::End(-8 - i64::from(u32::from_le_bytes(length))))?;
    start_of(file, SCHEMA_BYTES)
}
