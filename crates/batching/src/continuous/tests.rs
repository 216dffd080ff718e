use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Refusal;

fn sequence(key: usize, prompt: u32, output: u32) -> Sequence {
    Sequence { key, prompt, cached: 0, output, is_urgent: false }
}

/// A word for each step: `a4` prefills four tokens of the first sequence, `a` decodes it, `_` is
/// padding and `!a` evicts it.
fn steps(limits: Limits, lengths: &[(u32, u32)]) -> String {
    let mut scheduler = Scheduler::new(limits);
    for (key, &(prompt, output)) in lengths.iter().enumerate() {
        scheduler.offer(sequence(key, prompt, output)).unwrap();
    }
    let name = |key: usize| char::from(b'a' + key as u8);
    let mut words = Vec::new();
    while let Some(step) = scheduler.plan() {
        let parts = (step.preempted.iter().map(|&key| format!("!{}", name(key))))
            .chain(step.decoding.iter().map(|work| name(work.key).to_string()))
            .chain(step.padding.iter().map(|_| "_".to_owned()))
            .chain(step.prefilling.iter().map(|work| format!("{}{}", name(work.key), work.tokens)));
        words.push(parts.collect::<String>());
        scheduler.complete(|_| 1);
    }
    words.join(" ")
}

#[test]
fn the_mode_says_when_a_freed_slot_is_filled() {
    let in_mode =
        |mode| steps(Limits { mode, slots: Some(2), ..Limits::NONE }, &[(4, 2), (5, 4), (6, 2)]);
    assert_eq!(in_mode(Mode::Continuous), "a4b5 ab bc6 bc");
    assert_eq!(in_mode(Mode::Static), "a4b5 ab b b c6 c");
    assert_eq!(in_mode(Mode::Padded), "a4b5 ab b_ b_ c6 c");
}

#[test]
fn a_long_prompt_takes_what_the_decoders_leave_of_each_step() {
    let limits = Limits { step_tokens: Some(4), ..Limits::NONE };
    assert_eq!(steps(limits, &[(2, 4), (9, 2)]), "a2b2 ab3 ab3 ab1 b");
}

#[test]
fn the_newest_is_evicted_and_recomputes_what_was_overwritten() {
    let limits = Limits { kv_tokens: Some(12), ..Limits::NONE };
    assert_eq!(steps(limits, &[(4, 4), (4, 4)]), "a4b4 ab !ba a b2 b");
    assert_eq!(steps(limits, &[(4, 8), (4, 4)]), "a4b4 ab !ba a a a a a b6 b");
}

#[test]
fn only_those_who_would_wait_count_against_the_queue() {
    let limits = Limits { slots: Some(2), max_queue: Some(1), kv_tokens: Some(99), ..Limits::NONE };
    let mut scheduler = Scheduler::new(limits);
    assert_eq!(scheduler.offer(sequence(9, 90, 10)), Err(Refusal::TooLarge));
    let offers = [0, 1, 2, 3].map(|key| scheduler.offer(sequence(key, 1, 1)));
    assert_eq!(offers, [Ok(()), Ok(()), Ok(()), Err(Refusal::QueueFull)]);
}

#[test]
fn an_endless_stream_of_urgent_sequences_passes_an_ordinary_one_only_so_often() {
    let limits = Limits { slots: Some(1), max_overtakes: Some(3), ..Limits::NONE };
    let mut scheduler = Scheduler::new(limits);
    scheduler.offer(sequence(0, 1, 1)).unwrap();
    let served: Vec<usize> = (1..=6)
        .map(|key| {
            scheduler.offer(Sequence { is_urgent: true, ..sequence(key, 1, 1) }).unwrap();
            scheduler.plan();
            scheduler.complete(|_| 1).finished[0]
        })
        .collect();
    assert_eq!(served, [1, 2, 3, 0, 4, 5]);
}

prop_compose! {
    fn any_limits()(
        mode in prop::sample::select(&[Mode::Continuous, Mode::Static, Mode::Padded]),
        slots in of(1..6u32),
        kv_tokens in of(20..120u64),
        step_tokens in of(1..40u32),
        max_queue in of(0..8u32),
        max_overtakes in of(0..4u32),
        draft_tokens in 0..4u32,
    ) -> Limits {
        Limits { mode, slots, kv_tokens, step_tokens, max_queue, max_overtakes, draft_tokens }
    }
}

