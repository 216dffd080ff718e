//! What makes real telemetry harder to read than a simulation's. Each case draws its own mix.

use std::collections::BTreeSet;

use clap::ValueEnum;

use super::cause::Cause;
use super::dice::Dice;
use super::judge::{Answer, Place};
use super::request::{Request, Span, SpanKind};
use super::service::{Fault, Service};

/// Of the cases that draw each condition. About a third then draw none.
const SHARE: f64 = 0.2;
const LOST_SHARE: f64 = 0.01;
/// From this many requests on, a quarter are sampled, and otherwise a half.
const MANY_REQUESTS: usize = 2000;
const MEDIAN_SKEW_MS: f64 = 20.0;
/// Well under the time between samples of a GPU or a container, so that these still line up.
const MOST_SKEW_MS: f64 = 200.0;

/// These show only in what the other requests did meanwhile, and a sample lacks those.
const NEED_EVERY_REQUEST: [Cause; 8] = [
    Cause::Padding,
    Cause::BatchWindow,
    Cause::Saturation,
    Cause::HeadOfLine,
    Cause::PoolWait,
    Cause::MemoryPressure,
    Cause::IdleWakeup,
    Cause::GlobalPause,
];
/// OpenTelemetry's own keys for a call, and those without which a cause is just an input class.
const KEPT_KEYS: [&str; 5] =
    ["peer.service", "error.type", "cache.hit", "gpu.memory.alloc_retries", "model.version"];
const ALIASES: [&str; 20] = [
    "zq", "blk7", "do_it", "fn2", "kx_a", "mu", "op9", "t3b", "vv", "wren", "aux1", "j_k", "hob",
    "p0", "yy4", "tansy", "r_r", "quux", "e11", "nib",
];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Condition {
    LostSpans,
    Sampled,
    ClockSkew,
    HeavyTails,
    MeaninglessNames,
}

#[derive(Clone, Debug)]
pub struct Conditions {
    seed: u64,
    pub drawn: Vec<Condition>,
}

impl Condition {
    pub fn name(self) -> String {
        self.to_possible_value().expect("no condition is hidden").get_name().replace('-', " ")
    }
}

impl Conditions {
    pub fn draw(dice: &mut Dice) -> Self {
        let all = Condition::value_variants().iter().copied();
        Self { seed: dice.bits(), drawn: all.filter(|_| dice.chance(SHARE)).collect() }
    }

    pub fn has(&self, condition: Condition) -> bool {
        self.drawn.contains(&condition)
    }

    /// Leaves out those that would hide a cause, or change nothing. `service` is `None` for the
    /// LLM engine, which is one process with vLLM's names.
    pub fn fair_to(&self, causes: &[Cause], service: Option<&Service>) -> Self {
        // Without names, no stage is the model, and a payload's size is just another length.
        let needs_names = |fault: &Fault| match fault.cause {
            Cause::SlowInputClass => fault.is_second_form,
            cause => cause == Cause::Overhead,
        };
        let is_fair = |condition: &Condition| match (condition, service) {
            (Condition::LostSpans, _) => true,
            (Condition::Sampled, _) => !causes.iter().any(|it| NEED_EVERY_REQUEST.contains(it)),
            (_, None) => false,
            (Condition::HeavyTails, _) => true,
            (Condition::ClockSkew, Some(service)) => {
                service.hosts > 1 || (service.call_ms.is_some() && service.has_server_spans)
            }
            (Condition::MeaninglessNames, Some(service)) => !service.faults.iter().any(needs_names),
        };
        Self { seed: self.seed, drawn: self.drawn.iter().copied().filter(is_fair).collect() }
    }

    /// Samples at the head, and states the threshold in each trace's `tracestate`.
    pub fn sample(&self, requests: &mut [Request]) {
        if !self.has(Condition::Sampled) {
            return;
        }
        let is_large = requests.iter().filter(|it| !it.is_aside).count() >= MANY_REQUESTS;
        let (share, trace_state) = if is_large { (0.25, "ot=th:c") } else { (0.5, "ot=th:8") };
        for (index, request) in requests.iter_mut().enumerate() {
            request.is_unsampled = !Dice::new(self.seed, "sample", index).chance(share);
            request.trace_state = Some(trace_state);
        }
    }

    /// Changes what the spans say, but not what happened.
    pub fn degrade(&self, requests: &mut [Request], answers: &mut [Answer]) {
        let dice = &mut Dice::new(self.seed, "lost", 0);
        for request in requests.iter_mut() {
            for span in &mut request.spans {
                span.is_lost = self.has(Condition::LostSpans) && dice.chance(LOST_SHARE);
                if self.has(Condition::ClockSkew) {
                    let skew = self.skew_ms(span.remote_service, request.host);
                    (span.start, span.end) = (span.start + skew, span.end + skew);
                }
            }
        }
        if self.has(Condition::MeaninglessNames) {
            self.rename(requests.iter_mut().flat_map(|it| &mut it.spans).collect(), answers);
        }
    }

