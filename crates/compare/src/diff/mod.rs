//! Builds the report of `tailsight diff`: did it get better, or did the waiting move?
//!
//! Each group of each side becomes a [`Run`], two of those a [`Pair`], and a pair gets a verdict.

mod arrivals;
mod change;
mod conditions;
mod estimate;
mod machine;
mod matching;
mod of_metrics;
mod of_requests;
mod pair;
mod repeats;
mod run;
mod verdict;

use rayon::prelude::*;
use tailsight_analysis::groups::Group;
use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_analysis::{Error, Study};
use tailsight_model::Repairs;
use tailsight_report::Flag::MaxMemory;
use tailsight_report::number::{counted, duration, list};
use tailsight_report::{
    Diff, DiffSide, DiffVerdict, GroupDiff, LatencyChange, Quantile, UnmatchedGroup,
};

use self::arrivals::Pairing;
use self::matching::{Named, match_groups};
use self::pair::{Pair, presence};
use self::run::{MEAN, Run};

const MAX_GROUPS_NAMED: usize = 4;

/// The runs before and those after, each with its name. A side has at least one.
pub type Sides<'a> = [Vec<(String, &'a Study)>; 2];

/// One group on both sides.
struct Compared {
    runs: [Run; 2],
    pairing: Option<Pairing>,
    /// Each with the number of its run among all.
    repairs: Vec<(usize, Repairs)>,
}

/// Each array holds before and after. `threshold` is the least change that counts, as a share.
pub fn diff(studies: [&Study; 2], names: [String; 2], threshold: f64) -> Result<Diff, Error> {
    let [before, after] = names;
    diff_runs(&[vec![(before, studies[0])], vec![(after, studies[1])]], threshold)
}

pub fn diff_runs(sides: &Sides, threshold: f64) -> Result<Diff, Error> {
    let all = || sides.iter().flatten();
    let is_of_requests = all().all(|(_, study)| !study.groups().is_empty());
    let (compared, unmatched_groups) =
        if is_of_requests { from_requests(sides)? } else { from_metrics(sides)? };
    let n_tested = compared.iter().filter(|it| it.runs.iter().all(|run| run.n_blocks > 0)).count();
    let mut doubts = Vec::new();
    for (runs, when) in sides.iter().zip(["before", "after"]) {
        for (name, study) in runs {
            let place = if runs.len() > 1 { format!("in {name}") } else { when.to_owned() };
            doubts.extend(study.doubts().iter().map(|it| format!("{it} {place}")));
        }
    }
    let is_tail_sampled = all().any(|(_, study)| study.is_tail_sampled());
    let described = |it: &Compared| {
        describe(
            Pair::new(it.runs.each_ref(), it.pairing.as_ref(), threshold, n_tested),
            &doubts,
            is_tail_sampled,
        )
    };
    let mut groups: Vec<GroupDiff> = compared.iter().map(described).collect();
    doubts.extend(lack_of_requests(&groups, &unmatched_groups));
    groups.sort_by_key(|group| group.verdict);
    let mut repairs = Vec::from_iter(all().map(|_| Repairs::default()));
    compared.iter().flat_map(|it| &it.repairs).for_each(|(nth, own)| repairs[*nth].absorb(own));
    let mut repairs = repairs.iter();
    let mut repeats = sides.each_ref().map(|runs| {
        let side = |((name, study), repairs): (&(String, &Study), &Repairs)| DiffSide {
            name: name.clone(),
            input: study.input(repairs),
        };
        Vec::from_iter(runs.iter().zip(&mut repairs).map(side))
    });
    let [before, after] = repeats.each_mut().map(|runs| runs.remove(0));
    let options = &sides[0][0].1.options;
    Ok(Diff {
        schema: tailsight_report::SCHEMA_VERSION,
        metric: options.metric.name().to_owned(),
        percentile: options.percentile,
        threshold,
        basis: if is_of_requests { "requests" } else { "metrics" }.to_owned(),
        before,
        after,
        allows_for_drift: all().count() > 2,
        repeats,
        groups,
        unmatched_groups,
        doubts,
    })
}

