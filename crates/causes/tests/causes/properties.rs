//! What holds for every cause.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tailsight_report::{CauseId, Group};

use crate::planted::service;
use crate::timeline::{Span, Timeline};

fn causes(group: &Group) -> Vec<CauseId> {
    group.findings.iter().map(|it| it.cause).collect()
}

/// These attributes mean what a convention or our own manual says.
fn is_standard(key: &str) -> bool {
    ["gen_ai.", "tailsight.", "gpu.", "cache."].iter().any(|prefix| key.starts_with(prefix))
}

fn scramble(span: &mut Span) {
    let nonsense = |text: &str| {
        format!("zq{}", String::from_iter(text.bytes().map(|it| char::from(b'a' + it % 5))))
    };
    span.name = nonsense(&span.name);
    span.attributes
        .iter_mut()
        .filter(|it| !is_standard(&it.0))
        .for_each(|it| it.0 = nonsense(&it.0));
    span.children.iter_mut().for_each(scramble);
}

/// The others show only in a profile, and the command's tests plant them there.
fn of_traces() -> impl Iterator<Item = &'static CauseId> {
    use CauseId::*;
    let of_profiles = [Communication, Compilation, DeviceSync, HostBound, MemoryCopy, SlowOperator];
    CauseId::ALL.iter().filter(move |it| !of_profiles.contains(it))
}

#[test]
fn meaningless_names_change_no_cause() {
    // It is time outside the model, and only a name says which stage that is.
    for &cause in of_traces().filter(|&&it| it != CauseId::Overhead) {
        let mut timeline = service(cause, 11);
        timeline.requests.iter_mut().for_each(scramble);
        let group = timeline.diagnose();
        let is_kept = group
            .findings
            .first()
            .is_some_and(|it| it.cause == cause || it.also_fits == Some(cause));
        assert!(is_kept, "{cause}: {:#?}", group.findings);
    }
}

#[test]
fn the_order_of_the_causes_changes_nothing() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    for &cause in of_traces() {
        let study = service(cause, 12).study();
        let [one, other] =
            [(); 2].map(|()| tailsight_causes::analyze_in_order(&study, || rng.random()));
        assert_eq!(one, other, "{cause}");
    }
}

#[test]
fn a_planted_cause_is_never_ruled_out() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    for &cause in of_traces() {
        let whole = service(cause, 13);
        let mut sampled = whole.clone();
        // A sample that does not say that it is one.
        sampled.requests.retain(|_| rng.random_bool(0.25));
        let mut renamed = whole.clone();
        renamed.requests.iter_mut().for_each(scramble);
        let short = Timeline {
            requests: whole.requests[..whole.requests.len() / 3].to_vec(),
            ..whole.clone()
        };
        for (flaw, timeline) in
            [("none", whole), ("sampled", sampled), ("renamed", renamed), ("short", short)]
        {
            let group = timeline.diagnose();
            let wrong = group.ruled_out.iter().find(|it| it.cause == cause);
            assert!(wrong.is_none(), "{flaw}: {wrong:?}, with {:?}", causes(&group));
        }
    }
}
