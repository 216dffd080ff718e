//! Every command that talks to a server: against mocks on loopback, and against real servers.

#![cfg(unix)]

#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

mod anchors;
mod client;
mod instrumented;
mod load;
mod mock;
mod privacy;
mod process;
mod proxy;
mod real_load;
mod real_logs;
mod real_servers;
mod receiver;
mod recording;
mod serve;
mod servers;
mod stores;
mod sweep;
mod tune;
mod urls;
