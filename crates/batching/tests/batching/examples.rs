//! Each setting, on a handful of jobs.

use std::time::Duration;

use tailsight_batching::{Batcher, Job, Next, Policy, Refusal};

fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Offers the jobs a millisecond apart, then lists the batches that a free worker would run.
fn batches(policy: Policy, jobs: impl IntoIterator<Item = Job<char>>) -> String {
    let mut batcher = Batcher::new(policy);
    let mut now = ms(0);
    for job in jobs {
        now += ms(1);
        batcher.offer(now, job).unwrap();
    }
    let (mut batch, mut listed) = (Vec::new(), Vec::<String>::new());
    loop {
        match batcher.next(now, &mut batch) {
            Next::Batch => listed.push(batch.iter().map(|job| job.item).collect()),
            Next::Expired => listed.extend(batch.iter().map(|job| format!("!{}", job.item))),
            Next::WaitUntil(time) => {
                now = time;
                listed.push(format!("@{}", now.as_millis()));
            }
            _ => return listed.join(" "),
        }
    }
}

/// Capitals are long.
fn by_length(names: &str) -> impl Iterator<Item = Job<char>> {
    names.chars().map(|name| Job::new(name).length(if name.is_uppercase() { 100 } else { 10 }))
}

/// Capitals are urgent.
fn by_priority(names: &str) -> impl Iterator<Item = Job<char>> {
    names.chars().map(|name| Job::new(name).priority(name.is_lowercase().into()))
}

#[test]
fn a_full_batch_goes_at_once_and_the_rest_wait_for_the_window() {
    assert_eq!(batches(Policy::new(2, ms(20)), by_length("aBcde")), "aB cd @25 e");
}

#[test]
fn a_job_of_several_rows_is_neither_split_nor_overtaken() {
    let jobs = [Job::new('a').rows(2), Job::new('b').rows(3), Job::new('c'), Job::new('d')];
    assert_eq!(batches(Policy::new(4, ms(20)), jobs), "a bc @24 d");
}

#[test]
fn the_token_budget_counts_padding() {
    let policy = Policy::new(8, ms(20)).token_budget(200);
    assert_eq!(batches(policy, by_length("abCdef")), "ab Cd @25 ef");
}

#[test]
fn a_bound_belongs_to_the_bucket_below_it() {
    let jobs = [('a', 32), ('b', 33), ('c', 1), ('d', 129), ('e', 128)];
    let jobs = jobs.map(|(name, length)| Job::new(name).length(length));
    assert_eq!(batches(Policy::new(8, ms(0)).buckets([128, 32, 32]), jobs), "ac be d");
}

#[test]
fn a_full_lane_goes_before_an_older_one_that_is_not_ready() {
    assert_eq!(batches(Policy::new(2, ms(20)).buckets([32]), by_length("Abc")), "bc @21 A");
}

#[test]
fn the_guard_gives_background_work_a_share() {
    let policy = |guard| Policy::new(1, ms(0)).priorities(2).starvation_guard(guard);
    assert_eq!(batches(policy(Some(2)), by_priority("abcDEFGH")), "D E a F G b H c");
    assert_eq!(batches(policy(None), by_priority("abcDEFGH")), "D E F G H a b c");
}

#[test]
fn priorities_are_ignored_until_the_policy_has_some() {
    assert_eq!(batches(Policy::new(2, ms(0)), by_priority("abCD")), "ab CD");
}

#[test]
fn a_job_expires_from_the_middle_of_a_lane() {
    let jobs = [Job::new('a'), Job::new('b').deadline(ms(3)), Job::new('c')];
    assert_eq!(batches(Policy::new(8, ms(20)), jobs), "!b @21 ac");
}

#[test]
fn the_window_gives_way_to_a_deadline() {
    let jobs = |deadline| [Job::new('a'), Job::new('b').deadline(ms(deadline))];
    assert_eq!(batches(Policy::new(8, ms(20)), jobs(21)), "ab");
    assert_eq!(batches(Policy::new(8, ms(20)), jobs(22)), "@21 ab");
}

#[test]
fn extreme_values_do_not_overflow() {
    let mut batcher = Batcher::new(Policy::new(u32::MAX, Duration::MAX).token_budget(u64::MAX));
    batcher.offer(ms(1), Job::new(()).length(u32::MAX).priority(u8::MAX)).unwrap();
    assert_eq!(batcher.next(ms(2), &mut Vec::new()), Next::WaitUntil(Duration::MAX));
    batcher.offer(ms(2), Job::new(()).rows(u32::MAX).length(u32::MAX)).unwrap();
    assert_eq!(batcher.next(ms(2), &mut Vec::new()), Next::Batch);

    let mut batcher = Batcher::new(Policy::new(0, ms(0)).priorities(0).max_queue(0));
    assert_eq!(batcher.offer(ms(0), Job::new(()).rows(2)).unwrap_err().reason, Refusal::TooLarge);
    assert!(batcher.offer(ms(0), Job::new(()).rows(0)).is_ok());
}
