//! What the causes are shown: the time to explain, and other requests to compare it with.

mod claims;
mod clock;
mod items;
mod steps;
mod views;
mod waits;

use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use clock::Stretch;
use tailsight_analysis::Study;
use tailsight_analysis::activity::{Charge, Reach, Visit};
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::{Node, Place, Segment, StageId};
use tailsight_analysis::summary::Inquiry;
use tailsight_analysis::tail::Attribution;
use tailsight_model::{Clock, Nanos, SpanIdx, StageKind, Sym, TimeClass};
use tailsight_report::Scope;

use crate::stalls::Stalls;

/// A stage with less of the time to be explained is not looked into.
const MIN_STAGE_SHARE: f64 = 0.03;

pub(super) struct Case<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    pub attribution: &'a Attribution,
    pub scope: Scope,
    /// Not every request was traced, so batch-mates and those in front are missing.
    pub is_sampled: bool,
    pub is_periodic: bool,
    pub ledger: Ledger,
    stalls: OnceLock<Stalls>,
    whole_requests: OnceLock<View>,
    /// By service and name.
    usual_lengths: Mutex<foldhash::HashMap<(Sym, Sym), f64>>,
}

/// What is gathered from the requests before any cause looks.
#[derive(Default)]
pub(super) struct Ledger {
    pub subjects: Vec<Subject>,
    /// A few typical requests.
    pub controls: Vec<Subject>,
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
    /// The victim's whole wait, of which this is a part. Zero for its own time.
    pub waited: f64,
    /// What it adds to the mean that is being explained.
    pub worth: f64,
    /// The share that no cause has taken yet.
    pub open: f64,
    pub part: Part,
    /// The job that its own time is the work of, if only timing shows that.
    pub served: Option<Visit>,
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
    /// The attributes that its time grows with.
    pub lengths: OnceLock<Vec<Sym>>,
}

impl View {
    pub(super) fn is_slow(&self, row: &Row) -> bool {
        row.time >= self.slow_from
    }
}

impl<'a> Case<'a> {
    /// `also` is a request to look into beside the cohort's.
    pub(super) fn new(inquiry: Inquiry<'a>, scope: Scope, also: Option<usize>) -> Case<'a> {
        let Inquiry { study, group, attribution, is_sampled, is_periodic } = inquiry;
        let ledger =
            Ledger::gather(study, group, attribution, scope, !is_sampled && group.is_timed, also);
        let (stalls, whole_requests, usual_lengths) = Default::default();
        Case {
            study,
            group,
            attribution,
            scope,
            is_sampled,
            is_periodic,
            ledger,
            stalls,
            whole_requests,
            usual_lengths,
        }
    }

    pub(super) fn stalls(&self) -> &Stalls {
        self.stalls.get_or_init(|| crate::stalls::find(self))
    }

    /// A view whose rows are the requests from start to end.
    pub(super) fn whole_requests(&self) -> &View {
        self.whole_requests.get_or_init(|| views::of_whole_requests(self))
    }

    pub(super) fn is_tail(&self) -> bool {
        self.scope == Scope::Tail
    }

    /// Too small for a coincidence to mean anything.
    pub(super) fn is_small(&self) -> bool {
        self.is_tail()
            && self.group.requests.len() < tailsight_analysis::tail::MIN_REQUESTS_FOR_INTERVALS
    }

    pub(super) fn text(&self, text: Sym) -> String {
        self.study.recording.strings.get(text).to_owned()
    }

    pub(super) fn service_of(&self, span: SpanIdx) -> Sym {
        self.study.recording.resource_of(span).service
    }

    pub(super) fn endpoint_of(&self, span: SpanIdx) -> String {
        self.text(self.study.folded_name(self.study.entry_of(span)))
    }

    pub(super) fn is_gap(&self, stage: StageId) -> bool {
        !matches!(self.attribution.profile.catalog()[stage].place, Place::Span { .. })
    }

    /// The request of this group that the span belongs to.
    pub(super) fn request_of(&self, span: SpanIdx) -> Option<usize> {
        items::request_of(self.study, self.group, span)
    }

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
            self.items_in(view).map(|(_, item)| item.worth * item.open).sum::<f64>()
                >= MIN_STAGE_SHARE * total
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

    /// Where no name says which stage is the model, any of the service's own spans may be.
    pub(super) fn may_be_model(&self, stage: StageId) -> bool {
        let stages = &self.attribution.profile.catalog().stages;
        self.is_model(stage)
            || (self.kind(stage) == StageKind::Other
                && stages.iter().all(|it| it.kind.class() != TimeClass::Model))
    }

    /// The service's own work, as opposed to a wait for a worker or for another service.
    pub(super) fn is_work(&self, stage: StageId) -> bool {
        self.kind(stage).class() != TimeClass::Waiting && !self.is_stated_call(stage)
    }

    fn is_stated_call(&self, stage: StageId) -> bool {
        self.attribution.profile.catalog()[stage].is_stated_call()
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
            _ if self.is_stated_call(item.stage) => true,
            StageKind::Downstream | StageKind::FeatureFetch => true,
            StageKind::Unobserved | StageKind::Queue | StageKind::KvTransfer => false,
            _ => service(item.row.span) != own && !service(item.row.span).is_empty(),
        }
    }

    pub(super) fn usual_time(&self, stage: StageId) -> f64 {
        self.ledger.views.iter().find(|view| view.stage == stage).map_or(0.0, |view| view.median)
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

    fn holds_time(&self, stage: StageId) -> bool {
        self.attribution.excess.stages[stage.index()]
            >= MIN_STAGE_SHARE * self.attribution.excess.total
            || !self.is_tail()
    }

    /// The job that a model stage's item belongs to.
    pub(super) fn visit(&self, item: &Item) -> Option<Visit> {
        match &item.part {
            _ if self.is_sampled || !self.has_clock() => None,
            Part::Behind { job, .. } => Some(job.clone()),
            Part::Own if item.served.is_some() => item.served.clone(),
            // Rebuilding a stage's jobs reads all of its spans, which a minor one is not worth.
            Part::Own if !self.is_model(item.stage) && !self.holds_time(item.stage) => None,
            Part::Own
                if self.kind(item.stage) != StageKind::Unobserved && self.is_work(item.stage) =>
            {
                self.study.visit(item.row.span, Reach::Whole)
            }
            _ => None,
        }
    }
}

/// Items by their index, each with the share of it that is claimed.
pub(crate) type Claims = Vec<(usize, f64)>;
