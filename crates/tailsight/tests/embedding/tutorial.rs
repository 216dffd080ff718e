//! Runs the commands of docs/tutorial.md.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use crate::process::{Process, take_turn};
use crate::support::{Folder, analyze, assert_contains, number, repository, tailsight};
use crate::{installed, server_binary};

/// Every shell block but the one that installs the two programs, which are built already.
fn commands() -> String {
    let page = fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    blocks.filter(|block| !block.starts_with("cargo install")).collect()
}

#[test]
#[ignore = "needs .ci/install-embedding, and three minutes of a quiet machine"]
fn padding_is_diagnosed_and_tune_proves_a_better_setting() {
    let _turn = take_turn();
    let folder = Folder::with(&[("cache/tailsight/.keep", b"")]);
    let cached_model = folder.path("cache/tailsight/all-MiniLM-L6-v2");
    std::os::unix::fs::symlink(installed("servers/embedding/model"), cached_model).unwrap();

    let programs = [server_binary(), env!("CARGO_BIN_EXE_tailsight").into()];
    let ours = programs.iter().filter_map(|program| program.parent().map(Path::to_owned));
    let path = env::join_paths(ours.chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let held = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [server, proxy] = held.map(|it| it.local_addr().unwrap().to_string());
    let script = commands().replace("127.0.0.1:8080", &server).replace("127.0.0.1:7100", &proxy);

    let mut shell = Command::new("bash");
    // A command that fails must not leave the server running.
    shell.args(["-ec", &format!("trap 'jobs -p | xargs -r kill' EXIT\n{script}")]);
    shell.current_dir(folder.path("")).env("PATH", path.unwrap()).env("no_proxy", "127.0.0.1");
    shell.env("XDG_CACHE_HOME", folder.path("cache"));
    let printed = Process::start(&mut shell).finish_within(Duration::from_secs(400)).text();
    println!("{printed}");
    assert_contains(&printed, "Why padding");
    assert_contains(&printed, "Improved: ");

    let inputs = ["run1", "today.jsonl"].map(|it| folder.path(it));
    assert_eq!(analyze(&inputs)["groups"][0]["findings"][0]["cause"], "padding");
    let whatif = tailsight(&["whatif", &inputs[1], "--buckets", "32,128", "--json"]).json();
    match whatif["refused"].as_str() {
        // A few milliseconds decide whether a long batch fills the next, so a replay may miss the run.
        Some(reason) => assert_contains(reason, "does not reproduce the unchanged run"),
        None => {
            let today = number(&whatif["baseline"]["measured_ms"]["p99"]);
            assert!(number(&whatif["predictions"][0]["latency_ms"]["p99"]) < today, "{whatif}");
        }
    }
}
