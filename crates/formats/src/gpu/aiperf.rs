//! AIPerf's `gpu_telemetry_export.jsonl`: a line for each GPU and sample, without units.

use tailsight_model::time::Unit;
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Point, Recording, Repair};

use super::{Device, NANOSECOND, PERCENT, is_dcgm_reading};
use crate::chunks::Chunk;
use crate::format::Format;
use crate::json::members::has_member;
use crate::json::{Cursor, Layout, Parsed, Scalar, has_key};

pub(crate) const AIPERF_TELEMETRY: Format = Format {
    name: "AIPerf GPU telemetry",
    recognises: |head| has_member(head, "telemetry_data", &["{"]) && has_key(head, "gpu_index"),
    read: |input, _, recording| {
        let file = input.name.clone();
        LAYOUT.read(input, recording, |cursor, chunk, piece| record(cursor, chunk, &file, piece))
    },
};

const LAYOUT: Layout = Layout { envelope: &[], openings: &[], telltale_key: None };
const GIGABYTE: f64 = 1e9;

/// A field's series, and what converts its unit.
fn meaning(field: &[u8]) -> Option<(&'static str, f64)> {
    Some(match field {
        b"gpu_temperature" | b"nvidia_temperature" => (gpu::TEMPERATURE, 1.0),
        b"gpu_power_usage" | b"nvidia_power_usage" => (gpu::POWER, 1.0),
        b"power_management_limit" => (gpu::POWER_LIMIT, 1.0),
        b"sm_clock_frequency" => (gpu::CLOCK, 1.0),
        b"gpu_utilization" | b"nvidia_gpu_utilization" => (gpu::UTILIZATION, PERCENT),
        b"gpu_memory_used" | b"nvidia_memory_used" => (gpu::MEMORY_USED, GIGABYTE),
        b"gpu_memory_total" => (gpu::MEMORY_TOTAL, GIGABYTE),
        // DCGM's nanoseconds. `power_violation` is left out: its unit differs between versions.
        b"thermal_violation" => (gpu::THERMAL_THROTTLED, NANOSECOND),
        b"nvidia_power_violation" => (gpu::POWER_THROTTLED, 1e-6),
        _ => return None,
    })
}

fn record(cursor: &mut Cursor, chunk: &Chunk, file: &str, piece: &mut Recording) -> Parsed {
    let at = cursor.position();
    let (mut time, mut index, mut host, mut url) = (None, Scalar::Null, Scalar::Null, Scalar::Null);
    let mut readings = Vec::new();
    cursor.object(|cursor, key| match key {
        b"timestamp_ns" => cursor.scalar().map(|value| time = value.nanos(Unit::Nanoseconds)),
        b"gpu_index" => cursor.scalar().map(|value| index = value),
        b"hostname" => cursor.scalar().map(|value| host = value),
        b"dcgm_url" | b"telemetry_source_url" => cursor.scalar().map(|value| url = value),
        b"telemetry_data" => cursor.object(|cursor, key| {
            let value = cursor.scalar()?.float().filter(|&value| is_dcgm_reading(value));
            readings.extend(meaning(key).zip(value));
            Ok(())
        }),
        _ => cursor.skip(),
    })?;
    let [index, host, url] =
        [&index, &host, &url].map(|text| String::from_utf8_lossy(text.bytes()));
    let Some(time) = time.filter(|_| !index.is_empty()) else {
        piece.log.repaired(Repair::BadRecord, chunk.source, || {
            let place = chunk.place(at);
            format!("{place}: a sample without timestamp_ns or gpu_index was skipped. Export again")
        });
        return Ok(());
    };
    // Without a host's name, only the exporter's address keeps the first GPUs of two hosts apart.
    let address = url.split('/').nth(2).and_then(|authority| authority.rsplit('@').next());
    let host = Some(&*host).filter(|host| !host.is_empty()).or(address);
    let device = Device { target: file, index: &index, host };
    for ((name, scale), value) in readings {
        device.add(piece, name, Point { time, value: value * scale });
    }
    Ok(())
}
