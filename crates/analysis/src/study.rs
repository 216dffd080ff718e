//! A recording made ready for questions: linked into trees, its requests chosen and grouped.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tailsight_model::time::to_ms;
use tailsight_model::{Recording, Repairs, SpanIdx};
use tailsight_report as report;
use tailsight_report::number::counted;

use crate::activity::{Activity, Reach, Site, Visit};
use crate::counters::{Comparisons, FAVOURED_SLOW, LOST_SLOW, View};
use crate::groups::{self, Chosen, Group};
use crate::steps::{self, Joined, Stay, Timeline};
use crate::tail::Attribution;
use crate::traces::{Request, Seen, Traces, fetched_weight};
use crate::{Error, Options};

/// With less of the requests traced, too many batch-mates and queue neighbours are missing.
const MIN_TRACED_SHARE: f64 = 0.8;

pub struct Study {
    traces: Traces,
    pub counters: View,
    chosen: Chosen,
    activity: Activity,
    comparisons: Comparisons,
    timelines: OnceLock<Vec<Timeline>>,
    of_largest: OnceLock<Arc<Attribution>>,
}

impl std::ops::Deref for Study {
    type Target = Traces;

    fn deref(&self) -> &Traces {
        &self.traces
    }
}

impl Study {
    pub fn new(recording: Recording, options: Options) -> Result<Study, Error> {
        let traces = Traces::new(recording, options);
        let mut chosen = groups::select(&traces).map_err(|error| traces.qualify_absence(error))?;
        let (counters, activity) = (View::new(&traces.recording), Activity::default());
        let comparisons = Comparisons::new(&traces, &counters);
        for group in &mut chosen.groups {
            let compared = comparisons.of(&traces, &group.requests);
            let Some(compared) = compared.filter(|it| it.check.verdict == FAVOURED_SLOW) else {
                continue;
            };
            compared.reweighting.inspect(|it| it.apply(&traces, &mut group.requests));
            group.tail_sampling = Some(report::TailSampling {
                evidence: report::BiasEvidence::Counters,
                threshold_ms: group.tail_sampling.and_then(|it| it.threshold_ms),
                is_corrected: compared.reweighting.is_some(),
            });
        }
        let (timelines, of_largest) = Default::default();
        Ok(Study { traces, counters, chosen, activity, comparisons, timelines, of_largest })
    }

    /// That of the largest group is kept, since a report, its charts and `whatif` each ask for it.
    pub fn attribution(&self, group: &Group) -> Arc<Attribution> {
        let is_largest = self.groups().first().is_some_and(|it| std::ptr::eq(it, group));
        self.of_largest.get().filter(|_| is_largest).cloned().unwrap_or_else(|| {
            let made = Arc::new(Attribution::new(self, group));
            if is_largest { self.of_largest.get_or_init(|| made).clone() } else { made }
        })
    }

    /// Of the profiles among its inputs.
    pub fn timelines(&self) -> &[Timeline] {
        // Not built inside the lock: a thread that waits for its parallel work may take up a task that asks too.
        if self.timelines.get().is_none() {
            let _ = self.timelines.set(steps::timelines(&self.recording.profiles, None));
        }
        self.timelines.get().map_or(&[], Vec::as_slice)
    }

