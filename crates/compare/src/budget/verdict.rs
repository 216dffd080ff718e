//! Checks every group, and adds the outcomes up to one verdict.

use std::collections::BTreeSet;

use tailsight_analysis::{Error, Study, choices};
use tailsight_model::Repairs;
use tailsight_report::Flag::{AllowPartial, Strict};
use tailsight_report::LimitOutcome::{self, Failed, NotChecked, Passed};
use tailsight_report::number::{count, counted, list};
use tailsight_report::{BudgetCheck, CheckedGroup, CheckedLimit};

use super::judge::{Judged, stated};
use super::{Budget, Rules, measured, on_metrics, on_requests, unknown_stages};

const MAX_FAILURES_NAMED: usize = 3;

/// What a limit that the data cannot decide, or data that is not whole, does to the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unchecked {
    IsListed,
    /// Unless no amount of this kind of input could decide it.
    FailsForLackOfData,
    Fails,
}

/// The groups of the input, as they are checked one by one.
#[derive(Default)]
struct Tally {
    checked: Vec<(CheckedGroup, Vec<Judged>)>,
    uncovered: Vec<String>,
    names: Vec<String>,
}

pub fn check(study: &Study, budget: &Budget, unchecked: Unchecked) -> Result<BudgetCheck, Error> {
    let (mut tally, mut repairs) = (Tally::default(), Repairs::default());
    let metrics = on_metrics::read(study, budget)?;
    for series in metrics.iter().flat_map(|metrics| &metrics.series) {
        tally.add(budget, on_metrics::names(series), |rules| on_metrics::check(series, rules));
    }
    for mut measured in measured::all_groups(study) {
        repairs.absorb(&measured.profile.repairs);
        tally.add(budget, measured.names(), |rules| on_requests::check(&mut measured, rules));
    }
    let mut groups = without_misses_found_elsewhere(tally.checked);
    groups.extend(absent_groups(budget, &tally.names));
    let (verdict, mut summary) = conclude(&groups, study.doubts(), unchecked);
    if study.is_tail_sampled() && groups.iter().any(|it| it.with_outcome(Failed).next().is_some()) {
        summary += " A sampler favoured the slow requests, so a fair sample may pass.";
    }
    Ok(BudgetCheck {
        schema: tailsight_report::SCHEMA_VERSION,
        verdict,
        summary,
        basis: if metrics.is_some() { "metrics" } else { "requests" }.to_owned(),
        input: study.input(&repairs),
        groups,
        uncovered_groups: tally.uncovered,
    })
}

impl Tally {
    fn add(
        &mut self,
        budget: &Budget,
        names: [&str; 2],
        check: impl FnOnce(&Rules) -> (CheckedGroup, Vec<Judged>),
    ) {
        for name in names {
            if self.names.iter().all(|known| known != name) {
                self.names.push(name.to_owned());
            }
        }
        match budget.rules_for(&names) {
            rules if rules.is_empty() => self.uncovered.push(names[0].to_owned()),
            rules => {
                let (group, mut judged) = check(&rules);
                // A limit that nobody wrote is worth a line only once it is broken.
                let is_implied = |it: &CheckedLimit| it.limit.is_some() && it.line.is_none();
                judged.retain(|it| !is_implied(&it.limit) || it.limit.outcome == Failed);
                self.checked.push((group, judged));
            }
        }
    }
}

/// A limit for several groups matches data if one of them has it: not every endpoint has a queue.
fn without_misses_found_elsewhere(checked: Vec<(CheckedGroup, Vec<Judged>)>) -> Vec<CheckedGroup> {
    let key = |limit: &CheckedLimit| (limit.line, limit.title());
    let all = checked.iter().flat_map(|(_, judged)| judged);
    let found: BTreeSet<_> = all.filter(|own| !own.is_missing).map(|own| key(&own.limit)).collect();
    let complete = |(group, judged): (CheckedGroup, Vec<Judged>)| {
        let kept =
            judged.into_iter().filter(|own| !(own.is_missing && found.contains(&key(&own.limit))));
        CheckedGroup { limits: kept.map(|own| own.limit).collect(), ..group }
    };
    checked.into_iter().map(complete).collect()
}

fn absent_groups(budget: &Budget, names: &[String]) -> Vec<CheckedGroup> {
    let present: Vec<&str> = names.iter().map(String::as_str).collect();
    (budget.groups.iter().filter(|entry| !entry.fits(&present)))
        .map(|entry| {
            let (name, line) = (&entry.name.value, entry.name.line);
            let choices = choices(name, "groups", names);
            let message = format!("The group matches no data (line {line}). {choices}");
            let absence = stated("group", "no requests", Failed, message).limit;
            CheckedGroup {
                name: name.clone(),
                requests: Some(0),
                limits: vec![CheckedLimit { line: Some(line), ..absence }],
                ..CheckedGroup::default()
            }
        })
        .collect()
}

fn conclude(
    groups: &[CheckedGroup],
    doubts: Vec<String>,
    unchecked: Unchecked,
) -> (LimitOutcome, String) {
    let with = |outcome| {
        groups
            .iter()
            .flat_map(move |group| group.with_outcome(outcome).map(move |own| (group, own)))
    };
    let is_one_of_several = groups.iter().filter(|own| own.requests != Some(0)).count() > 1;
    let describe = |(group, limit): (&CheckedGroup, &CheckedLimit)| {
        let what = match limit.rule.as_str() {
            "group" => return format!("there are no requests for {}", group.name),
            unknown_stages::RULE => "is not in the budget",
            _ if limit.headroom.is_none() => "matches no data",
            _ => "is over",
        };
        let place = if is_one_of_several { format!(" in {}", group.name) } else { String::new() };
        format!("{}{place} {what}", limit.title())
    };
    // A stage says more than the total that it pushed over.
    let mut failures: Vec<_> = with(Failed).collect();
    failures.sort_by_key(|(_, limit)| !limit.rule.contains("stage"));
    let mut named: Vec<_> =
        failures.iter().copied().take(MAX_FAILURES_NAMED).map(describe).collect();
    if let more @ 1.. = (failures.len() - named.len()) as u64 {
        named.push(format!("{} failed", counted(more, "more check")));
    }
    let held = with(Passed).filter(|(_, own)| own.rule != unknown_stages::RULE).count() as u64;
    let open = with(NotChecked).count() as u64;
    let kept = format!("{} {}", counted(held, "limit"), if held == 1 { "holds" } else { "hold" });
    let lacks_data = !doubts.is_empty() || with(NotChecked).any(|(_, it)| !it.needs_other_input);
    let unjudged = (open > 0).then(|| format!("{} could not be checked", count(open)));
    let left = list(&Vec::from_iter(unjudged.into_iter().chain(doubts)));
    match unchecked {
        _ if !named.is_empty() => (Failed, format!("FAILED: {}.", list(&named))),
        _ if held == 0 => {
            (Failed, "FAILED: no limit of the budget could be checked on this data.".to_owned())
        }
        _ if left.is_empty() => (Passed, format!("PASSED: {kept}.")),
        Unchecked::Fails => {
            (Failed, format!("FAILED: {kept}, but {left}, which {Strict} does not allow."))
        }
        Unchecked::FailsForLackOfData if lacks_data => (
            Failed,
            format!(
                "FAILED: {kept}, but {left}. Record a whole, longer run, or give {AllowPartial}."
            ),
        ),
        _ => (Passed, format!("PASSED in part: {kept}, and {left}.")),
    }
}
