//! Which process listens on a port.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use super::processes::{self, Stat};

/// These hold a port for a service that is elsewhere, or only report on it. Names end at 15 bytes.
const STAND_INS: &str = "cadvisor caddy conmon dcgm-exporter docker-proxy envoy haproxy kubectl \
    nginx node_exporter otelcol otelcol-contrib pasta pasta.avx2 prometheus prometheus-node \
    rootlesskit rootlessport slirp4netns socat ssh sshd systemd tailsight traefik";

struct Socket {
    port: u16,
    user: u32,
    /// As a link in /proc/PID/fd names it.
    link: String,
}

/// The eldest process that holds the socket. Another user's files cannot be seen, but a user who
/// runs only one family of processes, as a service's own account does, leaves no doubt.
pub(super) fn listener(port: u16) -> Option<u32> {
    let socket = listening().find(|it| it.port == port)?;
    let mut owned = processes::all();
    owned.retain(|&pid| owner(pid) == Some(socket.user));
    let is_hidden = |&pid: &u32| fs::read_dir(format!("/proc/{pid}/fd")).is_err();
    if socket.user == 0 || !owned.iter().all(is_hidden) {
        owned.retain(|&pid| files(pid).any(|link| link == socket.link));
    }
    let stats = owned.iter().filter_map(|&pid| Some((pid, Stat::of(pid)?)));
    let eldest = Vec::from_iter(stats.filter(|(_, stat)| !owned.contains(&stat.parent)));
    match &eldest[..] {
        [(pid, stat)] if STAND_INS.split_whitespace().all(|name| name != stat.name) => Some(*pid),
        _ => None,
    }
}

pub(super) fn of(pid: u32) -> Vec<u16> {
    let links = BTreeSet::from_iter(files(pid));
    let own = listening().filter(|socket| links.contains(&socket.link));
    // Triton's port for metrics is usually its highest.
    BTreeSet::from_iter(own.map(|socket| socket.port)).into_iter().rev().collect()
}

/// The kernel lists them before the connections, of which there may be very many.
fn listening() -> impl Iterator<Item = Socket> {
    const LISTEN: &str = "0A";
    let parse = |line: String| {
        let [_, local, _, LISTEN, _, _, _, user, _, inode, ..] =
            Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
        Some(Socket { port, user: user.parse().ok()?, link: format!("socket:[{inode}]") })
    };
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    tables.flat_map(move |it| {
        BufReader::new(it).lines().map_while(Result::ok).skip(1).map_while(parse)
    })
}

fn files(pid: u32) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| fs::read_link(entry.path()).ok()?.into_os_string().into_string().ok())
}

fn owner(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    // The real, the effective, the saved, and the one for files.
    status.lines().find_map(|it| it.strip_prefix("Uid:"))?.split_whitespace().nth(3)?.parse().ok()
}
