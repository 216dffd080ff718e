//! Parquet files.
//!
//! A table of spans with maps or lists, such as a copy of `otel_traces`, is read by the names of
//! its columns, unless it is the export of a tracing product. Any other table is a request log, and
//! means what it would as CSV.

mod columns;
mod export;
mod file;
mod flat;
mod layout;
mod pages;
mod spans;
mod thrift;

use std::cell::Cell;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::errors::ParquetError;
use tailsight_model::{Recording, Repair};

use self::file::File;
use crate::format::Format;
use crate::input::Input;
use crate::{ReadError, ReadOptions};

const MAGIC: &[u8] = b"PAR1";

pub(crate) const FORMAT: Format = Format { name: "Parquet", recognises, read };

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
    let file = guarded(|| File::open(bytes.into())).map_err(|cause| {
        input.unusable(format!(
            "this Parquet file is cut short or damaged ({cause}). Wait until its writer has \
             closed it, and copy it again"
        ))
    })?;
    let metadata = file.metadata();
    if metadata.num_rows() == 0 {
        return Err(input.unusable("this Parquet file has no rows. Check the query that wrote it"));
    }
    let export = export::Export::of(&file);
    let spans_before = recording.log.spans_read;
    let mut faults = Vec::new();
    let mut outcome = Ok(());
    if let Some(export) = export {
        export.read(&file, input.source, recording, &mut faults);
    } else if let Some(layout) = layout::Layout::of(metadata.schema_descr(), options.unit)
        .map_err(|message| input.unusable(message))?
    {
        spans::read(&file, &layout, input.source, recording, &mut faults);
    } else {
        outcome = flat::read(&file, input, options, recording, &mut faults);
    }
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

/// The decoders trust some of the lengths that a file states. Their panic is the file's fault, and
/// so is reported as that and not printed.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                usual(panic);
            }
        }));
    });
    IS_DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    match outcome {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("its pages do not add up".to_owned()),
    }
}
