//! One process of a service had stopped, and the next was not ready yet.

use tailsight_analysis::stats::{mean_to_ms as ms, median};
use tailsight_analysis::traces::Life;
use tailsight_model::{Nanos, Sym};
use tailsight_report::{CauseId, Evidence, Strength};

use crate::case::{Case, Row};
use crate::contrast::Contrast;
use crate::verdict::{Cause, Rank, Verdict};

pub(super) const CAUSE: Cause = Cause::new(CauseId::WorkerRestart, Rank::Stopped, examine);

/// A process was gone if this many requests would usually have reached it meanwhile.
const MIN_MISSED: f64 = 5.0;

fn examine(case: &Case) -> Verdict {
    let mut services = Vec::from_iter(
        case.open_items()
            .flat_map(|(_, it)| &case.subject(it).nodes)
            .map(|it| case.service_of(it.span)),
    );
    services.sort_unstable();
    services.dedup();
    services
        .into_iter()
        .filter(|_| case.has_clock())
        .find_map(|it| of_service(case, it))
        .unwrap_or(Verdict::Silent)
}

fn of_service(case: &Case, service: Sym) -> Option<Verdict> {
    let mut gaps = changeovers(case, service);
    let rows = &case.whole_requests().rows;
    // A service that was scaled to zero for want of requests did not restart.
    gaps.retain(|&(stop, start)| {
        rows.iter().any(|it| (stop..stop.midpoint(start)).contains(&it.start))
    });
    // The backlog takes a while to drain.
    let met = |from: Nanos, to: Nanos| {
        gaps.iter().any(|&(stop, start)| to > stop && from < start + (start - stop) / 2)
    };
    let length = median(gaps.iter().map(|it| (it.1 - it.0) as f64));
    let contrast =
        Contrast::new(case, case.whole_requests(), |row: &Row| Some(met(row.start, row.end)));
    let spans = &case.study.recording.spans;
    let claims = case.claim(|item| {
        let root = case.group.requests[item.victim].root as usize;
        met(spans.start[root], spans.end[root])
    });
    let evidence = Evidence::Restarts {
        service: case.text(service),
        times: gaps.len() as u64,
        length: ms(length),
    };
    contrast.table.is_telling(1).then(|| Verdict::explains(Strength::Direct, claims, evidence))
}

/// From the last span of a process that never came back to the first of a new one.
fn changeovers(case: &Case, service: Sym) -> Vec<(Nanos, Nanos)> {
    let mut lives = Vec::from_iter(case.study.lives().values().filter(|it| it.service == service));
    lives.sort_by_key(|it| it.first);
    let (Some(begin), Some(end)) =
        (lives.first().map(|it| it.first), lives.iter().map(|it| it.last).max())
    else {
        return Vec::new();
    };
    let is_missed = |life: &Life, time: Nanos| {
        life.entries > 1
            && time as f64 * life.entries as f64 >= MIN_MISSED * (life.last - life.first) as f64
    };
    let mut stops =
        Vec::from_iter(lives.iter().filter(|it| is_missed(it, end - it.last)).map(|it| it.last));
    stops.sort_unstable();
    let succeed = |life: &&Life| {
        let last = stops.partition_point(|&stop| stop < life.first).checked_sub(1)?;
        Some((stops.remove(last), life.first))
    };
    lives.iter().filter(|it| is_missed(it, it.first - begin)).filter_map(succeed).collect()
}
