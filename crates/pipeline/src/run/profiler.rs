//! Has vLLM or SGLang profile itself for a moment, through the routes that both have.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tailsight_net::{Endpoint, Error};
use tailsight_report::recording_help::VLLM_PROFILER;

/// A server answers the stop only once it has written the profile.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Profiler(pub Endpoint);

impl Profiler {
    /// The server goes on profiling, and so is slower, until it is told to stop.
    pub async fn start(&self) -> Result<()> {
        self.call("start_profile").await.map_err(|error| match error {
            Error::Refused { status, .. } if status.as_u16() == 404 => anyhow!(
                "{} has no /start_profile. Give its address without a path, and start vLLM with {VLLM_PROFILER}",
                self.0.name()
            ),
            error => error.into(),
        })
    }

    pub async fn stop(&self) -> Result<()> {
        let remedy = format!(
            "it may still be profiling. Stop it with: curl -X POST {}/stop_profile",
            self.0.name()
        );
        self.call("stop_profile").await.map_err(|error| anyhow!("{error}; {remedy}"))
    }

    async fn call(&self, route: &str) -> Result<(), Error> {
        self.0.post_json(route, &serde_json::json!({}), TIMEOUT).await.map(drop)
    }
}
