//! Starts the real servers that `.ci/install-servers` and `.ci/install-llama` install.

use std::net::TcpListener;
use std::process::Command;
use std::sync::MutexGuard;

use serde_json::{Value, json};

use super::client::{get, post};
use super::process::{Process, take_turn};
use crate::support::{Folder, repository};

/// `preprocess` takes 2 ms, and this much more for one request in 25. `encoder` always takes
/// longer than its mean.
pub const SLOW_MS: f64 = 300.0;
pub const ENCODER_MS: f64 = 20.0;

pub fn installed(path: &str) -> String {
    repository().join("target/servers").join(path).to_str().unwrap().to_owned()
}

pub fn free_addresses<const N: usize>() -> [String; N] {
    let held = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    held.each_ref().map(|socket| socket.local_addr().unwrap().to_string())
}

pub struct Triton {
    pub url: String,
    pub grpc_address: String,
    pub metrics_address: String,
    process: Process,
    _models: Folder,
    _turn: MutexGuard<'static, ()>,
}

impl Triton {
    pub fn start(trace_config: &[&str]) -> Triton {
        let turn = take_turn();
        let (models, [http, grpc_address, metrics_address]) = (models(), free_addresses());
        let mut command = Command::new(installed("triton/bin/tritonserver"));
        // The Python backend finds numpy through the first python3 on PATH.
        command
            .env("PATH", format!("{}:{}", installed("python/bin"), std::env::var("PATH").unwrap()));
        command.env("LD_LIBRARY_PATH", ["python-libs", "triton-libs"].map(installed).join(":"));
        command.args(["--model-repository", &models.path("")]);
        command.args(["--backend-directory", &installed("triton/backends")]);
        command.args(["--allow-gpu-metrics=false", "--disable-auto-complete-config"]);
        for (service, address) in
            [("http", &http), ("grpc", &grpc_address), ("metrics", &metrics_address)]
        {
            let (host, port) = address.split_once(':').unwrap();
            command
                .args([format!("--{service}-address={host}"), format!("--{service}-port={port}")]);
        }
        command.args(trace_config.iter().flat_map(|setting| ["--trace-config", setting]));
        let (mut process, url) = (Process::start(&mut command), format!("http://{http}"));
        for ready in [format!("{url}/v2/health/ready"), format!("http://{metrics_address}/metrics")]
        {
            process.wait_until(|_| get(&ready).is_some_and(|reply| reply.status == 200));
        }
        Triton { url, grpc_address, metrics_address, process, _models: models, _turn: turn }
    }

    pub fn metrics_url(&self) -> String {
        format!("http://{}/metrics", self.metrics_address)
    }

    pub fn trace_settings(&self) -> Value {
        get(&format!("{}/v2/trace/setting", self.url)).unwrap().json()
    }

    /// Sends them one after another.
    pub fn serve(&self, requests: usize) {
        for nth in 0..requests {
            let data = [u8::from(nth % 25 == 12)];
            let body =
                json!({"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1], "data": data}]});
            let reply =
                post(&format!("{}/v2/models/pipeline/infer", self.url), &[], body.to_string());
            assert_eq!(reply.status, 200, "{}", reply.json());
        }
    }
}

impl Drop for Triton {
    /// A killed Triton would leave its models' shared memory behind.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.process.stop(rustix::process::Signal::INT);
        }
    }
}

fn models() -> Folder {
    let tensors = r#"input { name: "IN" data_type: TYPE_FP32 dims: 1 }
        output { name: "OUT" data_type: TYPE_FP32 dims: 1 }"#;
    let sleeper = |ms: f64, slow_ms: f64| {
        format!(
            r#"backend: "python" {tensors} instance_group {{ kind: KIND_CPU }}
            parameters {{ key: "ms" value {{ string_value: "{ms}" }} }}
            parameters {{ key: "slow_ms" value {{ string_value: "{slow_ms}" }} }}"#
        )
    };
    let step = |model: &str, from: &str, to: &str| {
        format!(
            r#"step {{ model_name: "{model}" model_version: -1
            input_map {{ key: "IN" value: "{from}" }} output_map {{ key: "OUT" value: "{to}" }} }}"#
        )
    };
    let steps = step("preprocess", "IN", "prepared") + &step("encoder", "prepared", "OUT");
    let pipeline = format!(r#"platform: "ensemble" {tensors} ensemble_scheduling {{ {steps} }}"#);
    let code = include_bytes!("../servers/sleep_model.py");
    Folder::with(&[
        ("preprocess/config.pbtxt", sleeper(2.0, SLOW_MS).as_bytes()),
        ("preprocess/1/model.py", code),
        ("encoder/config.pbtxt", sleeper(ENCODER_MS, 0.0).as_bytes()),
        ("encoder/1/model.py", code),
        ("pipeline/config.pbtxt", pipeline.as_bytes()),
        ("pipeline/1/empty", b""),
    ])
}

