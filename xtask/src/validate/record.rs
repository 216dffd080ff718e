//! One run: starts a server on loopback, sends it the workload, and stops it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::Bench;
use super::suites::Suite;
use crate::process;

const PATIENCE: Duration = Duration::from_secs(60);

/// Stopped as by Ctrl-C when dropped, since only then are all its traces written.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let began = Instant::now();
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.0), Signal::INT);
        }
        while matches!(self.0.try_wait(), Ok(None)) && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(20));
        }
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// `told` is the server's setting. A run that is already in `folder` is kept.
pub(super) fn run(
    bench: &Bench,
    suite: Suite,
    told: &str,
    seconds: u32,
    folder: &Path,
) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    eprintln!("recording {}", folder.display());
    let partial = folder.with_extension("partial");
    let _ = fs::remove_dir_all(&partial);
    fs::create_dir_all(&partial)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = suite.server(bench, told, &address.port().to_string(), &partial)?;
    let log = File::create(partial.join("server.log"))?;
    let started = command.stdout(log.try_clone()?).stderr(log).spawn();
    let program = command.get_program().display();
    let mut server =
        Server(started.with_context(|| {
            format!("cannot start {program}. Install it with the scripts in .ci")
        })?);

    let (address, began) = (address.to_string(), Instant::now());
    while !is_ready(&address, suite.ready_path()).unwrap_or(false) {
        let is_starting = server.0.try_wait()?.is_none() && began.elapsed() < PATIENCE;
        ensure!(is_starting, "the server did not start: see {}/server.log", partial.display());
        sleep(Duration::from_millis(50));
    }
    let mut load = Command::new(&bench.tailsight);
    load.arg("load")
        .args(suite.workload(&address, seconds, &partial)?)
        .args(["--no-diagnosis", "--allow-invalid"]);
    load.arg("--out").arg(partial.join("load")).stderr(File::create(partial.join("load.log"))?);
    process::run(&mut load).with_context(|| format!("see {}/load.log", partial.display()))?;
    drop(server);
    Ok(fs::rename(partial, folder)?)
}

fn is_ready(address: &str, path: &str) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n")?;
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    Ok(status.ends_with(b"200"))
}
