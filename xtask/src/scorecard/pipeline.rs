//! Takes requests through a pipeline service: everything around the model, which has its own file.

use std::ops::Range;

use super::cause::Cause;
use super::dice::Dice;
use super::model;
use super::queue::{Policy, Stalls};
use super::request::{Request, Role, Span, SpanKind};
use super::service::{Fault, Service};

pub const CFS_PERIOD_MS: f64 = 100.0;

pub struct Pipeline<'a> {
    pub service: &'a Service,
    pub stalls: Stalls,
}

pub fn simulate(service: &Service) -> Vec<Request> {
    let pipeline = Pipeline { service, stalls: stalls(service) };
    let arrivals = service.traffic.arrivals(service.seed).into_iter().enumerate();
    let mut requests: Vec<_> = arrivals.map(|(index, at)| pipeline.begin(index, at)).collect();
    if let Some(call_ms) = service.call_ms {
        let connections = service.pool.map(|pool| pool.size);
        let mut call = |request: &mut Request, index| pipeline.call(request, index, call_ms);
        match connections {
            Some(size) => pipeline.through_pool(&mut requests, size, &mut call),
            None => requests.iter_mut().zip(0..).for_each(|(request, index)| call(request, index)),
        }
    }
    let batch_traces = model::serve(&pipeline, &mut requests);
    requests.iter_mut().zip(0..).for_each(|(request, index)| pipeline.end(request, index));
    requests.extend(batch_traces);
    requests
}

pub fn stalls(service: &Service) -> Stalls {
    let mut dice = Dice::new(service.seed, "stalls", 0);
    let mut stalls: Vec<Range<f64>> = Vec::new();
    if let Some(fault) = service.fault(Cause::GlobalPause) {
        for Range { start, .. } in service.episodes(fault.cause) {
            if stalls.last().is_none_or(|last| last.end < start) {
                stalls.push(start..start + dice.around(fault.extra_ms, 0.15));
            }
        }
    }
    if let Some(fault) = service.fault(Cause::CpuThrottle) {
        // Other threads of the container spend its quota early in each period.
        for episode in service.episodes(fault.cause) {
            let period_at = |time: f64| (time / CFS_PERIOD_MS) as usize;
            for period in period_at(episode.start)..period_at(episode.end) {
                let start = period as f64 * CFS_PERIOD_MS;
                let quota_lasts = dice.around(CFS_PERIOD_MS / fault.slowdown, 0.1);
                if quota_lasts < CFS_PERIOD_MS {
                    stalls.push(start + quota_lasts..start + CFS_PERIOD_MS);
                }
            }
        }
    }
    Stalls(stalls)
}

/// The requests that `keep` accepts, in the order in which they are ready, and those times.
pub fn line_up(requests: &[Request], keep: impl Fn(&Request) -> bool) -> (Vec<usize>, Vec<f64>) {
    let mut order: Vec<_> = (0..requests.len()).filter(|&index| keep(&requests[index])).collect();
    order.sort_by(|&a, &b| requests[a].now().total_cmp(&requests[b].now()));
    let ready = order.iter().map(|&index| requests[index].now()).collect();
    (order, ready)
}

