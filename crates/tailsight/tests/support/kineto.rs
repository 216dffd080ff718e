//! Profiles as torch.profiler writes them, of a host that feeds one stream. Times are microseconds.

use serde_json::{Value, json};

/// The wall time of zero, in nanoseconds.
const BASE: i64 = super::spans::EPOCH_US * 1000;

#[derive(Default)]
pub struct Kineto {
    events: Vec<Value>,
    /// How far the host has come, and until when the device is busy.
    pub now: f64,
    device: f64,
}

impl Kineto {
    fn event(&mut self, category: &str, name: &str, from: f64, to: f64, args: Value) {
        let event = json!({"ph": "X", "cat": category, "name": name, "pid": 1, "tid": 1, "ts": from, "dur": to - from, "args": args});
        self.events.push(event);
    }

    pub fn within(&mut self, category: &str, name: &str, inside: impl FnOnce(&mut Kineto)) {
        let from = self.now;
        inside(self);
        self.event(category, name, from, self.now, json!({}));
    }

    pub fn step(&mut self, name: &str, inside: impl FnOnce(&mut Kineto)) {
        self.within("user_annotation", name, inside);
    }

    pub fn spend(&mut self, category: &str, name: &str, time: f64) {
        self.within(category, name, |it| it.now += time);
    }

    /// An operator on the CPU, with an input of so many elements.
    pub fn compute(&mut self, name: &str, size: u32, time: f64) {
        self.event(
            "cpu_op",
            name,
            self.now,
            self.now + time,
            json!({"Input Dims": [[7, 7], [size]]}),
        );
        self.now += time;
    }

    /// An operator that takes the host 20 us, and gives the device `time` of work.
    pub fn launch(&mut self, operator: &str, work: &str, time: f64) {
        let (is_copy, args) = (
            work.starts_with("Memcpy"),
            json!({"correlation": self.events.len() + 1, "device": 0}),
        );
        self.within("cpu_op", operator, |it| {
            let call = if is_copy { "cudaMemcpyAsync" } else { "cudaLaunchKernel" };
            it.event("cuda_runtime", call, it.now + 15.0, it.now + 20.0, args.clone());
            it.now += 20.0;
        });
        let start = self.device.max(self.now);
        self.device = start + time;
        self.event(if is_copy { "gpu_memcpy" } else { "kernel" }, work, start, self.device, args);
    }

    pub fn synchronize(&mut self, operator: &str) {
        let wait = (self.device - self.now).max(0.0) + 2.0;
        self.within("cpu_op", operator, |it| {
            it.spend("cuda_runtime", "cudaStreamSynchronize", wait)
        });
    }

    pub fn json(&self, rank: u32) -> String {
        let events = Vec::from_iter(self.events.iter().map(Value::to_string)).join(",\n");
        format!(
            "{{\"metadata\": {{\"env\": {{\"HF_TOKEN\": \"hf_neverShown\"}}}}, \"distributedInfo\": {{\"rank\": {rank}}},\n\
             \"traceEvents\": [\n{events}\n], \"baseTimeNanoseconds\": {BASE}}}"
        )
    }
}
