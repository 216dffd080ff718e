//! GPU telemetry. Whatever its source, it becomes series with the names and units of
//! [`vocabulary::gpu`](tailsight_model::vocabulary::gpu).

mod aiperf;
mod exporters;
mod nvidia_smi;
mod zone;

pub(crate) use aiperf::AIPERF_TELEMETRY;
pub(crate) use nvidia_smi::NVIDIA_SMI;
use tailsight_model::vocabulary::gpu;
use tailsight_model::{Point, Recording, SeriesKey};
pub use zone::Zone;

use crate::ReadOptions;

const MEBIBYTE: f64 = 1024.0 * 1024.0;
const PERCENT: f64 = 0.01;
const NANOSECOND: f64 = 1e-9;

/// Runs once everything is read.
pub(crate) fn settle(recording: &mut Recording, options: &ReadOptions) {
    exporters::rename(recording);
    if options.gpu_timezone.is_none() {
        zone::infer(recording);
    }
}

/// One GPU, as one input names it.
struct Device<'a> {
    target: &'a str,
    index: &'a str,
    host: Option<&'a str>,
}

impl Device<'_> {
    fn add(&self, recording: &mut Recording, name: &str, point: Point) {
        let mut intern = |text: &str| recording.strings.intern(text);
        let mut labels = vec![(intern(gpu::INDEX), intern(self.index))];
        labels.extend(self.host.map(|host| (intern(gpu::HOST), intern(host))));
        let key = SeriesKey { target: intern(self.target), name: intern(name), labels };
        recording.series.extend(key, [point]);
    }
}

/// DCGM says "no reading" with values near 2^31, 2^47 or 2^63, by the field's type.
fn is_dcgm_reading(value: f64) -> bool {
    const BLANK_32: std::ops::RangeInclusive<f64> = 2_147_483_632.0..=2_147_483_647.0;
    const BLANK_FLOAT: std::ops::RangeInclusive<f64> =
        140_737_488_355_328.0..=140_737_488_355_343.0;
    (0.0..9e18).contains(&value) && !BLANK_32.contains(&value) && !BLANK_FLOAT.contains(&value)
}
