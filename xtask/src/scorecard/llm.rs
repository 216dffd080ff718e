//! An LLM engine that batches continuously, step by step, as vLLM does.

use std::collections::VecDeque;

use super::cause::Cause;
use super::dice::Dice;
use super::request::{Request, Role};
use super::traffic::Traffic;
use super::truth::Planted;

const STEP_GROWTH_PER_SEQUENCE: f64 = 0.01;
const PREFILL_TOKENS_PER_STEP_TIME: f64 = 400.0;

#[derive(Clone, Debug)]
pub struct Engine {
    seed: u64,
    traffic: Traffic,
    step_ms: f64,
    max_sequences: usize,
    kv_tokens: usize,
    prompt_tokens: f64,
    output_tokens: f64,
    /// The part of the requests that are long, and by what factors in prompt and output.
    long: (f64, f64, f64),
}

/// The engine's state after a step.
#[derive(Clone, Copy, Default)]
pub struct Snapshot {
    pub time: f64,
    pub running: usize,
    pub waiting: usize,
    pub kv_usage: f64,
    pub preemptions: usize,
}

struct Sequence {
    index: usize,
    /// Its prompt and what it has generated: what it holds in the KV cache.
    tokens: usize,
    prompt_tokens: usize,
    final_tokens: usize,
}

impl Engine {
    /// A lightly loaded engine without a fault.
    pub fn draw(dice: &mut Dice) -> Self {
        let (step_ms, output_tokens) = (dice.between(8.0, 30.0), dice.between(30.0, 80.0));
        let mean_gap = step_ms * output_tokens / dice.between(1.5, 4.0);
        Self {
            seed: dice.bits(),
            traffic: Traffic::steady(dice.count(500..=1200), mean_gap),
            step_ms,
            max_sequences: dice.pick(&[16, 24, 32]),
            kv_tokens: 60_000,
            prompt_tokens: dice.between(30.0, 200.0),
            output_tokens,
            long: (0.0, 1.0, 1.0),
        }
    }

    /// Returns the engine with the fault. `self` stays free of it, as the control.
    pub fn plant(&mut self, cause: Cause, dice: &mut Dice) -> (Self, Planted) {
        if cause == Cause::KvPreemption {
            // Short prompts let in more sequences than the cache can hold once they have grown.
            self.prompt_tokens = self.output_tokens * dice.between(0.1, 0.4);
            self.max_sequences = 64;
        }
        let mut faulty = self.clone();
        let request_ms = self.step_ms * self.output_tokens;
        let planted = match cause {
            Cause::KvPreemption => {
                let room = dice.between(7.0, 10.0);
                faulty.kv_tokens = (room * (self.prompt_tokens + self.output_tokens)) as usize;
                let burst = (room * dice.between(2.5, 4.0)) as usize;
                faulty.traffic.add_spells(dice.count(2..=5), burst, request_ms / 80.0, dice);
                let planted = Planted::new(cause, Role::Decode).spilling_into(&[Role::Queue]);
                planted.with_tail_struck(0.7..=1.0)
            }
            Cause::Saturation => {
                let gap = request_ms / self.max_sequences as f64 / dice.between(2.0, 4.0);
                let burst = self.max_sequences * dice.count(4..=6);
                faulty.traffic.add_spells(dice.count(1..=2), burst, gap, dice);
                Planted::new(cause, Role::Queue)
            }
            Cause::HeadOfLine => {
                let steps = self.output_tokens * dice.between(1.0, 2.5);
                let factor = steps * PREFILL_TOKENS_PER_STEP_TIME / self.prompt_tokens;
                faulty.long = (dice.between(0.003, 0.008), factor, 1.0);
                faulty.kv_tokens = 1_000_000;
                let stalled = &[Role::BeforeQueue, Role::Queue, Role::Prefill];
                Planted::new(cause, Role::Decode).spilling_into(stalled).with_tail_struck(0.0..=0.3)
            }
            Cause::LongInput => {
                faulty.long = (dice.between(0.015, 0.04), 1.0, dice.between(3.0, 10.0));
                Planted::new(cause, Role::Decode).with_tail_struck(0.9..=1.0)
            }
            _ => unreachable!("{cause:?} is planted in pipelines only"),
        };
        (faulty, planted)
    }

