//! What `nsys export --type sqlite` writes. Each process becomes a profile of its own, since
//! correlation ids repeat between them.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use foldhash::HashMap;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, MAIN_DB, OpenFlags};
use tailsight_model::profile::{DeviceWork, HostEvent, HostKind, Profile};
use tailsight_model::{Recording, Repair};
use tailsight_report::recording_help::{NSIGHT_EXPORT, NSIGHT_RECORDING};

use crate::format::Format;
use crate::input::Input;
use crate::{ReadError, ReadOptions};

const MAGIC: &[u8; 16] = b"SQLite format 3\0";
/// SQLite seeks, so a compressed file or a pipe is held in memory.
const MAX_HELD_BYTES: usize = 1 << 30;
/// A global id has the thread in its low bits, and the process above them.
const THREAD_BITS: u32 = 24;
/// The types of NVTX event that are ranges: pushed and popped, or started and ended.
const NVTX_RANGES: [i64; 2] = [59, 60];

pub(crate) const FORMAT: Format = Format {
    name: "Nsight Systems export",
    recognises: |head| {
        head.starts_with(MAGIC) && memchr::memmem::find(head, b"StringIds").is_some()
    },
    read,
};

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let mut magic = [0; MAGIC.len()];
    let path = Path::new(&input.name).to_owned();
    let is_plain = path.is_file()
        && std::fs::File::open(&path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *MAGIC;
    let opened = if is_plain {
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    } else {
        let bytes = input.peek(MAX_HELD_BYTES + 1);
        if bytes.len() > MAX_HELD_BYTES {
            return Err(input.unusable("it is over the limit of 1 GiB for a compressed or piped export. Decompress it into a file"));
        }
        Connection::open_in_memory().and_then(|mut database| {
            database.deserialize_read_exact(MAIN_DB, bytes, bytes.len(), true).map(|()| database)
        })
    };
    let mut export = Export::default();
    opened.and_then(|database| export.read(&database)).map_err(|error| {
        // SQLite's own message may quote the file.
        let code = error.sqlite_error_code().map(|it| format!(" ({it:?})")).unwrap_or_default();
        input.unusable(format!(
            "the database is damaged{code}. Copy it again, or export it anew with {NSIGHT_EXPORT}"
        ))
    })?;
    for _ in 0..export.n_untimed {
        recording.log.repaired(Repair::Untimed, input.source, || {
            "a row has no possible start and end, and was skipped".to_owned()
        });
    }
    // A launcher or a data loader has ranges too, and no part in the steps.
    let has_work = export.processes.values().any(|it| !it.work.is_empty());
    export.processes.retain(|_, it| !has_work || !it.work.is_empty());
    let is_one = export.processes.len() == 1;
    let profiles = export.processes.into_values().zip(0..).map(|(mut profile, nth)| {
        super::set_origin(&mut profile, export.origin);
        Profile {
            rank: (!is_one).then_some(nth),
            device_names: export.device_names.clone(),
            ..profile
        }
    });
    super::keep(input, profiles, NSIGHT_RECORDING, recording)
}

#[derive(Default)]
struct Export {
    processes: BTreeMap<i64, Profile>,
    device_names: BTreeMap<u32, String>,
    origin: i64,
    n_untimed: u64,
}