    /// The profiled steps that ran during some stays in one stage.
    pub fn steps_during(&self, stays: &[Stay]) -> Option<Joined<'_>> {
        let span = stays.first().filter(|_| !self.recording.profiles.is_empty())?.span;
        Joined::of(&self.recording, self.timelines(), stays, self.spans_named_like(span))
    }

    /// The visit that `span` is part of: as the wait, or as the work or a piece of it.
    pub fn visit(&self, span: SpanIdx, reach: Reach) -> Option<Visit> {
        self.activity.visit(self, span, reach)
    }

    /// The visit to a queue that only the timing of the spans like the site shows.
    pub fn inferred_visit(&self, site: Site) -> Option<Visit> {
        self.activity.inferred_visit(self, site)
    }

    /// Those of its service with its name, itself included.
    pub fn spans_named_like(&self, span: SpanIdx) -> impl Iterator<Item = SpanIdx> {
        let service = |span| self.recording.resource_of(span).service;
        let named = self.activity.namesakes(self, span).iter().copied();
        named.filter(move |&other| service(other) == service(span))
    }

    /// `None` if no metrics are known to count this group's requests.
    pub fn check_against_counters(&self, group: &Group) -> Option<&report::CounterCheck> {
        self.comparisons.of(self, &group.requests).map(|it| &it.check)
    }

    /// Why a gate cannot rely on these requests, each as a clause. Empty if it can.
    pub fn doubts(&self) -> Vec<String> {
        let requests = || self.groups().iter().flat_map(|group| &group.requests);
        let turned_away = requests().filter(|request| request.is_client_error(self)).count();
        let lost_slow =
            |group| self.check_against_counters(group).is_some_and(|it| it.verdict == LOST_SLOW);
        let dropped_scrapes = format!("scrapes were dropped to fit in {}", report::Flag::MaxMemory);
        let own = [
            (self.is_tail_sampled(), "a sampler favoured the slow requests"),
            (
                self.groups().iter().any(lost_slow),
                "the traces lack slow requests that the counters saw",
            ),
            (2 * turned_away > requests().count(), "most requests were turned away with HTTP 4xx"),
            (
                self.groups().is_empty() && self.recording.coverage().scrape_interval.is_some(),
                &*dropped_scrapes,
            ),
        ];
        let own = own.into_iter().filter(|it| it.0).map(|it| it.1.to_owned());
        report::doubts(&self.recording).into_iter().chain(own).collect()
    }

    pub fn is_tail_sampled(&self) -> bool {
        self.groups().iter().any(|group| group.tail_sampling.is_some())
    }

    /// Whether weights, counters or a client's log show that requests are missing from the traces.
    pub fn is_sampled(&self, group: &Group) -> bool {
        let is_drawn = |request: &Request| self.partial_selection_of(request.root).is_some();

        let is_of_store = self.recording.coverage().selections().next().is_some();
        if group.is_thinned
            || group.tail_sampling.is_some()
            || (is_of_store && !group.is_sliced && group.requests.iter().any(is_drawn))
        {
            return true;
        }
        let count = |seen| {
            self.groups()
                .iter()
                .filter(|other| other.seen == seen)
                .map(|other| other.requests.len())
                .sum::<usize>() as f64
        };
        let recorded = self.groups().iter().map(|it| it.requests.len()).sum::<usize>() as f64;
        let shares = [
            Some(recorded / (recorded + self.recording.coverage().unrecorded_requests() as f64)),
            Some(kept_share(self, std::iter::once(group))),
            // A rare endpoint may be kept whole, while those that it shares a queue with are not.
            Some(kept_share(
                self,
                self.groups().iter().filter(|other| other.service == group.service),
            )),
            self.check_against_counters(group).and_then(|check| check.traced_share),
            (group.seen == Seen::Both)
                .then(|| count(Seen::Both) / (count(Seen::Both) + count(Seen::ClientOnly)))
                .filter(|&share| share < 0.5),
        ];
        shares.into_iter().flatten().any(|share| share < MIN_TRACED_SHARE)
    }

    /// Largest first, and those that are left over last.
    pub fn groups(&self) -> &[Group] {
        &self.chosen.groups
    }

    /// `layout_repairs` are those made while requests were laid out on their timelines.
    pub fn input(&self, layout_repairs: &Repairs) -> report::Input {
        let recording = &self.recording;
        let mut repairs = recording.log.repairs.clone();
        repairs.absorb(layout_repairs);
        let mut formats = BTreeMap::<&str, u64>::new();
        for format in recording.sources.iter().filter_map(|source| source.format) {
            *formats.entry(format).or_default() += 1;
        }
        let requests = || self.groups().iter().flat_map(|group| &group.requests);
        report::Input {
            spans: recording.log.spans_read,
            traces: recording.spans.trace_ids().len() as u64,
            series: recording.series.all().len() as u64,
            requests: requests().count() as u64,
            joined_requests: self.forest.joins.len() as u64,
            filtered_out: self.chosen.filtered_out as u64,
            sampling: report::Sampling {
                left_out_spans: recording.coverage().dropped_spans().map(|(_, spans)| spans).sum(),
                scrape_interval_ms: recording.coverage().scrape_interval.map(to_ms),
                weighted_requests: requests().filter(|request| request.is_weighted).count() as u64,
                estimated_requests: (self.groups().iter().filter(|group| !group.is_left_over))
                    .flat_map(|group| &group.requests)
                    .fold(0.0, |sum, request| sum + request.weight),
            },
            formats: (formats.into_iter())
                .map(|(format, files)| report::FormatCount { format: format.to_owned(), files })
                .collect(),
            passed_over: (recording.sources.iter().filter(|source| source.format.is_none()))
                .map(|source| source.name.clone())
                .collect(),
            set_aside: self.chosen.set_aside.clone(),
            repairs: (repairs.iter())
                .map(|(repair, count)| report::RepairCount {
                    kind: repair.name().to_owned(),
                    count,
                    description: repair.description().to_owned(),
                })
                .collect(),
            problems: report::Problem::all_of(recording).into_iter().chain(self.strays()).collect(),
        }
    }

    fn strays(&self) -> Option<report::Problem> {
        let (recording, &first) = (&self.recording, self.chosen.strays.first()?);
        Some(report::Problem {
            file: recording.source_name(recording.resource_of(first).source).to_owned(),
            message: format!(
                "the rate and offsets in time leave out {} dated far from all the others, such as trace {}. Check the clock of its host",
                counted(self.chosen.strays.len() as u64, "request"),
                recording.spans.trace_id(first)
            ),
            is_of_invalid_run: false,
        })
    }
}

/// By the service's own sampler. What a store left out is still there in its whole slices.
fn kept_share<'a>(study: &Study, groups: impl Iterator<Item = &'a Group>) -> f64 {
    let requests = groups.flat_map(|group| &group.requests).filter(|it| it.weight > 0.0);
    let (kept, weight) = (requests
        .map(|it| if it.is_weighted { it.weight / fetched_weight(study, it.root) } else { 1.0 }))
    .fold((0.0, 0.0), |(kept, sum), weight| (kept + 1.0, sum + weight));
    kept / weight
}
