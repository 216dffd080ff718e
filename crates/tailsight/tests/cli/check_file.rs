//! The budget file: a mistake gets its line and a remedy, and never loosens the gate.

use crate::check::run;
use crate::support::spans::{otlp, pipeline, requests};
use crate::support::*;

#[test]
fn a_typing_mistake_gets_its_line_and_a_suggestion() {
    let cases = [
        ("timout = '1s'", "line 2: unknown key \"timout\". Did you mean timeout?"),
        (
            "\n[[group]]\nname = 'a'\nlatncy.p99 = '1s'",
            "line 5: unknown key \"latncy\". Did you mean latency?",
        ),
        ("[[groups]]\nname = 'a'", "line 2: unknown key \"groups\". Did you mean group?"),
        ("[group]\nname = 'a'", "line 2: Start each group with [[group]]"),
        ("\n[[group]]\ntimeout = '1s'", "line 3: this group has no name"),
        ("[[group]]\nname = 'a'\n[[group]]\nname = 'a'", "line 5: line 3 names this group too"),
        ("[[group]]\nname = ' '", "line 3: name must be text in quotes"),
        ("timeout = 200", "line 2: timeout must be a duration with its unit"),
        ("timeout = 200ms", "Put quotes around durations"),
        ("max_error_rate = 0.5", "line 2: max_error_rate must be a percentage"),
        ("latency = '1s'", "line 2: latency must be a table, such as { p99 = \"200ms\" }"),
        ("latency = { p99.9 = '1s' }", "line 2: write this percentile as \"p99.9\""),
        ("latency = { p999 = '1s' }", "line 2: write this percentile as \"p99.9\""),
        (
            "[stages]\na = { max_shar = '5%' }",
            "line 3: unknown key \"max_shar\". Did you mean max_share?",
        ),
        (
            "[stages]\n'kind:qeue' = {}",
            "line 3: \"qeue\" is not a stage kind. Did you mean \"kind:queue\"?",
        ),
        ("[stages]\ntimeout = '1s'", "line 3: timeout is read as a stage here"),
        ("[stages]\nlatency = { p99 = '1s' }\n[stagse]", "line 4: unknown key \"stagse\""),
        ("network = '1ms'", "line 1: the budget sets no limit"),
    ];
    for (budget, message) in cases {
        let error = run(budget, "", &[]).error();
        assert_contains(&error, "budget.toml, line ");
        assert_contains(&error, message);
    }
}

#[test]
fn the_version_is_required_and_checked_first() {
    for (budget, message) in
        [("timeout = '1s'", "no version"), ("new = 1\nversion = 2", "line 2: this")]
    {
        let folder = Folder::with(&[("budget.toml", budget.as_bytes())]);
        let run = tailsight(&["check", "--budget", &folder.path("budget.toml"), "-"]);
        assert_contains(&run.error(), message);
    }
}

#[test]
fn what_came_along_from_a_page_is_refused_with_its_line() {
    for (budget, place) in [
        ("```toml\nversion = 1\n```\n", "budget.toml, line 1:"),
        ("version = 1\nlatency\u{a0}= { p99 = \"1s\" }\n", "budget.toml, line 2:"),
    ] {
        let folder = Folder::with(&[("budget.toml", budget.as_bytes())]);
        let run = tailsight(&["check", "--budget", &folder.path("budget.toml"), "-"]);
        assert_contains(&run.error(), place);
    }
}

#[test]
fn the_documented_budget_works_however_it_was_saved() {
    let page = std::fs::read_to_string(repository().join("docs/check.md")).unwrap();
    let example = page.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let stages = [("tokenize", 1.0), ("queue", 10.0), ("forward", 10.0)];
    let spans = otlp(&requests(1000, |_| pipeline("POST /embed", &stages)));
    let windows = format!("\u{feff}{}", example.replace('\n', "\r\n"));
    for saved in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"# caf\xe9\n", example.replace("version = 1", "version = \"1\"").as_bytes()].concat(),
    ] {
        let folder = Folder::with(&[("budget.toml", &saved)]);
        let run = piped(&["check", "--budget", &folder.path("budget.toml"), "-"], spans.as_bytes());
        assert_contains(&run.text(), "PASSED");
    }
}
