//! A real service under ONNX Runtime's profiler, whose model has a rare slow path.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;

use crate::installed;
use crate::process::{Process, take_turn};
use crate::support::{Folder, analyze, assert_contains, findings, repository, tailsight};

#[test]
#[ignore = "needs .ci/install-embedding"]
fn the_slow_requests_name_the_operator_of_the_rare_path() {
    let (folder, _turn) = (Folder::with(&[("out/.keep", b"")]), take_turn());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut python = Command::new(installed("servers/embedding/python/bin/python"));
    python.arg(repository().join("crates/tailsight/tests/servers/branching_model.py"));
    let mut service = Process::start(python.args([&port, &folder.path("out")]));
    service.wait_for("ready");
    let flags = "--protocol http --rate 50 --requests 400 --no-diagnosis --allow-invalid --out";
    let (url, client) = (format!("http://127.0.0.1:{port}/score"), folder.path("client"));
    tailsight(&[&["load", &url][..], &Vec::from_iter(flags.split(' ')), &[&client]].concat())
        .text();
    service.stop(Signal::INT);

    let group = &analyze(&[folder.path("out")])["groups"][0];
    assert_eq!(findings(group)[0], "slow_operator in inference", "{group:#}");
    assert_contains(group["findings"][0]["summary"].as_str().unwrap(), "rank_all (TopK)");
    assert_contains(
        &tailsight(&["profile", &folder.path("out")]).text(),
        "rank_all (TopK), which typical steps do not run",
    );
}
