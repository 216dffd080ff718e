//! Builds the report of `tailsight diff`: did it get better, or did the waiting move?
//!
//! Each group of each input becomes a [`Run`], two runs a [`Pair`], and a pair gets a verdict.

mod conditions;
mod estimate;
mod of_metrics;
mod of_requests;
mod pair;
mod run;
mod verdict;

use foldhash::HashMap;
use rayon::prelude::*;
use tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS;
use tailsight_analysis::{Error, Study};
use tailsight_model::Repairs;
use tailsight_report::Flag::MaxMemory;
use tailsight_report::number::{duration, list};
use tailsight_report::{
    Diff, DiffSide, DiffVerdict, GroupDiff, LatencyChange, Quantile, UnmatchedGroup,
};

use self::pair::{Pair, presence};
use self::run::{MEAN, Run};

const MAX_GROUPS_NAMED: usize = 4;

/// Each array holds before and after. `threshold` is the least change that counts, as a share.
pub fn diff(studies: [&Study; 2], names: [String; 2], threshold: f64) -> Result<Diff, Error> {
    let has_requests = studies.map(|study| !study.groups().is_empty());
    let is_of_requests = has_requests == [true; 2];
    let mut repairs = [Repairs::default(), Repairs::default()];
    let mut runs = [Vec::new(), Vec::new()];
    for side in 0..2 {
        runs[side] = match is_of_requests {
            true => runs_of_requests(studies[side], &mut repairs[side]),
            false => of_metrics::runs(studies[side])?,
        };
    }
    let is_empty = |side: &usize| runs[*side].is_empty();
    if let Some(side) = (0..2).filter(is_empty).min_by_key(|&side| has_requests[side]) {
        let [name, other] = [side, 1 - side].map(|side| names[side].clone());
        return Err(match has_requests[side] {
            true => Error::UnlikeInputs { requests: name, metrics: other },
            false => Error::NothingToCompare { name },
        });
    }
    let (pairs, unmatched_groups) = match_groups(&runs)?;
    let n_tested = pairs.iter().filter(|runs| runs.iter().all(|run| run.n_blocks > 0)).count();
    let of_side = |(study, when): (&Study, &str)| {
        Vec::from_iter(study.doubts().iter().map(|it| format!("{it} {when}")))
    };
    let mut doubts = Vec::from_iter(studies.into_iter().zip(["before", "after"]).flat_map(of_side));
    let is_tail_sampled = studies.iter().any(|study| study.is_tail_sampled());
    let described = |runs| describe(Pair::new(runs, threshold, n_tested), &doubts, is_tail_sampled);
    let mut groups: Vec<GroupDiff> = pairs.into_iter().map(described).collect();
    doubts.extend(lack_of_requests(&groups, &unmatched_groups));
    groups.sort_by_key(|group| group.verdict);
    let side = |side: usize| DiffSide {
        name: names[side].clone(),
        input: studies[side].input(&repairs[side]),
    };
    Ok(Diff {
        schema: tailsight_report::SCHEMA_VERSION,
        metric: studies[0].options.metric.name().to_owned(),
        percentile: studies[0].options.percentile,
        threshold,
        basis: if is_of_requests { "requests" } else { "metrics" }.to_owned(),
        before: side(0),
        after: side(1),
        groups,
        unmatched_groups,
        doubts,
    })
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

fn runs_of_requests(study: &Study, repairs: &mut Repairs) -> Vec<Run> {
    let runs: Vec<_> = study.groups().par_iter().map(|it| of_requests::run(study, it)).collect();
    runs.iter().for_each(|(_, of_group)| repairs.absorb(of_group));
    runs.into_iter().map(|(run, _)| run).collect()
}

fn match_groups(runs: &[Vec<Run>; 2]) -> Result<(Vec<[&Run; 2]>, Vec<UnmatchedGroup>), Error> {
    // One model against another, or logs that are named after their files.
    if let ([before], [after]) = (&runs[0][..], &runs[1][..]) {
        return Ok((vec![[before, after]], Vec::new()));
    }
    // Reversed, so that of two namesakes the larger stays.
    let by_name =
        runs.each_ref().map(|runs| HashMap::from_iter(runs.iter().rev().map(|it| (&it.name, it))));
    let pairs: Vec<[&Run; 2]> =
        runs[1].iter().filter_map(|after| Some([*by_name[0].get(&after.name)?, after])).collect();
    if pairs.is_empty() {
        let [before, after] = runs.each_ref().map(|runs| {
            list(&Vec::from_iter(runs.iter().take(MAX_GROUPS_NAMED).map(|run| run.name.clone())))
        });
        return Err(Error::NoCommonGroup { before, after });
    }
    let alone = |run: &Run| {
        let is_in = by_name.each_ref().map(|names| names.contains_key(&run.name));
        let (name, presence) = (run.name.clone(), presence(is_in).to_owned());
        (is_in != [true; 2]).then_some(UnmatchedGroup { name, presence, requests: run.requests })
    };
    let mut unmatched: Vec<_> = runs.iter().flatten().filter_map(alone).collect();
    unmatched.sort_by_key(|group| std::cmp::Reverse(group.requests));
    Ok((pairs, unmatched))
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
    let caveats = [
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
