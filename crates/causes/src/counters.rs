//! What the causes are shown where there are metrics alone. Means cannot show a tail, so each
//! finding is of the mean request while its cause lasted.

use std::collections::BTreeMap;

use tailsight_analysis::Study;
use tailsight_analysis::counters::{Step, Sums};
use tailsight_analysis::metrics::Scope;
use tailsight_model::signals::{Signal, Timing};
use tailsight_model::{Nanos, StageKind, TimeClass};
use tailsight_report::{Evidence, Finding, StageTime, Strength, Victims};

use crate::hardware::{Device, Devices, Observation};
use crate::series::places_of;
use crate::verdict::{Cause, Rank};

/// A mean over fewer requests says more about them than about the server.
pub(crate) const MIN_REQUESTS: f64 = 30.0;
pub(crate) const MIN_SLOWDOWN: f64 = 1.2;

pub(crate) struct Counters<'a> {
    pub study: &'a Study,
    scope: &'a Scope<'a>,
    /// Of all replicas, in order.
    pub steps: Vec<&'a Step>,
    /// The model stage with the most time.
    pub work: StageKind,
}

pub(crate) struct Counted {
    pub kind: StageKind,
    pub ms: f64,
    pub evidence: Evidence,
}

pub(crate) fn findings(causes: &[Cause], study: &Study, scope: &Scope) -> Vec<Finding> {
    let mut steps: Vec<&Step> = scope.steps().collect();
    steps.sort_by_key(|step| step.to);
    let counters = Counters { study, scope, steps, work: main_stage(scope) };
    let mut found = Vec::from_iter(
        causes
            .iter()
            .filter_map(|it| Some((it, (it.count)(&counters)?)))
            .filter(|it| it.1.ms > 0.0),
    );
    // A queue behind slower work is that cause's. The wait of a preempted request is no queue time.
    if found.iter().any(|(it, counted)| {
        it.rank < Rank::Waiting && !matches!(counted.evidence, Evidence::PreemptionsAlone { .. })
    }) {
        found.retain(|(it, _)| it.rank < Rank::Waiting);
    }
    found.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms));
    let finding = |(cause, Counted { kind, ms, evidence }): (&Cause, _)| {
        let timer = scope.server().timers.iter().find(|timer| timer.timing == Timing::Stage(kind));
        let stage = timer.map_or(kind.name(), |timer| timer.name).to_owned();
        Finding {
            cause: cause.id,
            also_fits: None,
            scope: tailsight_report::Scope::Mean,
            stages: vec![StageTime { stage: stage.clone(), ms }],
            stage,
            explains_ms: ms,
            strength: match evidence {
                Evidence::NeverHits { .. } => Strength::Hypothesis,
                _ => Strength::Counters,
            },
            victims: Victims::Unknown,
            evidence,
            examples: Vec::new(),
            culprits: Vec::new(),
            lacks_memory: false,
            server: Some(scope.server().name),
            next_step: None,
            trial: None,
            arguments: None,
        }
    };
    found.into_iter().map(finding).collect()
}

fn main_stage(scope: &Scope) -> StageKind {
    if scope.server().remainder_is_work {
        return StageKind::Unobserved;
    }
    let totals = scope.totals();
    let time = |kind: &StageKind| totals.increase(Signal::Sum(Timing::Stage(*kind))).unwrap_or(0.0);
    let kinds = StageKind::ALL.iter().copied().filter(|kind| kind.class() == TimeClass::Model);
    kinds.max_by(|a, b| time(a).total_cmp(&time(b))).unwrap_or(StageKind::Compute)
}

impl Counters<'_> {
    /// `throttling` is one where a device was throttled at that time, and otherwise zero.
    pub(crate) fn slower_while<T: Device>(
        &self,
        devices: Vec<&T>,
        throttling: impl Fn(&T, Nanos) -> f64,
        is_gpu: bool,
    ) -> Option<Counted> {
        if devices.is_empty() {
            return None;
        }
        let (scope, mut seen) = (self.scope, Vec::new());
        for track in &scope.tracks {
            let hosts = places_of(track).into_iter().filter_map(|it| it.split(':').next());
            let names = Vec::from_iter(hosts.map(str::to_owned));
            for step in
                track.steps.iter().filter(|it| (scope.from..scope.to).contains(&it.middle()))
            {
                let sums = Sums::of([step]);
                seen.push(Observation {
                    at: step,
                    names: names.clone(),
                    slowness: sums.each(sums.work_ms),
                });
            }
        }
        seen.sort_by_key(|it| it.at.to);
        let devices =
            Devices::find(devices, &seen, |device, step| throttling(device, step.middle()));
        devices.strength()?;
        let (during, otherwise): (Vec<_>, Vec<_>) = seen.iter().partition(|it| {
            devices.of(&it.names).iter().any(|device| throttling(device, it.at.middle()) > 0.0)
        });
        let [during, otherwise] =
            [during, otherwise].map(|part| Sums::of(part.iter().map(|it| it.at)));
        let [time, usual] = [during, otherwise].map(|sums| sums.each(sums.work_ms));
        let share = during.seconds / (during.seconds + otherwise.seconds);
        let evidence = Evidence::SlowerWhileThrottled { is_gpu, share, time, usual };
        let is_clear = during.requests.min(otherwise.requests) >= MIN_REQUESTS
            && during.slowdown_from(&otherwise) >= MIN_SLOWDOWN;
        is_clear.then_some(Counted { kind: self.work, ms: time - usual, evidence })
    }

    /// `test` is given each replica's name and sums, and the sums of the others.
    pub(crate) fn worst_replica(
        &self,
        test: impl Fn(&str, &Sums, &Sums) -> Option<Counted>,
    ) -> Option<Counted> {
        let (scope, mut replicas) = (self.scope, BTreeMap::<&str, Vec<&Step>>::new());
        for track in &scope.tracks {
            let name = ["pod", "instance", "target"]
                .iter()
                .find_map(|key| track.label(key))
                .unwrap_or_default();
            replicas.entry(name).or_default().extend(
                track.steps.iter().filter(|step| (scope.from..scope.to).contains(&step.middle())),
            );
        }
        // A server that receives KV caches only decodes, and is no peer of one that prefills.
        let decodes =
            |steps: &[&Step]| steps.iter().any(|it| it.timed(Timing::KvTransfer)[1] > 0.0);
        let summed = |(name, steps): (_, Vec<&Step>)| (name, decodes(&steps), Sums::of(steps));
        let replicas = Vec::from_iter(replicas.into_iter().map(summed));
        let against_the_rest = |&(name, decodes, own): &(&str, bool, Sums)| {
            let peers = replicas.iter().filter(|other| other.0 != name && other.1 == decodes);
            let rest = peers.map(|peer| peer.2).fold(Sums::default(), Sums::plus);
            test(name, &own, &rest).filter(|_| own.requests.min(rest.requests) >= MIN_REQUESTS)
        };
        replicas.iter().filter_map(against_the_rest).max_by(|a, b| a.ms.total_cmp(&b.ms))
    }
}
