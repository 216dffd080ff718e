//! The model of a pool, a lock or a set of workers that only timing shows, and of balancing between
//! replicas. Each job keeps its place for as long as it did, and the rest of a request stays as it was.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::HashMap;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_analysis::Error;
use tailsight_analysis::activity::Station;
use tailsight_analysis::path::{StageId, Tracer, labels};
use tailsight_analysis::stats::median;
use tailsight_model::time::{SECOND, to_ms};
use tailsight_model::{Change, Nanos, StageLabel, What, is_within};
use tailsight_report::number::duration;
use tailsight_report::{QueueSettings, Setting, SettingSource};

use crate::batched::replayed;
use crate::model::{Basis, Draw, Model, Outcome, Remarks, Scenario, Unanswered};

/// How far a machine's speed differs between two runs.
const DRIFT: f64 = 0.06;

pub(super) struct Pool {
    /// The stage in which requests wait, and other names for it.
    names: Vec<String>,
    /// One for each process that has such a pool.
    stations: Vec<Arc<Station>>,
    holds_calls: bool,
    requests: Vec<Replayed>,
    /// The replayed requests come first, and then other endpoints' jobs.
    measured: Outcome,
    labels: Vec<StageLabel>,
    /// From a release to the next job's start.
    hand_over: f64,
}

#[derive(Default)]
struct Replayed {
    arrival: f64,
    turns: Vec<Turn>,
    /// Its time in each stage while it held no place and waited for none.
    outside: Vec<(StageId, f64)>,
}

struct Turn {
    station: usize,
    /// After the request's arrival.
    arrived: f64,
    waited: f64,
    held: f64,
    stages: Vec<(StageId, f64)>,
}

struct Changed<'a> {
    pool: &'a Pool,
    places: usize,
    is_balanced: bool,
    traffic: f64,
    /// By stage, the share of its time that goes.
    savings: Vec<f64>,
}

impl Pool {
    /// `None` if the slow requests waited at no such queue.
    pub(super) fn new(basis: Basis) -> Option<Pool> {
        Pool::of(basis, tailsight_causes::inferred_queue(basis.study, basis.group)?)
    }

    /// For balancing, which needs the queue of every replica.
    pub(super) fn of_replicas(basis: Basis) -> Option<Pool> {
        Pool::of(basis, tailsight_causes::replica_queues(basis.study, basis.group)?)
    }

    fn of(basis: Basis, (stage, stations): (String, Vec<Arc<Station>>)) -> Option<Pool> {
        let Basis { study, group, .. } = basis;
        let (spans, requests) =
            (&study.recording.spans, replayed(study, group, basis.most_requests));
        let origin = spans.start[requests[0].root as usize];
        let mut jobs = HashMap::<_, Vec<_>>::default();
        for (nth, station) in stations.iter().enumerate() {
            station.jobs.iter().for_each(|job| {
                jobs.entry(study.root_of(job.first)).or_default().push((nth, *job))
            });
        }
        let (mut tracer, mut measured, mut replayed) =
            (Tracer::default(), Outcome::default(), Vec::new());
        // The station's clock may be another.
        let mut shift = 0;
        for request in requests {
            tracer.follow(study, request.root);
            let (nodes, arrival) =
                (&tracer.tree.nodes, spans.start[request.root as usize] - origin);
            let mut own = Replayed { arrival: arrival as f64, ..Replayed::default() };
            let during = |from: Nanos, to: Nanos, sign: f64| {
                let parts = tracer.path.iter().map(move |(stage, it)| {
                    (*stage, sign * (it.end.min(to) - it.start.max(from)).max(0) as f64)
                });
                parts.filter(|it| it.1 != 0.0)
            };
            own.outside.extend(during(0, Nanos::MAX, 1.0));
            for (station, job) in jobs.remove(&study.root_of(request.root)).unwrap_or_default() {
                let Some(node) = nodes.iter().find(|it| it.span == job.first) else { continue };
                let [arrived, start, end] = [job.arrived, job.start, job.end]
                    .map(|it| it - spans.start[job.first as usize] + node.whole.0);
                shift = arrival + arrived - job.arrived;
                own.outside.extend(during(arrived, end, -1.0));
                let (waited, held, stages) = (
                    (start - arrived) as f64,
                    (end - start) as f64,
                    during(start, end, 1.0).collect(),
                );
                own.turns.push(Turn { station, arrived: arrived as f64, waited, held, stages });
            }
            own.turns.sort_by(|a, b| a.arrived.total_cmp(&b.arrived));
            measured.latency.push(to_ms(nodes[0].end));
            measured.weight.push(request.weight);
            replayed.push(own);
        }
        let last = replayed.last()?.arrival;
        let mut others = Vec::from_iter(jobs.into_values().flatten());
        others.sort_by_key(|it| it.1.first);
        for (station, job) in
            others.into_iter().filter(|it| (0.0..=last).contains(&((it.1.arrived + shift) as f64)))
        {
            let turn = Turn {
                station,
                arrived: 0.0,
                waited: 0.0,
                held: (job.end - job.start) as f64,
                stages: Vec::new(),
            };
            replayed.push(Replayed {
                arrival: (job.arrived + shift) as f64,
                turns: vec![turn],
                outside: Vec::new(),
            });
        }
        let (first, strings) = (&stations[0], &study.recording.strings);
        let work = strings.get(study.folded_name(first.jobs[0].main)).to_owned();
        Some(Pool {
            names: if first.wait.is_empty() { vec![work, stage] } else { vec![stage, work] },
            holds_calls: first.inferred.is_some_and(|it| it.holds_calls),
            hand_over: hand_over(first),
            labels: labels(&tracer.catalog, strings),
            requests: replayed,
            measured,
            stations,
        })
    }

