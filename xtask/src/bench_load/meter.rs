//! Measures a client from outside, so that all are measured alike: the server counts its requests
//! and the kernel its processor time, from a second after the first request.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::server::Server;

pub(super) const SETTLING: Duration = Duration::from_secs(1);
/// Of the times in /proc, on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub per_second: f64,
    /// The share of one core that the client used.
    pub busy: f64,
}

impl Pace {
    pub(super) fn per_core(self) -> f64 {
        self.per_second / self.busy
    }
}

/// The client must send for longer than [`SETTLING`] and `window` together, and then end. Also
/// returns what it printed.
pub(super) fn measure(
    client: &mut Command,
    server: &Server,
    window: Duration,
    log: &Path,
) -> Result<(Pace, String)> {
    let program = client.get_program().display().to_string();
    let before = server.replies();
    let spawned = client.stdin(Stdio::null()).stdout(File::create(log)?).spawn();
    let mut child = spawned.with_context(|| format!("cannot start {program}"))?;
    while server.replies() == before && child.try_wait()?.is_none() {
        sleep(Duration::from_millis(10));
    }
    let read = |after: Duration| {
        sleep(after);
        (Instant::now(), server.replies() as f64, processor_seconds(child.id()))
    };
    let (start, end) = (read(SETTLING), read(window));
    let outlasted = child.try_wait()?.is_none();
    let (status, output) = (child.wait()?, fs::read_to_string(log)?);
    ensure!(status.success() && outlasted, "{program} failed or ended early ({status}):\n{output}");
    let seconds = (end.0 - start.0).as_secs_f64();
    let pace = Pace { per_second: (end.1 - start.1) / seconds, busy: (end.2 - start.2) / seconds };
    Ok((pace, output))
}

/// In user and kernel mode, of a process and its living descendants.
pub fn processor_seconds(pid: u32) -> f64 {
    let (mut pending, mut ticks) = (vec![pid.to_string()], 0.0);
    while let Some(pid) = pending.pop() {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        // After the program's name, which may hold spaces, utime and stime are the 12th and 13th.
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        ticks += fields.skip(11).take(2).filter_map(|it| it.parse::<f64>().ok()).sum::<f64>();
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            pending.extend(children.split_whitespace().map(str::to_owned));
        }
    }
    ticks / TICKS_PER_SECOND
}
