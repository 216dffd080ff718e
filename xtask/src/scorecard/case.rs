//! Draws one case: a service, its faults, its telemetry and the right answer.

use std::path::Path;

use anyhow::{Context, Result};

use super::cause::Cause;
use super::conditions::{Condition, Conditions};
use super::dice::Dice;
use super::judge::{Answer, Place};
use super::llm::{Engine, Snapshot};
use super::request::{Request, Role};
use super::service::Service;
use super::truth::{OWNS_ALONE, OWNS_JOINTLY, Planted, Profile};
use super::{faults, otlp, pipeline, series, vllm};

const MAX_DRAWS: usize = 400;
/// Of the cases that either kind of service can have.
const LLM_SHARE: f64 = 0.2;
/// Faults that leave the rest of the service as it is, so that a second one can be added.
const PAIRABLE: [Cause; 9] = [
    Cause::SlowInputClass,
    Cause::MemoryPressure,
    Cause::Saturation,
    Cause::CacheMiss,
    Cause::FanoutStraggler,
    Cause::SerialCalls,
    Cause::SlowDependency,
    Cause::Retry,
    Cause::Untraced,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Single(Cause),
    TwoFaults,
    Healthy,
}

pub struct Case {
    pub answers: Vec<Answer>,
    pub conditions: Conditions,
    pub slo_ms: Option<f64>,
    pub is_largest_stage_right: bool,
    /// The tail's excess, as a part of the typical latency.
    pub relative_excess: f64,
    run: Run,
}

struct Run {
    requests: Vec<Request>,
    system: System,
}

enum System {
    Pipeline(Box<Service>),
    Llm(Engine, Vec<Snapshot>),
}

impl Kind {
    pub fn name(self) -> String {
        match self {
            Self::Single(cause) => cause.name(),
            Self::TwoFaults => "two_faults".to_owned(),
            Self::Healthy => "healthy".to_owned(),
        }
    }
}

impl Case {
    pub fn draw(kind: Kind, seed: u64) -> Result<Self> {
        let dice = &mut Dice::new(seed, &kind.name(), 0);
        // Settled before the redraws, which would favour the kind of service that passes more often.
        let is_llm = match kind {
            Kind::Single(Cause::KvPreemption) => true,
            Kind::Single(Cause::Saturation | Cause::HeadOfLine | Cause::LongInput)
            | Kind::Healthy => dice.chance(LLM_SHARE),
            _ => false,
        };
        let wanted = &Conditions::draw(&mut Dice::new(seed, &kind.name(), 1));
        let case = (0..MAX_DRAWS).find_map(|_| match kind {
            Kind::Single(cause) if is_llm => with_llm_fault(cause, wanted, dice),
            Kind::Single(cause) => with_faults(&[cause], wanted, dice),
            Kind::TwoFaults => {
                with_faults(&[dice.pick(&PAIRABLE), dice.pick(&PAIRABLE)], wanted, dice)
            }
            Kind::Healthy if is_llm => healthy(Run::of_engine(Engine::draw(dice)), wanted),
            Kind::Healthy => healthy(Run::of_service(draw_service(wanted, dice)), wanted),
        });
        let mut case =
            case.with_context(|| format!("no fit {} case in {MAX_DRAWS} draws", kind.name()))?;
        case.conditions.degrade(&mut case.run.requests, &mut case.answers);
        Ok(case)
    }

    pub fn write(&mut self, folder: &Path) -> Result<()> {
        let requests = &mut self.run.requests;
        match &self.run.system {
            System::Llm(_, snapshots) => vllm::write(folder, requests, snapshots),
            System::Pipeline(service) => {
                otlp::write(folder, service.names.service, requests)?;
                series::write(
                    folder,
                    service,
                    requests.iter().map(Request::now).fold(0.0, f64::max),
                )
            }
        }
    }

    /// The answers and every setting, for whoever debugs a miss.
    pub fn describe(&self) -> String {
        let system: &dyn std::fmt::Debug = match &self.run.system {
            System::Pipeline(service) => service,
            System::Llm(engine, _) => engine,
        };
        let Self { answers, conditions, slo_ms, .. } = self;
        format!("{answers:?}\n{conditions:?}\n--slo, in ms: {slo_ms:?}\n{system:#?}\n")
    }
}

impl Run {
    fn of_service(service: Service) -> Self {
        Self { requests: pipeline::simulate(&service), system: System::Pipeline(service.into()) }
    }

    fn of_engine(engine: Engine) -> Self {
        let (requests, snapshots) = engine.simulate();
        Self { requests, system: System::Llm(engine, snapshots) }
    }

    /// Samples the run now, so that the answer is verified on the requests that are written.
    fn settle(&mut self, wanted: &Conditions, planted: &[Planted]) -> Conditions {
        let service = match &self.system {
            System::Pipeline(service) => Some(&**service),
            System::Llm(..) => None,
        };
        let causes: Vec<_> = planted.iter().map(|fault| fault.cause).collect();
        let conditions = wanted.fair_to(&causes, service);
        conditions.sample(&mut self.requests);
        conditions
    }

