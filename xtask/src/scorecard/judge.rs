//! Runs `tailsight analyze`, and compares its report with the right answer.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::cause::Cause;

#[derive(Clone, Debug)]
pub struct Answer {
    pub cause: Cause,
    /// Any one of them is right.
    pub places: Vec<Place>,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Named(&'static str),
    Unobserved,
    Anywhere,
}

/// One group of a report.
pub struct Group(pub Value);

/// Returns the groups, largest first; there is at least one.
pub fn analyze(binary: &Path, inputs: &[PathBuf], slo_ms: Option<f64>) -> Result<Vec<Group>> {
    let mut command = Command::new(binary);
    command.arg("analyze").args(inputs).arg("--json");
    command.args(slo_ms.map(|ms| format!("--slo={ms}ms")));
    let output = command.output().with_context(|| format!("cannot start {}", binary.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.lines().find(|line| !line.is_empty()).unwrap_or_default();
    ensure!(output.status.success(), "{} ({complaint})", output.status);
    let report: Value = serde_json::from_slice(&output.stdout)?;
    let mut groups: Vec<_> = items(&report["groups"]).iter().cloned().map(Group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.0["requests"].as_u64()));
    ensure!(!groups.is_empty(), "the report has no group");
    Ok(groups)
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

impl Group {
    pub fn stages(&self) -> &[Value] {
        items(&self.0["stages"])
    }

    pub fn findings(&self) -> &[Value] {
        items(&self.0["findings"])
    }

    /// No answers ask for no finding, one for the first finding, and two for both causes anywhere.
    pub fn gives(&self, answers: &[Answer]) -> bool {
        let names = |finding: &Value, answer: &Answer| finding["cause"] == answer.cause.name();
        match answers {
            [] => self.findings().is_empty(),
            [answer] => self.findings().first().is_some_and(|first| {
                names(first, answer) && self.is_right_place(&first["stage"], answer)
            }),
            _ => answers.iter().all(|answer| self.findings().iter().any(|one| names(one, answer))),
        }
    }

    /// `by` is the key of the figure that ranks the stages.
    pub fn has_right_top_stage(&self, by: &str, answer: &Answer) -> bool {
        let figure = |stage: &Value| stage[by].as_f64().unwrap_or(0.0);
        let top = self.stages().iter().max_by(|a, b| figure(a).total_cmp(&figure(b)));
        top.is_some_and(|top| self.is_right_place(&top["name"], answer))
    }

    fn is_right_place(&self, name: &Value, answer: &Answer) -> bool {
        let is_gap = |stage: &Value| stage["name"] == *name && stage["kind"] == "unobserved";
        answer.places.iter().any(|place| match place {
            Place::Named(right) => name == right,
            Place::Unobserved => self.stages().iter().any(is_gap),
            Place::Anywhere => true,
        })
    }

    pub fn said(&self) -> String {
        let finding = |finding: &Value| {
            format!("{} in {}", finding["cause"].as_str().unwrap_or("?"), finding["stage"])
        };
        match self.findings() {
            [] => "nothing".to_owned(),
            findings => findings.iter().take(3).map(finding).collect::<Vec<_>>().join(", then "),
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = |place: &Place| match place {
            Place::Named(name) => format!("{name:?}"),
            Place::Unobserved => "a gap".to_owned(),
            Place::Anywhere => "any stage".to_owned(),
        };
        let places: Vec<_> = self.places.iter().map(place).collect();
        write!(out, "{} in {}", self.cause.name(), places.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn gives(findings: &[(&str, &str)], answers: &[(Cause, Place)]) -> bool {
        let findings =
            findings.iter().map(|(cause, stage)| json!({"cause": cause, "stage": stage}));
        let stages =
            json!([{"name": "POST", "kind": "downstream"}, {"name": "gap", "kind": "unobserved"}]);
        let answers = answers.iter().map(|&(cause, place)| Answer { cause, places: vec![place] });
        let group = Group(json!({"findings": findings.collect::<Vec<_>>(), "stages": stages}));
        group.gives(&answers.collect::<Vec<_>>())
    }

    const RETRY: (Cause, Place) = (Cause::Retry, Place::Named("POST"));
    const GAP: (Cause, Place) = (Cause::Untraced, Place::Unobserved);

    #[test]
    fn one_fault_needs_its_cause_and_stage_in_the_first_finding() {
        assert!(gives(&[("retry", "POST"), ("untraced", "gap")], &[RETRY]));
        assert!(!gives(&[("untraced", "gap"), ("retry", "POST")], &[RETRY]));
        assert!(!gives(&[("retry", "gap")], &[RETRY]));
        assert!(!gives(&[("slow_dependency", "POST")], &[RETRY]));
        assert!(!gives(&[], &[RETRY]));
        assert!(gives(&[("untraced", "gap")], &[GAP]));
        assert!(!gives(&[("untraced", "POST")], &[GAP]));
    }

    #[test]
    fn two_faults_need_both_causes_and_health_needs_none() {
        assert!(gives(&[("untraced", "gap"), ("retry", "POST")], &[RETRY, GAP]));
        assert!(!gives(&[("retry", "POST")], &[RETRY, GAP]));
        assert!(gives(&[], &[]));
        assert!(!gives(&[("unexplained", "POST")], &[]));
    }
}
