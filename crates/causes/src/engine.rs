//! Lets the causes compete for the time in the ledger.

use rayon::prelude::*;
use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::summary::{Inquiry, is_notable};
use tailsight_report as report;
use tailsight_report::{CauseId, Need, Scope, Strength};

use crate::case::{Case, Claims};
use crate::findings::finding;
use crate::verdict::{Cause, Explanation, Rank, Verdict};

/// Beside a large finding, one with less of the whole is noise.
const MIN_SHARE: f64 = 0.1;
/// An ordinary tail holds a little of everything.
const MIN_SHARE_OF_ORDINARY: f64 = 0.5;
/// Two causes fit alike if they have this share of their time in common.
const ALIKE: f64 = 0.85;

/// Fills in the findings of `report`, and what was ruled out or could not be checked.
pub(crate) fn diagnose(causes: &[Cause], inquiry: Inquiry, report: &mut report::Group) -> bool {
    let misses_slo = report.slo.as_ref().is_some_and(|slo| report.latency_ms.p50 > slo.limit_ms);
    for (scope, is_asked) in [(Scope::Tail, report.tail_is_notable), (Scope::Typical, misses_slo)] {
        if is_asked {
            let mut case = Case::new(inquiry, scope, None);
            let Allocation { won, ruled_out, not_checked } = allocate(&mut case, causes);
            report
                .findings
                .extend(won.into_iter().map(|(cause, found)| finding(&case, cause, found)));
            if scope == Scope::Tail || !report.tail_is_notable {
                (report.ruled_out, report.not_checked) = (ruled_out, not_checked);
                report.inside = crate::in_steps::inside(&case);
                if report.inside.is_none() && !case.study.recording.profiles.is_empty() {
                    report.caveats.push(crate::in_steps::UNUSED.to_owned());
                }
            }
        }
    }
    if !misses_slo {
        crate::unasked::add_findings(inquiry, report);
    }
    report.findings.sort_by(|a, b| b.explains_ms.total_cmp(&a.explains_ms));
    let is_open =
        |cause| report.findings.iter().all(|it| it.cause != cause && it.also_fits != Some(cause));
    report.not_checked.retain(|entry| is_open(entry.cause));
    report.not_checked.sort_by_key(|entry| entry.cause);
    report.not_checked.dedup_by_key(|entry| entry.cause);
    let is_checked = |cause| report.not_checked.iter().all(|it| it.cause != cause);
    report.ruled_out.retain(|entry| is_open(entry.cause) && is_checked(entry.cause));
    report.ruled_out.sort_by_key(|entry| entry.cause);
    // Waits that the rebuilt workers cannot account for show that they were rebuilt wrongly.
    is_checked(CauseId::Saturation)
}

#[derive(Default)]
pub(crate) struct Allocation {
    pub won: Vec<(CauseId, Explanation)>,
    ruled_out: Vec<report::RuledOut>,
    not_checked: Vec<report::NotChecked>,
}

/// A cause's claim to time that is still open.
struct Bid {
    cause: Cause,
    claims: Claims,
    worth: f64,
    /// `None` for ordinary time.
    found: Option<Box<Explanation>>,
}

