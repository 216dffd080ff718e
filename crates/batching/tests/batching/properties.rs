//! Random policies under random traffic, each decision checked against plain lists of jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tailsight_batching::{Batcher, Job, Next, Policy, Refusal};

#[derive(Clone, Debug)]
struct Settings {
    max_batch: u32,
    window: u64,
    token_budget: u64,
    buckets: Vec<u32>,
    priorities: u8,
    guard: Option<u32>,
    max_queue: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Request {
    id: usize,
    arrival: u64,
    rows: u32,
    length: u32,
    priority: u8,
    deadline: Option<u64>,
}

prop_compose! {
    fn settings()(
        max_batch in 1..10u32,
        window in 0..30u64,
        token_budget in prop_oneof![Just(u64::MAX), 50..500u64],
        buckets in vec(1..100u32, 0..3),
        priorities in 1..5u8,
        guard in option::of(1..5u32),
        max_queue in prop_oneof![Just(usize::MAX), 1..30usize],
    ) -> Settings {
        Settings { max_batch, window, token_budget, buckets, priorities, guard, max_queue }
    }
}

fn traffic() -> impl Strategy<Value = Vec<Request>> {
    let rows = prop_oneof![3 => Just(1), 1 => 1..6u32];
    let timeout = option::weighted(0.3, 0..80u64);
    vec((0..6u64, rows, 0..100u32, 0..5u8, timeout), 0..200).prop_map(|drawn| {
        let mut arrival = 0;
        let request =
            |(id, (gap, rows, length, priority, timeout)): (_, (_, _, _, _, Option<u64>))| {
                arrival += gap;
                let deadline = timeout.map(|timeout| arrival + timeout);
                Request { id, arrival, rows, length, priority, deadline }
            };
        drawn.into_iter().enumerate().map(request).collect()
    })
}

fn at(time: u64) -> Duration {
    Duration::from_millis(time)
}

impl Settings {
    fn policy(&self) -> Policy {
        Policy::new(self.max_batch, at(self.window))
            .token_budget(self.token_budget)
            .buckets(self.buckets.clone())
            .priorities(self.priorities)
            .starvation_guard(self.guard)
            .max_queue(self.max_queue)
    }

    fn lane(&self, request: &Request) -> (u8, usize) {
        let bucket = self.buckets.iter().filter(|&&bound| request.length > bound).count();
        (request.priority.min(self.priorities - 1), bucket)
    }

    fn fits(&self, requests: &[Request], extra_rows: u32) -> bool {
        let rows = requests.iter().map(|request| request.rows).sum::<u32>() + extra_rows;
        let longest = requests.iter().map(|request| request.length).max().unwrap_or(0);
        rows <= self.max_batch && u64::from(rows * longest) <= self.token_budget
    }

    fn ready_at(&self, lane: &[Request]) -> u64 {
        let window_end = lane[0].arrival + self.window;
        let is_urgent = lane.iter().any(|request| request.has_expired(window_end));
        if is_urgent || !self.fits(lane, 1) { 0 } else { window_end }
    }
}

impl Request {
    fn job(self) -> Job<Self> {
        let job = Job::new(self).rows(self.rows).length(self.length).priority(self.priority);
        self.deadline.into_iter().fold(job, |job, deadline| job.deadline(at(deadline)))
    }

    fn has_expired(&self, now: u64) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// A batcher, and beside it the list of the jobs that it should be holding.
struct Audit {
    settings: Settings,
    batcher: Batcher<Request>,
    waiting: Vec<Request>,
    passed_over: [u32; 4],
    returned: Vec<usize>,
}

impl Audit {
    fn offer(&mut self, request: Request) {
        let expected = if !self.settings.fits(&[request], 0) {
            Some(Refusal::TooLarge)
        } else if request.has_expired(request.arrival) {
            Some(Refusal::Expired)
        } else {
            (self.waiting.len() == self.settings.max_queue).then_some(Refusal::QueueFull)
        };
        let refused = self.batcher.offer(at(request.arrival), request.job()).err();
        assert_eq!(refused.as_ref().map(|refused| refused.reason), expected);
        match refused {
            Some(refused) => self.returned.push(refused.job.item.id),
            None => self.waiting.push(request),
        }
    }