/// llama.cpp with SmolLM2-135M-Instruct, on one thread.
pub struct Llama {
    pub url: String,
    process: Process,
    _turn: MutexGuard<'static, ()>,
}

impl Llama {
    /// It generates for `slots` requests at once, and queues the others.
    pub fn start(slots: usize) -> Llama {
        let model = installed("llama/smol.gguf");
        assert!(std::path::Path::new(&model).exists(), "no {model}. Run .ci/install-llama");
        let turn = take_turn();
        let [address] = free_addresses();
        let (host, port) = address.split_once(':').unwrap();
        let mut command = Command::new(installed("llama/bin/llama-server"));
        command.args(["--model", &model, "--alias", "smol", "--host", host, "--port", port]);
        command.args(["--offline", "--metrics", "--threads", "1", "--ctx-size", "2048"]);
        command.args(["--parallel", &slots.to_string()]);
        let (mut process, url) = (Process::start(&mut command), format!("http://{address}"));
        let health = format!("{url}/health");
        process.wait_until(|_| get(&health).is_some_and(|reply| reply.status == 200));
        Llama { url, process, _turn: turn }
    }

    /// Returns its log.
    pub fn stop(mut self) -> String {
        self.process.stop(rustix::process::Signal::INT).stderr
    }

    pub fn metrics_url(&self) -> String {
        format!("{}/metrics", self.url)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

/// Ollama with the same model, which it calls `smol` and has not loaded yet.
pub struct Ollama {
    pub url: String,
    _process: Process,
    _home: Folder,
    _turn: MutexGuard<'static, ()>,
}

impl Ollama {
    pub fn start() -> Ollama {
        let (turn, [address]) = (take_turn(), free_addresses());
        let weights = std::fs::canonicalize(installed("llama/smol.gguf")).unwrap();
        let recipe = format!("FROM {}\nPARAMETER num_thread 1\n", weights.display());
        let home = Folder::with(&[("Modelfile", recipe.as_bytes())]);
        let ollama = || {
            let mut command = Command::new(installed("ollama/bin/ollama"));
            command.env("HOME", home.path("")).env("OLLAMA_MODELS", home.path("models"));
            command.env("OLLAMA_HOST", &address).env("OLLAMA_NO_CLOUD", "1");
            command
        };
        let (mut process, url) =
            (Process::start(ollama().arg("serve")), format!("http://{address}"));
        process.wait_until(|_| get(&url).is_some());
        Process::start(ollama().args(["create", "smol", "--file", &home.path("Modelfile")]))
            .finish()
            .text();
        Ollama { url, _process: process, _home: home, _turn: turn }
    }

    pub fn unload(&self) {
        let body = json!({"model": "smol", "keep_alive": 0}).to_string();
        assert_eq!(post(&format!("{}/api/generate", self.url), &[], body).status, 200);
    }
}

pub struct Prometheus {
    pub url: String,
    process: Process,
    _data: Folder,
}

impl Prometheus {
    /// Its limit on samples is so low that no range of more than a few seconds comes in one piece.
    pub fn start(target: &str) -> Prometheus {
        let job = json!({"job_name": "triton", "scrape_interval": "500ms", "static_configs": [{"targets": [target]}]});
        let config = json!({"scrape_configs": [job]}).to_string();
        let (data, [address]) =
            (Folder::with(&[("config.yml", config.as_bytes())]), free_addresses());
        let process = Process::start(Command::new(installed("prometheus")).args([
            format!("--config.file={}", data.path("config.yml")),
            format!("--storage.tsdb.path={}", data.path("data")),
            format!("--web.listen-address={address}"),
            "--query.max-samples=200".to_owned(),
        ]));
        Prometheus { url: format!("http://{address}"), process, _data: data }
    }

    /// Waits for the scrape that shows this many requests to the ensemble.
    pub fn wait_for_requests(&mut self, count: usize) {
        let query = r#"nv_inference_request_success{model="pipeline"}"#;
        let url = format!("{}/api/v1/query?query={query}", self.url);
        let has_them = |reply: Value| reply["data"]["result"][0]["value"][1] == *count.to_string();
        let ask = || get(&url).filter(|reply| reply.status == 200);
        self.process.wait_until(|_| ask().is_some_and(|reply| has_them(reply.json())));
    }
}
