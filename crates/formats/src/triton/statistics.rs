//! The reply of `/v2/models/stats`, read as the scrape that says the same, plus what only it has.

use tailsight_model::{Point, Recording, SeriesKey, Target};

use crate::format::Format;
use crate::input::Input;
use crate::json::{Cursor, Parsed, has_key, read_records};
use crate::prometheus::Origin;
use crate::{ReadError, ReadOptions};

pub(crate) const STATISTICS: Format = Format { name: "Triton statistics", recognises, read };

/// A member of `inference_stats`, and the metrics for its count and for its time in microseconds.
const DURATIONS: &[(&str, Option<&str>, &str)] = &[
    ("success", Some("nv_inference_request_success"), "nv_inference_request_duration_us"),
    ("fail", Some("nv_inference_request_failure"), "nv_statistics_failure_duration_us"),
    ("queue", None, "nv_inference_queue_duration_us"),
    ("compute_input", None, "nv_inference_compute_input_duration_us"),
    ("compute_infer", None, "nv_inference_compute_infer_duration_us"),
    ("compute_output", None, "nv_inference_compute_output_duration_us"),
    ("cache_hit", Some("nv_cache_num_hits_per_model"), "nv_cache_hit_duration_per_model"),
    ("cache_miss", Some("nv_cache_num_misses_per_model"), "nv_cache_miss_duration_per_model"),
];

fn recognises(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"{")
        && has_key(head, "model_stats")
        && has_key(head, "inference_stats")
}

#[derive(Default)]
struct Model {
    name: String,
    version: String,
    /// The metric, the batch size if it is for one, and the value.
    samples: Vec<(&'static str, String, f64)>,
}

fn read(input: &mut Input, _: &ReadOptions, recording: &mut Recording) -> Result<(), ReadError> {
    let mut origin = Origin::of(&input.name);
    if origin.target != input.name {
        // Scrapes of /metrics may lie in the same folder.
        origin.target += " (statistics)";
    }
    let (time_source, scrapes) = (origin.time_source, vec![origin.time]);
    let target = Target { time_source, scrapes, is_second_view: true, ..Target::default() };
    let name = recording.strings.intern(&origin.target);
    recording.series.add_target(name, target);
    read_records(input, &["model_stats"], recording, |cursor, _, piece| {
        let mut own = Model::default();
        cursor.object(|cursor, key| match key {
            b"model_stats" => cursor.array(|cursor| {
                let mut model = Model::default();
                cursor.object(|cursor, key| model.member(cursor, key))?;
                model.write(&origin, piece);
                Ok(())
            }),
            _ => own.member(cursor, key),
        })?;
        own.write(&origin, piece);
        Ok(())
    })
}

impl Model {
    fn member(&mut self, cursor: &mut Cursor, key: &[u8]) -> Parsed {
        match key {
            b"name" => self.name = text(cursor)?,
            b"version" => self.version = text(cursor)?,
            b"inference_count" => self.add("nv_inference_count", number(cursor)?),
            b"execution_count" => self.add("nv_inference_exec_count", number(cursor)?),
            b"inference_stats" => cursor.object(|cursor, key| {
                let (count, micros) = count_and_micros(cursor)?;
                if let Some((_, counter, timer)) = DURATIONS.iter().find(|d| d.0.as_bytes() == key)
                {
                    counter.iter().for_each(|counter| self.add(counter, count));
                    self.add(timer, micros);
                }
                Ok(())
            })?,
            b"batch_stats" => cursor.array(|cursor| self.batch(cursor))?,
            _ => cursor.skip()?,
        }
        Ok(())
    }

    fn batch(&mut self, cursor: &mut Cursor) -> Parsed {
        let (mut size, mut executions, mut total) = (String::new(), 0.0, 0.0);
        cursor.object(|cursor, key| match key {
            b"batch_size" => text(cursor).map(|text| size = text),
            b"compute_input" | b"compute_infer" | b"compute_output" => {
                let (count, micros) = count_and_micros(cursor)?;
                (executions, total) = (count.max(executions), total + micros);
                Ok(())
            }
            _ => cursor.skip(),
        })?;
        self.samples.push(("nv_statistics_batch_count", size.clone(), executions));
        self.samples.push(("nv_statistics_batch_duration_us", size, total));
        Ok(())
    }

    fn add(&mut self, metric: &'static str, value: f64) {
        self.samples.push((metric, String::new(), value));
    }

    fn write(&self, origin: &Origin, piece: &mut Recording) {
        for (metric, size, value) in &self.samples {
            let strings = &mut piece.strings;
            let labels = [("model", &self.name), ("version", &self.version), ("batch_size", size)];
            let labels = (labels.iter().filter(|(_, value)| !value.is_empty()))
                .map(|(key, value)| (strings.intern(key), strings.intern(value)))
                .collect();
            let (target, name) = (strings.intern(&origin.target), strings.intern(metric));
            let point = Point { time: origin.time, value: *value };
            piece.series.extend(SeriesKey { target, name, labels }, [point]);
        }
    }
}

fn text(cursor: &mut Cursor) -> Parsed<String> {
    Ok(String::from_utf8_lossy(cursor.scalar()?.bytes()).into_owned())
}

/// The gRPC client writes its numbers as text.
fn number(cursor: &mut Cursor) -> Parsed<f64> {
    Ok(cursor.scalar()?.float().unwrap_or(f64::NAN))
}

/// The gRPC client leaves out a zero.
fn count_and_micros(cursor: &mut Cursor) -> Parsed<(f64, f64)> {
    let (mut count, mut nanos) = (0.0, 0.0);
    cursor.object(|cursor, key| match key {
        b"count" => number(cursor).map(|number| count = number),
        b"ns" => number(cursor).map(|number| nanos = number),
        _ => cursor.skip(),
    })?;
    Ok((count, nanos / 1000.0))
}
