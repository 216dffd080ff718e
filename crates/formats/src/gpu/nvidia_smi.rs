//! What `nvidia-smi --query-gpu=… --format=csv` prints: a row for each GPU and sample, in local time.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use tailsight_model::time::{MAX_INSTANT, MILLISECOND};
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Nanos, Point, Recording, Repair};
use tailsight_report::recording_help::NVIDIA_SMI_FIELDS;

use super::{Device, MEBIBYTE, PERCENT};
use crate::chunks::{Chunk, map_chunks};
use crate::csv_rows::{CsvRows, Line, last_row_end};
use crate::format::Format;
use crate::input::Input;
use crate::row::Row;
use crate::{ReadError, ReadOptions};

pub(crate) const NVIDIA_SMI: Format =
    Format { name: "nvidia-smi", recognises: |head| find_header(head).is_some(), read };

/// A title, or the shell's own output, may come before the header.
const MAX_LINES_BEFORE_HEADER: usize = 8;
const MICROSECOND: f64 = 1e-6;
/// Rows of different GPUs in one sample are stamped within this of each other.
const SAME_SAMPLE: Nanos = 10 * MILLISECOND;

/// A series, the columns that hold it, best first, and what converts their unit.
const GAUGES: &[(&str, &[&str], f64)] = &[
    (gpu::TEMPERATURE, &["temperature.gpu"], 1.0),
    (gpu::CLOCK, &["clocks.current.sm", "clocks.sm", "clocks.current.graphics"], 1.0),
    (gpu::MAX_CLOCK, &["clocks.max.sm", "clocks.max.graphics"], 1.0),
    (gpu::POWER, &["power.draw", "power.draw.average", "power.draw.instant"], 1.0),
    (gpu::POWER_LIMIT, &["enforced.power.limit", "power.limit"], 1.0),
    (gpu::UTILIZATION, &["utilization.gpu"], PERCENT),
    (gpu::MEMORY_USED, &["memory.used"], MEBIBYTE),
    (gpu::MEMORY_TOTAL, &["memory.total"], MEBIBYTE),
    (gpu::THROTTLE_REASONS, &["clocks_event_reasons.active"], 1.0),
    (gpu::POWER_THROTTLED, &["clocks_event_reasons_counters.sw_power_cap"], MICROSECOND),
];
/// The two may run at once, so the larger counts, not their sum.
const THERMAL_COUNTERS: &[&str] = &[
    "clocks_event_reasons_counters.sw_thermal_slowdown",
    "clocks_event_reasons_counters.hw_thermal_slowdown",
];
const REASON_BITS: &[(&str, u64)] = &[
    ("clocks_event_reasons.gpu_idle", 0x1),
    ("clocks_event_reasons.applications_clocks_setting", 0x2),
    ("clocks_event_reasons.sw_power_cap", 0x4),
    ("clocks_event_reasons.hw_slowdown", 0x8),
    ("clocks_event_reasons.sync_boost", 0x10),
    ("clocks_event_reasons.sw_thermal_slowdown", 0x20),
    ("clocks_event_reasons.hw_thermal_slowdown", 0x40),
    ("clocks_event_reasons.hw_power_brake_slowdown", 0x80),
];
const IDENTITIES: &[&str] = &["index", "uuid", "pci.bus_id", "serial"];

/// Without its unit, and as current drivers spell it.
fn column_name(cell: &[u8]) -> String {
    let cell = String::from_utf8_lossy(cell).to_ascii_lowercase();
    let name = cell.split('[').next().unwrap_or_default().trim().trim_matches('"').trim();
    name.replace(' ', "_").replace("clocks_throttle_reasons", "clocks_event_reasons")
}

fn is_telemetry(name: &str) -> bool {
    GAUGES.iter().any(|(_, columns, _)| columns.contains(&name))
        || REASON_BITS.iter().any(|(column, _)| *column == name)
        || THERMAL_COUNTERS.contains(&name)
}