    fn skew_ms(&self, remote_service: Option<&str>, host: usize) -> f64 {
        let (service, host) = remote_service.map_or(("skew", host), |name| (name, 0));
        let dice = &mut Dice::new(self.seed, service, host);
        dice.pick(&[-1.0, 1.0]) * dice.around(MEDIAN_SKEW_MS, 1.5).min(MOST_SKEW_MS)
    }

    /// Server spans keep their names, which come from a framework and not from a programmer.
    fn rename(&self, mut spans: Vec<&mut Span>, answers: &mut [Answer]) {
        let (mut names, mut keys) = (BTreeSet::new(), BTreeSet::new());
        for span in &mut spans {
            span.attributes.retain(|(key, _)| *key != "tailsight.stage");
            names.extend((span.kind != SpanKind::Server).then_some(span.name));
            keys.extend(span.attributes.iter().map(|it| it.0).filter(|it| !KEPT_KEYS.contains(it)));
        }
        assert!(names.len().max(keys.len()) <= ALIASES.len(), "too few aliases");
        let alias = |among: &BTreeSet<&str>, name: &mut &'static str| {
            if let Some(place) = among.iter().position(|it| it == name) {
                *name = ALIASES[(self.seed as u32 as usize + place) % ALIASES.len()];
            }
        };
        for span in spans {
            alias(&names, &mut span.name);
            span.attributes.iter_mut().for_each(|(key, _)| alias(&keys, key));
        }
        for place in answers.iter_mut().flat_map(|answer| &mut answer.places) {
            if let Place::Named(name) = place {
                alias(&names, name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::pipeline::simulate;
    use super::super::request::Role;
    use super::*;

    fn only(condition: Condition) -> Conditions {
        Conditions { seed: 7, drawn: vec![condition] }
    }

    fn service() -> Service {
        let mut service = Service::draw(&mut Dice::new(1, "service", 0));
        (service.traffic.requests, service.hosts) = (4000, 2);
        service
    }

    fn degraded(condition: Condition, answers: &mut [Answer]) -> Vec<Request> {
        let mut requests = simulate(&service());
        only(condition).sample(&mut requests);
        only(condition).degrade(&mut requests, answers);
        requests
    }

    #[test]
    fn a_sample_is_as_large_as_its_weights_say() {
        let requests = degraded(Condition::Sampled, &mut []);
        let kept = requests.iter().filter(|it| !it.is_unsampled).count();
        assert!((kept as f64 / requests.len() as f64 - 0.25).abs() < 0.02);
        assert!(requests.iter().all(|it| it.trace_state == Some("ot=th:c")));
    }

    #[test]
    fn about_one_span_in_a_hundred_is_lost() {
        let requests = degraded(Condition::LostSpans, &mut []);
        let spans = || requests.iter().flat_map(|it| &it.spans);
        let share = spans().filter(|it| it.is_lost).count() as f64 / spans().count() as f64;
        assert!((0.007..0.013).contains(&share), "{share}");
    }

    #[test]
    fn each_host_has_one_clock_of_its_own() {
        let (skewed, exact) = (degraded(Condition::ClockSkew, &mut []), simulate(&service()));
        let offset = |(a, b): (&Request, &Request)| {
            assert!((a.latency() - b.latency()).abs() < 1e-6);
            ((a.now() - b.now()) * 1000.0).round() as i64
        };
        assert_eq!(skewed.iter().zip(&exact).map(offset).collect::<BTreeSet<_>>().len(), 2);
    }

    #[test]
    fn the_answer_follows_its_stage_to_a_meaningless_name() {
        let model = service().names.stage(Role::Model).unwrap().0;
        let mut answers = [Answer { cause: Cause::Padding, places: vec![Place::Named(model)] }];
        let requests = degraded(Condition::MeaninglessNames, &mut answers);
        let place = simulate(&service())[0].spans.iter().position(|it| it.name == model).unwrap();
        let renamed = requests[0].spans[place].name;
        assert!(renamed != model);
        assert!(matches!(answers[0].places[..], [Place::Named(name)] if name == renamed));
        let mut keys = requests[0].spans.iter().flat_map(|it| &it.attributes).map(|it| it.0);
        assert!(keys.all(|key| ALIASES.contains(&key) || KEPT_KEYS.contains(&key)));
    }

    #[test]
    fn a_queue_is_never_sampled() {
        let is_sampled =
            |cause| only(Condition::Sampled).fair_to(&[cause], None).has(Condition::Sampled);
        assert!(is_sampled(Cause::LongInput) && !is_sampled(Cause::Saturation));
    }
}
