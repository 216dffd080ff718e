//! The studies that each question needs, and the answer that takes several crates.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tailsight_analysis::{Instant, Options, Study};
use tailsight_formats::ModelConfig;
use tailsight_model::{Change, ChangeKind, Recording};
use tailsight_report::Flag::{After, Split};
use tailsight_report::{AnalyzeReport, Arguments};
use tailsight_whatif as whatif;

use crate::{Inputs, Watchers, urls};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The runs before and those after, each with its name.
type Sides = [Vec<(String, Study)>; 2];

/// `arguments` go into the commands that the findings suggest.
pub fn analyze(
    study: &Study,
    arguments: &Arguments,
) -> Result<AnalyzeReport, tailsight_analysis::Error> {
    let mut report = tailsight_causes::analyze(study)?;
    if let AnalyzeReport::OfRequests(analysis) = &mut report {
        drop_fruitless_trials(study, analysis);
    }
    report.suggest_commands(arguments);
    Ok(report)
}

/// A suggested `whatif` is tried first, since one that refuses or gains nothing wastes a step.
pub(crate) fn drop_fruitless_trials(study: &Study, analysis: &mut tailsight_report::Analysis) {
    const MAX_TRIED: usize = 4;
    let groups = analysis.groups.iter_mut().zip(study.groups());
    let findings =
        groups.flat_map(|(report, group)| report.findings.iter_mut().map(move |it| (it, group)));
    for (nth, (finding, group)) in findings.filter(|it| it.0.trial.is_some()).enumerate() {
        finding
            .trial
            .take_if(|it| nth >= MAX_TRIED || !whatif::helps(study, group, it.change.as_ref()));
    }
}

impl Inputs {
    /// Each input as a run. The first `n_before` are the earlier side, or else there are just two.
    pub fn open_runs(
        &self,
        n_before: Option<usize>,
        options: Options,
        watchers: Watchers,
    ) -> Result<Sides> {
        let names = self.names();
        if n_before.is_none() && names.len() != 2 {
            bail!(
                "diff takes two inputs, BEFORE and AFTER, or one source and {Split} TIME. Put the files of each run in a folder of its own. For several runs a side, write BEFORE... {After} AFTER..."
            );
        }
        if names.iter().filter(|name| *name == "-").count() > 1 {
            bail!("standard input can be only one of the two runs. Save the other to a file");
        }
        let mut sides = [Vec::<(String, Study)>::new(), Vec::new()];
        for (nth, (name, path)) in names.into_iter().zip(&self.paths).enumerate() {
            let side = usize::from(nth >= n_before.unwrap_or(1));
            // It would pass for a run with no drift at all.
            if sides[side].iter().any(|it| it.0 == name) {
                bail!("{name} is given twice on one side. Give each run once");
            }
            let study = self.only(vec![path.clone()]).open(options.clone(), watchers);
            sides[side]
                .push((name, study.context(format!("in the run {}", ["before", "after"][side]))?));
        }
        Ok(sides)
    }

    /// The requests before `time`, and those from then on.
    pub fn open_around(
        &self,
        time: Instant,
        options: Options,
        watchers: Watchers,
    ) -> Result<Sides> {
        let ((recording, whole), name) = (self.read(options, watchers)?, self.names().join(" "));
        let is_sample = recording.coverage().selections().any(|it| it.is_partial());
        let range = urls::wall_range(whole.from, whole.to, tailsight_collect::now());
        // A store's first and last requests may not have been fetched, so its range stands in.
        let time =
            match (time, range.filter(|_| recording.coverage().selections().next().is_some())) {
                (Instant::AfterFirst(offset), Some(range)) => {
                    Instant::Wall(range.start.saturating_add(offset))
                }
                (Instant::BeforeLast(offset), Some(range)) => {
                    Instant::Wall(range.end.saturating_sub(offset))
                }
                _ => time,
            };
        if is_sample && !matches!(time, Instant::Wall(_)) {
            bail!("{name} gave a sample, which has no first or last request. Give {Split} a date");
        }
        let [before, after] = if is_sample {
            // A store's sample agrees with its counts only as a whole, so each side gets its own.
            drop(recording);
            [(whole.from, Some(time)), (Some(time), whole.to)]
                .map(|(from, to)| self.open(Options { from, to, ..whole.clone() }, watchers))
        } else {
            let before = Study::new(recording.clone(), Options { to: Some(time), ..whole.clone() });
            let after = Study::new(recording, Options { from: Some(time), ..whole });
            [before, after].map(|study| Ok(study?))
        };
        Ok([
            vec![(format!("{name} up to the split"), before.context(format!("before {Split}"))?)],
            vec![(format!("{name} from the split"), after.context(format!("after {Split}"))?)],
        ])
    }

