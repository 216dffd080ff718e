//! A recording made ready for questions: linked into trees, its requests chosen and grouped.

use std::collections::BTreeMap;

use tailsight_model::{Recording, Repairs};
use tailsight_report as report;

use crate::activity::Activity;
use crate::metrics::View;
use crate::requests::{self, Forest, Group, Keys, Names, Selection};
use crate::{Error, Options, thinned};

pub struct Study {
    pub(crate) recording: Recording,
    pub(crate) options: Options,
    pub(crate) forest: Forest,
    pub(crate) names: Names,
    pub(crate) keys: Keys,
    pub(crate) metrics: View,
    pub(crate) activity: Activity,
    pub(crate) thinned_traces: Vec<bool>,
    selection: Selection,
}

impl Study {
    pub fn new(mut recording: Recording, options: Options) -> Result<Study, Error> {
        let ((forest, mended), names) =
            rayon::join(|| Forest::link(&recording), || Names::gather(&recording));
        mended.note_in(&mut recording);
        recording.spans.forget_parent_ids();
        let names = Names::fold(names, &mut recording.strings);
        let keys = Keys::find(&recording);
        let (metrics, selection) = (View::new(&recording), Selection::default());
        let (activity, thinned_traces) =
            (Activity::default(), thinned::affected_traces(&recording));
        let mut study = Study {
            recording,
            options,
            forest,
            names,
            keys,
            metrics,
            activity,
            thinned_traces,
            selection,
        };
        study.selection = requests::select(&study).map_err(|error| study.doubt_absence(error))?;
        Ok(study)
    }

    /// Largest first, and those that are left over last.
    pub(crate) fn groups(&self) -> &[Group] {
        &self.selection.groups
    }

    /// `layout_repairs` are those made while requests were laid out on their timelines.
    pub(crate) fn input(&self, layout_repairs: &Repairs) -> report::Input {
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
            filtered_out: self.selection.filtered_out as u64,
            sampling: report::Sampling {
                left_out_spans: recording.left_out_spans.values().sum(),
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
            set_aside: self.selection.set_aside.clone(),
            repairs: (repairs.iter())
                .map(|(repair, count)| report::RepairCount {
                    kind: repair.name().to_owned(),
                    count,
                    description: repair.description().to_owned(),
                })
                .collect(),
            problems: (thinned::warning(recording).into_iter().chain(recording.log.problems()))
                .map(|problem| report::Problem {
                    file: recording.source_name(problem.source).to_owned(),
                    message: problem.message,
                })
                .collect(),
        }
    }
}