impl Pipeline<'_> {
    /// The fault, if it is planted and strikes this request.
    pub fn strike(&self, cause: Cause, index: usize) -> Option<&Fault> {
        self.service.fault(cause).filter(|fault| match fault.episodes.as_slice() {
            [] => Dice::new(self.service.seed + cause as u64, "strike", index).chance(fault.share),
            episodes => episodes.iter().any(|episode| episode.contains(&index)),
        })
    }

    /// The time that a fault adds to this request.
    pub fn delay(&self, cause: Cause, index: usize) -> f64 {
        let vary = |ms| Dice::new(self.service.seed, "delay", index).around(ms, 0.2);
        self.strike(cause, index).map_or(0.0, |fault| vary(fault.extra_ms))
    }

    /// Moves the request on to `end`, inside a span.
    pub fn stage<'r>(&self, request: &'r mut Request, role: Role, end: f64) -> &'r mut Span {
        let span = self.span(role, request.now(), end);
        request.pass(role, end);
        request.add(span)
    }

    fn span(&self, role: Role, start: f64, end: f64) -> Span {
        let (name, stated_kind) = self.service.names.stage(role).expect("a pipeline's role");
        let is_remote = matches!(role, Role::Reads | Role::Lookups | Role::Call);
        let kind = if is_remote { SpanKind::Client } else { SpanKind::Internal };
        let attributes = Vec::from_iter(stated_kind.map(|kind| ("tailsight.stage", kind.into())));
        Span { name, kind, start, end, attributes, ..Span::default() }
    }

    fn compute<'r>(&self, request: &'r mut Request, role: Role, ms: f64) -> &'r mut Span {
        self.stage(request, role, self.stalls.finish(request.now(), ms))
    }

    /// The other side works on during a stall, but its answer is not read.
    fn wait<'r>(&self, request: &'r mut Request, role: Role, ms: f64) -> &'r mut Span {
        self.stage(request, role, self.stalls.resume(request.now() + ms))
    }

    fn gap(&self, request: &mut Request, extra_ms: f64, dice: &mut Dice) {
        let glue_ms = dice.around(0.04, 0.4);
        request.pass(Role::Gap, self.stalls.finish(request.now(), glue_ms + extra_ms));
    }

    fn begin(&self, index: usize, arrival: f64) -> Request {
        let service = self.service;
        let dice = &mut service.timing_dice("begin", index);
        let mut request = self.arrive(index, arrival);
        self.gap(&mut request, 0.0, dice);
        self.compute(&mut request, Role::Parse, dice.around(0.03 * service.model_ms, 0.2));
        self.gap(&mut request, 0.0, dice);
        let length_factor = 0.9 + 0.1 * request.input_tokens / service.median_tokens;
        let prepare_ms = dice.around(service.prepare_ms * length_factor, service.noise);
        let class_ms = self.delay(Cause::SlowInputClass, index);
        self.compute(&mut request, Role::Prepare, prepare_ms + class_ms);
        self.gap(&mut request, self.delay(Cause::Untraced, index), dice);
        if service.has_cache {
            let miss_ms = self.delay(Cause::CacheMiss, index);
            let ms = dice.around(0.04 * service.model_ms, service.noise) + miss_ms;
            self.wait(&mut request, Role::Cache, ms).set("cache.hit", miss_ms == 0.0);
        }
        if let Some(ms) = service.innocent_ms {
            self.compute(&mut request, Role::Innocent, dice.around(ms, service.noise / 2.0));
            self.gap(&mut request, 0.0, dice);
        }
        if service.parallel_reads > 0 {
            self.read_in_parallel(&mut request, index, dice);
        }
        let more_lookups = (self.delay(Cause::SerialCalls, index) / service.lookup_ms).ceil();
        for _ in 0..service.serial_lookups + more_lookups as usize {
            let ms = dice.around(service.lookup_ms, service.noise);
            self.wait(&mut request, Role::Lookups, ms).set("peer.service", "catalog-db");
            self.gap(&mut request, 0.0, dice);
        }
        request
    }

    fn arrive(&self, index: usize, arrival: f64) -> Request {
        let (service, names) = (self.service, &self.service.names);
        let dice = &mut Dice::new(service.seed, "arrive", index);
        let job = self.strike(Cause::HeadOfLine, index);
        let has_own_endpoint = job.is_some_and(|fault| !fault.is_second_form);
        let endpoint = if has_own_endpoint { "POST /reindex" } else { names.endpoint };
        let host = dice.count(0..=service.hosts - 1);
        let mut request = Request::new(endpoint, host, self.stalls.resume(arrival));

        let long = self.strike(Cause::Padding, index).or(self.strike(Cause::LongInput, index));
        let median = service.median_tokens * long.map_or(1.0, |fault| fault.slowdown);
        let tokens = dice.around(median, service.token_spread).ceil();
        request.input_tokens = tokens;
        request.is_struck = long.or(job).is_some();
        request.is_aside = has_own_endpoint;

        // A slow class is told by a label or, in the second form, by a number.
        let slow_class = self.strike(Cause::SlowInputClass, index);
        let (common, is_rare_by_chance) = (dice.pick(&names.classes[..3]), dice.chance(0.03));
        let is_rare = match service.fault(Cause::SlowInputClass) {
            Some(fault) if !fault.is_second_form => slow_class.is_some(),
            _ => is_rare_by_chance,
        };
        let is_heavy = slow_class.is_some_and(|fault| fault.is_second_form);
        let root = request.root();
        root.set(names.input_tokens_key, tokens as u64)
            .set(names.class_key, if is_rare { names.classes[3] } else { common })
            .set("attachment.bytes", dice.around(if is_heavy { 3e6 } else { 4e4 }, 0.4) as u64)
            .set("text.characters", dice.around(4.2 * tokens, 0.15) as u64)
            .set("request.id", format!("{:016x}", dice.bits()))
            .set("user.id", dice.count(1..=400))
            .set("client.version", dice.pick(&["3.1", "3.1", "3.2", "4.0"]))
            .set("experiment.arm", dice.pick(&["a", "b"]));
        if service.fault(Cause::HeadOfLine).is_some() {
            root.set("request.priority", if job.is_some() { "batch" } else { "interactive" });
        }
        request
    }

    fn read_in_parallel(&self, request: &mut Request, index: usize, dice: &mut Dice) {
        let reads = self.service.parallel_reads;
        let any_key = dice.count(0..=reads - 1);
        let slow_key = match self.service.fault(Cause::FanoutStraggler) {
            Some(fault) if fault.is_second_form => any_key,
            _ => self.service.seed as usize % reads,
        };
        let (start, parent) = (request.now(), request.spans.len());
        request.add(Span { name: "get_online_features", start, ..Span::default() });
        let mut last_end = start;
        for key in 0..reads {
            let sent = self.stalls.finish(start, 0.01 * key as f64);
            let late =
                if key == slow_key { self.delay(Cause::FanoutStraggler, index) } else { 0.0 };
            let ms = dice.around(0.15 * self.service.model_ms, 2.0 * self.service.noise) + late;
            let end = self.stalls.resume(sent + ms);
            let read = request.add(Span { parent, ..self.span(Role::Reads, sent, end) });
            read.set("feature.key", format!("f{key:02}")).set("peer.service", "feature-store");
            last_end = last_end.max(end);
        }
        request.spans[parent].end = last_end;
        request.pass(Role::Reads, last_end);
    }

    fn through_pool(
        &self,
        requests: &mut [Request],
        size: usize,
        call: &mut impl FnMut(&mut Request, usize),
    ) {
        let (order, ready) = line_up(requests, |_| true);
        Policy::unbatched(size).serve(&ready, &self.stalls, |places, start| {
            let index = order[places.start];
            let request = &mut requests[index];
            if self.service.pool.is_some_and(|pool| pool.has_span) {
                self.stage(request, Role::Pool, start + 0.005);
            } else {
                request.pass(Role::Gap, start);
            }
            call(request, index);
            request.now()
        });
    }

    fn call(&self, request: &mut Request, index: usize, call_ms: f64) {
        let (service, names) = (self.service, &self.service.names);
        let dice = &mut service.timing_dice("call", index);
        let ms = dice.around(call_ms, service.noise) + self.delay(Cause::SlowDependency, index);
        if let Some(fault) = self.strike(Cause::Retry, index) {
            let failures = if fault.is_second_form { dice.count(2..=3) } else { 1 };
            let timeout = fault.extra_ms / if fault.is_second_form { 3.0 } else { 1.0 };
            for _ in 0..failures {
                let attempt = self.wait(request, Role::Call, dice.around(timeout, 0.01));
                attempt.set("peer.service", names.dependency).set("error.type", "timeout");
                attempt.has_failed = true;
                self.gap(request, 0.05 * timeout, dice);
            }
        }
        let (sent, parent) = (request.now(), request.spans.len());
        self.wait(request, Role::Call, ms).set("peer.service", names.dependency);
        if service.has_server_spans {
            let mut one_way = || dice.around(0.04 * call_ms.min(10.0), 0.2).min(0.4 * ms);
            request.add(Span {
                name: names.handler,
                kind: SpanKind::Server,
                parent,
                start: sent + one_way(),
                end: sent + ms - one_way(),
                remote_service: Some(names.dependency),
                ..Span::default()
            });
        }
    }

    fn end(&self, request: &mut Request, index: usize) {
        let service = self.service;
        let dice = &mut service.timing_dice("end", index);
        self.gap(request, 0.0, dice);
        let published = request.now();
        let ms = dice.around(0.06 * service.model_ms, service.noise);
        self.compute(request, Role::Finish, ms + self.delay(Cause::Unexplained, index));
        self.gap(request, 0.0, dice);
        if service.has_unawaited_work {
            request.add(Span {
                name: "audit_log process",
                kind: SpanKind::Consumer,
                start: published,
                end: published + dice.around(2.0 * service.unloaded_ms(), 1.0),
                remote_service: Some("audit-worker"),
                ..Span::default()
            });
        }
    }
}
