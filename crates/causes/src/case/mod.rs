//! What the causes are shown: the time to explain, and other requests to compare it with.

mod claims;
mod items;
mod views;

use std::sync::Arc;

use tailsight_analysis::Study;
use tailsight_analysis::activity::{Charge, Reach, Visit};
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::{Node, Place, Segment, StageId};
use tailsight_analysis::stats::median;
use tailsight_analysis::tail::Attribution;
use tailsight_model::{Clock, Nanos, SpanIdx, StageKind, TimeClass};
use tailsight_report::Scope;

pub(super) struct Case<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    pub attribution: &'a Attribution,
    pub scope: Scope,
    /// Not every request was traced, so batch-mates and those in front are missing.
    pub is_sampled: bool,
    pub ledger: Ledger,
}

/// What is gathered from the requests before any cause looks.
#[derive(Default)]
pub(super) struct Ledger {
    pub subjects: Vec<Subject>,
    pub items: Vec<Item>,
    /// For the stages that hold most of the time.
    pub views: Vec<View>,
    /// How many requests the items are drawn from.
    pub requests: usize,
}

/// A request that is looked at span by span.
pub(super) struct Subject {
    pub request: usize,
    pub nodes: Vec<Node>,
    pub path: Vec<(StageId, Segment)>,
}

/// One request's time in one stage, or a part of it. Times are nanoseconds.
#[derive(Clone)]
pub(super) struct Item {
    /// Whose slowness it is: the request's own, or that of one which it waited behind.
    pub subject: usize,
    pub stage: StageId,
    pub row: Row,
    /// The subject's time in `stage` beyond the typical request's.
    pub excess: f64,
    /// The request that lost the time, and the stage in which it did.
    pub victim: usize,
    pub booked_to: StageId,
    /// What it adds to the mean that is being explained.
    pub worth: f64,
    /// The share that no cause has taken yet.
    pub open: f64,
    pub part: Part,
}

#[derive(Clone)]
pub(super) enum Part {
    Own,
    /// The victim waited behind this slow job. If that is not of the group, the subject is the
    /// victim itself.
    Behind {
        job: Visit,
        is_subject: bool,
    },
    /// A wait with all workers busy on ordinary work.
    Backlog(Visit, Arc<Charge>),
    /// A wait with a worker free.
    Idle(Visit),
}

/// A request as seen from one stage.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub request: usize,
    /// The stage's span that held the request up longest; for a gap the one around it; the root if
    /// the request lacks the stage.
    pub span: SpanIdx,
    pub node: usize,
    /// When that was, on the span's clock.
    pub start: Nanos,
    pub end: Nanos,
    pub time: f64,
    /// A sample that keeps the tail holds far more than its share of slow requests.
    pub weight: f64,
}

/// One stage in a sample of all requests.
pub(super) struct View {
    pub stage: StageId,
    /// In order of start. The subjects are added to an even sample of the group.
    pub rows: Vec<Row>,
    pub median: f64,
    /// Halfway from the median to the items' time.
    pub slow_from: f64,
}

impl View {
    pub(super) fn is_slow(&self, row: &Row) -> bool {
        row.time >= self.slow_from
    }
}

