//! Samples who gets this machine's cores, from what Linux shows any user in /proc and /sys.

mod cgroup;
mod cores;
mod neighbours;
mod ports;
mod processes;
mod service;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::net::{IpAddr, UdpSocket};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_model::vocabulary::HOST_SAMPLES;
use tailsight_net::{Access, Address, is_loopback};
use tailsight_report::Flag;

use self::cores::Cores;
use self::service::Service;
use crate::{Error, host};

pub const FILE: &str = "host.prom";
/// A request is judged by the samples around it, so they must be about as short as a slow one.
const INTERVAL: Duration = Duration::from_millis(250);
/// Reading a thread's counters takes a hundredth of this.
const INTERVAL_PER_THREAD: Duration = Duration::from_millis(1);
/// Also between two searches for a service that is not there.
const INTERVAL_WITHOUT_SERVICE: Duration = Duration::from_secs(1);
/// Of an idle service, only one sample in this time is kept, and the last before it has work.
const IDLE_INTERVAL: Nanos = 10 * SECOND;

/// Seconds and counts, by the series' name less its prefix.
type Totals = BTreeMap<&'static str, f64>;

pub struct Machine {
    /// Where the service listens, if it was not given.
    ports: Vec<u16>,
    searched: Instant,
    service: Option<Service>,
    cores: Cores,
    totals: Totals,
    host: String,
}

struct Sample {
    time: Nanos,
    text: String,
    is_idle: bool,
}

impl Machine {
    /// The service is the process `pid`, or else the first that listens at one of `urls` on this
    /// machine. `None` where there is no /proc.
    pub fn open(pid: Option<u32>, urls: &[&str]) -> Result<Option<Machine>, Error> {
        let cores = Cores::read();
        let no_process = |pid| {
            let reason = if cores.is_some() { "there is none" } else { "that needs Linux" };
            Error::NoProcess { pid, reason }
        };
        let given = pid.map(|pid| Service::of(pid).ok_or_else(|| no_process(pid))).transpose()?;
        let ports =
            Vec::from_iter(urls.iter().filter(|_| pid.is_none()).filter_map(|it| local_port(it)));
        Ok(cores.map(|cores| Machine {
            service: given.or_else(|| find(&ports)),
            ports,
            searched: Instant::now(),
            cores,
            totals: Totals::new(),
            host: label(&host::name().unwrap_or_default()),
        }))
    }

    /// Whether the service was given, or has an address here.
    pub fn has_the_service(&self) -> bool {
        self.service.is_some() || !self.ports.is_empty()
    }

    /// A sentence for the user.
    pub fn describe(&self) -> String {
        match &self.service {
            Some(it) => format!("Watching {} (process {}) for waits for a core.", it.name, it.pid),
            None => format!(
                "To see whether the service waits for a core, give its process with {}.",
                Flag::Pid
            ),
        }
    }

    /// The ports at which the service listens, if its program has this name.
    pub fn ports_of(&self, program: &str) -> Vec<u16> {
        let service = self.service.as_ref().filter(|it| it.name == program);
        service.map_or_else(Vec::new, |it| ports::of(it.pid))
    }

    /// Appends to [`FILE`] in `folder`, once that exists. What cannot be written is left out: the
    /// command that owns the folder tells of a full disk.
    pub fn sample_into(self, folder: &Path) -> Sampler {
        let (path, mut file, mut unwritten) = (folder.join(FILE), None::<File>, String::new());
        self.sample(Duration::ZERO, move |_, text| {
            let mut options = File::options();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            // A command that fails at once must leave its folder empty, so the first sample waits.
            let is_first = file.is_none() && unwritten.is_empty();
            unwritten += text;
            if is_first {
                return;
            }
            file = file.take().or_else(|| options.append(true).create(true).open(&path).ok());
            if let Some((mut file, Ok(before))) = file.as_ref().map(|it| (it, it.metadata())) {
                let _ =
                    file.write_all(unwritten.as_bytes()).or_else(|_| file.set_len(before.len()));
            }
            unwritten.clear();
        })
    }