fn from_requests<'a>(sides: &Sides<'a>) -> Result<(Vec<Compared>, Vec<UnmatchedGroup>), Error> {
    let mut numbers = 0..;
    let named = sides.each_ref().map(|runs| {
        let of_run = |(&(_, study), nth): (&(String, &'a Study), usize)| {
            Vec::from_iter(study.groups().iter().map(|group| Named {
                name: group.name.clone(),
                requests: group.requests.len() as u64,
                runs: vec![(nth, (study, group))],
            }))
        };
        runs.iter().zip(&mut numbers).map(of_run).collect()
    });
    let (matched, unmatched) = match_groups(named)?;
    let compare = |sides: &[Vec<(usize, (&Study, &Group))>; 2]| {
        let (numbers, groups): (Vec<usize>, Vec<_>) = sides.iter().flatten().copied().unzip();
        let pairing = Pairing::find(&groups);
        let run = |(nth, &(study, group)): (usize, &(&Study, &Group))| {
            of_requests::run(study, group, pairing.as_ref().map(|it| (it, nth)))
        };
        let (mut before, repairs): (Vec<Run>, Vec<_>) = groups.iter().enumerate().map(run).unzip();
        let after = before.split_off(sides[0].len());
        let repairs = numbers.into_iter().zip(repairs).collect();
        Compared { runs: [before, after].map(repeats::merge), pairing, repairs }
    };
    Ok((matched.par_iter().map(compare).collect(), unmatched))
}

fn from_metrics(sides: &Sides) -> Result<(Vec<Compared>, Vec<UnmatchedGroup>), Error> {
    let named =
        |run: Run| Named { name: run.name.clone(), requests: run.requests, runs: vec![run] };
    let mut runs = [Vec::new(), Vec::new()];
    for (side, own) in sides.iter().zip(&mut runs) {
        for (_, study) in side {
            own.push(Vec::from_iter(of_metrics::runs(study)?.into_iter().map(named)));
        }
    }
    let has_requests = |run: &&(String, &Study)| !run.1.groups().is_empty();
    let empty = sides.iter().flatten().zip(runs.iter().flatten()).filter(|it| it.1.is_empty());
    if let Some(run) = empty.map(|it| it.0).min_by_key(has_requests) {
        let (name, other) = (run.0.clone(), sides.iter().flatten().find(|it| !has_requests(it)));
        return Err(match other.filter(|_| has_requests(&run)) {
            Some(other) => Error::UnlikeInputs { requests: name, metrics: other.0.clone() },
            None => Error::NothingToCompare { name },
        });
    }
    let (matched, unmatched) = match_groups(runs)?;
    let compare = |sides: [Vec<Run>; 2]| Compared {
        runs: sides.map(repeats::merge),
        pairing: None,
        repairs: Vec::new(),
    };
    Ok((matched.into_iter().map(compare).collect(), unmatched))
}

fn lack_of_requests(groups: &[GroupDiff], unmatched: &[UnmatchedGroup]) -> Vec<String> {
    /// A group is missing by chance from a run that should have had fewer of its requests.
    const MIN_EXPECTED: f64 = 5.0;
    let [before, after] =
        [0, 1].map(|side| groups.iter().map(|it| it.requests[side] as f64).sum::<f64>());
    let is_gone = |it: &&UnmatchedGroup| {
        // Requests that only one side saw are no endpoint.
        it.presence == presence([true, false])
            && !it.name.ends_with(" only)")
            && it.requests as f64 * after / before >= MIN_EXPECTED
    };
    let gone = unmatched.iter().filter(is_gone).take(MAX_GROUPS_NAMED);
    let is_short = |it: &GroupDiff| {
        it.verdict == DiffVerdict::Inconclusive
            && it.requests.iter().any(|&count| count < MIN_REQUESTS_FOR_INTERVALS as u64)
    };
    let too_few = groups.iter().all(is_short).then(|| "there are too few requests".to_owned());
    let has_dwindled = |it: &&GroupDiff| {
        let expected = it.requests[0] as f64 * after / before;
        is_short(it) && expected >= 10.0 * (it.requests[1] as f64).max(MIN_EXPECTED)
    };
    let dwindled = groups.iter().filter(has_dwindled).take(MAX_GROUPS_NAMED);
    (gone.map(|it| format!("{} has vanished", it.name)))
        .chain(dwindled.map(|it| format!("{} has nearly vanished", it.name)))
        .chain(too_few)
        .collect()
}

fn describe(pair: Pair, doubts: &[String], is_tail_sampled: bool) -> GroupDiff {
    let judgement = verdict::judge(&pair).unless(doubts, is_tail_sampled);
    let [p50, p95, p99, mean] =
        ["p50", "p95", "p99", MEAN].map(|name| pair.figure(name).map(|change| change.amount()));
    GroupDiff {
        name: pair.runs[1].name.clone(),
        verdict: judgement.verdict,
        summary: judgement.summary,
        attribution: judgement.attribution.map(str::to_owned),
        requests: pair.runs.map(|run| run.requests),
        is_paired: pair.pairing.is_some(),
        more_requests_needed: judgement.more_requests,
        change_ms: LatencyChange { p50, p95, p99, mean },
        figures: pair.figure_changes(),
        stages: pair.stage_changes(),
        moved: judgement.moved,
        caveats: caveats(&pair),
        comparability: pair.conditions.into_report(),
    }
}

fn caveats(pair: &Pair) -> Vec<String> {
    let [before, after] = pair.runs;
    let untested: Vec<String> = (pair.figures.iter())
        .filter(|(_, change)| {
            change.interval().is_none() && before.n_blocks.min(after.n_blocks) > 0
        })
        .map(|(name, _)| (*name).to_owned())
        .collect();
    let warm_up: usize = pair.pairing.iter().flat_map(|it| &it.runs).map(|it| it.warm_up).sum();
    let caveats = [
        (warm_up > 0).then(|| {
            let requests = counted(warm_up as u64, "request");
            format!("Left out as a warm-up: {requests} before the arrivals that all runs have.")
        }),
        (before.name != after.name)
            .then(|| format!("Compared with {}, the only group of the earlier run.", before.name)),
        pair.runs.iter().flat_map(|run| &run.tracing).any(|it| it.is_thinned).then(|| {
            format!("The requests were thinned to a weighted sample, to fit in {MaxMemory}.")
        }),
        pair.stages_only_in(1, "New"),
        pair.stages_only_in(0, "Vanished"),
        (!untested.is_empty()).then(|| format!("Too few requests to test {}.", list(&untested))),
        pair.runs
            .iter()
            .any(|run| run.workload.rate.is_none())
            .then(|| "The rate of requests is unknown, so the load may have differed.".to_owned()),
        (pair.is_of_metrics() && !pair.figures.is_empty()).then(|| {
            let tail = pair.bounds().last().map(|[before, after]| {
                format!(" p{} was {}, and is {}.", before.percentile, range(before), range(after))
            });
            format!(
                "The verdict is on the mean: metrics can hide a change in the tail.{}",
                tail.unwrap_or_default()
            )
        }),
    ];
    caveats.into_iter().flatten().collect()
}

fn range(quantile: &Quantile) -> String {
    match (duration(quantile.low_ms), quantile.high_ms.map(duration)) {
        (low, Some(high)) if low == high => low,
        (low, Some(high)) => format!("between {low} and {high}"),
        (low, None) => format!("over {low}"),
    }
}
