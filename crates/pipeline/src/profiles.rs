//! From profilers' files to their reports.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tailsight_analysis::steps::timelines;
use tailsight_formats::ReadOptions;
use tailsight_model::Recording;
use tailsight_report::ANALYZE;
use tailsight_report::{Flag, Problem, Profile, ProfileDiff};

use crate::Watchers;

/// The inputs of a question about requests hold nothing but profiles.
#[derive(Debug)]
pub struct OnlyProfiles;

impl std::fmt::Display for OnlyProfiles {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the input holds a profile and no requests. Use `tailsight profile`, or give the traces of the same time too")
    }
}

impl std::error::Error for OnlyProfiles {}

fn read(paths: &[PathBuf], watchers: Watchers) -> Result<Recording> {
    let recording = tailsight_formats::load(paths, &ReadOptions::default(), watchers.bytes)?;
    ensure!(
        !recording.profiles.is_empty(),
        "found no profile in {}. Give the output of torch.profiler, of ONNX Runtime's profiler or the SQLite export of Nsight Systems. For traces and logs, use `{ANALYZE}`",
        Vec::from_iter(paths.iter().map(|it| it.display().to_string())).join(", ")
    );
    Ok(recording)
}

/// Among other profiles, a file that is none may be a rank that is now missing.
fn problems(recording: &Recording) -> Vec<Problem> {
    let mut problems = Problem::all_of(recording);
    for source in recording.sources.iter().filter(|it| it.format.is_none()) {
        if problems.iter().all(|it| it.file != source.name) {
            let message = "is no profile, and was passed over".to_owned();
            problems.push(Problem { file: source.name.clone(), message, is_of_invalid_run: false });
        }
    }
    problems
}

pub fn profile(paths: &[PathBuf], step: Option<&str>, watchers: Watchers) -> Result<Profile> {
    let recording = read(paths, watchers)?;
    let report = tailsight_causes::profile(&recording.profiles, step);
    ensure!(
        step.is_none() || !report.steps.is_empty(),
        "no range of that name ran any work. Give {} the name of a record_function or NVTX range, with * for any text",
        Flag::Step
    );
    ensure!(
        !report.devices.is_empty(),
        "the profile holds no operators and no device work. Run the model while the profiler is on"
    );
    Ok(Profile { problems: problems(&recording), ..report })
}

pub fn diff_profiles(paths: &[PathBuf], threshold: f64, watchers: Watchers) -> Result<ProfileDiff> {
    ensure!(
        paths.len() == 2,
        "profiles are compared one with one. Put the ranks of each in a folder"
    );
    let [before, after] = [read(&paths[..1], watchers)?, read(&paths[1..], watchers)?];
    let sides = [&before, &after].map(|it| timelines(&it.profiles, None));
    let mut report = tailsight_compare::diff_profiles([&sides[0], &sides[1]], threshold).context(
        "the two profiles have no kind of step in common. Look at each with `tailsight profile`",
    )?;
    for recording in [before, after] {
        report.doubts.extend(tailsight_report::doubts(&recording));
        report.problems.extend(problems(&recording));
    }
    Ok(report)
}
