//! A second process, which gives Triton its trace settings back if the recorder dies.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use tailsight_report::Flag;

use crate::{Credentials, Sources, Stops, block_on};

/// The hidden command that runs [`watch_over_tritons`].
pub const WATCHDOG_COMMAND: &str = "restore-triton";
/// Unlike the arguments, the environment cannot be read by other users.
const ACCESS_VARIABLE: &str = "TAILSIGHT_TRITON_ACCESS";

/// The URLs, their headers, and the CA file.
type TritonAccess = (Vec<String>, Vec<String>, Option<PathBuf>);

pub(super) fn command(sources: &Sources) -> Result<Command> {
    let headers =
        Credentials { headers: sources.triton_headers.clone(), ca_file: None }.headers()?;
    let access: TritonAccess =
        (sources.trace_triton.clone(), headers, sources.credentials.ca_file.clone());
    let mut command = Command::new(std::env::current_exe().context("cannot find this program")?);
    command.arg(WATCHDOG_COMMAND).env(ACCESS_VARIABLE, serde_json::to_string(&access)?);
    Ok(command)
}

pub fn watch_over_tritons() -> Result<()> {
    let access = std::env::var(ACCESS_VARIABLE).context("only a recording starts this command")?;
    let (urls, headers, ca_file): TritonAccess = serde_json::from_str(&access)?;
    let servers = Credentials { ca_file, ..Credentials::default() };
    let servers = servers.others(Flag::TritonHeader, &headers, &urls)?;
    block_on(async {
        // A supervisor may signal both processes, and then kill the recorder.
        let _ignored = Stops::catch()?;
        Ok(tailsight_collect::triton::restore_when_orphaned(servers).await?)
    })
}
