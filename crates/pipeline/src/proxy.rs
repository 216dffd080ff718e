//! From an upstream and its clients' traffic to a folder, with what was recorded of it meanwhile.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tailsight_analysis::Options;
use tailsight_collect::machine::Machine;
use tailsight_collect::{Observer, recorder, scraper};
use tailsight_formats::{MetricUse, metric_use};
use tailsight_net::Endpoint;
use tailsight_proxy::{Folder, Listener, Log, Sink, Upstream};
use tailsight_report::number::{count, counted, duration};
use tailsight_report::{Flag, ProxyRun};
use tokio::time::{sleep, timeout};

use crate::{Diagnosis, Sources, Stops};

const HEARTBEAT: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A sink that hangs must not hold up the end.
const LAST_WRITES_WAIT: Duration = Duration::from_secs(6);

pub struct Plan {
    pub upstream: String,
    pub listen: String,
    pub out: Option<PathBuf>,
    /// With the name of the service that its spans get.
    pub otlp: Option<(Endpoint, Option<String>)>,
    pub duration: Option<Duration>,
    /// How long the requests in flight are awaited at the end.
    pub drain: Duration,
    /// They go into `out`. The upstream's own metrics are added, if it has any.
    pub sources: Sources,
}

pub struct Run {
    pub summary: ProxyRun,
    pub folder: Option<PathBuf>,
    logs: Vec<PathBuf>,
    recorded: Option<recorder::Summary>,
}

impl Run {
    pub fn diagnose(&self, options: Option<Options>, observer: &dyn Observer) -> Option<Diagnosis> {
        let options =
            options.filter(|_| self.summary.requests.total > self.summary.requests.unwritten);
        let (folder, recorded) = (self.folder.as_ref()?, self.recorded.as_ref());
        Some(crate::run::diagnose(folder, &self.logs, recorded, options, observer))
    }
}

/// Relays until the user or the plan ends it. Once it has started, nothing else does.
pub async fn run(mut plan: Plan, observer: Arc<dyn Observer>) -> Result<Run> {
    let mut stops = Stops::catch().context("cannot catch Ctrl-C")?;
    // A limit on the size of files would otherwise kill the process, and the traffic with it.
    #[cfg(unix)]
    let _caught = tokio::signal::unix::signal(libc::SIGXFSZ.into())?;
    plan.out.as_deref().map(tailsight_load::check_unused).transpose()?;
    let (upstream, outage) =
        Upstream::reach(&plan.upstream, plan.sources.credentials.ca_file.as_deref()).await?;
    let listener = Listener::bind(&plan.listen).await?;
    upstream.check_apart_from(listener.address)?;
    if let Some(outage) = outage {
        observer.warn(&format!("{outage}. Until it answers, clients get a 502"));
    }
    let (name, address) = (upstream.address.name().to_owned(), listener.address);
    let sinks = [plan.out.as_ref().map(|_| Sink::Folder), plan.otlp.as_ref().map(|_| Sink::Otlp)];
    let log = Arc::new(Log::new(&name, sinks.into_iter().flatten(), tailsight_collect::now()));

    let (mut recorder, mut sampler, mut writing) = (None, None, None);
    if let Some(out) = &plan.out {
        let machine = Machine::open(plan.sources.pid, &[&name])?.filter(Machine::has_the_service);
        machine.iter().for_each(|machine| observer.note(&machine.describe()));
        find_metrics(&upstream, machine.as_ref(), &mut plan.sources, &*observer).await?;
        Folder::make_private(out)?;
        recorder = Some(plan.sources.start(out, &observer).await?);
        writing = Some(Folder::create(out, &log)?.keep_writing(log.clone()));
        sampler = machine.map(|machine| machine.sample_into(out));
    }
    let exporting = plan.otlp.map(|(receiver, service)| {
        let service = service.unwrap_or_else(|| upstream.address.authority().to_owned());
        observer.note(&format!("Sending spans to {}, as the service {service}.", receiver.name()));
        tokio::spawn(tailsight_proxy::export(log.clone(), receiver, service))
    });
    let base = match upstream.address.is_grpc() {
        true => address.to_string(),
        false => format!("http://{address}{}", upstream.address.path().trim_end_matches('/')),
    };
    let mut relay = listener.relay(upstream, log.clone())?;
    if !address.ip().is_loopback() {
        observer.warn(&format!("anyone who can reach {address} can now reach {name}, without TLS"));
    }
    observer.note(&format!("Relaying to {name}. Point your client at {base}"));

    let complain = || log.take_complaints().iter().for_each(|it| observer.warn(it));
    let telling = async {
        loop {
            complain();
            observer.progress(&describe(&log.summary()));
            sleep(HEARTBEAT).await;
        }
    };
    let recording = async {
        if let Some(recorder) = &mut recorder {
            recorder.run(|_| {}).await;
        }
        // Its failure is told at the end.
        std::future::pending().await
    };
    let relaying = async {
        let _ = timeout(plan.duration.unwrap_or(Duration::MAX), stops.next()).await;
        let hurry = async {
            sleep(HEARTBEAT).await;
            let waiting = match log.summary().requests.in_flight {
                0 => "open connections".to_owned(),
                requests => counted(requests, "request"),
            };
            let most = duration(plan.drain.as_secs_f64() * 1e3);
            observer.note(&format!("Waiting up to {most} for {waiting}. Ctrl-C ends that."));
            sleep(plan.drain.saturating_sub(HEARTBEAT)).await;
        };
        relay
            .drain(async {
                tokio::select! { () = hurry => {}, () = stops.next() => {} }
            })
            .await;
    };
    tokio::select! { () = relaying => {}, () = telling => {}, () = recording => {} }

    log.close();
    let mut logs = Vec::new();
    let last_writes = async {
        if let Some(writing) = writing {
            logs = writing.await.unwrap_or_default();
        }
        if let Some(exporting) = exporting {
            let _ = exporting.await;
        }
    };
    let _ = timeout(LAST_WRITES_WAIT, last_writes).await;
    complain();
    drop(sampler);
    let summary = log.summary();
    let mut recorded = None;
    if let Some(recorder) = recorder {
        let recorded = recorded.insert(recorder.finish(stops.next()).await);
        recorded.failures.iter().for_each(|failure| observer.warn(&failure.to_string()));
    }
    Ok(Run { summary, folder: plan.out, logs, recorded })
}

