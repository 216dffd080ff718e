//! The queue and the model of a pipeline service, on each of its hosts.

use super::cause::Cause;
use super::pipeline::{Pipeline, line_up};
use super::request::{Request, Role, SpanKind};
use super::service::{BatchMarking, Service};

/// How long a device that sleeps must be idle first: far longer than any gap of steady traffic.
pub fn sleeps_after(service: &Service) -> f64 {
    (15.0 * service.traffic.mean_gap).max(1000.0)
}

/// Returns the batches' own traces, where requests link to them. They go after the requests.
pub fn serve(pipeline: &Pipeline, requests: &mut [Request]) -> Vec<Request> {
    let service = pipeline.service;
    let throttled = service.episodes(Cause::GpuThrottle);
    let (n_requests, mut n_batches) = (requests.len(), 0);
    let mut batch_traces = Vec::new();
    for host in 0..service.hosts {
        let (order, ready) = line_up(requests, |request| request.host == host);
        let (mut busy_until, mut loaded_at) = (0.0_f64, None);
        service.policy.serve(&ready, &pipeline.stalls, |places, start| {
            let members = &order[places.clone()];
            let first = members[0];
            let dice = &mut service.timing_dice("model", first);
            let longest = members.iter().map(|&at| requests[at].input_tokens).fold(0.0, f64::max);
            let mut ms = dice.around(service.batch_ms(members.len(), longest), service.noise);

            let mut version = None;
            if let Some(fault) = service.fault(Cause::SlowInstance) {
                let is_canary = pipeline.strike(fault.cause, first).is_some();
                let is_slow_host = host == service.seed as usize % service.hosts;
                let is_slow = if fault.is_second_form { is_canary } else { is_slow_host };
                version = fault.is_second_form.then_some(if is_canary { "8" } else { "7" });
                ms *= if is_slow { fault.slowdown } else { 1.0 };
            }
            if throttled.iter().any(|episode| episode.contains(&start)) {
                ms *= service.fault(Cause::GpuThrottle).map_or(1.0, |fault| fault.slowdown);
            }
            match service.fault(Cause::ColdStart) {
                Some(fault) if fault.is_second_form => {
                    let load_ms = fault.extra_ms.max(0.02 * ready[ready.len() - 1]);
                    ms += (*loaded_at.get_or_insert(start + load_ms) - start).max(0.0);
                }
                Some(fault) => {
                    let progress = places.start as f64 / ready.len() as f64;
                    ms += fault.extra_ms * (-2.0 * progress / fault.share).exp();
                }
                None => {}
            }
            let is_asleep = start - busy_until > sleeps_after(service);
            let wakeup = service.fault(Cause::IdleWakeup).filter(|_| is_asleep);
            ms += wakeup.map_or(0.0, |fault| dice.around(fault.extra_ms, 0.15));
            let retry_ms = pipeline.delay(Cause::MemoryPressure, first);
            let retries = if retry_ms > 0.0 { dice.count(1..=3) } else { 0 };
            ms += retry_ms + pipeline.delay(Cause::HeadOfLine, first);

            let end = pipeline.stalls.finish(start, ms);
            let marking = (service.policy.max_batch > 1).then_some(service.batch_marking);
            for &index in members {
                let request = &mut requests[index];
                request.is_struck |= wakeup.is_some();
                pipeline.stage(request, Role::Queue, start);
                let span = pipeline.stage(request, Role::Model, end);
                if marking == Some(BatchMarking::Id) {
                    span.set("batch.id", n_batches).set("batch.size", members.len());
                }
                span.link = (marking == Some(BatchMarking::Link)).then_some(n_requests + n_batches);
                if service.reports_alloc_retries {
                    span.set("gpu.memory.alloc_retries", retries);
                }
                if let Some(version) = version {
                    request.root().set("model.version", version);
                }
            }
            if marking == Some(BatchMarking::Link) {
                batch_traces.push(batch_trace(host, start, end, members.len()));
            }
            n_batches += 1;
            busy_until = busy_until.max(end);
            end
        });
    }
    batch_traces
}

fn batch_trace(host: usize, start: f64, end: f64, size: usize) -> Request {
    let mut trace = Request::new("run_batch", host, start);
    trace.pass(Role::Model, end);
    trace.root().set("batch.size", size).kind = SpanKind::Internal;
    trace.is_aside = true;
    trace
}
