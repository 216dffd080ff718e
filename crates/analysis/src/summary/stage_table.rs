//! The figures of each stage of a group.

use rayon::prelude::*;
use tailsight_model::Nanos;
use tailsight_model::time::to_ms;
use tailsight_report as report;

use crate::groups::Group;
use crate::path::{Cell, StageId};
use crate::stats::{Distribution, mean_to_ms, median_among_equals, summary_of_equals};
use crate::tail::{Attribution, Cap};
use crate::{Study, tail};

/// Intervals and "if fixed" are worked out for this many stages of a group, the largest first.
const MAX_DETAILED_STAGES: usize = 200;

pub fn stages(study: &Study, group: &Group, attribution: &Attribution) -> Vec<report::Stage> {
    let described: Vec<(report::Stage, Cap)> =
        (attribution.profile.requests_by_stage().into_par_iter())
            .enumerate()
            .skip(1)
            .filter(|(_, requests)| !requests.is_empty())
            .map(|(stage, requests)| describe_stage(attribution, StageId(stage as u32), &requests))
            .collect();
    let (mut stages, caps): (Vec<_>, Vec<_>) = described.into_iter().unzip();

    let size = |stage: &report::Stage| (stage.tail_excess_ms.abs(), stage.duration_ms.p99);
    let mut detailed: Vec<usize> = (0..stages.len()).collect();
    detailed.sort_by(|&a, &b| {
        size(&stages[b]).partial_cmp(&size(&stages[a])).unwrap_or(std::cmp::Ordering::Equal)
    });
    detailed.truncate(MAX_DETAILED_STAGES);
    let caps: Vec<Cap> = detailed.iter().map(|&idx| caps[idx]).collect();
    let ids: Vec<usize> = caps.iter().map(|cap| cap.stage.index()).collect();
    let Attribution { profile, cohorts, excess, .. } = attribution;
    let (intervals, fixed) = rayon::join(
        || tail::intervals(profile, cohorts, excess, &ids),
        || tail::if_fixed(study, &group.requests, profile, cohorts, &caps),
    );
    for (nth, &idx) in detailed.iter().enumerate() {
        stages[idx].tail_excess_interval_ms =
            intervals.as_ref().map(|all| all[nth].map(mean_to_ms));
        stages[idx].if_fixed_ms = Some(to_ms(fixed[nth]));
    }
    stages.sort_by(|a, b| {
        let by_excess = (b.tail_excess_ms + 0.0).total_cmp(&(a.tail_excess_ms + 0.0));
        by_excess.then(b.typical_ms.total_cmp(&a.typical_ms)).then_with(|| a.id.cmp(&b.id))
    });
    stages
}

fn describe_stage(
    attribution: &Attribution,
    id: StageId,
    requests: &[u32],
) -> (report::Stage, Cap) {
    let Attribution { profile, cohorts, typical, excess, labels } = attribution;
    let (stage, label) = (&profile.catalog()[id], &labels[id.index()]);
    let cells = || {
        requests
            .iter()
            .filter_map(|&at| Some((profile.cell(at as usize, id)?, profile.weight[at as usize])))
    };
    let summary_and_median = |time: fn(Cell) -> Nanos| {
        if profile.is_weighted {
            let times = Distribution::new(cells().map(|(cell, it)| (time(cell), it)).collect());
            return (times.summary(), times.median_among(cohorts.total_weight));
        }
        let mut times = Vec::with_capacity(requests.len());
        times.extend(cells().map(|(cell, _)| time(cell)));
        (summary_of_equals(&mut times), median_among_equals(&mut times, profile.len()))
    };
    let (duration_ms, median) = summary_and_median(|cell| cell.duration);
    let is_own_time = stage.has_children && stage.owns_gaps();
    let median = if is_own_time { summary_and_median(|cell| cell.critical).1 } else { median };
    let described = report::Stage {
        id: label.id.clone(),
        name: label.name.clone(),
        kind: stage.kind.name().to_owned(),
        service: label.service.clone(),
        parent: (stage.parent != StageId::ROOT).then(|| labels[stage.parent.index()].id.clone()),
        basis: stage.role.map(|role| role.basis.to_owned()),
        is_container: stage.has_children && cells().all(|(cell, _)| cell.critical == 0),
        requests: requests.len() as u64,
        duration_ms,
        typical_ms: mean_to_ms(typical.stage(id.index())),
        tail_ms: mean_to_ms(attribution.tail_time(id.index())),
        tail_excess_ms: mean_to_ms(excess.stages[id.index()]),
        tail_excess_interval_ms: None,
        if_fixed_ms: None,
    };
    (described, Cap { stage: id, median, is_own_time })
}