    pub fn simulate(&self) -> (Vec<Request>, Vec<Snapshot>) {
        let arrivals = self.traffic.arrivals(self.seed).into_iter().enumerate();
        let (mut requests, mut coming): (Vec<_>, VecDeque<_>) =
            arrivals.map(|(index, at)| self.arrive(index, at)).unzip();
        let dice = &mut Dice::new(self.seed, "steps", 0);
        let (mut waiting, mut running) = (VecDeque::<Sequence>::new(), Vec::<Sequence>::new());
        let (mut now, mut preemptions, mut snapshots) = (0.0_f64, 0, Vec::new());
        let held = |running: &[Sequence]| running.iter().map(|one| one.tokens + 1).sum::<usize>();
        loop {
            if running.is_empty() && waiting.is_empty() {
                let Some(next) = coming.front() else { return (requests, snapshots) };
                now = now.max(requests[next.index].now());
            }
            // Requests are taken in between steps only, and their queue time starts there.
            while coming.front().is_some_and(|next| requests[next.index].now() <= now) {
                waiting.extend(coming.pop_front());
                requests[waiting[waiting.len() - 1].index].pass(Role::BeforeQueue, now);
            }
            while held(&running) > self.kv_tokens {
                let newest = running.pop().expect("something holds the cache");
                requests[newest.index].is_struck = true;
                waiting.push_front(newest);
                preemptions += 1;
            }
            let mut prefilled = 0;
            while running.len() < self.max_sequences
                && waiting.front().is_some_and(|next| held(&running) + next.tokens < self.kv_tokens)
            {
                let next = waiting.pop_front().expect("just seen");
                if next.tokens == next.prompt_tokens {
                    requests[next.index].pass(Role::Queue, now);
                }
                prefilled += next.tokens;
                running.push(next);
            }
            let mut snapshot = Snapshot {
                time: now,
                running: running.len(),
                waiting: waiting.len(),
                kv_usage: held(&running) as f64 / self.kv_tokens as f64,
                preemptions,
            };
            snapshots.push(snapshot);

            let growth = STEP_GROWTH_PER_SEQUENCE * running.len() as f64
                + prefilled as f64 / PREFILL_TOKENS_PER_STEP_TIME;
            now += self.step_ms * (1.0 + growth) * dice.between(0.92, 1.08);
            running.retain_mut(|sequence| {
                let is_first = sequence.tokens == sequence.prompt_tokens;
                let role = if is_first { Role::Prefill } else { Role::Decode };
                requests[sequence.index].pass(role, now);
                sequence.tokens += 1;
                sequence.tokens < sequence.final_tokens
            });
            if running.is_empty() {
                (snapshot.time, snapshot.running, snapshot.kv_usage) = (now, 0, 0.0);
                snapshots.push(snapshot);
            }
        }
    }

    fn arrive(&self, index: usize, time: f64) -> (Request, Sequence) {
        let dice = &mut Dice::new(self.seed, "arrive", index);
        let mut request = Request::new("llm_request", 0, time);
        request.is_struck = dice.chance(self.long.0);
        let (_, in_prompt, in_output) = if request.is_struck { self.long } else { (0.0, 1.0, 1.0) };
        let tokens = dice.around(self.prompt_tokens * in_prompt, 0.25).ceil() as usize;
        let output = dice.around(self.output_tokens * in_output, 0.06).ceil() as usize;
        request.pass(Role::BeforeQueue, time + dice.around(2.0, 0.2));
        request
            .root()
            .set("gen_ai.request.id", format!("chatcmpl-{:016x}", dice.bits()))
            .set("gen_ai.request.temperature", dice.pick(&[0.2, 0.7, 1.0]))
            .set("gen_ai.usage.prompt_tokens", tokens)
            .set("gen_ai.usage.completion_tokens", output);
        (request, Sequence { index, tokens, prompt_tokens: tokens, final_tokens: tokens + output })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_in_the_engine_follow_littles_law() {
        let (requests, snapshots) = Engine::draw(&mut Dice::new(1, "engine", 0)).simulate();
        let occupancy = |pair: &[Snapshot]| pair[0].running as f64 * (pair[1].time - pair[0].time);
        let in_engine: f64 = snapshots.windows(2).map(occupancy).sum();
        let served = requests.iter().map(|one| one.spent(Role::Prefill) + one.spent(Role::Decode));
        assert!((in_engine / served.sum::<f64>() - 1.0).abs() < 1e-6);
    }

    #[test]
    fn only_a_full_cache_preempts() {
        let dice = &mut Dice::new(1, "engine", 0);
        let mut roomy = Engine::draw(dice);
        let tight = roomy.plant(Cause::KvPreemption, dice).0.simulate().1;
        assert!(tight.last().unwrap().preemptions > 0);
        assert!(tight.iter().all(|snapshot| snapshot.kv_usage <= 1.0));
        assert_eq!(roomy.simulate().1.last().unwrap().preemptions, 0);
    }
}
