//! A budget check as JUnit XML: a suite for each group, and a case for each limit.

use crate::text::printable;
use crate::{BudgetCheck, LimitOutcome};

/// It tells our reports from those of other tools.
pub const JUNIT_OPENING: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"tailsight check\"";

struct Case<'a> {
    name: String,
    outcome: LimitOutcome,
    message: &'a str,
}

impl BudgetCheck {
    pub fn to_junit(&self) -> String {
        // A check can fail with no limit broken, and CI must then show a failure all the same.
        let verdict =
            Case { name: "verdict".to_owned(), outcome: self.verdict, message: &self.summary };
        let mut xml = JUNIT_OPENING.split_inclusive('\n').take(2).collect::<String>();
        xml += &suite("tailsight check", &[verdict], &[]);
        for group in &self.groups {
            let cases = group.limits.iter().map(|limit| Case {
                name: limit.title(),
                outcome: limit.outcome,
                message: &limit.message,
            });
            xml += &suite(&group.name, &cases.collect::<Vec<_>>(), &group.warnings);
        }
        xml + "</testsuites>\n"
    }
}

fn suite(name: &str, cases: &[Case], warnings: &[String]) -> String {
    let name = escaped(name);
    let [failures, skipped] = [LimitOutcome::Failed, LimitOutcome::NotChecked]
        .map(|outcome| cases.iter().filter(|case| case.outcome == outcome).count());
    let mut xml = format!(
        "  <testsuite name=\"{name}\" tests=\"{}\" failures=\"{failures}\" errors=\"0\" skipped=\"{skipped}\">\n",
        cases.len()
    );
    for case in cases {
        let message = escaped(case.message);
        let result = match case.outcome {
            LimitOutcome::Passed => format!("<system-out>{message}</system-out>"),
            LimitOutcome::Failed => format!("<failure message=\"{message}\">{message}</failure>"),
            LimitOutcome::NotChecked => format!("<skipped message=\"{message}\"/>"),
        };
        let case = escaped(&case.name);
        xml += &format!("    <testcase classname=\"{name}\" name=\"{case}\">{result}</testcase>\n");
    }
    if !warnings.is_empty() {
        xml += &format!("    <system-err>{}</system-err>\n", escaped(&warnings.join(" ")));
    }
    xml + "  </testsuite>\n"
}

/// XML has no way to write most control characters, nor the last two of the basic plane.
fn escaped(text: &str) -> String {
    (printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