    /// The other changes need the model of whole requests.
    pub(super) fn answers(changes: &[Change]) -> bool {
        changes.iter().all(|it| {
            matches!(
                it.what,
                What::Instances(_)
                    | What::Balance
                    | What::Traffic(_)
                    | What::Speedup(_)
                    | What::Remove
            )
        })
    }

    fn places(&self) -> usize {
        self.stations[0].workers
    }

    fn mean_hold(&self) -> f64 {
        let holds = Vec::from_iter(self.requests.iter().flat_map(|it| &it.turns).map(|it| it.held));
        holds.iter().sum::<f64>() / holds.len() as f64
    }
}

fn hand_over(station: &Station) -> f64 {
    let mut ends = BinaryHeap::from(vec![Reverse(Nanos::MIN); station.workers]);
    median(station.jobs.iter().filter_map(|job| {
        let Reverse(free) = ends.pop()?;
        ends.push(Reverse(job.end));
        (free > job.arrived).then(|| (job.start - free) as f64)
    }))
}

impl Model for Pool {
    fn today(&self) -> Vec<QueueSettings> {
        let setting = Setting {
            name: "instances".to_owned(),
            value: self.places().to_string(),
            source: SettingSource::Inferred,
        };
        let cost = format!(
            "A request keeps its place for {} on average",
            duration(to_ms(self.mean_hold() as Nanos))
        );
        vec![QueueSettings { name: self.names[0].clone(), settings: vec![setting], cost }]
    }

    fn measured(&self) -> &Outcome {
        &self.measured
    }

    fn rate(&self) -> Option<f64> {
        let count = self.measured.latency.len();
        Some(count as f64 * SECOND as f64 / self.requests[count - 1].arrival)
            .filter(|it| it.is_finite())
    }

    fn scenario(&self, changes: &[Change]) -> Result<Box<dyn Scenario + '_>, Unanswered> {
        let mut changed = Changed {
            pool: self,
            places: self.places(),
            is_balanced: false,
            traffic: 1.0,
            savings: vec![0.0; self.labels.len()],
        };
        for Change { target, what } in changes {
            let left = match (what, target) {
                (What::Instances(_), Some(name)) if !self.names.contains(name) => {
                    return Err(Error::UnknownQueue {
                        name: name.clone(),
                        known: self.names[..1].to_vec(),
                    }
                    .into());
                }
                (&What::Instances(places), _) => {
                    changed.places = places as usize;
                    continue;
                }
                (What::Balance, _) => {
                    changed.is_balanced = true;
                    continue;
                }
                (&What::Traffic(factor), _) => {
                    changed.traffic = factor;
                    continue;
                }
                (What::Speedup(factor), _) => 1.0 / factor,
                _ => 0.0,
            };
            for outer in crate::stages::named(&self.labels, target.as_deref().unwrap_or_default())?
            {
                let inside = self
                    .labels
                    .iter()
                    .zip(&mut changed.savings)
                    .filter(|it| is_within(&it.0.id, &self.labels[outer.index()].id));
                inside.for_each(|(_, saving)| *saving = 1.0 - left);
            }
        }
        Ok(Box::new(changed))
    }

    fn candidates(&self) -> Vec<Change> {
        let places = self.places() as u32;
        [places + places.div_ceil(2), 2 * places].map(|it| Change::new(What::Instances(it))).into()
    }

    fn caveats(&self) -> Vec<String> {
        Vec::from_iter(self.stations[0].inferred.map(|_| format!(
            "No span is known to be a queue. That of {} was inferred from when requests went on.",
            self.names[0]
        )))
    }
}

