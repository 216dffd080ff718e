//! A server that runs beside a job, and ends with it.

use std::io::Read;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub struct Program(Child);

impl Program {
    pub fn start(command: &mut Command) -> Result<Program> {
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        Ok(Program(
            spawned.with_context(|| format!("cannot start {}", command.get_program().display()))?,
        ))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// Gives what it printed.
    pub fn stop(&mut self) -> Result<Vec<u8>> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        let mut printed = Vec::new();
        self.0.stdout.take().context("it was stopped already")?.read_to_end(&mut printed)?;
        ensure!(self.0.wait()?.success(), "it failed: {}", String::from_utf8_lossy(&printed));
        Ok(printed)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn free_address() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}
