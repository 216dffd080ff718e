//! Waste that slows every request alike. It leaves no tail, and needs no objective to be a fault.

use tailsight_analysis::stats::mean_to_ms;
use tailsight_analysis::summary::{Inquiry, is_notable};
use tailsight_model::vocabulary::prefix;
use tailsight_report::{self as report, CauseId, Scope};

use crate::case::Case;
use crate::findings::finding;
use crate::verdict::Verdict;
use crate::{departures, threads};

/// Of fewer, none is typical.
const MIN_REQUESTS: usize = 5;
/// On any shared machine a thread now and then waits out one time slice, which is shorter.
const MIN_MS: f64 = 5.0;
/// Work on the prompt delays the first token, which a user feels more than the whole reply's time.
const FIRST_TOKEN_WEIGHT: f64 = 5.0;

pub(crate) fn add_findings(inquiry: Inquiry, report: &mut report::Group) {
    let study = inquiry.study;
    let has_data = threads::service(study).is_some()
        || study.recording.strings.find(prefix::REPEATED).is_some();
    if !has_data || inquiry.group.requests.len() < MIN_REQUESTS {
        return;
    }
    let (mut case, mut won) = (Case::new(inquiry, Scope::Typical, None), Vec::new());
    let of_prompts: fn(&Case) -> Verdict = |it| departures::examine(it).unwrap_or(Verdict::Silent);
    let of_threads = [threads::THROTTLED, threads::BEHIND_OTHERS, threads::BEHIND_EACH_OTHER];
    let of_threads = of_threads.map(|it| (it.id, it.examine, 1.0));
    for (cause, examine, weight) in
        of_threads.into_iter().chain([(CauseId::CacheMiss, of_prompts, FIRST_TOKEN_WEIGHT)])
    {
        let Verdict::Explains(mut found) = examine(&case) else { continue };
        let ms = mean_to_ms(case.worth(&found.claims));
        if ms >= MIN_MS && is_notable(weight * ms, report.latency_ms.p50) {
            found.claims = case.take(found.claims);
            won.push((cause, *found));
        }
    }
    case.reopen();
    report.findings.extend(won.into_iter().map(|(cause, found)| finding(&case, cause, found)));
}
