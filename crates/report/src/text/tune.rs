//! The text of `tailsight tune`: the verdict, a row for each trial, the proof and the command.

use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{count, counted, figure, fine_percent, list, rate};
use crate::{
    Answers, Flag, Goal, LimitUnit, Report, SweepObjective, TrialOutcome, Tune, TuneTrial,
    TuneVerdict, Verification, shell_word,
};

/// Of a server's log, on the screen.
const LOG_LINES: usize = 3;

impl Report for Tune {
    fn write_text(&self, page: &mut Page) {
        let trials = counted(self.trials.len() as u64, "trial");
        page.title("Tuning", &format!("{trials} of {}", counted(self.combinations, "combination")));
        page.gap();
        page.paragraph(BOLD, &self.summary());
        page.gap();
        self.table(page).write(page);
        page.gap();
        // A page is passed around, and a command or a log may hold a key.
        let is_private = page.outline.is_none();
        for trial in self.trials.iter().filter(|it| is_private && !it.log_end.is_empty()) {
            page.labelled("Log", &format!("{} {}:", trial.name(), trial.result()));
            let skipped =
                if page.shows_all { 0 } else { trial.log_end.len().saturating_sub(LOG_LINES) };
            trial.log_end[skipped..].iter().for_each(|line| page.labelled("", line));
        }
        self.verification.iter().for_each(|it| self.write_proof(page, it));
        for (nth, note) in self.notes().iter().enumerate() {
            page.labelled(if nth == 0 { "Note" } else { "" }, note);
        }
        if self.best.trial > 0 && is_private {
            page.command(if self.best.verified { "Use" } else { "Try" }, &self.best.command);
        }
    }
}

impl Tune {
    fn summary(&self) -> String {
        let best = &self.trials[self.best.trial];
        match (self.verdict, &self.verification) {
            (TuneVerdict::Improved, Some(proof)) => {
                let sides = match self.goal {
                    Goal::Latency => proof.runs.each_ref().map(|it| &it[..]),
                    Goal::Rate => [&self.baseline, best].map(std::slice::from_ref),
                };
                format!("{} beats today's setting: {}.", best.name(), self.gain(sides))
            }
            (TuneVerdict::Unproven, Some(proof)) => format!(
                "Keep today's setting. {} did best, but {}.",
                self.trials[proof.trial].name(),
                objection(proof)
            ),
            (TuneVerdict::Unverified, _) if self.best.trial > 0 => format!(
                "{} did best so far, but is not verified: {}.",
                best.name(),
                self.gain([&self.baseline, best].map(std::slice::from_ref))
            ),
            (TuneVerdict::Unverified, _) => "Nothing has beaten today's setting so far.".to_owned(),
            _ => "Nothing that was tried beats today's setting.".to_owned(),
        }
    }

    fn gain(&self, sides: [&[TuneTrial]; 2]) -> String {
        if self.goal == Goal::Rate {
            let [before, after] =
                sides.map(|it| it[0].rate.filter(|_| it[0].meets_objectives).map(rate));
            let before = before.unwrap_or("no rate that was tried".to_owned());
            return format!(
                "it meets the objectives at {} requests a second, against {before}",
                after.unwrap_or_default()
            );
        }
        let change = |(nth, objective): (usize, &SweepObjective)| {
            let [before, after] = sides.map(|it| mean(it, nth));
            let (before, after) = Some((before?, after?)).filter(|it| *it != (0.0, 0.0))?;
            let [before, after] = [before, after].map(|it| objective.unit.show(it));
            Some(format!("{} went from {before} to {after}", objective.name))
        };
        list(&Vec::from_iter(self.objectives.iter().enumerate().filter_map(change)))
    }

    fn table(&self, page: &Page) -> Table {
        let has_median = self.objectives.iter().any(|objective| objective.name == "p50");
        let names = Vec::from_iter(self.baseline.settings.keys().map(String::as_str));
        let mut headings = [&names[..], &["result", "rate", "requests", "p50"]].concat();
        headings.extend(self.objectives.iter().map(|objective| objective.name.as_str()));
        headings.push("why it was tried (times in ms)");
        let mut table = Table::new(&headings).left_aligning(&[names.len()]);
        for (nth, trial) in self.trials.iter().enumerate() {
            let mut cells = Vec::from_iter(trial.settings.values().map(|it| shown(it)));
            cells.extend([
                trial.result().to_owned(),
                trial.rate.filter(|_| self.goal == Goal::Rate).map(rate).unwrap_or_default(),
                if page.shows_all { count(trial.requests) } else { String::new() },
                trial
                    .latency_ms
                    .filter(|_| !has_median)
                    .map(|it| figure(it.p50))
                    .unwrap_or_default(),
            ]);
            cells.extend(self.objectives.iter().enumerate().map(|(nth, objective)| {
                match (objective.unit, mean(std::slice::from_ref(trial), nth)) {
                    (LimitUnit::Ms, Some(ms)) => figure(ms),
                    (LimitUnit::Share, Some(share)) if share > 0.0 => fine_percent(share),
                    _ => String::new(),
                }
            }));
            let style = match trial.outcome {
                _ if nth == self.best.trial => BOLD,
                TrialOutcome::Measured => PLAIN,
                TrialOutcome::StoppedEarly => DIM,
                _ => CULPRIT,
            };
            table.row(style, cells, &trial.why);
        }
        table
    }