/// The delimiter, if the file starts with a header of this tool. A request log may have a column
/// of GPU readings too, but has others that nvidia-smi would not name so.
fn find_header(head: &[u8]) -> Option<u8> {
    let is_own = |name: &String| {
        name.contains('.')
            || ["timestamp", "index", "name", "uuid", "pstate", ""].contains(&&**name)
    };
    let lines = head.split(|&byte| byte == b'\n' || byte == b'\r').filter(|l| !l.is_empty());
    // Lines of JSON are long, and slow to take apart.
    let is_no_json = |line: &&[u8]| !line.starts_with(b"{") && !line.starts_with(b"[{");
    lines.take(MAX_LINES_BEFORE_HEADER).filter(is_no_json).find_map(|line| {
        [b',', b';', b'\t'].into_iter().find(|&delimiter| {
            // Building a parser costs more than all the other formats' tests together.
            if delimiter != b',' && !line.contains(&delimiter) {
                return false;
            }
            let mut row = Row::default();
            CsvRows::new(line, 0, delimiter).next(&mut row);
            let names: Vec<_> = row.cells().map(column_name).collect();
            let is_latency = |name: &String| name.contains("latency") || name.contains("duration");
            names.iter().any(|name| is_telemetry(name))
                && names.iter().filter(|name| is_own(name)).count() * 2 > names.len()
                && !names.iter().any(|name| is_latency(name) && !name.starts_with("encoder."))
        })
    })
}

struct Columns(Vec<String>);

impl Columns {
    fn cell<'row>(&self, row: &'row Row, name: &str) -> Option<&'row str> {
        let cell = str::from_utf8(row.cell(self.0.iter().position(|own| own == name)?)).ok()?;
        // Every way of saying "no reading" but one stands in brackets.
        (!cell.is_empty() && !cell.starts_with('[') && !cell.eq_ignore_ascii_case("N/A"))
            .then_some(cell)
    }

    /// The readings of one row, and the first column whose cell made no sense.
    fn readings(&self, row: &Row) -> (Vec<(&'static str, f64)>, Option<&'static str>) {
        let mut unreadable = None;
        let mut read = |column: &&'static str| {
            let value = number(self.cell(row, column)?);
            unreadable = unreadable.or(value.is_none().then_some(*column));
            value
        };
        let mut readings: Vec<_> = (GAUGES.iter())
            .filter_map(|&(name, from, scale)| {
                Some((name, from.iter().find_map(&mut read)? * scale))
            })
            .collect();
        let thermal = THERMAL_COUNTERS.iter().filter_map(read).reduce(f64::max);
        readings.extend(thermal.map(|time| (gpu::THERMAL_THROTTLED, time * MICROSECOND)));
        if readings.iter().all(|(name, _)| *name != gpu::THROTTLE_REASONS) {
            let bit = |&(column, bit): &(&str, u64)| {
                Some(if self.cell(row, column)?.eq_ignore_ascii_case("Active") { bit } else { 0 })
            };
            let mask = REASON_BITS.iter().filter_map(bit).reduce(|mask, bit| mask | bit);
            readings.extend(mask.map(|mask| (gpu::THROTTLE_REASONS, mask as f64)));
        }
        (readings, unreadable)
    }
}

/// A mask in hex, or a number with or without its unit.
fn number(cell: &str) -> Option<f64> {
    if let Some(digits) = cell.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok().map(|mask| mask as f64);
    }
    let bare = ["MHz", "MiB", "W", "%", "us", "C"].iter().find_map(|unit| cell.strip_suffix(unit));
    bare.unwrap_or(cell).trim().parse().ok().filter(|number: &f64| number.is_finite())
}

fn instant(cell: &str, zone: &TimeZone) -> Option<Nanos> {
    let local: DateTime = cell.replace('/', "-").parse().ok()?;
    let instant: Nanos = zone.to_timestamp(local).ok()?.as_nanosecond().try_into().ok()?;
    // A time with a zone of its own was not written by nvidia-smi, and would be shifted twice.
    let has_zone = cell.parse::<jiff::Timestamp>().is_ok();
    ((0..MAX_INSTANT).contains(&instant) && !has_zone).then_some(instant)
}

