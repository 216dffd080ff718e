//! Triton's trace file: one JSON array of small records, several to a trace, usually on one line.

use tailsight_model::{Clock, NewSpan, Recording, Repair, Resource, Strings};
use tailsight_report::recording_help::TRITON_WHOLE_FILES;

use super::array::{Array, Run, take_whole_families};
use super::records::{last_record_start, parse_chunk, record_starts};
use super::stages::{Families, Member};
use crate::chunks::{Chunk, map_chunks};
use crate::format::Format;
use crate::input::Input;
use crate::json::has_key;
use crate::{ReadError, ReadOptions};

pub(crate) const FILE: Format = Format {
    name: "Triton trace",
    recognises: |head| {
        let has_records = ["timestamps", "ns"].iter().all(|key| has_key(head, key))
            || ["model_name", "model_version", "activity"].iter().all(|key| has_key(head, key));
        has_records && record_starts(head).next().is_some()
    },
    read,
};

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let write = |members, recording: &mut Recording| Families::new(members).write(recording);
    read_with(input, recording, write, |_, _| {})
}

/// `write` gets whole families, all of one run of the server; `describe` gets that run's resource.
pub(super) fn read_with(
    input: &mut Input,
    recording: &mut Recording,
    write: impl Fn(Vec<Member>, &mut Recording) + Sync,
    describe: fn(&mut Resource, &mut Strings),
) -> Result<(), ReadError> {
    let write = |members: Vec<Member>, recording: &mut Recording| {
        let before = recording.spans.len();
        write(members, recording);
        recording.log.spans_read += (recording.spans.len() - before) as u64;
    };
    let parse = |chunk: &Chunk| {
        let mut piece = parse_chunk(chunk);
        let write_whole = |runs: &mut Vec<Run>| {
            let mut written = Recording::default();
            write(take_whole_families(runs), &mut written);
            written
        };
        (piece.arrays.iter_mut().map(write_whole).collect::<Vec<_>>(), piece)
    };
    let (name, source) = (file_set(&input.name).to_owned(), input.source);
    let add_server = |recording: &mut Recording, nth: usize| {
        let instance = if nth == 0 { name.clone() } else { format!("{name} #{}", nth + 1) };
        let (instance, clock) = (recording.strings.intern(&instance), Clock::Monotonic);
        let mut resource = Resource { source, instance, clock, ..Resource::default() };
        describe(&mut resource, &mut recording.strings);
        recording.add_resource(resource)
    };
    let (mut arrays, mut is_open) = (vec![Array::default()], false);
    map_chunks(input, &mut last_record_start, parse, |(written, piece)| {
        for (nth, (runs, mut written)) in piece.arrays.into_iter().zip(written).enumerate() {
            if nth > 0 && arrays.last().is_some_and(|array| !array.is_empty()) {
                arrays.push(Array::default());
            }
            let last = arrays.len() - 1;
            runs.into_iter().for_each(|run| arrays[last].add(run));
            // Its spans name the first resource, which is known only now.
            add_server(&mut written, last);
            recording.absorb(written);
        }
        is_open = piece.is_open.unwrap_or(is_open);
        recording.log.absorb(&piece.log);
    })?;
    if is_open {
        recording.log.repaired(Repair::CutShort, source, || {
            format!(
                "the file ends before its closing bracket, so the last requests are missing. Start \
             Triton with `{TRITON_WHOLE_FILES}` to have whole files as it runs"
            )
        });
    }
    let last = arrays.len() - 1;
    for (nth, array) in arrays.into_iter().enumerate() {
        let resource = add_server(recording, nth);
        let template = NewSpan { resource, ..NewSpan::default() };
        write(array.members(template, is_open && nth == last), recording);
    }
    Ok(())
}

/// `trace.json.3.gz` is a part of `trace.json`, as `log-frequency` writes it.
fn file_set(name: &str) -> &str {
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    name.rsplit_once('.').filter(|(_, part)| part.parse::<u64>().is_ok()).map_or(name, |cut| cut.0)
}
