//! `tune` on a small service that sleeps, and on llama.cpp.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};

use crate::process::{Process, take_turn};
use crate::servers::installed;
use crate::support::*;

const LOAD: &str = "--slo p95<150ms --rate 30 --duration 3s";
const SHORT_LOAD: &str = "--slo p95<150ms --rate 60 --duration 1500ms";

fn start(folder: &Folder, settings: &[&str], flags: &str) -> Process {
    let app = repository().join("crates/tailsight/tests/servers/tunable_app.py");
    let start =
        format!("python3 '{}' {{port}} {{workers}} {{mode}} '{}'", app.display(), folder.path(""));
    let fixed = |start: String, (name, value): (&str, &str)| match settings
        .iter()
        .any(|it| it.starts_with(name))
    {
        true => start,
        false => start.replace(&format!("{{{name}}}"), value),
    };
    let start = [("workers", "4"), ("mode", "plain")].into_iter().fold(start, fixed);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    command.args([
        "tune",
        "--start",
        &start,
        "--url",
        "http://127.0.0.1:{port}/score",
        "--protocol",
        "http",
    ]);
    command.args(["--body", r#"{"text": "{{text}}"}"#, "--out", &folder.path("out"), "--json"]);
    settings.iter().for_each(|it| _ = command.args(["--try", it]));
    Process::start(command.args(flags.split(' ')))
}

fn finish(mut process: Process) -> Value {
    process.finish_within(Duration::from_secs(400)).json()
}

fn started(folder: &Folder) -> Vec<Pid> {
    let pid = |path: &String| Pid::from_raw(path.rsplit_once("pid-")?.1.parse().ok()?);
    entries(&folder.path("")).iter().filter_map(pid).collect()
}

#[track_caller]
fn assert_nothing_is_left(folder: &Folder) {
    let (pids, began) = (started(folder), Instant::now());
    assert!(!pids.is_empty());
    // An orphan stays a zombie where the first process reaps nobody.
    let is_zombie = |pid: Pid| {
        std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero()))
            .is_ok_and(|it| it.contains(") Z "))
    };
    while pids.iter().any(|&pid| test_kill_process(pid).is_ok() && !is_zombie(pid)) {
        assert!(began.elapsed() < PATIENCE, "one of {pids:?} still runs");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn outcome_of<'a>(report: &'a Value, mode: &str) -> &'a Value {
    items(&report["trials"]).iter().find(|it| it["settings"]["mode"] == mode).unwrap()
}

#[test]
#[ignore = "needs Python, and a minute"]
fn the_best_is_verified_and_a_crash_or_a_hang_is_a_result() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    let flags = format!("{LOAD} --startup 5s --trials 4");
    let report = finish(start(&folder, &["workers=1,4", "mode=plain,crash,hang"], &flags));
    assert_eq!(report["best"]["settings"], json!({"workers": "4", "mode": "plain"}), "{report:#}");
    assert_eq!(
        (&report["verdict"], &report["best"]["verified"]),
        (&json!("improved"), &json!(true))
    );
    assert_eq!(report["verification"]["answers"], "same");
    assert_contains(report["best"]["command"].as_str().unwrap(), " 4 plain ");
    assert_eq!(outcome_of(&report, "hang")["outcome"], "hung");
    assert_eq!(outcome_of(&report, "crash")["outcome"], "crashed");
    assert_contains(&outcome_of(&report, "crash")["log_end"].to_string(), "out of memory");
    let page = std::fs::read_to_string(folder.path("out/report.html")).unwrap();
    assert!(page.contains("p95 against the median latency") && !page.contains("tunable_app"));
    assert_nothing_is_left(&folder);
    check_schema::<tailsight_report::Tune>("tune", &report);
}

#[test]
#[ignore = "needs Python, and a minute"]
fn the_runner_up_is_taken_if_the_quickest_changes_the_answers() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    let flags = "--slo p95<500ms --rate 60 --duration 1500ms";
    let report = finish(start(&folder, &["mode=sluggish,sloppy,brisk"], flags));
    assert_eq!(report["rejected"][0]["answers"], "different", "{report:#}");
    assert_eq!(
        (&report["verdict"], &report["best"]["settings"]["mode"]),
        (&json!("improved"), &json!("brisk")),
        "{report:#}"
    );
}

