//! NVIDIA's management library, which is loaded at run time. Written from its documentation: this
//! has not been run on a GPU.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{Clock, PerformancePolicy, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use tailsight_model::vocabulary::gpu;

use super::{Gpus, Reading};

pub struct Nvml {
    library: nvml_wrapper::Nvml,
    gpu_count: u32,
}

impl Nvml {
    /// The error says why there is no GPU to sample.
    pub fn open() -> Result<Nvml, String> {
        let reason = |error| match error {
            NvmlError::LibloadingError(_) => "NVIDIA's driver library is not here".to_owned(),
            error => format!("NVML says: {error}"),
        };
        let library = nvml_wrapper::Nvml::init().map_err(reason)?;
        match library.device_count().map_err(reason)? {
            0 => Err("NVML finds none".to_owned()),
            gpu_count => Ok(Nvml { library, gpu_count }),
        }
    }
}

impl Gpus for Nvml {
    fn read(&mut self) -> Vec<Reading> {
        let mut readings = Vec::new();
        for gpu in 0..self.gpu_count {
            let values = self.library.device_by_index(gpu).map(|device| values(&device));
            let known = |(name, value): (_, Option<_>)| Some(Reading { gpu, name, value: value? });
            readings.extend(values.into_iter().flatten().filter_map(known));
        }
        readings
    }
}

fn values(device: &Device) -> [(&'static str, Option<f64>); 11] {
    let number = |reading: Result<u32, NvmlError>| reading.ok().map(f64::from);
    let watts = |milliwatts| number(milliwatts).map(|milliwatts| milliwatts / 1e3);
    let seconds_held_by =
        |policy| device.violation_status(policy).ok().map(|ns| ns.violation_time as f64 / 1e9);
    let memory = device.memory_info().ok();
    let busy_percent = device.utilization_rates().ok().map(|rates| f64::from(rates.gpu));
    let reasons = device.current_throttle_reasons().ok();
    [
        (gpu::TEMPERATURE, number(device.temperature(TemperatureSensor::Gpu))),
        (gpu::CLOCK, number(device.clock_info(Clock::SM))),
        (gpu::MAX_CLOCK, number(device.max_clock_info(Clock::SM))),
        (gpu::POWER, watts(device.power_usage())),
        (gpu::POWER_LIMIT, watts(device.enforced_power_limit())),
        (gpu::UTILIZATION, busy_percent.map(|percent| percent / 100.0)),
        (gpu::MEMORY_USED, memory.as_ref().map(|memory| memory.used as f64)),
        (gpu::MEMORY_TOTAL, memory.as_ref().map(|memory| memory.total as f64)),
        (gpu::THROTTLE_REASONS, reasons.map(|reasons| reasons.bits() as f64)),
        (gpu::THERMAL_THROTTLED, seconds_held_by(PerformancePolicy::Thermal)),
        (gpu::POWER_THROTTLED, seconds_held_by(PerformancePolicy::Power)),
    ]
}
