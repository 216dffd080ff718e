//! `tailsight serve`.

mod access;
mod alerts;
mod answers;
mod browser;
mod durability;
mod feeds;
mod real_servers;
mod served;