impl Export {
    fn read(&mut self, database: &Connection) -> rusqlite::Result<()> {
        let mut names = HashMap::<i64, String>::default();
        rows(database, "StringIds", ["id", "value"], |[id, value]| {
            names.extend(int(id).map(|id| (id, text(value).to_owned())));
        })?;
        let name = |id: ValueRef| int(id).and_then(|id| names.get(&id)).map_or("", String::as_str);
        rows(database, "TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[origin]| {
            self.origin = int(origin).unwrap_or(0)
        })?;
        rows(database, "TARGET_INFO_GPU", ["id", "name"], |[id, name]| {
            self.device_names.extend(int(id).map(|id| (id as u32, text(name).to_owned())));
        })?;
        // Unless it is told otherwise, nsys records a whole graph as one row.
        for (table, detail) in [
            ("KERNEL", "shortName"),
            ("MEMCPY", "copyKind"),
            ("MEMSET", "start"),
            ("GRAPH_TRACE", "start"),
        ] {
            let columns = ["start", "end", "globalPid", "deviceId", "correlationId", detail];
            rows(
                database,
                &format!("CUPTI_ACTIVITY_KIND_{table}"),
                columns,
                |[start, end, process, device, correlation, detail]| {
                    let name = match (table, int(detail)) {
                        ("KERNEL", _) => name(detail),
                        ("MEMSET", _) => "Memset",
                        ("GRAPH_TRACE", _) => "a graph",
                        (_, Some(1)) => "Memcpy HtoD",
                        (_, Some(2)) => "Memcpy DtoH",
                        (_, Some(8)) => "Memcpy DtoD",
                        (_, Some(10)) => "Memcpy PtoP",
                        _ => "Memcpy",
                    };
                    let Some((profile, start, end)) = self.place(process, start, end) else {
                        return;
                    };
                    let [device, correlation] =
                        [device, correlation].map(|it| int(it).unwrap_or(0));
                    let (name, is_copy) = (profile.strings.intern(name), table == "MEMCPY");
                    profile.work.push(DeviceWork {
                        start,
                        end,
                        name,
                        is_copy,
                        device: device as u32,
                        correlation: correlation as u64,
                    });
                },
            )?;
        }
        for (table, kind) in [("RUNTIME", HostKind::Call), ("OVERHEAD", HostKind::Overhead)] {
            let columns = ["start", "end", "globalTid", "correlationId", "nameId"];
            rows(
                database,
                &format!("CUPTI_ACTIVITY_KIND_{table}"),
                columns,
                |[start, end, thread, correlation, id]| {
                    let correlation = int(correlation).filter(|_| kind == HostKind::Call);
                    self.add_host(
                        [start, end, thread],
                        without_version(name(id)),
                        kind,
                        correlation,
                    );
                },
            )?;
        }
        let columns = ["start", "end", "globalTid", "eventType", "text", "textId"];
        rows(database, "NVTX_EVENTS", columns, |[start, end, thread, kind, own, id]| {
            // One that was still open when the recording ended has no end.
            if int(end).is_none() || int(kind).is_none_or(|it| !NVTX_RANGES.contains(&it)) {
                return;
            }
            // PyTorch writes its operators as ranges, each with a number of its own.
            let name = Some(text(own)).filter(|it| !it.is_empty()).unwrap_or(name(id));
            let numbered = [", seq = ", ", op_id = "].iter().filter_map(|it| name.find(it)).min();
            let kind = if numbered.is_some() { HostKind::Operator } else { HostKind::Annotation };
            self.add_host(
                [start, end, thread],
                &name[..numbered.unwrap_or(name.len())],
                kind,
                None,
            );
        })
    }

    fn add_host(
        &mut self,
        [start, end, thread]: [ValueRef; 3],
        name: &str,
        kind: HostKind,
        correlation: Option<i64>,
    ) {
        let Some((profile, start, end)) = self.place(thread, start, end) else { return };
        profile.host.push(HostEvent {
            start,
            end,
            name: profile.strings.intern(name),
            thread: (int(thread).unwrap_or(0) & ((1 << THREAD_BITS) - 1)) as u32,
            kind,
            correlation: correlation.unwrap_or(0) as u64,
            input_sizes: [0; 2],
        });
    }

    /// The process of a global id, with a row's times.
    fn place(
        &mut self,
        id: ValueRef,
        start: ValueRef,
        end: ValueRef,
    ) -> Option<(&mut Profile, i64, i64)> {
        let length = int(end).zip(int(start)).and_then(|(end, start)| end.checked_sub(start));
        let times = super::times(int(start), length);
        self.n_untimed += u64::from(times.is_none());
        let (start, end) = times?;
        Some((self.processes.entry(int(id).unwrap_or(0) >> THREAD_BITS).or_default(), start, end))
    }
}

/// A table that is absent has no rows, and a column that is absent is null.
fn rows<const N: usize>(
    database: &Connection,
    table: &str,
    columns: [&str; N],
    mut each: impl FnMut([ValueRef; N]),
) -> rusqlite::Result<()> {
    // A view, a virtual table or a generated column could run for ever, and nsys writes none.
    let stored = "SELECT c.name FROM sqlite_master t, pragma_table_info(t.name) c \
                  WHERE t.type = 'table' AND t.rootpage > 0 AND t.name = ?1";
    let mut stored = database.prepare(stored)?;
    let stored: Vec<String> =
        stored.query_map([table], |row| row.get(0))?.collect::<Result<_, _>>()?;
    if stored.is_empty() {
        return Ok(());
    }
    let columns = columns.map(|it| match stored.iter().any(|known| known == it) {
        true => format!("[{it}]"),
        false => "NULL".to_owned(),
    });
    let mut query = database.prepare(&format!("SELECT {} FROM [{table}]", columns.join(", ")))?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        each(std::array::from_fn(|nth| row.get_ref(nth).unwrap_or(ValueRef::Null)));
    }
    Ok(())
}

fn int(value: ValueRef) -> Option<i64> {
    value.as_i64().ok()
}

fn text(value: ValueRef<'_>) -> &str {
    value.as_str().unwrap_or_default()
}

/// `cudaLaunchKernel` for `cudaLaunchKernel_v7000`.
fn without_version(name: &str) -> &str {
    let is_version = |(_, digits): &(&str, &str)| digits.bytes().all(|it| it.is_ascii_digit());
    name.rsplit_once("_v").filter(is_version).map_or(name, |it| it.0)
}
