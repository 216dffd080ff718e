//! What the commands that talk to servers share.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tailsight_model::time::{MAX_DURATION, MILLISECOND, parse_duration};
use tailsight_pipeline::Credentials;

// URLs and headers are checked after parsing, because clap repeats a value that it refuses.
#[derive(clap::Args)]
pub struct AccessArgs {
    /// Send this header to the command's target or inputs, such as 'Authorization: Bearer TOKEN',
    /// or with @FILE each line of a file. Repeat it for more
    #[arg(long = "header", value_name = "NAME: VALUE", help_heading = "Access to URLs")]
    pub headers: Vec<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "Access to URLs")]
    pub ca_file: Option<PathBuf>,
}

impl AccessArgs {
    pub fn credentials(&self) -> Credentials {
        Credentials { headers: self.headers.clone(), ca_file: self.ca_file.clone() }
    }
}

#[derive(clap::Args)]
pub struct ProcessArgs {
    /// The service's main process on this machine, to watch for waits for a core [default: the one
    /// that holds its port]
    #[arg(long, value_name = "PID")]
    pub pid: Option<u32>,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    (parse_duration(text).filter(|nanos| (10 * MILLISECOND..=MAX_DURATION).contains(nanos)))
        .map(|nanos| Duration::from_nanos(nanos as u64))
        .ok_or_else(|| "give a duration from 10ms to 366d with its unit, such as 30s".to_owned())
}
