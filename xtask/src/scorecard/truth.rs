//! Decides from the simulation alone whether a fault owns the tail, and where its time shows.

use std::ops::RangeInclusive;

use super::cause::Cause;
use super::request::{Request, Role};

/// The part of the tail's excess that a single fault's stages must hold.
pub const OWNS_ALONE: f64 = 0.75;
/// The same for each of two faults.
pub const OWNS_JOINTLY: f64 = 0.3;
/// A stage that a fault spills into is a right answer if it holds this much of the excess.
const SHOWS: f64 = 0.1;
/// How many times the control's excess a fault's must be.
const OVER_CONTROL: f64 = 3.0;
/// The least excess of a faulty case, and the greatest of a healthy one, as parts of the typical latency.
const FAULTY_EXCESS: f64 = 0.75;
const HEALTHY_EXCESS: f64 = 0.5;

#[derive(Clone, Debug)]
pub struct Planted {
    pub cause: Cause,
    pub stage: Role,
    pub is_typical: bool,
    spill: &'static [Role],
    /// The part of the tail that the fault must have struck itself. It tells apart causes that
    /// share a mechanism: a long input is `long_input` for itself, and `padding` for its batch-mates.
    tail_struck: RangeInclusive<f64>,
}

/// The sampled requests of the main endpoint, by latency.
pub struct Profile<'a>(Vec<&'a Request>);

impl Planted {
    pub fn new(cause: Cause, stage: Role) -> Self {
        Self { cause, stage, is_typical: false, spill: &[], tail_struck: 0.0..=1.0 }
    }

    pub fn spilling_into(self, spill: &'static [Role]) -> Self {
        Self { spill, ..self }
    }

    pub fn with_tail_struck(self, tail_struck: RangeInclusive<f64>) -> Self {
        Self { tail_struck, ..self }
    }

    pub fn typical_if(self, is_typical: bool) -> Self {
        Self { is_typical, ..self }
    }

    pub fn touches(&self, role: Role) -> bool {
        role == self.stage || self.spill.contains(&role)
    }

    pub fn owns(&self, least_share: f64, faulty: &Profile, control: &Profile) -> bool {
        if self.is_typical {
            let own = mean(faulty.typical(), |request| request.spent(self.stage));
            return own > 0.6 * faulty.typical_ms()
                && faulty.typical_ms() > 2.0 * control.typical_ms()
                && faulty.excess_ms() < 0.5 * own;
        }
        let touched = Role::all().filter(|&role| self.touches(role));
        let struck = mean(faulty.tail(), |request| f64::from(request.is_struck));
        touched.map(|role| faulty.share(role)).sum::<f64>() >= least_share
            && faulty.excess_ms() >= OVER_CONTROL * control.excess_ms()
            && faulty.relative_excess() >= FAULTY_EXCESS
            && self.tail_struck.contains(&struck)
    }

    pub fn right_stages(&self, faulty: &Profile) -> Vec<Role> {
        let is_right = |&role: &Role| {
            self.cause == Cause::GlobalPause
                || role == self.stage
                || (self.touches(role) && faulty.share(role) >= SHOWS)
        };
        Role::all().filter(is_right).collect()
    }
}

impl<'a> Profile<'a> {
    pub fn of(requests: &'a [Request]) -> Self {
        let counts = |request: &&Request| !request.is_aside && !request.is_unsampled;
        let mut sorted: Vec<_> = requests.iter().filter(counts).collect();
        sorted.sort_by_cached_key(|request| (request.latency() * 1e6) as u64);
        Self(sorted)
    }

    pub fn typical_ms(&self) -> f64 {
        mean(self.typical(), Request::latency)
    }

    pub fn relative_excess(&self) -> f64 {
        self.excess_ms() / self.typical_ms()
    }

    pub fn is_healthy(&self) -> bool {
        self.relative_excess() <= HEALTHY_EXCESS
    }

    /// The naive answer: the stage with the largest mean time.
    pub fn largest_stage(&self) -> Role {
        let means = Role::all().map(|role| (role, mean(&self.0, |request| request.spent(role))));
        means.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there are roles").0
    }

    fn excess_ms(&self) -> f64 {
        mean(self.tail(), Request::latency) - self.typical_ms()
    }

    fn share(&self, role: Role) -> f64 {
        let spent = |request: &Request| request.spent(role);
        (mean(self.tail(), spent) - mean(self.typical(), spent)) / self.excess_ms()
    }

    fn tail(&self) -> &[&'a Request] {
        &self.0[self.0.len() - (self.0.len() / 100).max(10)..]
    }

    fn typical(&self) -> &[&'a Request] {
        &self.0[self.0.len() * 2 / 5..self.0.len() * 3 / 5]
    }
}

fn mean(requests: &[&Request], value: impl Fn(&Request) -> f64) -> f64 {
    requests.iter().map(|request| value(request)).sum::<f64>() / requests.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1,000 requests with 10 ms in the model, of which 20 also queue.
    fn run(queue_ms: f64) -> Vec<Request> {
        let request = |index| {
            let mut request = Request::new("POST", 0, 0.0);
            request.pass(Role::Model, 10.0);
            request.pass(Role::Queue, 10.0 + if index < 20 { queue_ms } else { 0.0 });
            request
        };
        (0..1000).map(request).collect()
    }

    #[test]
    fn a_fault_owns_only_a_large_new_tail_in_its_own_stage() {
        let owns = |stage, faulty_ms, control_ms| {
            let (faulty, control) = (run(faulty_ms), run(control_ms));
            let planted = Planted::new(Cause::Saturation, stage);
            planted.owns(OWNS_ALONE, &Profile::of(&faulty), &Profile::of(&control))
        };
        assert!(owns(Role::Queue, 50.0, 1.0));
        assert!(!owns(Role::Model, 50.0, 1.0));
        assert!(!owns(Role::Queue, 5.0, 1.0));
        assert!(!owns(Role::Queue, 50.0, 30.0));
    }

    #[test]
    fn the_largest_stage_need_not_hold_the_tail() {
        let requests = run(50.0);
        let profile = Profile::of(&requests);
        assert_eq!(profile.largest_stage(), Role::Model);
        let planted = Planted::new(Cause::Padding, Role::Model);
        let planted = planted.spilling_into(&[Role::Queue, Role::Call]);
        assert_eq!(planted.right_stages(&profile), [Role::Queue, Role::Model]);
    }
}
