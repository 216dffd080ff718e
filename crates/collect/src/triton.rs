//! Has a Triton server trace every request for a while, through its trace extension.
//!
//! That must end however the recorder does. A watchdog process restores the settings if the recorder
//! dies, and should both die, the tracing lapses after a number of requests that we keep topping up.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use futures_util::future::join_all;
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
/// Half of it lasts from one renewal to the next at 50,000 requests a second.
const LEASED_REQUESTS: i64 = 200_000;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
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
        let count = LEASED_REQUESTS.to_string();
        let mut raised =
            json!({"trace_level": ["TIMESTAMPS"], "trace_rate": "1", "trace_count": count});
        let is_leased = requests_left(&settings).is_some();
        let frequency = &settings["log_frequency"];
        if file.is_some() && (frequency == "0" || (is_leased && frequency == REQUESTS_PER_FILE)) {
            raised["log_frequency"] = REQUESTS_PER_FILE.into();
        }
        let mut original: Map<_, _> = settings.as_object().cloned().unwrap_or_default();
        original.retain(|key, _| raised.get(key).is_some());
        if is_leased {
            // Another recording's settings are nothing to go back to. Null gives Triton's own.
            original.values_mut().for_each(|value| *value = Value::Null);
        }
        Ok(Tracing { server, file, original: original.into(), raised })
    }

    pub(crate) async fn raise(&self) -> Result<(), Error> {
        set(&self.server, &self.raised).await
    }

    /// Until the future is dropped. A restart of Triton, or the end of another recording, undoes it too.
    pub(crate) async fn keep_raised(self) {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            let reply = self.server.get(SETTINGS, &[], "application/json", TIMEOUT).await;
            let Ok(settings) = serde_json::from_slice(&reply.unwrap_or_default()) else { continue };
            if requests_left(&settings).is_none_or(|left| left < LEASED_REQUESTS / 2) {
                let _ = self.raise().await;
            }
        }
    }

    pub(crate) async fn restore(&self) -> Result<(), Error> {
        restore(&self.server, &self.original).await
    }

    /// The command with which a user can do what [`Tracing::restore`] does.
    pub(crate) fn restore_command(&self) -> String {
        format!("curl -d '{}' {}/{SETTINGS}", self.original, self.server.name())
    }
}

/// `None` unless the settings are raised as a recording raises them.
fn requests_left(settings: &Value) -> Option<i64> {
    let is_raised =
        settings["trace_rate"] == "1" && settings["trace_level"] == json!(["TIMESTAMPS"]);
    let left = settings["trace_count"].as_str()?.parse().ok()?;
    (is_raised && (0..=LEASED_REQUESTS).contains(&left)).then_some(left)
}

async fn set(server: &Endpoint, settings: &Value) -> Result<(), Error> {
    server.post_json(SETTINGS, settings, TIMEOUT).await.map(drop)
}

async fn restore(server: &Endpoint, settings: &Value) -> Result<(), Error> {
    for _ in 1..RESTORE_TRIES {
        if set(server, settings).await.is_ok() {
            return Ok(());
        }
    }
    set(server, settings).await
}

/// A process that runs [`restore_when_orphaned`]. Dropped, it does its work.
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// `settings` are those to restore, by the server's name.
    pub(crate) fn start(
        mut command: Command,
        settings: &BTreeMap<String, Value>,
    ) -> io::Result<Watchdog> {
        // What a terminal sends to our group must not reach it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        child.stdin.iter().try_for_each(|mut pipe| write!(pipe, "{}", json!(settings)))?;
        Ok(Watchdog(child))
    }

    pub(crate) fn dismiss(mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The watchdog's side. Its input ends only when the recorder has died.
pub async fn restore_when_orphaned(servers: Vec<Endpoint>) -> io::Result<()> {
    let settings: BTreeMap<String, Value> =
        serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    join_all(servers.iter().filter_map(|it| Some(restore(it, settings.get(it.name())?)))).await;
    Ok(())
}
