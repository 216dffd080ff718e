//! Builds the report of `tailsight explain`.

mod company;
mod holder;
mod timeline;

use std::collections::BTreeSet;

use tailsight_model::time::to_ms;
use tailsight_model::{SpanIdx, Status, TimeClass};
use tailsight_report as report;
use tailsight_report::Flag::Where;

use crate::groups::Group;
use crate::path::StageId;
use crate::steps::Stay;
use crate::summary::Inquiry;
use crate::tail::{Attribution, Cohorts};
use crate::traces::Request;
use crate::{Error, Study};

/// A shorter start of a trace id would match by chance.
const MIN_TRACE_ID_PREFIX: usize = 6;

/// For a request of the group, the span of another that held it up, and how.
pub type FindHolder = fn(Inquiry, usize) -> Option<(report::CauseId, SpanIdx)>;

/// Explains the request with this id, or else a representative slow one of the largest group.
pub fn explain(
    study: &Study,
    id: Option<&str>,
    holder_of: FindHolder,
) -> Result<report::Explanation, Error> {
    let mut caveats = Vec::new();
    let (group, named) = match id {
        Some(id) => find(study, id, &mut caveats).map(|(group, request)| (group, Some(request)))?,
        None => (study.groups().first().ok_or(Error::NoRequests)?, None),
    };
    if id.is_none() && study.groups().len() > 1 {
        caveats.push(format!(
            "This is the largest of {} groups. Choose another with {Where} name=NAME.",
            study.groups().len()
        ));
    }
    let attribution = study.attribution(group);
    let request =
        named.or_else(|| representative(study, group, &attribution)).ok_or(Error::NoRequests)?;
    let explanation = explain_in(study, group, &attribution, Some(request))?;
    let origin = study.recording.spans.start[group.requests[request].root as usize];
    let holder = holder_of(Inquiry::new(study, group, &attribution), request)
        .map(|(cause, span)| holder::describe(study, cause, span, origin));
    let inside = inside(study, &attribution, group.requests[request].root);
    Ok(report::Explanation { caveats, holder, inside, ..explanation })
}

/// The steps of the longest piece of the request's own work that a profile covers.
fn inside(study: &Study, attribution: &Attribution, root: SpanIdx) -> Option<report::Inside> {
    const MAX_TRIED: usize = 3;
    study.recording.profiles.first()?;
    let mut tracer = attribution.profile.tracer.clone();
    tracer.follow(study, root);
    let mut work = Vec::from_iter(
        tracer.path.iter().filter(|it| tracer.catalog[it.0].kind.class() != TimeClass::Waiting),
    );
    work.sort_by_key(|it| it.1.start - it.1.end);
    work.iter().take(MAX_TRIED).find_map(|(stage, segment)| {
        let node = &tracer.tree.nodes[segment.node];
        let origin = study.recording.spans.start[node.span as usize] - node.whole.0;
        let stay =
            Stay { span: node.span, start: origin + segment.start, end: origin + segment.end };
        Some(study.steps_during(&[stay])?.describe(&attribution.labels.get(stage.index())?.name))
    })
}

fn representative(study: &Study, group: &Group, attribution: &Attribution) -> Option<usize> {
    let tail = attribution.cohorts.tail().iter().map(|&request| request as usize);
    let in_slices = tail.clone().filter(|&at| study.slice_of(group.requests[at].root).is_some());
    nearest(attribution, in_slices, |stage| attribution.tail_time(stage))
        .or_else(|| nearest(attribution, tail, |stage| attribution.tail_time(stage)))
}

/// Explains the request at this place in the group, or else a representative slow one.
pub fn explain_in(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    named: Option<usize>,
) -> Result<report::Explanation, Error> {
    let request =
        named.or_else(|| representative(study, group, attribution)).ok_or(Error::NoRequests)?;
    let control = control(attribution, group, request);
    Ok(report::Explanation {
        schema: tailsight_report::SCHEMA_VERSION,
        metric: study.options.metric.name().to_owned(),
        input: study.input(&attribution.profile.repairs),
        group: group.name.clone(),
        group_requests: group.requests.len() as u64,
        stages: compare(attribution, request, control),
        request: timeline::build(study, group, attribution, request),
        control: control.map(|control| timeline::build(study, group, attribution, control)),
        holder: None,
        inside: None,
        caveats: Vec::new(),
    })
}

