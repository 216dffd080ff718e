//! `tailsight serve`.

mod access;
mod alerts;
mod answers;
mod blame;
mod browser;
mod durability;
mod feeds;
mod page;
mod real_servers;
mod served;
