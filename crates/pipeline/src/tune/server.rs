//! One start of the server.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tailsight_formats::decode_text;

use super::keeper::KEEPER_COMMAND;
use super::launch::{Launch, Values};

const LOG_END_BYTES: u64 = 4096;
const LOG_END_LINES: usize = 12;

/// Dropping it ends the server, and waits for that.
pub(super) struct Server {
    keeper: Child,
    log: PathBuf,
    /// The settings, the ports and the template's path.
    pub values: Values,
}

impl Server {
    pub(super) fn start(launch: &Launch, values: Values, folder: &Path) -> Result<Server> {
        let (variables, arguments) = launch.command(&values);
        let path = folder.join("server.log");
        let log =
            File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        let mut keeper = Command::new(std::env::current_exe().context("cannot find this program")?);
        keeper.args([KEEPER_COMMAND, "--"]).args(arguments).envs(variables);
        // Ctrl-C goes to the terminal's group, and must leave the order of things to us.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut keeper, 0);
        let keeper = keeper.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Server { keeper: keeper.context("cannot start the server")?, log: path, values })
    }

    pub(super) fn has_ended(&mut self) -> bool {
        !matches!(self.keeper.try_wait(), Ok(None))
    }

    pub(super) fn log_end(&self) -> Vec<String> {
        let mut bytes = Vec::new();
        let _ = File::open(&self.log).and_then(|mut log| {
            log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_END_BYTES)))?;
            log.take(LOG_END_BYTES).read_to_end(&mut bytes)
        });
        let text = decode_text(&bytes);
        let lines =
            Vec::from_iter(text.lines().filter(|it| !it.trim().is_empty()).map(str::to_owned));
        lines[lines.len().saturating_sub(LOG_END_LINES)..].to_vec()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes the keeper's standard input first.
        let _ = self.keeper.wait();
    }
}