    /// Gives `take` each sample as Prometheus text, at most once in `least_interval`.
    pub fn sample(
        mut self,
        least_interval: Duration,
        mut take: impl FnMut(Nanos, &str) + Send + 'static,
    ) -> Sampler {
        let (stop, stopped) = mpsc::channel();
        let first = self.read();
        let thread = std::thread::spawn(move || {
            take(first.time, &first.text);
            let (mut kept_at, mut held, mut is_last) = (first.time, None::<Sample>, false);
            while !is_last {
                let interval = self.service.as_ref().map_or(INTERVAL_WITHOUT_SERVICE, |service| {
                    INTERVAL.max(INTERVAL_PER_THREAD * service.n_threads() as u32)
                });
                let wait = stopped.recv_timeout(interval.max(least_interval));
                is_last = wait != Err(RecvTimeoutError::Timeout);
                let sample = self.read();
                if sample.is_idle && sample.time - kept_at < IDLE_INTERVAL && !is_last {
                    held = Some(sample);
                    continue;
                }
                kept_at = sample.time;
                let before = held.take().filter(|_| !sample.is_idle);
                before.into_iter().chain([sample]).for_each(|it| take(it.time, &it.text));
            }
        });
        Sampler { stop, thread: Some(thread) }
    }

    fn read(&mut self) -> Sample {
        if self.service.is_none() && self.searched.elapsed() >= INTERVAL_WITHOUT_SERVICE {
            (self.service, self.searched) = (find(&self.ports), Instant::now());
        }
        let (time, totals) = (host::now(), &mut self.totals);
        for (file, name) in [
            ("/proc/pressure/cpu", "cpu_pressure_seconds_total"),
            ("/proc/pressure/memory", "memory_pressure_seconds_total"),
            ("/proc/pressure/io", "io_pressure_seconds_total"),
        ] {
            totals.extend(pressure(file).map(|seconds| (name, seconds)));
        }
        let spent = self.cores.advance();
        let steal = spent.values().map(|it| it.steal).sum::<f64>() / spent.len().max(1) as f64;
        *totals.entry("steal_seconds_total").or_default() += steal;
        let seen = self.service.as_mut().and_then(|it| it.add_to(totals, &spent, time));
        if seen.is_none() && self.service.take().is_some() {
            totals.remove(service::NEWEST_PROCESS);
        }
        let (host, mut text) = (&self.host, String::new());
        let mut write = |name: &str, labels: &str, value: f64, time: Nanos| {
            let (value, ms) = ((value * 1e4).round() / 1e4, time / MILLISECOND);
            let _ = writeln!(text, "{HOST_SAMPLES}{name}{{host=\"{host}\"{labels}}} {value} {ms}");
        };
        // A service that has gone must not seem idle.
        let is_known =
            |name: &str| seen.is_some() || name.contains("pressure") || name.contains("steal");
        totals
            .iter()
            .filter(|it| is_known(it.0))
            .for_each(|(name, value)| write(name, "", *value, time));
        for (name, points) in seen.iter().flat_map(|it| &it.neighbour) {
            let labels = format!(",name=\"{}\"", label(name));
            points
                .iter()
                .for_each(|&(time, value)| write("neighbour_seconds_total", &labels, value, time));
        }
        Sample { time, text, is_idle: seen.is_some_and(|it| it.is_idle) }
    }
}

/// It takes a last sample when it is dropped.
pub struct Sampler {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn find(ports: &[u16]) -> Option<Service> {
    ports.iter().find_map(|&port| Service::of(ports::listener(port)?))
}

fn local_port(url: &str) -> Option<u16> {
    let address = Address::http_or_grpc(url, &Access::default()).ok()?;
    let host = address.host();
    let is_ours = |ip: IpAddr| UdpSocket::bind((ip, 0)).is_ok();
    let is_here = is_loopback(host)
        || host::name().as_deref() == Some(host)
        || host.parse().is_ok_and(is_ours);
    is_here.then(|| address.port())
}

/// The time in which some task was held up. The kernel's own averages lag, so the total is taken.
fn pressure(file: &str) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().next()?.rsplit_once("total=")?.1.parse::<f64>().ok()? / 1e6)
}

fn label(text: &str) -> String {
    text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), "_")
}
