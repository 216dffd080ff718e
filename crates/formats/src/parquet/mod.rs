//! Parquet files.
//!
//! A table of spans with maps or lists, such as a copy of `otel_traces`, is read by the names of
//! its columns. Any other table is a request log, and means what it would as CSV.

mod columns;
mod flat;
mod layout;
mod spans;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use tailsight_model::{Recording, Repair};

use crate::format::Format;
use crate::input::Input;
use crate::{ReadError, ReadOptions};

const MAGIC: &[u8] = b"PAR1";

pub(crate) const FORMAT: Format = Format { name: "Parquet", recognises, read };

type File = SerializedFileReader<Bytes>;

/// A header row may start with the same four letters, but not go on with a control character.
fn recognises(head: &[u8]) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    head.strip_prefix(MAGIC).is_some_and(|rest| rest.iter().take(16).any(is_binary))
}

fn read(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    // Its index is at the end, and the input may be a pipe.
    let mut bytes = Vec::new();
    let _ = input.read_to_end(&mut bytes);
    let file = guarded(|| File::new(bytes.into())).map_err(|cause| {
        input.unusable(format!(
            "this Parquet file is cut short or damaged ({cause}). Wait until its writer has \
             closed it, and copy it again"
        ))
    })?;
    let metadata = file.metadata().file_metadata();
    if metadata.num_rows() == 0 {
        return Err(input.unusable("this Parquet file has no rows. Check the query that wrote it"));
    }
    let layout = layout::Layout::of(metadata.schema_descr(), options.unit);
    let spans_before = recording.log.spans_read;
    let mut faults = Vec::new();
    let outcome = match layout.map_err(|message| input.unusable(message))? {
        Some(layout) => {
            spans::read(&file, &layout, input.source, recording, &mut faults);
            Ok(())
        }
        None => flat::read(&file, input, options, recording, &mut faults),
    };
    let describe = |(group, cause): &Fault| {
        format!(
            "row group {} cannot be read ({cause}). Write the file again, with snappy, zstd, \
             gzip, lz4 or no compression",
            group + 1
        )
    };
    if let Some(fault) = faults.first().filter(|_| recording.log.spans_read == spans_before) {
        return Err(input.unusable(describe(fault)));
    }
    for fault in &faults {
        recording.log.repaired(Repair::BadRecord, input.source, || describe(fault));
    }
    outcome
}

/// A row group, and why it could not be read to its end.
type Fault = (usize, String);

/// The decoders trust some of the lengths that a file states.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("its pages do not add up".to_owned()),
    }
}
