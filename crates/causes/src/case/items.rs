//! Breaks the time to be explained into items.

use foldhash::HashMap;
use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_analysis::path::{StageId, Tracer};
use tailsight_analysis::stats::even_by_weight;
use tailsight_analysis::tail::Attribution;
use tailsight_analysis::tail::slices::in_slices;
use tailsight_model::SpanIdx;
use tailsight_report::Scope;

use super::views::{row, views};
use super::{Item, Ledger, Part, Subject};

/// A larger cohort is thinned evenly to this many requests, or to fewer if they are large.
const MAX_SUBJECTS: usize = 200;
const MAX_SUBJECT_SPANS: usize = 200_000;
/// A stage with less of a request's extra time is not looked into.
const MIN_ITEM_SHARE: f64 = 0.005;
const CONTROLS: usize = 15;

impl Ledger {
    pub(crate) fn gather(
        study: &Study,
        group: &Group,
        attribution: &Attribution,
        scope: Scope,
        sees_everyone: bool,
        also: Option<usize>,
    ) -> Ledger {
        let mut gatherer = Gatherer {
            study,
            group,
            attribution,
            tracer: attribution.profile.tracer.clone(),
            scope,
            ledger: Ledger::default(),
            subject_of: HashMap::default(),
        };
        gatherer.add_own_items(also);
        if sees_everyone {
            gatherer.follow_waits();
        }
        let Gatherer { mut ledger, mut tracer, .. } = gatherer;
        let typical = attribution.cohorts.typical();
        let controls = typical.iter().step_by(typical.len().div_ceil(CONTROLS));
        ledger.controls =
            controls.map(|&it| Subject::follow(study, group, &mut tracer, it as usize)).collect();
        ledger.views = views(study, group, attribution, &ledger);
        ledger
    }
}

pub(super) struct Gatherer<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    pub attribution: &'a Attribution,
    tracer: Tracer,
    scope: Scope,
    pub ledger: Ledger,
    subject_of: HashMap<usize, usize>,
}

impl Gatherer<'_> {
    fn add_own_items(&mut self, also: Option<usize>) {
        let cohorts = &self.attribution.cohorts;
        let cohort = if self.scope == Scope::Tail { cohorts.tail() } else { cohorts.typical() };
        let spans_each = self.attribution.profile.spans.div_ceil(self.group.requests.len());
        let most = (MAX_SUBJECT_SPANS / spans_each).clamp(10, MAX_SUBJECTS);
        let step = cohort.len().div_ceil(most);
        let weighted =
            |&request: &u32| (request, self.attribution.profile.weight[request as usize]);
        let mut requests: Vec<(u32, f64)> = match (self.group.is_sliced, self.group.is_selected) {
            (true, _) => thinned(in_slices(self.study, self.group, cohort), most),
            (false, true) => thinned(cohort.iter().map(weighted).collect(), most),
            (false, false) => cohort.iter().skip(step / 2).step_by(step).map(weighted).collect(),
        };
        let also =
            also.map(|it| it as u32).filter(|&it| requests.iter().all(|other| other.0 != it));
        requests.extend(also.map(|it| (it, requests[0].1)));
        let is_part = requests.len() < cohort.len();
        let weight: f64 = requests.iter().map(|&(_, weight)| weight).sum();
        self.ledger.requests = requests.len();
        for (request, own_weight) in requests {
            let request = request as usize;
            let subject = self.subject(request);
            let Attribution { profile, typical, excess, .. } = self.attribution;
            let latency = profile.latency[request] as f64;
            let extra = if self.scope == Scope::Tail {
                (latency - typical.latency()).min(excess.cap)
            } else {
                latency
            };
            let stages =
                profile.cells(request).map(|cell| (cell.stage, self.excess(request, cell.stage)));
            let stages: Vec<(StageId, f64)> = stages.filter(|&(_, excess)| excess > 0.0).collect();
            // A stage that displaces another gains more than the request loses.
            let gained: f64 = stages.iter().map(|&(_, excess)| excess).sum();
            let scale = extra.max(0.0) / gained * own_weight / weight;
            for (stage, excess) in
                stages.into_iter().filter(|&(_, excess)| excess >= MIN_ITEM_SHARE * gained)
            {
                let row = row(self.study, self.attribution, &self.ledger.subjects[subject], stage);
                let (victim, booked_to, worth) = (request, stage, excess * scale);
                self.ledger.items.push(Item {
                    subject,
                    stage,
                    row,
                    excess,
                    victim,
                    booked_to,
                    worth,
                    open: 1.0,
                    part: Part::Own,
                    waited: 0.0,
                    served: None,
                });
            }
        }
        // Sampling the cohort must not change the total.
        let whole = match self.scope {
            Scope::Tail => self.attribution.excess.total - self.attribution.excess.outliers,
            _ => self.attribution.typical.latency(),
        };
        let sum: f64 = self.ledger.items.iter().map(|item| item.worth).sum();
        if sum > 0.0 && (is_part || sum > whole) {
            self.ledger.items.iter_mut().for_each(|item| item.worth *= whole.max(0.0) / sum);
        }
    }

    pub fn excess(&self, request: usize, stage: StageId) -> f64 {
        let time =
            self.attribution.profile.cell(request, stage).map_or(0.0, |cell| cell.critical as f64);
        if self.scope == Scope::Tail {
            time - self.attribution.typical.stage(stage.index())
        } else {
            time
        }
    }

    pub fn subject(&mut self, request: usize) -> usize {
        *self.subject_of.entry(request).or_insert_with(|| {
            self.ledger.subjects.push(Subject::follow(
                self.study,
                self.group,
                &mut self.tracer,
                request,
            ));
            self.ledger.subjects.len() - 1
        })
    }
}

/// At most `most` of them, drawn by their weights, with new ones.
fn thinned(requests: Vec<(u32, f64)>, most: usize) -> Vec<(u32, f64)> {
    if requests.len() <= most {
        return requests;
    }
    let drawn = even_by_weight(requests.iter().map(|&(_, weight)| weight), most);
    drawn.chunk_by(|a, b| a == b).map(|same| (requests[same[0]].0, same.len() as f64)).collect()
}

pub(super) fn request_of(study: &Study, group: &Group, span: SpanIdx) -> Option<usize> {
    let requests = &group.requests;
    let start = |span: SpanIdx| study.recording.spans.start[span as usize];
    std::iter::successors(Some(span), |&span| study.forest.parent(span)).find_map(|root| {
        let first = requests.partition_point(|request| start(request.root) < start(root));
        let mut same_start =
            (first..requests.len()).take_while(|&at| start(requests[at].root) == start(root));
        same_start.find(|&at| requests[at].root == root)
    })
}