fn read(
    input: &mut Input,
    options: &ReadOptions,
    recording: &mut Recording,
) -> Result<(), ReadError> {
    let (file, source) = (input.name.clone(), input.source);
    let delimiter = find_header(input.head()).unwrap_or(b',');
    let zone = options.gpu_timezone.as_ref().map_or(TimeZone::UTC, |zone| zone.0.clone());
    let mut log = Log { file: &file, zone, columns: Columns(Vec::new()), last: None, samples: 0 };
    let (mut row, mut first_fault) = (Row::default(), None);
    // A row depends on those before it, so all the work is done in the order of the file.
    let read_rows = |chunk: Chunk| {
        let mut rows = CsvRows::new(&chunk.bytes, 0, delimiter);
        while let Some((at, line)) = rows.next(&mut row) {
            let Err((repair, fault)) = log.read_row(&row, line, recording) else { continue };
            let message = || format!("line {}: {fault}", chunk.line(at));
            first_fault.get_or_insert_with(message);
            if log.has_times() {
                recording.log.repaired(repair, source, message);
            }
        }
    };
    map_chunks(input, &mut |bytes: &[u8]| last_row_end(bytes, delimiter), Chunk::clone, read_rows)?;
    match first_fault {
        _ if log.samples > 0 => Ok(()),
        _ if !log.has_times() => Err(input.unusable(format!(
            "this nvidia-smi log has no times. Add timestamp to the fields of {NVIDIA_SMI_FIELDS}"
        ))),
        Some(fault) => Err(input.unusable(fault)),
        None => Err(input.unusable("this nvidia-smi log has no readings. Let it run for longer")),
    }
}

struct Log<'a> {
    file: &'a str,
    zone: TimeZone,
    columns: Columns,
    /// The time of the row before, and its place within its sample.
    last: Option<(Nanos, usize)>,
    samples: u64,
}

impl Log<'_> {
    fn has_times(&self) -> bool {
        self.columns.0.iter().any(|name| name == "timestamp")
    }

    fn read_row(
        &mut self,
        row: &Row,
        line: Line,
        recording: &mut Recording,
    ) -> Result<(), (Repair, String)> {
        let n_cells = if let Line::Cells { n_cells, .. } = line { n_cells } else { 0 };
        // A loop in the shell, or a second run, repeats the header.
        let is_text = |cell: &&[u8]| cell.first().is_some_and(u8::is_ascii_alphabetic);
        if row.cells().filter(is_text).any(|cell| is_telemetry(&column_name(cell))) {
            self.columns = Columns((0..n_cells).map(|idx| column_name(row.cell(idx))).collect());
            return Ok(());
        }
        if self.columns.0.is_empty() || (n_cells > 0 && row.width() == 0) {
            return Ok(());
        }
        let skipped = |why: &str| (Repair::BadRecord, format!("a row was skipped: {why}"));
        if n_cells != self.columns.0.len() {
            return Err(skipped("its cells do not match the header. Check what else wrote there"));
        }
        let time = self.columns.cell(row, "timestamp").and_then(|cell| instant(cell, &self.zone));
        let time = time.ok_or_else(|| {
            skipped(
                "its time is not like 2026/03/01 09:30:00.000. Use the file as nvidia-smi wrote it",
            )
        })?;
        let same_sample = self.last.filter(|(last, _)| (time - last).abs() <= SAME_SAMPLE);
        let position = same_sample.map_or(0, |(_, position)| position + 1);
        self.last = Some((time, position));
        let named = IDENTITIES.iter().find_map(|column| self.columns.cell(row, column));
        let index = named.map_or_else(|| position.to_string(), str::to_owned);
        let device = Device { target: self.file, index: &index, host: None };
        let (readings, unreadable) = self.columns.readings(row);
        self.samples += u64::from(!readings.is_empty());
        for (name, value) in readings {
            device.add(recording, name, Point { time, value });
        }
        unreadable.map_or(Ok(()), |column| {
            let remedy = "Use the file as nvidia-smi wrote it";
            Err((Repair::BadValue, format!("{column} is no number, and was left out. {remedy}")))
        })
    }
}
