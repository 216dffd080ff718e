//! `record`, and URLs as inputs: against mocks on loopback, and against real servers.

mod anchors;
mod client;
mod instrumented;
mod load;
mod mock;
mod process;
mod real_servers;
mod receiver;
mod recording;
#[allow(dead_code)]
mod serve;
mod servers;
mod stores;
mod urls;
