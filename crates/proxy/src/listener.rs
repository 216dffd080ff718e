//! Accepts connections and serves them on a thread of its own, until it is told to drain.

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream, lookup_host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use crate::relay::Relay;
use crate::upstream::{
    BUFFER_BYTES, CONNECTION_WINDOW, Client, OnThisThread, PREFACE, STREAM_WINDOW,
};
use crate::{Error, Log, Upstream};

/// Further clients wait to be accepted. This bounds the memory.
const MAX_CONNECTIONS: u32 = 10_000;
const BACKLOG: u32 = 4096;
/// hyper's own 200 would make a gRPC client queue its calls where nobody sees them.
const MAX_STREAMS: u32 = 4096;
/// Longer than any client keeps an idle connection, so that no request crosses the close.
const MAX_IDLE: Duration = Duration::from_secs(600);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Listener {
    socket: std::net::TcpListener,
    pub address: SocketAddr,
}

/// Dropping it cuts off the requests in flight.
pub struct Running {
    drain: watch::Sender<()>,
    cut_off: Option<oneshot::Sender<()>>,
    /// Nothing is sent on it: it closes once the last request has been logged.
    ended: watch::Receiver<()>,
}

impl Listener {
    pub async fn bind(address: &str) -> Result<Listener, Error> {
        let bind = async {
            let found = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
            let found = found.ok_or(io::ErrorKind::AddrNotAvailable)?;
            let socket = if found.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(found)?;
            let socket = socket.listen(BACKLOG)?.into_std()?;
            Ok(Listener { address: socket.local_addr()?, socket })
        };
        bind.await.map_err(|cause| Error::Listen { address: address.to_owned(), cause })
    }

    pub fn relay(self, upstream: Upstream, log: Arc<Log>) -> Result<Running, Error> {
        tailsight_load::allow_files(2 * u64::from(MAX_CONNECTIONS));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(Error::Setup)?;
        let socket = {
            let _inside = runtime.enter();
            TcpListener::from_std(self.socket).map_err(Error::Setup)?
        };
        let ((drain, draining), (cut_off, is_cut_off)) = (watch::channel(()), oneshot::channel());
        let (until_ended, ended) = watch::channel(());
        let work = move || {
            runtime.block_on(async {
                let serving = accept(socket, Rc::new(Relay::new(upstream, log)), draining);
                let tasks = LocalSet::new();
                tokio::select! { () = tasks.run_until(serving) => {}, _ = is_cut_off => {} }
            });
            // A name lookup that hangs would otherwise hold up the end.
            runtime.shutdown_background();
            drop(until_ended);
        };
        std::thread::Builder::new().name("relay".into()).spawn(work).map_err(Error::Setup)?;
        Ok(Running { drain, cut_off: Some(cut_off), ended })
    }
}

impl Running {
    /// Takes no more requests, and waits for those in flight until `hurry` comes.
    pub async fn drain(&mut self, hurry: impl Future<Output = ()>) {
        self.drain.send_replace(());
        tokio::select! { _ = self.ended.changed() => {}, () = hurry => {} }
        self.cut_off = None;
        let _ = self.ended.changed().await;
    }
}

async fn accept(socket: TcpListener, relay: Rc<Relay>, draining: watch::Receiver<()>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match socket.accept().await {
                Ok((stream, _)) => {
                    spawn_local(serve(stream, relay.clone(), place, draining.clone()));
                }
                // It is out of files, until a connection ends.
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    };
    let mut told = draining.clone();
    tokio::select! { () = accepting => {}, _ = told.changed() => {} }
    drop(socket);
    let _ = places.acquire_many(MAX_CONNECTIONS).await;
}

async fn serve(
    stream: TcpStream,
    relay: Rc<Relay>,
    place: OwnedSemaphorePermit,
    mut draining: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    let is_http2 = tokio::select! {
        biased;
        found = timeout(MAX_IDLE, opens_with_preface(&stream)) => found,
        _ = draining.changed() => return,
    };
    let Ok(Ok(is_http2)) = is_http2 else { return };
    let (stream, client) = (TokioIo::new(stream), Rc::new(Client::new(place)));
    let service = service_fn(move |request| relay.clone().pass_on(request, client.clone()));
    if is_http2 {
        let connection = http2::Builder::new(OnThisThread)
            .auto_date_header(false)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_header_list_size(BUFFER_BYTES as u32)
            .max_send_buf_size(BUFFER_BYTES)
            .serve_connection(stream, service);
        Box::pin(until_drained(connection, |it| it.graceful_shutdown(), draining)).await;
    } else {
        let connection = http1::Builder::new()
            .auto_date_header(false)
            .max_buf_size(BUFFER_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(MAX_IDLE)
            .serve_connection(stream, service);
        until_drained(connection.with_upgrades(), |it| it.graceful_shutdown(), draining).await;
    }
}

/// What went wrong with a connection shows in its requests.
async fn until_drained<Connection: Future>(
    connection: Connection,
    wind_down: impl FnOnce(Pin<&mut Connection>),
    mut draining: watch::Receiver<()>,
) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = draining.changed() => wind_down(connection.as_mut()),
    }
    connection.await;
}

async fn opens_with_preface(stream: &TcpStream) -> io::Result<bool> {
    let mut start = [0; 4];
    loop {
        let len = stream.peek(&mut start).await?;
        let may_be = len > 0 && PREFACE.starts_with(&start[..len]);
        if !may_be || len == start.len() {
            return Ok(may_be);
        }
        // Peeking leaves the socket readable, so there is no event to wait for.
        sleep(ACCEPT_PAUSE).await;
    }
}
