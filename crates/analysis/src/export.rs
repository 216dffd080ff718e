//! The requests as a table, one row each. Rows are made as they are asked for.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rayon::prelude::*;
use tailsight_model::time::to_ms;
use tailsight_model::{Clock, Nanos};

use crate::path::{Profile, labels};
use crate::traces::{Request, status_name};
use crate::{Error, Study};

/// Spreadsheets and databases refuse much wider tables. Smaller stages share the last column.
const MAX_STAGE_COLUMNS: usize = 500;
const OTHER_STAGES: &str = "other stages";

pub struct RequestTable<'a> {
    study: &'a Study,
    /// For each group, its requests and the column of each of its stages.
    groups: Vec<(Profile, Vec<Option<usize>>)>,
    stage_headings: Vec<String>,
    first_starts: BTreeMap<Clock, Nanos>,
}

pub struct RequestRow<'a> {
    pub group: &'a str,
    pub id: String,
    pub trace_id: String,
    /// Since the Unix epoch; `None` without a wall clock.
    pub start: Option<Nanos>,
    /// From the first request's start; `None` without any clock.
    pub offset_ms: Option<f64>,
    pub latency_ms: f64,
    pub outcome: &'static str,
    pub weight: f64,
    /// Time on the critical path, for each stage heading. It sums to the latency.
    pub stages_ms: Vec<f64>,
}

impl<'a> RequestTable<'a> {
    pub fn new(study: &'a Study) -> Result<RequestTable<'a>, Error> {
        if study.groups().is_empty() {
            return Err(Error::NothingToExport);
        }
        let profiles: Vec<Profile> =
            study.groups().par_iter().map(|group| Profile::new(study, &group.requests)).collect();
        let names: Vec<Vec<String>> = (profiles.iter())
            .map(|profile| labels(profile.catalog(), &study.recording.strings))
            .map(|labels| labels.into_iter().map(|label| label.name).collect())
            .collect();
        let mut largest = by_total_time(&profiles, &names);
        let columns: HashMap<&str, usize> = (largest.iter().enumerate())
            .map(|(nth, &name)| (name, nth.min(MAX_STAGE_COLUMNS)))
            .collect();
        if largest.len() > MAX_STAGE_COLUMNS {
            largest.splice(MAX_STAGE_COLUMNS.., [OTHER_STAGES]);
        }
        let columns_of =
            |names: &Vec<String>| names.iter().map(|name| columns.get(&**name).copied()).collect();
        let mut first_starts = BTreeMap::new();
        for request in study.groups().iter().flat_map(|group| &group.requests) {
            let (clock, start) = start_of(study, request);
            first_starts
                .entry(clock)
                .and_modify(|first| *first = start.min(*first))
                .or_insert(start);
        }
        Ok(RequestTable {
            study,
            groups: profiles.into_iter().zip(names.iter().map(columns_of)).collect(),
            stage_headings: largest.iter().map(|name| format!("{name}_ms")).collect(),
            first_starts,
        })
    }

    /// In the order of a row's fields. No two are alike, even to a database that ignores case.
    pub fn headings(&self) -> Vec<String> {
        let latency = format!("{}_ms", self.study.options.metric.name());
        let own = ["group", "id", "trace_id", "start", "offset_ms", &latency, "outcome", "weight"];
        let mut taken = BTreeSet::new();
        let unique = |heading: &str| {
            let mut heading = heading.to_owned();
            while !taken.insert(heading.to_lowercase()) {
                heading.insert_str(0, "stage ");
            }
            heading
        };
        own.into_iter().chain(self.stage_headings.iter().map(String::as_str)).map(unique).collect()
    }

    /// In the order of a row's `stages_ms`.
    pub fn stage_names(&self) -> impl Iterator<Item = &str> {
        self.stage_headings.iter().map(|heading| heading.strip_suffix("_ms").unwrap_or(heading))
    }

    /// Group by group, in order of their start.
    pub fn rows(&self) -> impl Iterator<Item = RequestRow<'_>> {
        let study = self.study;
        study.groups().iter().zip(&self.groups).flat_map(move |(group, (profile, columns))| {
            group.requests.iter().enumerate().map(move |(at, request)| {
                let mut times = vec![0; self.stage_headings.len()];
                for cell in profile.cells(at) {
                    if let Some(column) = columns[cell.stage.index()] {
                        times[column] += cell.critical;
                    }
                }
                let (clock, start) = start_of(study, request);
                RequestRow {
                    group: &group.name,
                    id: request.id(study),
                    trace_id: study.recording.spans.trace_id(request.root).to_string(),
                    start: (clock == Clock::Wall).then_some(start),
                    offset_ms: (clock != Clock::Absent)
                        .then(|| to_ms(start - self.first_starts[&clock])),
                    latency_ms: to_ms(profile.latency[at]),
                    outcome: status_name(request.status),
                    weight: request.weight,
                    stages_ms: times.into_iter().map(to_ms).collect(),
                }
            })
        })
    }
}

fn start_of(study: &Study, request: &Request) -> (Clock, Nanos) {
    let recording = &study.recording;
    (recording.resource_of(request.root).clock, recording.spans.start[request.root as usize])
}

/// The names of the stages that are ever on a critical path, the one with the most time first.
fn by_total_time<'a>(profiles: &[Profile], names: &'a [Vec<String>]) -> Vec<&'a str> {
    let mut totals = BTreeMap::<&str, f64>::new();
    for (profile, names) in profiles.iter().zip(names) {
        let mut own = vec![0.0; names.len()];
        for cell in (0..profile.len()).flat_map(|request| profile.cells(request)) {
            own[cell.stage.index()] += cell.critical as f64;
        }
        for (name, time) in names.iter().zip(own).filter(|(_, time)| *time > 0.0) {
            *totals.entry(name).or_default() += time;
        }
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    totals.into_iter().map(|(name, _)| name).collect()
}
