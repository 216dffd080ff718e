//! Why telemetry could not be collected.

use std::io;
use std::path::PathBuf;

use tailsight_report::Flag;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Net(#[from] tailsight_net::Error),
    #[error("cannot listen on {address}: {cause}. Give a free HOST:PORT with {}", Flag::Listen)]
    Listen { address: String, cause: io::Error },
    #[error("{} is not empty, and a recording is never overwritten. Give {} a new folder", path.display(), Flag::Out)]
    FolderInUse { path: PathBuf },
    #[error(
        "cannot start the process that restores Triton's settings: {0}. Check the limit on processes"
    )]
    Watchdog(io::Error),
    #[error(
        "cannot watch the process {pid}: {reason}. Give {} the id of the service's main process on this machine",
        Flag::Pid
    )]
    NoProcess { pid: u32, reason: &'static str },
    #[error("cannot write {}: {cause}. Check its permissions and the free space", path.display())]
    Write { path: PathBuf, cause: io::Error },
}
