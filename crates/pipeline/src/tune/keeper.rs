//! A second process, which runs one server and ends its process group when its own standard input
//! closes. That happens however `tune` dies.

use anyhow::Result;

/// The hidden command that runs [`keep_server`].
pub const KEEPER_COMMAND: &str = "keep-server";

#[cfg(not(unix))]
pub fn keep_server(_: &[String]) -> Result<()> {
    anyhow::bail!("tuning needs Linux or macOS")
}

/// Its output is the server's log.
#[cfg(unix)]
pub fn keep_server(command: &[String]) -> Result<()> {
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::sync::mpsc;
    use std::thread;
    use std::time::{Duration, Instant};

    use anyhow::Context;
    use rustix::process::{
        Pid, Signal, WaitId, WaitIdOptions, kill_process_group, test_kill_process_group, waitid,
    };

    const GRACE: Duration = Duration::from_secs(5);

    let (program, arguments) = command.split_first().context("the start command is empty")?;
    crate::block_on(async {
        // A supervisor may signal both processes, and the server must still be ended.
        let _ignored = crate::Stops::catch()?;
        let server =
            Command::new(program).args(arguments).stdin(Stdio::null()).process_group(0).spawn();
        let mut server = server.with_context(|| format!("cannot start {program}"))?;
        let group = Pid::from_child(&server);
        let (tell_end, has_ended) = mpsc::channel();
        let tell_order = tell_end.clone();
        thread::spawn(move || {
            // It is not reaped yet, so no other group can get its number.
            let _ = waitid(WaitId::Pid(group), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            tell_end.send(true)
        });
        thread::spawn(move || {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            tell_order.send(false)
        });
        let ended_itself = has_ended.recv()?;
        if !ended_itself {
            let _ = kill_process_group(group, Signal::TERM);
            let _ = has_ended.recv_timeout(GRACE);
        }
        let _ = kill_process_group(group, Signal::KILL);
        let status = server.wait()?;
        // The next server needs the port and the memory that its workers still hold.
        let killed = Instant::now();
        while test_kill_process_group(group).is_ok() && killed.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(10));
        }
        anyhow::ensure!(!ended_itself, "the server ended by itself ({status})");
        Ok(())
    })
}
