//! One request as the rows of a waterfall.

use tailsight_model::time::to_ms;
use tailsight_model::{Clock, Nanos, Origin, StageLabel, Sym, Value, privacy};
use tailsight_report::{self as report, number};

use super::company::company;
use crate::Study;
use crate::groups::Group;
use crate::path::{Fit, Place, Segment, StageId, Tracer};
use crate::tail::Attribution;
use crate::tail::slices::is_among_all;
use crate::traces::status_name;

const CANCELLED: &str = "cancelled: a lower bound";

pub(super) fn build(
    study: &Study,
    group: &Group,
    attribution: &Attribution,
    at: usize,
) -> report::Timeline {
    let (recording, request) = (&study.recording, &group.requests[at]);
    let mut tracer = attribution.profile.tracer.clone();
    tracer.follow(study, request.root);
    let latency = attribution.profile.latency[at];
    let is_dated = recording.resource_of(request.root).clock == Clock::Wall;
    let rows = Rows { study, tracer: &tracer, labels: &attribution.labels, group };
    report::Timeline {
        id: request.id(study),
        trace_id: recording.spans.trace_id(request.root).to_string(),
        started_at: is_dated
            .then(|| number::timestamp(recording.spans.start[request.root as usize])),
        latency_ms: to_ms(latency),
        percentile: 100.0 * attribution.rank_of(latency),
        status: status_name(request.status).to_owned(),
        company: match group.is_timed && (!study.is_sampled(group) || is_among_all(study, request))
        {
            true => company(study, rows.tracer, rows.labels),
            false => Vec::new(),
        },
        rows: rows.depth_first(),
    }
}

struct Rows<'a> {
    study: &'a Study,
    tracer: &'a Tracer,
    labels: &'a [StageLabel],
    group: &'a Group,
}

#[derive(Clone, Copy)]
enum Item {
    Span(usize),
    Gap(StageId, Segment),
}

impl Rows<'_> {
    fn depth_first(&self) -> Vec<report::Row> {
        let nodes = &self.tracer.tree.nodes;
        let mut own_time = vec![0; nodes.len()];
        let mut gaps = vec![Vec::new(); nodes.len()];
        for &(stage, segment) in &self.tracer.path {
            match self.tracer.catalog[stage].place {
                Place::Span { .. } => own_time[segment.node] += segment.end - segment.start,
                _ => gaps[segment.node].push((segment.start, Item::Gap(stage, segment))),
            }
        }
        let mut rows: Vec<report::Row> = Vec::new();
        let mut pending = vec![(Item::Span(0), None::<usize>)];
        while let Some((item, parent_row)) = pending.pop() {
            let mut row = match item {
                Item::Gap(stage, segment) => self.gap_row(stage, segment),
                Item::Span(node) => {
                    let mut inside = std::mem::take(&mut gaps[node]);
                    inside.extend(
                        nodes[node]
                            .children
                            .clone()
                            .filter(|&child| nodes[child].fit != Fit::Later)
                            .map(|child| (nodes[child].whole.0, Item::Span(child))),
                    );
                    inside.sort_by_key(|&(start, _)| start);
                    pending.extend(inside.iter().rev().map(|&(_, item)| (item, Some(rows.len()))));
                    self.span_row(node, own_time[node])
                }
            };
            if let Some(parent) = parent_row.map(|idx| &rows[idx]) {
                row.depth = parent.depth + 1;
                row.parent = Some(parent.name.clone());
                row.model = row.model.or_else(|| parent.model.clone());
            }
            rows.push(row);
        }
        rows
    }

    fn span_row(&self, idx: usize, own_time: Nanos) -> report::Row {
        let (recording, node) = (&self.study.recording, &self.tracer.tree.nodes[idx]);
        let (spans, strings) = (&recording.spans, &recording.strings);
        let resource = recording.resource_of(node.span);
        let text = |sym: Sym| (!sym.is_empty()).then(|| strings.get(sym).to_owned());
        let role = spans.role(node.span);
        let shown = |(key, value): (Sym, Value)| {
            let text = privacy::shown(strings.get(key), value, strings)?;
            (!self.study.keys.request_id.contains(&key))
                .then(|| (privacy::kept_name(strings.get(key)).into(), text.into_owned()))
        };
        report::Row {
            name: if idx == 0 {
                self.group.name.clone()
            } else {
                privacy::kept_name(recording.name_of(node.span)).into()
            },
            stage: self.labels[node.stage.index()].id.clone(),
            kind: self.tracer.catalog[node.stage].kind.name().to_owned(),
            depth: 0,
            parent: None,
            service: text(resource.service),
            model: spans
                .first_attribute(node.span, &self.study.keys.model)
                .map(|model| model.text(strings).into()),
            start_ms: to_ms(node.whole.0),
            end_ms: to_ms(node.whole.1),
            critical_ms: to_ms(own_time),
            is_blocking: self.tracer.is_blocking(idx) || own_time > 0,
            origin: role.map_or(Origin::Observed, |role| role.origin).name().to_owned(),
            basis: role.map_or("the span's start and end", |role| role.basis).to_owned(),
            source: recording.source_name(resource.source).to_owned(),
            clock: resource.clock.name().to_owned(),
            instance: text(resource.instance),
            note: match (self.study.is_cancelled(node.span), self.note(idx)) {
                (false, note) => note,
                (true, None) => Some(CANCELLED.to_owned()),
                (true, Some(note)) => Some(format!("{CANCELLED}; {note}")),
            },
            attributes: spans.attributes(node.span).filter_map(shown).collect(),
        }
    }

    fn gap_row(&self, stage: StageId, segment: Segment) -> report::Row {
        let is_around = matches!(self.tracer.catalog[stage].place, Place::Around(_));
        report::Row {
            name: "unobserved".to_owned(),
            stage: self.labels[stage.index()].id.clone(),
            kind: self.tracer.catalog[stage].kind.name().to_owned(),
            start_ms: to_ms(segment.start),
            end_ms: to_ms(segment.end),
            critical_ms: to_ms(segment.end - segment.start),
            origin: Origin::Unobserved.name().to_owned(),
            basis: match is_around {
                true => {
                    "the caller's time less the callee's; the two clocks cannot say how it divides"
                        .to_owned()
                }
                false => self.labels[stage.index()].name.clone(),
            },
            note: None,
            attributes: Default::default(),
            ..self.span_row(segment.node, 0)
        }
    }

    fn note(&self, idx: usize) -> Option<String> {
        let nodes = &self.tracer.tree.nodes;
        let (node, parent) = (&nodes[idx], &nodes[nodes[idx].parent]);
        if let Some(end) = self.study.recorded_end(node.span) {
            let length = to_ms(end - self.study.recording.spans.start[node.span as usize]);
            return Some(format!(
                "recorded as {}, and lengthened to what was awaited",
                number::duration(length)
            ));
        }
        Some(match node.fit {
            Fit::Inside | Fit::Later => return None,
            Fit::Joined => "placed by its length; its clock is another".to_owned(),
            Fit::Shifted => {
                let starts = &self.study.recording.spans.start;
                let recorded = starts[node.span as usize] - starts[parent.span as usize];
                let shift = (node.whole.0 - parent.whole.0).saturating_sub(recorded);
                format!("shifted by {} for clock skew", number::duration(to_ms(shift)))
            }
            Fit::Clipped => "clipped to its parent".to_owned(),
            Fit::Outlived => "outlived its parent".to_owned(),
            Fit::Outside => "outside its parent".to_owned(),
            Fit::Detached => "not waited for".to_owned(),
        })
    }
}