/// Each with the number of steps between the one before and it.
fn any_arrivals() -> impl Strategy<Value = Vec<(u32, Sequence)>> {
    let one = (0..6u32, 1..30u32, 0..30u32, 1..25u32, any::<bool>());
    prop::collection::vec(one, 1..40).prop_map(|all| {
        let numbered = |(key, (pause, prompt, cached, output, is_urgent))| {
            (pause, Sequence { key, prompt, cached, output, is_urgent })
        };
        all.into_iter().enumerate().map(numbered).collect()
    })
}

#[derive(Default)]
struct History {
    steps: Vec<Step>,
    refused: Vec<usize>,
    first_tokens: Vec<usize>,
    finished: Vec<usize>,
    /// For each sequence, the first step that it could have joined.
    offered_at: Vec<usize>,
}

fn run(limits: Limits, arrivals: &[(u32, Sequence)]) -> History {
    let (mut scheduler, mut history) = (Scheduler::new(limits), History::default());
    let step = |scheduler: &mut Scheduler, history: &mut History| {
        history.steps.extend(scheduler.plan().cloned());
        let progress = scheduler.complete(|work| 1 + work.context % work.tokens);
        history.first_tokens.extend(&progress.first_tokens);
        history.finished.extend(&progress.finished);
    };
    for &(pause, sequence) in arrivals {
        (0..pause).for_each(|_| step(&mut scheduler, &mut history));
        history.offered_at.push(history.steps.len());
        history.refused.extend(scheduler.offer(sequence).err().map(|_| sequence.key));
    }
    // The oldest gains a token in every step, so this many are enough for all in turn.
    let enough: u32 = arrivals.iter().map(|(_, one)| one.prompt + 2 * one.output).sum();
    (0..enough).for_each(|_| step(&mut scheduler, &mut history));
    assert!(scheduler.is_empty());
    history
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_is_served_once_or_refused(limits in any_limits(), arrivals in any_arrivals()) {
        let History { refused, first_tokens, finished, .. } = run(limits, &arrivals);
        for served in [first_tokens, finished] {
            let mut keys = [served, refused.clone()].concat();
            keys.sort_unstable();
            prop_assert_eq!(keys, (0..arrivals.len()).collect::<Vec<_>>());
        }
    }

    #[test]
    fn no_step_exceeds_a_limit(limits in any_limits(), arrivals in any_arrivals()) {
        for step in run(limits, &arrivals).steps {
            let rows = || step.decoding.iter().chain(&step.prefilling).chain(&step.padding);
            prop_assert!(rows().count() as u32 <= limits.slots.unwrap_or(u32::MAX));
            let computed: u32 = rows().map(|work| work.tokens).sum();
            prop_assert!((1..=limits.step_tokens.unwrap_or(u32::MAX)).contains(&computed));
            let gained = |work: &Work| work.context + work.tokens.min(work.left);
            let held: u32 = (step.decoding.iter().chain(&step.padding).map(gained))
                .chain(step.prefilling.iter().map(|work| work.context + work.tokens))
                .sum();
            prop_assert!(u64::from(held) <= limits.kv_tokens.unwrap_or(u64::MAX));
        }
    }

    #[test]
    fn nobody_is_passed_more_often_than_allowed(
        limits in any_limits(),
        arrivals in any_arrivals(),
    ) {
        let history = run(limits, &arrivals);
        let mut admitted: Vec<(usize, usize)> = Vec::new();
        for (at, step) in history.steps.iter().enumerate() {
            for work in &step.prefilling {
                if admitted.iter().all(|&(key, _)| key != work.key) {
                    admitted.push((work.key, at));
                }
            }
        }
        let is_urgent = |key: usize| arrivals[key].1.is_urgent;
        for lane in [true, false] {
            let keys = admitted.iter().map(|&(key, _)| key).filter(|&key| is_urgent(key) == lane);
            prop_assert!(keys.is_sorted());
        }
        for run in admitted.split_inclusive(|&(key, _)| !is_urgent(key)) {
            let Some((&(last, _), before)) = run.split_last() else { continue };
            let passed = before.iter().filter(|&&(_, at)| at >= history.offered_at[last]).count();
            prop_assert!(is_urgent(last) || passed as u32 <= limits.max_overtakes.unwrap_or(u32::MAX));
        }
    }
}