    fn withdraw(&mut self, id: usize) {
        let mut jobs = Vec::new();
        self.batcher.withdraw(|request| request.id == id, &mut jobs);
        let unwanted: Vec<_> = self.waiting.extract_if(.., |request| request.id == id).collect();
        assert_eq!(jobs.iter().map(|job| job.item).collect::<Vec<_>>(), unwanted);
        self.returned.extend(unwanted.iter().map(|request| request.id));
    }

    fn next(&mut self, now: u64) -> Next {
        let mut jobs = Vec::new();
        let next = self.batcher.next(at(now), &mut jobs);
        let taken: Vec<Request> = jobs.iter().map(|job| job.item).collect();
        let mut lanes = BTreeMap::<_, Vec<Request>>::new();
        for request in &self.waiting {
            lanes.entry(self.settings.lane(request)).or_default().push(*request);
        }
        let n_expired = self.waiting.iter().filter(|request| request.has_expired(now)).count();
        assert_eq!(next == Next::Expired, n_expired > 0);
        match next {
            Next::Expired => {
                assert_eq!(taken.len(), n_expired);
                assert!(taken.iter().all(|request| request.has_expired(now)));
            }
            Next::Batch => {
                lanes.retain(|_, lane| self.settings.ready_at(lane) <= now);
                self.check_batch(&taken, &lanes);
            }
            Next::WaitUntil(time) => {
                let soonest = lanes.values().map(|lane| self.settings.ready_at(lane)).min();
                assert!(time > at(now) && Some(time) == soonest.map(at), "a worker idles");
            }
            Next::Idle => assert!(self.waiting.is_empty()),
            _ => unreachable!(),
        }
        self.waiting.retain(|request| !taken.contains(request));
        self.returned.extend(taken.iter().map(|request| request.id));
        assert_eq!(self.batcher.len(), self.waiting.len());
        next
    }

    fn check_batch(&mut self, batch: &[Request], ready: &BTreeMap<(u8, usize), Vec<Request>>) {
        let key @ (priority, _) = self.settings.lane(&batch[0]);
        let lane = &ready[&key];
        assert!(self.settings.fits(batch, 0), "a limit is exceeded");
        assert!(lane.starts_with(batch), "lanes are mixed, or a job is overtaken");
        let with_one_more = lane.get(..=batch.len());
        assert!(with_one_more.is_none_or(|more| !self.settings.fits(more, 0)), "room is left");

        let is_guarded =
            self.settings.guard.is_some_and(|guard| self.passed_over[priority as usize] >= guard);
        for (&(other, _), lane) in ready {
            assert!(other != priority || lane[0].arrival >= batch[0].arrival, "not the oldest");
            assert!(other >= priority || is_guarded, "not the most urgent");
        }
        for (other, passes) in (0..).zip(&mut self.passed_over) {
            let is_ready = ready.keys().any(|key| key.0 == other);
            *passes = if is_ready && other != priority { *passes + 1 } else { 0 };
            if let Some(guard) = self.settings.guard {
                // Priorities that starve at the same time take turns.
                let turns = u32::from(self.settings.priorities.saturating_sub(2));
                assert!(*passes <= guard + turns, "priority {other} starves");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_job_returns_once_within_the_limits_and_no_lane_starves(
        settings in settings(),
        traffic in traffic(),
        batch_time in 0..25u64,
    ) {
        let batcher = Batcher::new(settings.policy());
        let mut audit =
            Audit { settings, batcher, waiting: vec![], passed_over: [0; 4], returned: vec![] };
        let mut arrivals = traffic.iter().copied().peekable();
        let mut now = 0;
        while now < u64::MAX {
            while let Some(request) = arrivals.next_if(|request| request.arrival <= now) {
                audit.offer(request);
                if request.id % 7 == 6 {
                    audit.withdraw(request.id - 3);
                }
            }
            let next_arrival = arrivals.peek().map_or(u64::MAX, |request| request.arrival);
            now = match audit.next(now) {
                Next::Batch => now + batch_time,
                Next::Expired => now,
                Next::WaitUntil(time) => next_arrival.min(time.as_millis() as u64),
                _ => next_arrival,
            };
        }
        audit.returned.sort_unstable();
        prop_assert_eq!(audit.returned, (0..traffic.len()).collect::<Vec<_>>());
    }
}