/// Asks only the upstream: at its own port, or at the other ports of a Triton on this machine.
async fn find_metrics(
    upstream: &Upstream,
    machine: Option<&Machine>,
    sources: &mut Sources,
    observer: &dyn Observer,
) -> Result<()> {
    let (address, mut peer) = (&upstream.address, upstream.peer());
    let own = (!address.is_grpc()).then(|| address.name_of("/metrics"));
    let others = machine.iter().flat_map(|it| it.ports_of("tritonserver")).map(|port| {
        peer.set_port(port);
        format!("http://{peer}/metrics")
    });
    let pages = Vec::from_iter(own.into_iter().chain(others));
    let has_model_metrics = |text: &[u8]| {
        let text = String::from_utf8_lossy(text);
        let mut names = text.lines().filter_map(|line| line.split(['{', ' ']).next());
        names.any(|name| metric_use(name) == Some(MetricUse::Always))
    };
    for page in sources.credentials.others(Flag::ScrapeHeader, &sources.scrape_headers, &pages)? {
        let found = timeout(PROBE_TIMEOUT, scraper::scrape(&page)).await;
        if found.is_ok_and(|it| it.is_ok_and(|it| has_model_metrics(&it.text))) {
            observer.note(&format!("Scraping {}.", page.name()));
            sources.scrape.push(page.name().to_owned());
            return Ok(());
        }
    }
    if sources.scrape.is_empty() {
        let flag = Flag::Scrape;
        observer.note(&format!("Found no model server's /metrics. If there is one, give {flag}."));
    }
    Ok(())
}

fn describe(run: &ProxyRun) -> String {
    let counts = &run.requests;
    let mut line =
        format!("{}, {} in flight", counted(counts.total, "request"), count(counts.in_flight));
    let dropped = counts.unwritten.max(counts.unexported);
    for (some, what) in
        [(counts.failed, "failed"), (counts.cancelled, "cancelled"), (dropped, "not recorded")]
    {
        if some > 0 {
            line += &format!(", {} {what}", count(some));
        }
    }
    for (times, what) in [(run.latency_ms, ""), (run.ttft_ms, "TTFT ")] {
        line.extend(
            times.map(|it| format!("; {what}p50 {}, p99 {}", duration(it.p50), duration(it.p99))),
        );
    }
    line
}
