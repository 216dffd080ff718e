//! What the commands that talk to servers share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tailsight_collect::{Access, Endpoint};
use tailsight_model::time::{MAX_DURATION, MILLISECOND, parse_duration};

// URLs and headers are checked after parsing, because clap repeats a value that it refuses.
#[derive(clap::Args)]
pub struct AccessArgs {
    /// Send this header to every URL, such as 'Authorization: Bearer TOKEN'. Repeat it for more
    #[arg(long = "header", value_name = "NAME: VALUE", help_heading = "Access to URLs")]
    pub headers: Vec<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Access to URLs")]
    pub ca_file: Option<PathBuf>,
}

impl AccessArgs {
    pub fn endpoints(&self, urls: &[impl AsRef<str>]) -> Result<Vec<Endpoint>> {
        let access = Access::new(&self.headers, self.ca_file.as_deref())?;
        urls.iter().map(|url| Ok(Endpoint::new(url.as_ref(), &access)?)).collect()
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot set up networking")?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}

pub fn duration(text: &str) -> Result<Duration, String> {
    (parse_duration(text).filter(|nanos| (10 * MILLISECOND..=MAX_DURATION).contains(nanos)))
        .map(|nanos| Duration::from_nanos(nanos as u64))
        .ok_or_else(|| "give a duration from 10ms to 366d with its unit, such as 30s".to_owned())
}
