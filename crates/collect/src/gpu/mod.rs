//! Samples this machine's GPUs.

mod nvml;

use std::fmt::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use nvml::Nvml;
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, vocabulary};

use crate::host;

/// The only part of sampling that needs a GPU.
pub trait Gpus: Send + 'static {
    /// What a GPU does not support, or fails to give, is left out.
    fn read(&mut self) -> Vec<Reading>;
}

pub struct Reading {
    pub gpu: u32,
    /// One of [`vocabulary::gpu`], whose unit the value has.
    pub name: &'static str,
    pub value: f64,
}

pub struct Sample {
    /// On the wall clock.
    pub time: Nanos,
    pub readings: Vec<Reading>,
}

impl Sample {
    /// As Prometheus text, each line with its time.
    pub fn to_text(&self, host: Option<&str>) -> String {
        let host = host.map_or(String::new(), |host| {
            let escaped = host.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            format!(",{}=\"{escaped}\"", vocabulary::gpu::HOST)
        });
        let (index, time) = (vocabulary::gpu::INDEX, self.time / MILLISECOND);
        let mut text = String::new();
        for Reading { gpu, name, value } in &self.readings {
            let _ = writeln!(text, "{name}{{{index}=\"{gpu}\"{host}}} {value} {time}");
        }
        text
    }
}

/// Samples until it is dropped, on a thread of its own, as a busy driver can block for seconds.
pub struct Sampler {
    _stop_on_drop: mpsc::Sender<()>,
}

impl Sampler {
    pub fn start(
        mut gpus: Box<dyn Gpus>,
        interval: Duration,
        mut take: impl FnMut(Sample) + Send + 'static,
    ) -> Sampler {
        let (stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            loop {
                let sample = Sample { time: host::now(), readings: gpus.read() };
                if !sample.readings.is_empty() {
                    take(sample);
                }
                if stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        });
        Sampler { _stop_on_drop: stop }
    }
}
