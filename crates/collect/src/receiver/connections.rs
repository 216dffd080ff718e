//! Keeps connections from using up the process's files. One that stays silent is closed, and at the
//! limit the one that has been silent longest makes room for a new one.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::serve::Listener;
use futures_util::task::AtomicWaker;
use tailsight_net::allow_files;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};

/// Each takes some tens of kilobytes.
const MAX_CONNECTIONS: u64 = 8192;
/// For the first byte.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);
/// Longer than clients keep an unused connection, so that none is closed under a new request.
const PATIENCE: Duration = Duration::from_secs(900);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
const CLOSED: u64 = u64::MAX;

/// Of all listeners, since the limit on files is the process's.
static OPEN: Mutex<BTreeMap<u64, Arc<Activity>>> = Mutex::new(BTreeMap::new());
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

struct Activity {
    opened: u64,
    /// When it last carried a byte: 0 for never, or [`CLOSED`].
    last: AtomicU64,
    reader: AtomicWaker,
    writer: AtomicWaker,
}

pub struct Connections {
    socket: TcpListener,
    limit: usize,
}

pub struct Connection {
    stream: TcpStream,
    activity: Arc<Activity>,
}

impl Connections {
    pub fn new(socket: TcpListener) -> Connections {
        // The rest are for the store, the scrapes and the alerts.
        Connections {
            socket,
            limit: (allow_files(2 * MAX_CONNECTIONS) / 2).min(MAX_CONNECTIONS) as usize,
        }
    }
}

impl Listener for Connections {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (stream, peer) = loop {
            match tokio::time::timeout(SWEEP_INTERVAL, Listener::accept(&mut self.socket)).await {
                Ok(accepted) => break accepted,
                Err(_) => open().retain(|_, it| !it.close_if(it.is_overdue())),
            }
        };
        // A gRPC reply is several small writes, which would each wait for an acknowledgement.
        let _ = stream.set_nodelay(true);
        let mut open = open();
        if open.len() >= self.limit {
            let quietest = open.values().min_by_key(|it| it.silent_since()).map(|it| it.opened);
            open.retain(|&key, it| !it.close_if(Some(key) == quietest || it.is_overdue()));
        }
        let opened = nanos().max(open.last_key_value().map_or(0, |it| it.0 + 1));
        let (last, reader, writer) = Default::default();
        let activity = Arc::new(Activity { opened, last, reader, writer });
        open.insert(opened, activity.clone());
        (Connection { stream, activity }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Activity {
    fn silent_since(&self) -> u64 {
        self.last.load(Ordering::Relaxed).max(self.opened)
    }

    fn is_overdue(&self) -> bool {
        let patience = if self.silent_since() == self.opened { FIRST_PATIENCE } else { PATIENCE };
        Duration::from_nanos(nanos().saturating_sub(self.silent_since())) > patience
    }

    fn close_if(&self, is_due: bool) -> bool {
        if is_due {
            self.last.store(CLOSED, Ordering::SeqCst);
            self.reader.wake();
            self.writer.wake();
        }
        is_due
    }

    fn watch<T>(
        &self,
        waker: &AtomicWaker,
        context: &mut Context,
        poll: impl FnOnce(&mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        waker.register(context.waker());
        if self.last.load(Ordering::SeqCst) == CLOSED {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let outcome = poll(context);
        if outcome.is_ready() {
            self.last.fetch_max(nanos(), Ordering::Relaxed);
        }
        outcome
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut open = open();
        if open.get(&self.activity.opened).is_some_and(|it| Arc::ptr_eq(it, &self.activity)) {
            open.remove(&self.activity.opened);
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Connection { stream, activity } = self.get_mut();
        activity.watch(&activity.reader, context, |it| Pin::new(stream).poll_read(it, buffer))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let Connection { stream, activity } = self.get_mut();
        activity
            .watch(&activity.writer, context, |it| Pin::new(stream).poll_write_vectored(it, parts))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

fn open() -> MutexGuard<'static, BTreeMap<u64, Arc<Activity>>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn nanos() -> u64 {
    START.elapsed().as_nanos() as u64
}
