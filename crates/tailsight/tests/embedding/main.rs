//! The example embedding server, as `.ci/install-embedding` builds it.
//!
//! The tutorial compares latencies, so these tests have a binary of their own, which cargo runs
//! beside no other, and they take turns.

#![cfg(unix)]

#[allow(dead_code)]
#[path = "../live/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../live/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod onnx_profile;
mod server;
mod tutorial;

use std::path::PathBuf;

#[track_caller]
fn installed(path: &str) -> PathBuf {
    let path = support::repository().join("target").join(path);
    assert!(path.exists(), "{} is missing. Run .ci/install-embedding", path.display());
    path
}

fn server_binary() -> PathBuf {
    installed("embedding/debug/embedding-server")
}
