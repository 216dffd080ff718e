//! How to talk to a server: its [`Address`] with the user's [`Access`], TLS, the calls,
//! and what a model server's [`reply`] says.
//!
//! An [`Endpoint`] fetches data, and so follows redirects and uses proxies. [`http1`] and [`grpc`]
//! time a request, and so do neither. Both take their rules from [`Address`].
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod access;
mod address;
mod connector;
mod endpoint;
mod error;
mod exchange;
mod failure;
mod files;
pub mod grpc;
pub mod http1;
pub mod ids;
mod line;
pub mod reply;
mod response;
pub mod tls;

pub use access::{Access, Login, header_lines, parse_header};
pub use address::{Address, is_loopback, is_url, public_url};
pub use connector::{CONNECT_TIMEOUT, Connector, Io};
pub use endpoint::{Call, Endpoint, Response, distinct};
pub use error::{Error, check_credentials};
pub use exchange::{Exchange, Step};
pub use failure::{Failure, FailureKind, within};
pub use files::allow_files;
pub use line::Line;
pub use response::ResponseParser;

const USER_AGENT: &str = concat!("tailsight/", env!("CARGO_PKG_VERSION"));
