//! `tailsight serve`.

mod access;
mod alerts;
mod answers;
mod blame;
mod browser;
mod durability;
mod feeds;
mod hardship;
mod on_call;
mod page;
mod real_servers;
pub mod served;