#[test]
#[ignore = "needs Python"]
fn a_slower_setting_that_works_beats_one_that_fails_and_a_deadlock_is_a_hang() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    let report = finish(start(&folder, &["mode=flaky,freeze,plain"], SHORT_LOAD));
    assert_eq!(
        (&report["verdict"], &report["best"]["settings"]["mode"]),
        (&json!("improved"), &json!("plain")),
        "{report:#}"
    );
    assert_eq!(outcome_of(&report, "freeze")["outcome"], "hung", "{report:#}");
}

#[test]
#[ignore = "needs Python"]
fn no_server_outlives_a_stop_or_a_kill_and_the_search_goes_on_afterwards() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    for (signal, n_started) in [(Signal::INT, 4), (Signal::KILL, 6)] {
        let mut tune = start(&folder, &["workers=8,1"], LOAD);
        tune.wait_until(|_| started(&folder).len() >= n_started);
        assert_contains(&start(&folder, &["workers=8,1"], LOAD).finish().error(), "another search");
        tune.stop(signal);
        assert_nothing_is_left(&folder);
    }
    let other = start(&folder, &["workers=8,2"], LOAD).finish().error();
    assert_contains(&other, "another command, values, load or objective");
    let report = finish(start(&folder, &["workers=8,1"], LOAD));
    assert_eq!(started(&folder).len(), 8, "today's setting was run again");
    assert_eq!(
        (&report["verdict"], &report["best"]["trial"]),
        (&json!("nothing_better"), &json!(0))
    );
    assert_eq!(report["trials"][1]["outcome"], "stopped_early", "{report:#}");
}

#[test]
#[ignore = "needs Python, and a minute"]
fn the_highest_rate_is_near_what_the_workers_can_do() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    let flags = "--slo p90<100ms --goal rate --rate 20 --arrivals constant --duration 2s";
    let report = finish(start(&folder, &["workers=1,3"], flags));
    assert_eq!(report["best"]["settings"]["workers"], "3", "{report:#}");
    // Each worker answers 25 a second.
    assert_close(&report["baseline"]["rate"], 23.0, 4.0);
    assert_close(&report["trials"][1]["rate"], 66.0, 14.0);
}

#[test]
fn a_server_that_was_already_there_is_not_measured_and_a_bad_command_shows_its_log() {
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let folder =
        Folder::with(&[("models/m/config", b"size: {size} { x }"), ("models/m/weights", b"w")]);
    let tune = |start: &str, url: &str| {
        let [template, out] = ["models", "out"].map(|it| folder.path(it));
        let flags = [
            "--try",
            "size=7,8",
            "--slo",
            "1s",
            "--rate",
            "1",
            "--template",
            &template,
            "--out",
            &out,
        ];
        tailsight(&[&["tune", "--start", start, "--url", url], &flags[..]].concat()).error()
    };
    assert_contains(
        &tune("true {template}", &format!("http://{}", other.local_addr().unwrap())),
        "already listens",
    );
    let failed =
        tune("PORT={port} cat {template}/m/config {template}/m/weights", "http://127.0.0.1:{port}");
    assert_contains(&failed, "size: 7 { x }w");
    assert_contains(&failed, "did not answer with today's setting");
    assert_eq!(
        std::fs::read_to_string(folder.path("models/m/config")).unwrap(),
        "size: {size} { x }"
    );
}

#[test]
#[ignore = "needs llama.cpp"]
fn more_slots_bring_llama_cpps_first_token_sooner() {
    let (folder, _turn) = (Folder::with(&[]), take_turn());
    let [server, model] = ["llama/bin/llama-server", "llama/smol.gguf"].map(installed);
    let start = format!(
        "'{server}' -m '{model}' --offline --host 127.0.0.1 --port {{port}} -t 1 -c 2048 -np {{slots}}"
    );
    let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    command.args([
        "tune",
        "--start",
        &start,
        "--try",
        "slots=1,4",
        "--url",
        "http://127.0.0.1:{port}",
    ]);
    // With shorter replies, the wait for a slot is less than a shared machine's speed varies.
    command.args(
        "--slo ttft.p50<1s --concurrency 4 --requests 48 --input-tokens 2 --output-tokens 12 --json"
            .split(' '),
    );
    command.args(["--extra", r#"{"temperature": 0}"#, "--out", &folder.path("out")]);
    let report = finish(Process::start(&mut command));
    assert_eq!(report["best"]["settings"]["slots"], "4", "{report:#}");
    assert_eq!(report["best"]["verified"], true, "{report:#}");
}
