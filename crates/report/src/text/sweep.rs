//! The text of `tailsight sweep`: the limit, a row for each step, and what gives way above it.

use super::findings;
use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{change, count, counted, duration, figure, fine_percent, list, rate};
use crate::{LimitUnit, Report, StepOutcome, Sweep, SweepObjective, SweepStep, shell_word};

const KEY: &str = "Rates are requests a second; times are in ms, from when a request was due. \
                   Good: done within the limits. A stage's growth is that of its mean, over the \
                   baseline of one request at a time.";

impl Report for Sweep {
    fn write_text(&self, page: &mut Page) {
        let requests = self.steps.iter().map(|step| step.requests).sum();
        let steps = counted(self.steps.len() as u64, "step");
        page.title(&self.target, &format!("{steps}, {}", counted(requests, "request")));
        page.gap();
        page.paragraph(BOLD, &self.summary);
        let sentences = [self.best_step().map(|step| self.at_best(step)), self.above()];
        sentences.iter().flatten().for_each(|sentence| page.paragraph(PLAIN, sentence));
        page.gap();
        self.table(page).write(page);
        page.gap();
        if let Some(step) = self.first_miss() {
            findings::write(page, &step.findings);
            let has_next = step.findings.first().is_some_and(|first| first.next_check().is_some());
            if let Some(folder) = step.folder.as_ref().filter(|_| !has_next) {
                page.command("Next", &format!("tailsight analyze {}", shell_word(folder)));
            }
        }
        if let Some(knee) = self.knee_rate {
            let after = "beyond it, latency rises faster than throughput";
            page.labelled("Knee", &format!("Near {} requests a second: {after}.", rate(knee)));
        }
        for (nth, caveat) in self.caveats.iter().enumerate() {
            page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
        }
        page.labelled("Key", KEY);
    }
}

impl Sweep {
    fn figures<'a>(
        &'a self,
        step: &'a SweepStep,
    ) -> impl Iterator<Item = (&'a SweepObjective, f64)> {
        self.objectives.iter().zip(&step.measured).filter_map(|(it, value)| Some((it, (*value)?)))
    }

    fn at_best(&self, step: &SweepStep) -> String {
        let figures: Vec<_> = self.figures(step).filter(|it| it.1 > 0.0).map(stated).collect();
        let goodput = format!("goodput was {} a second", rate(step.goodput));
        format!("At {}, {}.", label(step), list(&[figures, vec![goodput]].concat()))
    }

    fn above(&self) -> Option<String> {
        let step = self.first_miss()?;
        let over = self.figures(step).filter(|(objective, value)| *value > objective.limit);
        let mut faults: Vec<_> = over.map(stated).collect();
        if step.outcome == StepOutcome::Backlog {
            faults.push("a backlog kept growing".to_owned());
        }
        let stage = growth(step).map(|(stage, ms)| {
            format!(" The stage that grew most is {stage}, by {}.", duration(ms))
        });
        Some(format!("At {}, {}.{}", label(step), list(&faults), stage.unwrap_or_default()))
    }

    /// One line about a step that has just ended.
    pub fn line_of(objectives: &[SweepObjective], step: &SweepStep) -> String {
        let figures = objectives.iter().zip(&step.measured).filter_map(|(objective, value)| {
            let value = value.filter(|value| *value > 0.0)?;
            Some(format!(", {} {}", objective.name, objective.unit.show(value)))
        });
        let at = step.rate.map_or("One at a time".to_owned(), |it| format!("{}/s", rate(it)));
        let (outcome, requests) = (step.outcome.describe(), counted(step.requests, "request"));
        format!("{at}: {outcome} ({requests}{})", figures.collect::<String>())
    }

    fn table(&self, page: &Page) -> Table {
        // A table's last column is its name, which a web page puts first.
        let (shows_all, turn) = (page.shows_all, usize::from(page.outline.is_some()));
        let has_median = self.objectives.iter().any(|objective| objective.name == "p50");
        let mut headings = vec!["result", "rate", "done", "good", "requests", "p50"];
        headings.extend(self.objectives.iter().map(|objective| objective.name.as_str()));
        headings.extend(["growth", "of stage"]);
        headings.rotate_left(turn);
        let mut table = Table::new(&headings).left_aligning(&[0]);
        let best = self.best_step();
        for step in self.by_rate() {
            let median = step.latency_ms.filter(|_| !has_median).map(|latency| figure(latency.p50));
            let mut cells = vec![
                step.outcome.describe().to_owned(),
                step.rate.map(rate).unwrap_or_default(),
                rate(step.throughput),
                rate(step.goodput),
                if shows_all { count(step.requests) } else { String::new() },
                median.unwrap_or_default(),
            ];
            cells.extend(self.objectives.iter().zip(&step.measured).map(
                |(objective, value)| match (objective.unit, *value) {
                    (LimitUnit::Ms, Some(ms)) => figure(ms),
                    (LimitUnit::Share, Some(share)) if share > 0.0 => fine_percent(share),
                    _ => String::new(),
                },
            ));
            let (stage, ms) = growth(step).unzip();
            cells.extend([ms.map(change).unwrap_or_default(), stage.unwrap_or("~").to_owned()]);
            cells.rotate_left(turn);
            let name = cells.pop().unwrap_or_default();
            let style = match step.outcome {
                _ if best.is_some_and(|best| std::ptr::eq(best, step)) => BOLD,
                StepOutcome::Missed | StepOutcome::Backlog => CULPRIT,
                StepOutcome::ClientLimited | StepOutcome::Interrupted => DIM,
                StepOutcome::Met | StepOutcome::Baseline => PLAIN,
            };
            table.row(style, cells, &name);
        }
        table
    }
}

fn label(step: &SweepStep) -> String {
    rate(step.rate.unwrap_or_default())
}

fn stated((objective, value): (&SweepObjective, f64)) -> String {
    let verb = if objective.unit == LimitUnit::Share { "were" } else { "was" };
    format!("{} {verb} {}", objective.name, objective.unit.show(value))
}

fn growth(step: &SweepStep) -> Option<(&str, f64)> {
    let name = step.growing_stage.as_deref()?;
    Some((name, step.stages.iter().find(|stage| stage.name == name)?.growth_ms))
}