    fn write_proof(&self, page: &mut Page, proof: &Verification) {
        let runs = counted(proof.runs[1].len() as u64, "fresh run");
        page.labelled("Proof", &format!("{runs} of each, in turn. {}", proof.diff_summary));
        let failures = if proof.has_more_failures {
            "Failures rose"
        } else {
            "Failures did not rise beyond chance"
        };
        let answers = match proof.answers {
            Answers::Same => "the answers are the same".to_owned(),
            Answers::Different => "the answers differ".to_owned(),
            Answers::NotRepeatable => format!(
                "the answers were not compared, because today's own vary. For an LLM, give {} \
                 '{{\"temperature\": 0}}'",
                Flag::Extra
            ),
        };
        page.labelled("", &format!("{failures}, and {answers}."));
        let [before, after] = proof.runs.each_ref().map(|runs| {
            let path =
                |it: &TuneTrial| Some(shell_word(&format!("{}/{}", self.folder, it.run.as_ref()?)));
            Vec::from_iter(runs.iter().filter_map(path)).join(" ")
        });
        if proof.diff.is_some() && page.shows_all {
            page.command("Next", &format!("tailsight diff {before} {} {after}", Flag::After));
        }
    }

    fn notes(&self) -> Vec<String> {
        let best = &self.trials[self.best.trial];
        let proof = self.verification.as_ref().filter(|it| it.holds());
        let runs = proof.map_or(std::slice::from_ref(best), |it| &it.runs[1]);
        let n_held_up = self.trials.iter().filter(|it| it.was_held_up).count() as u64;
        let is_short = self.objectives.iter().any(|it| it.lacks_requests(best.requests));
        let notes = [
            (2 * runs.iter().filter(|it| it.meets_objectives).count() <= runs.len()).then(|| {
                format!(
                    "{} misses the objectives.",
                    if self.best.trial == 0 { "Today's setting" } else { "Even this setting" }
                )
            }),
            is_short.then(|| {
                let requests = counted(best.requests, "request");
                format!(
                    "With {requests} a run, that percentile is the slowest one. Give a longer {}.",
                    Flag::Duration
                )
            }),
            (n_held_up > 0).then(|| {
                let trials = counted(n_held_up, "trial");
                format!("In {trials} the client sent late. Leave it a core of its own.")
            }),
            (self.pruned > 0).then(|| {
                format!("The simulator ruled out {}.", counted(self.pruned, "combination"))
            }),
            self.can_resume.then(|| {
                format!(
                    "To go on, run the same command with {} {}.",
                    Flag::Out,
                    shell_word(&self.folder)
                )
            }),
        ];
        let rejected = |it: &Verification| {
            format!("{} was set aside: {}.", self.trials[it.trial].name(), objection(it))
        };
        self.rejected.iter().map(rejected).chain(notes.into_iter().flatten()).collect()
    }
}

impl TuneTrial {
    /// Such as `slots=4 threads=2`.
    pub fn name(&self) -> String {
        Vec::from_iter(self.settings.iter().map(|(name, it)| format!("{name}={}", shown(it))))
            .join(" ")
    }

    pub fn result(&self) -> &'static str {
        match self.outcome {
            TrialOutcome::Measured if self.meets_objectives => "met",
            TrialOutcome::Measured => "missed",
            TrialOutcome::StoppedEarly => "stopped",
            TrialOutcome::TooManyFailures => "failed",
            TrialOutcome::Crashed => "crashed",
            TrialOutcome::Hung => "hung",
        }
    }

    /// One line about a trial that has just ended.
    pub fn line(&self, objectives: &[SweepObjective]) -> String {
        let figures = objectives.iter().zip(&self.measured).filter_map(|(objective, value)| {
            Some(format!(
                ", {} {}",
                objective.name,
                objective.unit.show(value.filter(|it| *it > 0.0)?)
            ))
        });
        let at = self.rate.map(|it| format!(" at {}/s", rate(it))).unwrap_or_default();
        format!(
            "{}: {}{at}{} ({})",
            self.name(),
            self.result(),
            String::from_iter(figures),
            self.why
        )
    }
}

fn objection(proof: &Verification) -> &'static str {
    match proof {
        Verification { answers: Answers::Different, .. } => "it changes the answers",
        Verification { has_more_failures: true, .. } => "more of its requests fail",
        _ => "fresh runs did not confirm the gain",
    }
}

fn shown(value: &str) -> String {
    if value.is_empty() { "''".to_owned() } else { value.to_owned() }
}

/// Of the `nth` objective's figure.
fn mean(runs: &[TuneTrial], nth: usize) -> Option<f64> {
    let values = Vec::from_iter(runs.iter().filter_map(|it| *it.measured.get(nth)?));
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