impl Scenario for Changed<'_> {
    fn run(&self, draw: Draw) -> Outcome {
        let (pool, mut rng) = (self.pool, Xoshiro256PlusPlus::seed_from_u64(draw.seed));
        // More at once may slow each other: on shared cores by as much as they are more.
        let crowding = (self.places as f64 / pool.places() as f64)
            .max(1.0)
            .powf(if pool.holds_calls { 0.5 } else { 1.0 });
        let slowness = if draw.is_central {
            1.0
        } else {
            rng.random_range(1.0 - DRIFT..1.0 + DRIFT) * crowding.powf(rng.random::<f64>().powi(2))
        };
        let saved = |stages: &[(StageId, f64)]| {
            stages.iter().map(|&(stage, time)| self.savings[stage.index()] * time).sum::<f64>()
        };
        let mut free =
            vec![BinaryHeap::from(vec![Reverse(Nanos::MIN); self.places]); pool.stations.len()];
        let mut delays = vec![0.0; pool.requests.len()];
        let due = |request: usize, turn: usize, delay: f64| {
            let own = &pool.requests[request];
            Some(Reverse((
                (own.arrival / self.traffic + own.turns.get(turn)?.arrived + delay) as Nanos,
                request,
                turn,
            )))
        };
        let mut pending =
            BinaryHeap::from_iter((0..pool.requests.len()).filter_map(|it| due(it, 0, 0.0)));
        while let Some(Reverse((arrived, request, nth))) = pending.pop() {
            let turn = &pool.requests[request].turns[nth];
            let soonest =
                self.is_balanced.then(|| (0..free.len()).max_by_key(|&it| free[it].peek()));
            let station = soonest.flatten().unwrap_or(turn.station);
            let start = free[station].pop().map_or(arrived, |Reverse(free)| free.max(arrived));
            let held = (turn.held - saved(&turn.stages)) * slowness;
            free[station].push(Reverse(start + (held + pool.hand_over).max(0.0) as Nanos));
            delays[request] += (start - arrived) as f64 - turn.waited + held - turn.held;
            pending.extend(due(request, nth + 1, delays[request]));
        }
        let changes =
            pool.requests.iter().zip(delays).map(|(it, delay)| (delay - saved(&it.outside)) / 1e6);
        let latency = pool
            .measured
            .latency
            .iter()
            .zip(changes)
            .map(|(latency, change)| (latency + change).max(0.0));
        Outcome { latency: latency.collect(), ..pool.measured.clone() }
    }

    fn remarks(&self) -> Remarks {
        let pool = self.pool;
        let turns = pool.requests.iter().flat_map(|it| &it.turns);
        let held = turns.map(|it| {
            it.held + pool.hand_over
                - it.stages.iter().map(|it| self.savings[it.0.index()] * it.1).sum::<f64>()
        });
        let limit = (self.places * pool.stations.len() * pool.measured.latency.len()) as f64
            * SECOND as f64
            / held.sum::<f64>();
        let assumption = match pool.holds_calls {
            true => "What lies behind the pool takes the further calls without slowing.",
            false => {
                "The further workers get cores of their own. On shared cores, or in one interpreter, they gain less or nothing."
            }
        };
        Remarks {
            throughput_limit: Some(limit).filter(|it| it.is_finite()),
            is_overloaded: pool.rate().is_some_and(|rate| rate * self.traffic > limit),
            assumptions: [
                (self.places > pool.places()).then_some(assumption),
                self.is_balanced.then_some(
                    "The replicas are alike, and each request goes to the one that is free first.",
                ),
            ]
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .collect(),
            ..Remarks::default()
        }
    }
}