    /// The run to replay, the others that only feed the fit, and the settings in the server's files.
    pub fn open_to_replay(
        &self,
        options: Options,
        watchers: Watchers,
    ) -> Result<(Study, Vec<Study>, Vec<Change>)> {
        let inputs = Inputs { needs_one_stretch: true, ..self.clone() };
        let (mut recording, mut chosen) = inputs.read(options.clone(), watchers)?;
        let (runs, mut others) = (separate_runs(&recording, &self.paths), Vec::new());
        for (nth, paths) in runs.iter().enumerate().filter(|_| runs.len() > 1) {
            let (its_own, its_options) =
                inputs.only(paths.clone()).read(options.clone(), watchers)?;
            if nth == 0 {
                (recording, chosen) = (its_own, its_options);
            } else {
                // The filters choose what is replayed, and would leave nothing of another run.
                let Options { service, kinds, .. } = its_options;
                others.push(Study::new(its_own, Options { service, kinds, ..Options::default() })?);
            }
        }
        let mut configured = read_model_configs(&mut recording)?;
        configured.extend(tailsight_formats::stated_settings(&recording));
        Ok((Study::new(recording, chosen)?, others, configured))
    }

    fn only(&self, paths: Vec<PathBuf>) -> Inputs {
        Inputs { paths, ..self.clone() }
    }
}

/// One run, unless all the inputs can be read again.
fn separate_runs(recording: &Recording, inputs: &[PathBuf]) -> Vec<Vec<PathBuf>> {
    if inputs.len() < 2 || !inputs.iter().all(|input| input.is_file() || input.is_dir()) {
        return vec![inputs.to_vec()];
    }
    let input_of = |source| {
        let file = Path::new(recording.source_name(source));
        inputs.iter().position(|input| file.starts_with(input)).unwrap_or(0)
    };
    let runs = whatif::separate_runs(recording, inputs.len(), input_of);
    runs.iter().map(|run| run.iter().map(|&input| inputs[input].clone()).collect()).collect()
}

/// Takes today's settings from the Triton configs among the files that were passed over.
fn read_model_configs(recording: &mut Recording) -> Result<Vec<Change>> {
    let mut settings = Vec::new();
    for source in recording.sources.iter_mut().filter(|source| source.format.is_none()) {
        let path = Path::new(&source.name);
        let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_CONFIG_BYTES);
        if !is_small || path.extension().is_none_or(|extension| extension != "pbtxt") {
            continue;
        }
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", source.name))?;
        let config = ModelConfig::parse(&tailsight_formats::decode_text(&bytes))
            .map_err(|error| anyhow!("{}, {error}", source.name))?;
        let folder = || Some(path.canonicalize().ok()?.parent()?.file_name()?.to_str()?.to_owned());
        let Some(model) = config.name.or_else(folder) else { continue };
        let parsed = |(kind, value): &(ChangeKind, String)| {
            Change::parse(*kind, &format!("{model}={value}")).ok()
        };
        settings.extend(config.settings.iter().filter_map(parsed));
        source.format = Some("Triton config");
    }
    Ok(settings)
}
