//! `record`, and URLs as inputs: against mocks on loopback, and against real servers.

mod anchors;
mod client;
mod instrumented;
mod load;
mod mock;
mod process;
mod real_load;
mod real_servers;
mod receiver;
mod recording;
mod serve;
mod servers;
mod stores;
mod sweep;
mod urls;
