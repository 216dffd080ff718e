//! Has a Triton server trace every request for a while, through its trace extension.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tailsight_net::{Endpoint, Error};
use tailsight_report::Flag;
use tailsight_report::server_setup::{TRITON_TRACES_TO_FILE, TRITON_TRACES_TO_OTLP};

const SETTINGS: &str = "v2/trace/setting";
const TIMEOUT: Duration = Duration::from_secs(5);
const RESTORE_TRIES: usize = 3;
/// Without a log frequency Triton holds every trace in memory, and closes the file only on a clean
/// exit. With one it writes whole numbered files, the last when the settings next change.
const REQUESTS_PER_FILE: &str = "1000";

pub(crate) struct Tracing {
    pub server: Endpoint,
    /// Where Triton writes, on its own host; `None` if it sends OTLP.
    pub file: Option<String>,
    /// What was there before, for each setting that is raised.
    pub original: Value,
    raised: Value,
}

impl Tracing {
    /// Reads the server's settings, and changes nothing.
    pub(crate) async fn plan(server: Endpoint) -> Result<Tracing, Error> {
        let reply = server.get(SETTINGS, &[], "application/json", TIMEOUT).await;
        let settings: Value = match reply {
            Ok(reply) => serde_json::from_slice(&reply).unwrap_or_default(),
            Err(Error::Refused { status, .. }) if matches!(status.as_u16(), 400 | 404) => {
                Value::Null
            }
            Err(error) => return Err(error),
        };
        if !settings["trace_level"].is_array() {
            return Err(server.unexpected(format!(
                "has no trace settings. Give {} the address of Triton's HTTP port, \
                 usually 8000, without a path",
                Flag::TraceTriton
            )));
        }
        let file = (settings["trace_mode"] != "opentelemetry")
            .then(|| settings["trace_file"].as_str().unwrap_or_default().to_owned());
        if file.as_deref() == Some("") {
            return Err(server.unexpected(format!(
                "has nowhere to put traces, and that cannot be changed while it runs. Start Triton \
                 with `{TRITON_TRACES_TO_OTLP}` or `{TRITON_TRACES_TO_FILE}`"
            )));
        }
        // TENSORS is left out: at this rate it would write every request's data.
        let mut raised =
            json!({"trace_level": ["TIMESTAMPS"], "trace_rate": "1", "trace_count": "-1"});
        if file.is_some() && settings["log_frequency"] == "0" {
            raised["log_frequency"] = REQUESTS_PER_FILE.into();
        }
        let mut original: Map<_, _> = settings.as_object().cloned().unwrap_or_default();
        original.retain(|key, _| raised.get(key).is_some());
        Ok(Tracing { server, file, original: original.into(), raised })
    }

    pub(crate) async fn raise(&self) -> Result<(), Error> {
        self.set(&self.raised).await
    }

    pub(crate) async fn restore(&self) -> Result<(), Error> {
        for _ in 1..RESTORE_TRIES {
            if self.set(&self.original).await.is_ok() {
                return Ok(());
            }
        }
        self.set(&self.original).await
    }

    /// The command with which a user can do what [`Tracing::restore`] does.
    pub(crate) fn restore_command(&self) -> String {
        format!("curl -d '{}' {}/{SETTINGS}", self.original, self.server.name())
    }

    async fn set(&self, settings: &Value) -> Result<(), Error> {
        self.server.post_json(SETTINGS, settings, TIMEOUT).await.map(drop)
    }
}