/// Of several requests with one id, the slowest.
fn find<'a>(
    study: &'a Study,
    id: &str,
    caveats: &mut Vec<String>,
) -> Result<(&'a Group, usize), Error> {
    let spans = &study.recording.spans;
    let hex = id.trim_start_matches("0x").to_ascii_lowercase();
    let has_id = |request: &Request| request.stated_ids(study).any(|stated| stated == id);
    let in_trace = |request: &Request| {
        let trace = spans.trace_id(request.root);
        u128::from_str_radix(&hex, 16) == Ok(trace.0)
            || (hex.len() >= MIN_TRACE_ID_PREFIX && trace.to_string().starts_with(&hex))
    };
    let matching = |matches: &dyn Fn(&Request) -> bool| -> Vec<(&Group, usize)> {
        let all = study
            .groups()
            .iter()
            .flat_map(|group| (0..group.requests.len()).map(move |at| (group, at)));
        all.filter(|&(group, at)| matches(&group.requests[at])).collect()
    };
    let found = Some(matching(&has_id))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| matching(&in_trace));
    if found.len() > 1 {
        caveats.push(format!("{} requests have this id; this is the slowest.", found.len()));
    }
    (found.into_iter().max_by_key(|&(group, at)| spans.duration(group.requests[at].root)))
        .ok_or_else(|| study.qualify_absence(Error::UnknownRequest { id: id.to_owned() }))
}

/// The most ordinary of the typical requests: one that succeeded, if any did.
fn control(attribution: &Attribution, group: &Group, request: usize) -> Option<usize> {
    let among = |requests: &[u32], must_succeed: bool| {
        let others = requests.iter().map(|&other| other as usize).filter(|&other| {
            other != request && (!must_succeed || group.requests[other].status == Status::Ok)
        });
        nearest(attribution, others, |stage| attribution.typical.stage(stage))
    };
    let Cohorts { typical_by_start: typical, ranked, .. } = &attribution.cohorts;
    among(typical, true).or_else(|| among(typical, false)).or_else(|| among(ranked, false))
}

/// The request whose time in each stage differs least from `wanted`; of equals, the quickest.
fn nearest(
    attribution: &Attribution,
    requests: impl Iterator<Item = usize>,
    wanted: impl Fn(usize) -> f64,
) -> Option<usize> {
    // Up to a constant, which is the distance of a request with no stages at all.
    let distance = |request: usize| -> f64 {
        let cells = attribution.profile.cells(request);
        cells
            .map(|cell| {
                (cell.critical as f64 - wanted(cell.stage.index())).abs()
                    - wanted(cell.stage.index())
            })
            .sum()
    };
    let rank = |request: usize| (attribution.profile.latency[request], request);
    requests
        .map(|request| (distance(request), request))
        .min_by(|a, b| a.0.total_cmp(&b.0).then_with(|| rank(a.1).cmp(&rank(b.1))))
        .map(|nearest| nearest.1)
}

fn compare(
    attribution: &Attribution,
    request: usize,
    control: Option<usize>,
) -> Vec<report::StageComparison> {
    let profile = &attribution.profile;
    let cells = [request].into_iter().chain(control).flat_map(|request| profile.cells(request));
    let stages: BTreeSet<StageId> =
        cells.filter(|cell| cell.critical > 0).map(|cell| cell.stage).collect();
    let time =
        |request: usize, stage| to_ms(profile.cell(request, stage).map_or(0, |cell| cell.critical));
    let mut rows: Vec<_> = (stages.into_iter())
        .map(|stage| report::StageComparison {
            id: attribution.labels[stage.index()].id.clone(),
            name: attribution.labels[stage.index()].name.clone(),
            kind: profile.catalog()[stage].kind.name().to_owned(),
            request_ms: time(request, stage),
            control_ms: control.map(|control| time(control, stage)),
            difference_ms: control.map(|control| time(request, stage) - time(control, stage)),
        })
        .collect();
    let size = |row: &report::StageComparison| row.difference_ms.unwrap_or(row.request_ms);
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)).then_with(|| a.id.cmp(&b.id)));
    rows
}
