//! Grades `analyze` on the real services of exam/, whose own logs confirm the answers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::judge::{self, Group, items};
use crate::process;

/// These say where the time went, but not why.
const NO_MECHANISM: [&str; 3] = ["unexplained", "untraced", "slow_dependency"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Grade {
    Right,
    /// The right stage, and no mechanism.
    Vague,
    Wrong,
    Refused,
}

pub fn report(binary: &Path, records_again: bool) -> Result<()> {
    let root = process::target_dir().join("exam");
    let mut record = Command::new(process::repository_root().join("exam/record"));
    record.arg(binary).arg(&root).args(records_again.then_some("--again"));
    let status = record.stdout(std::io::stderr()).status().context("cannot start exam/record")?;
    let entries = fs::read_dir(&root).into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    folders.retain(|folder| folder.join("case.json").is_file());
    folders.sort();
    ensure!(!folders.is_empty(), "no case of the exam was recorded; --no-exam skips it");

    println!("The exam: real services");
    let mut grades = Vec::new();
    for folder in &folders {
        let (grade, reason) = examine(binary, folder)
            .with_context(|| format!("cannot read the case in {}", folder.display()))?;
        let name = folder.file_name().unwrap_or_default().display();
        println!("{:8}{name}: {reason}", format!("{grade:?}").to_lowercase());
        grades.push(grade);
    }
    let [right, vague, wrong, refused] = [Grade::Right, Grade::Vague, Grade::Wrong, Grade::Refused]
        .map(|wanted| grades.iter().filter(|&&grade| grade == wanted).count());
    println!("{right} of {} right, {vague} vague, {wrong} wrong, {refused} refused", grades.len());
    if !status.success() {
        println!("Some cases could not be recorded; the next run tries those that are missing");
    }
    Ok(())
}

fn examine(binary: &Path, folder: &Path) -> Result<(Grade, String)> {
    let case: Value = serde_json::from_slice(&fs::read(folder.join("case.json"))?)?;
    let route = case["group"].as_str().context("it names no group")?;
    // Away from the folder's name and the answer.
    let scratch = tempfile::tempdir()?;
    let traces = scratch.path().join("traces.jsonl.gz");
    fs::copy(folder.join("traces.jsonl.gz"), &traces)?;
    let groups = match judge::analyze(binary, &[traces], None) {
        Ok(groups) => groups,
        Err(error) => return Ok((Grade::Refused, format!("{error:#}"))),
    };
    let group = groups.iter().find(|group| text(&group.0["name"]).contains(route));
    Ok(group.map_or((Grade::Refused, format!("no group {route}")), |group| grade(&case, group)))
}

fn grade(case: &Value, group: &Group) -> (Grade, String) {
    let (said, first) = (format!("said {}", group.said()), group.findings().first());
    let causes = items(&case["cause"]);
    let Some(best) = causes.first() else {
        return (if first.is_none() { Grade::Right } else { Grade::Wrong }, said);
    };

    let top_stage = group.stages().first().map(|stage| &stage["name"]);
    let is_shown = |part: &Value| {
        let mut shown = top_stage.into_iter().chain(first.map(|finding| &finding["stage"]));
        shown.any(|name| text(name).to_lowercase().contains(&text(part).to_lowercase()))
    };
    let stages = items(&case["stage"]);
    if !stages.is_empty() && !stages.iter().any(is_shown) {
        return (Grade::Wrong, format!("the stage is one of {}; {said}", case["stage"]));
    }

    let named = first.map(|finding| &finding["cause"]);
    let miss = format!("is {}; {said}", text(best));
    if named.is_some_and(|cause| causes.contains(cause)) {
        (Grade::Right, said)
    } else if items(&group.0["ruled_out"]).iter().any(|ruled| ruled["cause"] == *best) {
        (Grade::Wrong, format!("{miss}, and ruled out {}", text(best)))
    } else if named.is_none_or(|cause| NO_MECHANISM.contains(&text(cause))) {
        (Grade::Vague, miss)
    } else {
        (Grade::Wrong, miss)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn graded(case: &Value, stage: &str, causes: &[&str], ruled_out: &str) -> Grade {
        let findings: Vec<_> =
            causes.iter().map(|it| json!({"cause": it, "stage": stage})).collect();
        let group = json!({
            "stages": [{"name": stage}],
            "findings": findings,
            "ruled_out": [{"cause": ruled_out}],
        });
        grade(case, &Group(group)).0
    }

    #[test]
    fn a_fault_needs_its_stage_and_a_right_cause_first() {
        let case = &json!({"cause": ["pool_wait", "saturation"], "stage": ["Connect"]});
        assert_eq!(graded(case, "pg.connect", &["pool_wait"], "retry"), Grade::Right);
        assert_eq!(graded(case, "pg.connect", &["saturation"], "pool_wait"), Grade::Right);
        assert_eq!(graded(case, "SELECT", &["pool_wait"], "retry"), Grade::Wrong);
        assert_eq!(graded(case, "pg.connect", &["padding", "pool_wait"], "retry"), Grade::Wrong);
    }

    #[test]
    fn no_mechanism_is_vague_unless_the_cause_is_ruled_out() {
        let case = &json!({"cause": ["pool_wait"], "stage": []});
        assert_eq!(graded(case, "POST", &[], "retry"), Grade::Vague);
        assert_eq!(graded(case, "POST", &["slow_dependency"], "retry"), Grade::Vague);
        assert_eq!(graded(case, "POST", &["slow_dependency"], "pool_wait"), Grade::Wrong);
    }

    #[test]
    fn any_finding_on_a_healthy_service_is_wrong() {
        let case = &json!({"healthy": true});
        assert_eq!(graded(case, "POST", &[], "retry"), Grade::Right);
        assert_eq!(graded(case, "POST", &["unexplained"], "retry"), Grade::Wrong);
    }
}