/// All causes see the same ledger. The best bid takes its time, and the others look again.
pub(crate) fn allocate(case: &mut Case, causes: &[Cause]) -> Allocation {
    let applies = |it: &&Cause| if case.is_tail() { it.explains_tail } else { it.explains_typical };
    let mut causes = Vec::from_iter(causes.iter().filter(applies));
    let Allocation { mut won, mut ruled_out, mut not_checked } = Allocation::default();
    let is_ordinary = case.scope == Scope::Tail && case.attribution.cohorts.is_ordinary;
    let (p50, whole) = (mean_to_ms(case.attribution.typical.latency()), case.whole());
    let least = whole * if is_ordinary { MIN_SHARE_OF_ORDINARY } else { MIN_SHARE };
    let matters = |worth: f64| worth >= least && is_notable(mean_to_ms(worth), p50);
    let mut suspects = Vec::new();
    for round in 0.. {
        let verdicts: Vec<Verdict> = causes.par_iter().map(|it| (it.examine)(case)).collect();
        let (mut bids, mut lacks) = (Vec::new(), Vec::new());
        for (&&cause, verdict) in causes.iter().zip(verdicts) {
            let (claims, found) = match verdict {
                Verdict::Explains(found) => (found.claims.clone(), Some(found)),
                Verdict::Ordinary(claims) => (claims, None),
                Verdict::NotChecked(needs) => {
                    lacks.push((cause, needs));
                    continue;
                }
                // Later rounds see only what the others left.
                Verdict::RuledOut(reason) if round == 0 => {
                    ruled_out.push(report::RuledOut { cause: cause.id, reason });
                    continue;
                }
                _ => continue,
            };
            let worth = case.worth(&claims);
            suspects.push(found.as_ref().and_then(|it| it.cause).unwrap_or(cause.id));
            match found.as_ref().map(|it| it.strength) {
                _ if !matters(worth) => {}
                // Any mechanism leaves some time beside it.
                _ if cause.rank >= Rank::Leftover && !won.is_empty() && !matters(worth / 2.0) => {}
                Some(Strength::Correlated) if case.is_small() => {
                    lacks.push((cause, Need::MoreRequests))
                }
                Some(Strength::Hypothesis) if case.is_small() => {}
                _ => {
                    let is_spread = cause.is_everyday && case.is_ordinary(&claims);
                    bids.push(Bid { cause, claims, worth, found: found.filter(|_| !is_spread) });
                }
            }
        }
        let winner = best(case, bids);
        // Only a cause that could have taken the time is missed.
        let rank = winner.as_ref().map(|bid| bid.cause.rank);
        lacks.retain(|(cause, _)| rank.is_none_or(|rank| cause.rank < rank));
        not_checked.extend(
            lacks.into_iter().map(|(it, needs)| report::NotChecked { cause: it.id, needs }),
        );
        let Some(Bid { cause, claims, found, .. }) = winner else { break };
        let claims = case.take(claims);
        if let Some(found) = found {
            let id = found.cause.unwrap_or(cause.id);
            match won.iter_mut().find(|(other, _)| *other == id && cause.rank < Rank::Leftover) {
                Some((_, earlier)) => earlier.claims.extend(claims),
                None => won.push((id, Explanation { claims, ..*found })),
            }
        }
        // A leftover is of one place, and there may be another.
        causes.retain(|it| {
            it.rank > cause.rank
                || (it.rank == cause.rank && (it.id != cause.id || it.rank == Rank::Leftover))
        });
        if !matters(case.worth(&case.claim(|_| true))) {
            break;
        }
    }
    ruled_out.retain(|entry| !suspects.contains(&entry.cause));
    case.reopen();
    Allocation { won, ruled_out, not_checked }
}

/// Of the earliest rank, the one that explains most. It names a rival for the same time.
fn best(case: &Case, mut bids: Vec<Bid>) -> Option<Bid> {
    let score = |bid: &Bid| match bid.found.as_ref().map(|it| it.strength) {
        Some(Strength::Direct | Strength::Counters) => bid.worth,
        _ => ALIKE * bid.worth,
    };
    bids.sort_by(|a, b| {
        a.cause
            .rank
            .cmp(&b.cause.rank)
            .then(score(b).total_cmp(&score(a)))
            .then(a.cause.id.cmp(&b.cause.id))
    });
    let mut bids = bids.into_iter();
    let mut best = bids.next()?;
    let is_rival = |other: &Bid| {
        let common = best.claims.iter().filter_map(|&(idx, share)| {
            Some((idx, share.min(other.claims.iter().find(|it| it.0 == idx)?.1)))
        });
        other.cause.rank == best.cause.rank
            && other
                .found
                .as_ref()
                .zip(best.found.as_ref())
                .is_some_and(|(a, b)| a.strength == b.strength)
            && case.worth(&common.collect()) >= ALIKE * best.worth.max(other.worth)
    };
    let rival =
        bids.find(is_rival).map(|it| it.found.and_then(|it| it.cause).unwrap_or(it.cause.id));
    if let Some(found) = &mut best.found {
        found.also_fits = found.also_fits.or(rival);
    }
    Some(best)
}
