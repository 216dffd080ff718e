//! Runs other programs, and measures them.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

pub struct Finished {
    pub stdout: Vec<u8>,
    pub wall_time: Duration,
    pub processor_time: Duration,
    pub peak_rss_bytes: u64,
}

pub fn repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the repository")
}

pub fn target_dir() -> PathBuf {
    repository_root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(repository_root());
    command
}

/// Returns the path of the `tailsight` binary.
pub fn build_release() -> Result<PathBuf> {
    run(cargo().args(["build", "--release", "--bin", "tailsight"]))?;
    Ok(target_dir().join("release/tailsight"))
}

/// The interpreter of a virtual environment that has `requirement`, such as `duckdb` or
/// `aiperf==0.13.0`. It is made if need be.
pub fn python_with(requirement: &str, venv: &Path) -> Result<PathBuf> {
    let (python, note) = (venv.join("bin/python"), venv.join("installed"));
    if !python.exists() || std::fs::read_to_string(&note).ok().as_deref() != Some(requirement) {
        eprintln!("installing {requirement} in {}", venv.display());
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(venv))?;
        run(Command::new(&python).args(["-m", "pip", "install", "--quiet", requirement]))?;
        std::fs::write(note, requirement)?;
    }
    Ok(python)
}

/// Fails unless the command succeeds. Its standard error goes to ours.
pub fn run(command: &mut Command) -> Result<Finished> {
    let program = command.get_program().display().to_string();
    // On Linux a child's peak memory starts from ours. This lowers ours to what we hold now.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
    let started = Instant::now();
    let spawned = command.stdout(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot start {program}"))?;
    let mut stdout = Vec::new();
    child.stdout.take().context("no pipe from the child")?.read_to_end(&mut stdout)?;
    let usage = child.wait4()?;
    ensure!(usage.status.success(), "{program} failed ({})", usage.status);
    let (wall_time, processor_time) = (started.elapsed(), usage.rusage.utime + usage.rusage.stime);
    Ok(Finished { stdout, wall_time, processor_time, peak_rss_bytes: usage.rusage.maxrss })
}