    fn places(&self, roles: &[Role]) -> Vec<Place> {
        if roles.len() == Role::all().count() {
            return vec![Place::Anywhere];
        }
        let mut places = Vec::new();
        for &role in roles {
            let name = match &self.system {
                System::Pipeline(service) => service.names.stage(role).map(|(name, _)| name),
                System::Llm(..) => vllm::stage_name(role),
            };
            places.push(name.map_or(Place::Unobserved, Place::Named));
            if let (Role::Call, System::Pipeline(service)) = (role, &self.system) {
                places.extend(
                    service.has_server_spans.then_some(Place::Named(service.names.handler)),
                );
            }
        }
        places
    }
}

fn draw_service(wanted: &Conditions, dice: &mut Dice) -> Service {
    Service { has_heavy_tails: wanted.has(Condition::HeavyTails), ..Service::draw(dice) }
}

fn healthy(mut run: Run, wanted: &Conditions) -> Option<Case> {
    let conditions = run.settle(wanted, &[]);
    let profile = Profile::of(&run.requests);
    let relative_excess = profile.relative_excess();
    profile.is_healthy().then_some(Case {
        answers: Vec::new(),
        conditions,
        slo_ms: None,
        is_largest_stage_right: false,
        relative_excess,
        run,
    })
}

fn with_llm_fault(cause: Cause, wanted: &Conditions, dice: &mut Dice) -> Option<Case> {
    let mut control = Engine::draw(dice);
    let (faulty, planted) = control.plant(cause, dice);
    verified(Run::of_engine(faulty), &control.simulate().0, &[planted], wanted)
}

fn with_faults(causes: &[Cause], wanted: &Conditions, dice: &mut Dice) -> Option<Case> {
    let mut control = draw_service(wanted, dice);
    let extra_ms = control.unloaded_ms() * dice.between(1.2, 7.0);
    let (mut faulty, first) = faults::plant(causes[0], &mut control, extra_ms, dice);
    let mut planted = vec![first];
    if let Some(&cause) = causes.get(1) {
        let (both, second) = faults::plant(cause, &mut faulty, extra_ms, dice);
        let first = &planted[0];
        let is_shared = Role::all().any(|role| first.touches(role) && second.touches(role));
        if is_shared || first.is_typical || second.is_typical {
            return None;
        }
        control = Service { traffic: control.traffic, faults: Vec::new(), ..both.clone() };
        faulty = both;
        planted.push(second);
    }
    verified(Run::of_service(faulty), &pipeline::simulate(&control), &planted, wanted)
}

fn verified(
    mut run: Run,
    control: &[Request],
    planted: &[Planted],
    wanted: &Conditions,
) -> Option<Case> {
    let conditions = run.settle(wanted, planted);
    let (faulty, control) = (Profile::of(&run.requests), Profile::of(control));
    let least_share = if planted.len() == 1 { OWNS_ALONE } else { OWNS_JOINTLY };
    if !planted.iter().all(|fault| fault.owns(least_share, &faulty, &control)) {
        return None;
    }
    let answer = |fault: &Planted| Answer {
        cause: fault.cause,
        places: run.places(&fault.right_stages(&faulty)),
    };
    Some(Case {
        answers: planted.iter().map(answer).collect(),
        conditions,
        slo_ms: planted[0].is_typical.then(|| (1.5 * control.typical_ms()).ceil()),
        is_largest_stage_right: planted[0].right_stages(&faulty).contains(&faulty.largest_stage()),
        relative_excess: faulty.relative_excess(),
        run,
    })
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn every_cause_can_be_planted_and_its_requests_add_up() {
        for &cause in Cause::value_variants() {
            let case = Case::draw(Kind::Single(cause), 1).unwrap();
            assert_eq!(case.answers[0].cause, cause);
            for request in &case.run.requests {
                let spent: Vec<_> = Role::all().map(|role| request.spent(role)).collect();
                assert!(spent.iter().all(|&ms| ms >= 0.0), "{cause:?}: {spent:?}");
                assert!((spent.iter().sum::<f64>() - request.latency()).abs() < 1e-6, "{cause:?}");
                assert!(request.spans.iter().all(|span| span.start <= span.end), "{cause:?}");
            }
        }
    }

    #[test]
    fn a_seed_always_gives_the_same_files() {
        let traces = |seed| {
            let folder = tempfile::tempdir().unwrap();
            Case::draw(Kind::TwoFaults, seed).unwrap().write(folder.path()).unwrap();
            std::fs::read_to_string(folder.path().join("traces.jsonl")).unwrap()
        };
        let first = traces(1);
        assert!(first == traces(1) && first != traces(2));
        let line: serde_json::Value = serde_json::from_str(first.lines().next().unwrap()).unwrap();
        assert!(line["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"].is_string());
    }
}