impl Case<'_> {
    pub(super) fn open_items(&self) -> impl Iterator<Item = (usize, &Item)> + Clone {
        self.ledger.items.iter().enumerate().filter(|(_, item)| item.open > 0.0)
    }

    /// The open items whose subject was itself slow in the item's stage.
    pub(super) fn slow_items(&self) -> impl Iterator<Item = (usize, &Item)> + Clone {
        self.open_items().filter(|(_, item)| {
            matches!(item.part, Part::Own | Part::Behind { is_subject: true, .. })
        })
    }

    pub(super) fn items_in(&self, view: &View) -> impl Iterator<Item = (usize, &Item)> + Clone {
        let stage = view.stage;
        self.slow_items().filter(move |(_, item)| item.stage == stage)
    }

    /// Those with open time, the largest first.
    pub(super) fn open_views(&self) -> impl Iterator<Item = &View> {
        let total: f64 = self.ledger.items.iter().map(|item| item.worth).sum();
        self.ledger.views.iter().filter(move |view| {
            self.items_in(view).map(|(_, item)| item.worth * item.open).sum::<f64>() >= 0.03 * total
        })
    }

    pub(super) fn item(&self, idx: usize) -> &Item {
        &self.ledger.items[idx]
    }

    pub(super) fn subject(&self, item: &Item) -> &Subject {
        &self.ledger.subjects[item.subject]
    }

    pub(super) fn kind(&self, stage: StageId) -> StageKind {
        self.attribution.profile.catalog()[stage].kind
    }

    pub(super) fn is_model(&self, stage: StageId) -> bool {
        self.kind(stage).class() == TimeClass::Model
    }

    /// The service's own work, as opposed to a wait for a worker or for another service.
    pub(super) fn is_work(&self, stage: StageId) -> bool {
        self.kind(stage).class() != TimeClass::Waiting
    }

    pub(super) fn name(&self, stage: StageId) -> &str {
        &self.attribution.labels[stage.index()].name
    }

    pub(super) fn named(&self, stage: StageId) -> String {
        self.name(stage).to_owned()
    }

    pub(super) fn root(&self, row: &Row) -> SpanIdx {
        self.group.requests[row.request].root
    }

    pub(super) fn clock(&self, row: &Row) -> Clock {
        self.study.recording.resource_of(row.span).clock
    }

    pub(super) fn has_clock(&self) -> bool {
        self.group.is_timed
    }

    /// Whether the time is another service's: a call, or a stage on its far side.
    pub(super) fn is_call(&self, item: &Item) -> bool {
        let service = |span| self.study.recording.resource_of(span).service;
        let own = service(self.study.forest.joins.innermost(self.root(&item.row)));
        match self.kind(item.stage) {
            StageKind::Downstream | StageKind::FeatureFetch => true,
            StageKind::Unobserved | StageKind::Queue => false,
            _ => service(item.row.span) != own && !service(item.row.span).is_empty(),
        }
    }

    /// Any stage's slowest 1% are a couple of times its median. With no more than that, and little
    /// of the whole request, there is nothing to explain.
    pub(super) fn is_ordinary_spread(&self, claims: &Claims) -> bool {
        const ORDINARY_SPREAD: f64 = 2.5;
        let stage = self.main_stage(claims);
        let slow = self.median_of(claims, |item| (item.stage == stage).then_some(item.row.time));
        let usual = self.usual_time(stage);
        self.scope == Scope::Tail
            && slow < ORDINARY_SPREAD * usual
            && slow - usual < self.attribution.typical.latency()
    }

    pub(super) fn usual_time(&self, stage: StageId) -> f64 {
        self.ledger.views.iter().find(|view| view.stage == stage).map_or(0.0, |view| view.median)
    }

    /// How many spans of the stage a typical request has.
    pub(super) fn usual_count(&self, stage: StageId) -> f64 {
        const CONTROLS: usize = 15;
        let Place::Span { name, service, .. } = self.attribution.profile.catalog()[stage].place
        else {
            return 0.0;
        };
        let (study, typical) = (self.study, self.attribution.cohorts.typical());
        let count = |&request: &u32| {
            let (mut pending, mut count) = (vec![self.group.requests[request as usize].root], 0.0);
            while let Some(span) = pending.pop() {
                let is_call = study.names.folded(study.recording.spans.name[span as usize]) == name
                    && study.recording.resource_of(span).service == service;
                count += f64::from(u8::from(is_call));
                pending.extend(study.forest.children(span));
            }
            count
        };
        median(typical.iter().step_by(typical.len().div_ceil(CONTROLS)).map(count))
    }

    /// One input of a request waited behind another of the same request.
    pub(super) fn is_behind_itself(&self, item: &Item) -> bool {
        matches!(item.part, Part::Behind { is_subject: true, .. })
            && self.subject(item).request == item.victim
    }

    /// Whether a queue holds a part of the time that is worth a word.
    pub(super) fn has_waits(&self) -> bool {
        let is_wait = |item: &&Item| {
            !matches!(item.part, Part::Own) || self.kind(item.stage) == StageKind::Queue
        };
        let worth =
            |items: &mut dyn Iterator<Item = &Item>| items.map(|item| item.worth).sum::<f64>();
        worth(&mut self.ledger.items.iter().filter(is_wait))
            > 0.05 * worth(&mut self.ledger.items.iter())
    }

    /// Long waits before workers that seem idle mean that their work is missing from the traces.
    pub(super) fn has_unexplained_idle_waits(&self) -> bool {
        let waits = || {
            self.open_items()
                .map(|(_, item)| item)
                .filter(|item| self.kind(item.booked_to) == StageKind::Queue)
        };
        let idle = waits().filter(|item| matches!(item.part, Part::Idle(_) | Part::Own));
        idle.map(|item| item.worth * item.open).sum::<f64>()
            > 0.4 * self.ledger.items.iter().map(|item| item.worth).sum::<f64>()
    }

    /// The job that a model stage's item belongs to.
    pub(super) fn visit(&self, item: &Item) -> Option<Visit> {
        match &item.part {
            _ if self.is_sampled || !self.has_clock() => None,
            Part::Behind { job, .. } => Some(job.clone()),
            Part::Own
                if self.kind(item.stage) != StageKind::Unobserved && self.is_work(item.stage) =>
            {
                self.study.visit(item.row.span, Reach::Whole)
            }
            _ => None,
        }
    }

    /// When the subject was in the item's stage, on the clock of the spans concerned.
    pub(super) fn intervals(&self, item: &Item) -> Vec<(Nanos, Nanos)> {
        let subject = self.subject(item);
        let segments = subject.path.iter().filter(|(stage, _)| *stage == item.stage);
        segments
            .map(|(_, segment)| views::on_own_clock(self.study, &subject.nodes, segment))
            .collect()
    }

    /// For the gap before another process's span: that span, and the gap on its clock. A request
    /// that reaches a stopped server waits there.
    pub(super) fn wait_for_callee(&self, item: &Item) -> Option<(SpanIdx, (Nanos, Nanos))> {
        let subject = self.subject(item);
        let segments = subject.path.iter().filter(|(stage, _)| *stage == item.stage);
        let (_, longest) = segments.max_by_key(|(_, segment)| segment.end - segment.start)?;
        let (after, before) = longest.between?;
        // Of the time around a callee, only the sum of the two sides is known.
        let (callee, length) = match self.attribution.profile.catalog()[item.stage].place {
            Place::Around(_) => (before.or(after)?, item.row.time as Nanos),
            _ => (before?, longest.end - longest.start),
        };
        let callee = Some(&subject.nodes[callee]).filter(|callee| callee.is_remote)?.span;
        let start = self.study.recording.spans.start[callee as usize];
        Some((callee, (start.saturating_sub(length), start)))
    }
}

/// Items by their index, each with the share of it that is claimed.
pub(crate) type Claims = Vec<(usize, f64)>;
