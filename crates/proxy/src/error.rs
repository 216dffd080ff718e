//! Why a proxy could not start, or could not write.

use std::io;
use std::path::PathBuf;

use tailsight_report::Flag;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Net(#[from] tailsight_net::Error),
    #[error(
        "the upstream's URL has a login or a query. Leave them out: each request is passed on with \
         those that its client sent"
    )]
    HasCredentials,
    #[error("{0} is both the upstream and the proxy's own address. Give another with {flag}", flag = Flag::Listen)]
    OwnUpstream(std::net::SocketAddr),
    #[error("cannot listen on {address}: {cause}. Give a free HOST:PORT with {}", Flag::Listen)]
    Listen { address: String, cause: io::Error },
    #[error("cannot write {}: {cause}. Check its permissions and the free space", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot set up networking: {0}")]
    Setup(io::Error),
}
