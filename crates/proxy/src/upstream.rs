//! The one server to which requests go, and the connections to it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tailsight_net::reply::Reading;
use tailsight_net::{
    Access, Address, CONNECT_TIMEOUT, Connector, Exchange, Failure, FailureKind, Io, Step,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit};
use tokio::time::timeout;

use crate::Error;
use crate::bodies::RequestBody;
use crate::record::Watch;

/// The most that is read ahead of a slow reader, and the longest head.
pub(crate) const BUFFER_BYTES: usize = 64 << 10;
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// With a whole window for each call, a slow reader holds up no other.
pub(crate) const CONNECTION_WINDOW: u32 = CALLS_PER_CONNECTION as u32 * STREAM_WINDOW;
/// With empty settings.
pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// The least that servers usually allow.
const CALLS_PER_CONNECTION: usize = 100;
/// Many servers close a connection that has idled for 5 s. A request that crossed that would fail.
const MAX_IDLE: Duration = Duration::from_secs(4);
/// A client that can reach the server itself waits about as long.
const CONNECT_PATIENCE: Duration = Duration::from_secs(60);
const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Upstream {
    pub address: Address,
    connector: Connector,
}

impl Upstream {
    /// With the reason if it takes no connection now. It may be starting beside the proxy.
    pub async fn reach(
        url: &str,
        ca_file: Option<&Path>,
    ) -> Result<(Upstream, Option<Error>), Error> {
        let address = Address::http_or_grpc(url, &Access::new(&[], ca_file)?)?;
        if !address.headers().is_empty() || !address.query().is_empty() {
            return Err(Error::HasCredentials);
        }
        let (connector, outage) =
            Connector::resolve_even_if_down(&address, address.is_grpc()).await?;
        Ok((Upstream { connector, address }, outage.map(Error::from)))
    }

    /// Refuses a proxy that would relay to itself without end.
    pub fn check_apart_from(&self, own: SocketAddr) -> Result<(), Error> {
        let peer = self.peer();
        let is_here = || std::net::UdpSocket::bind((peer.ip(), 0)).is_ok();
        let is_any = own.ip().is_unspecified() || peer.ip().is_unspecified();
        let is_same = peer == own || is_any && peer.port() == own.port() && is_here();
        if is_same { Err(Error::OwnUpstream(own)) } else { Ok(()) }
    }

    pub fn peer(&self) -> SocketAddr {
        self.connector.peer()
    }
}

#[derive(Clone)]
pub(crate) struct OnThisThread;

impl<Task: Future + 'static> hyper::rt::Executor<Task> for OnThisThread {
    fn execute(&self, task: Task) {
        tokio::task::spawn_local(task);
    }
}

type Http2 = http2::SendRequest<RequestBody>;

/// What a request holds until its reply has ended.
pub(crate) enum Lease {
    Http1(Http1, Rc<Client>),
    /// The count of references is the count of calls.
    Http2(#[allow(dead_code)] Rc<Http2>),
}

/// Whoever waits for its reply drives it. A task of its own would add a hop to every chunk.
pub(crate) struct Http1 {
    sender: http1::SendRequest<RequestBody>,
    pub driver: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

impl Http1 {
    pub(crate) fn drive(&mut self, context: &mut Context) {
        self.driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
    }

    fn takes_a_request(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

/// One connection of a client. Its connections to the upstream are its own, and end with it, so
/// the upstream sees them opened and reused as it would without a proxy.
pub(crate) struct Client {
    /// Each with the time of its last use, the latest last. Only HTTP/2 can leave several.
    idle: RefCell<Vec<(Http1, Instant)>>,
    /// Among the connections that may be open.
    _place: OwnedSemaphorePermit,
}

impl Client {
    pub(crate) fn new(place: OwnedSemaphorePermit) -> Client {
        Client { idle: RefCell::default(), _place: place }
    }

    pub(crate) fn give_back(&self, mut connection: Http1) {
        if connection.takes_a_request() {
            self.idle.borrow_mut().push((connection, Instant::now()));
        }
    }

    fn take_idle(&self) -> Option<Http1> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
        std::iter::from_fn(|| idle.pop()).find_map(|(mut it, _)| it.takes_a_request().then_some(it))
    }
}

pub(crate) struct Connections {
    pub address: Address,
    connector: RefCell<Connector>,
    looked_up: Cell<Instant>,
    multiplexed: Mutex<Vec<Rc<Http2>>>,
    speaks_http2: OnceCell<bool>,
}

impl Connections {
    pub(crate) fn new(Upstream { address, connector }: Upstream) -> Connections {
        Connections {
            speaks_http2: OnceCell::new_with(address.is_grpc().then_some(true)),
            address,
            connector: connector.into(),
            looked_up: Instant::now().into(),
            multiplexed: Mutex::default(),
        }
    }

    /// Found out once, by whether it answers the preface with its settings.
    pub(crate) async fn speaks_http2(&self) -> bool {
        let ask = async || {
            let connector = self.connector.borrow().for_grpc();
            let mut stream = match connector.connect(&mut Exchange::new(Reading::Keep)).await {
                Ok(stream) => stream,
                Err(failure) if failure.kind == FailureKind::Tls => return Ok(false),
                Err(failure) => return Err(failure),
            };
            let mut frame = [0; 9];
            let answer = async {
                stream.write_all(PREFACE).await?;
                stream.read_exact(&mut frame).await
            };
            let has_answered = matches!(timeout(CONNECT_TIMEOUT, answer).await, Ok(Ok(_)));
            Ok(has_answered && frame[3] == PREFACE[27])
        };
        self.speaks_http2.get_or_try_init(ask).await.is_ok_and(|speaks| *speaks)
    }

    pub(crate) async fn send_http1(
        &self,
        request: Request<RequestBody>,
        client: &Rc<Client>,
        watch: &Watch,
    ) -> Result<(Response<Incoming>, Lease), Failure> {
        let mut connection = match client.take_idle() {
            Some(connection) => connection,
            // Boxed, since a handshake's state would make every request's task large.
            None => Box::pin(self.open_http1(watch)).await?,
        };
        watch.begin_sending(request.body());
        let mut response = pin!(connection.sender.send_request(request));
        let response = poll_fn(|context| {
            connection.drive(context);
            response.as_mut().poll(context)
        });
        Ok((
            response.await.map_err(|it| failure_of(&it))?,
            Lease::Http1(connection, client.clone()),
        ))
    }

    pub(crate) async fn send_http2(
        &self,
        mut request: Request<RequestBody>,
        watch: &Watch,
    ) -> Result<(Response<Incoming>, Lease), Failure> {
        loop {
            let (sender, is_new) = self.choose_http2(watch).await?;
            watch.begin_sending(request.body());
            let mut refusal = match (*sender).clone().try_send_request(request).await {
                Ok(response) => return Ok((response, Lease::Http2(sender))),
                Err(refusal) => refusal,
            };
            // A GOAWAY shows only when a connection is next used. It then hands the request back.
            let unsent = refusal.take_message().filter(|_| !is_new);
            request = unsent.ok_or_else(|| failure_of(refusal.error()))?;
            self.multiplexed.lock().await.retain(|other| !Rc::ptr_eq(other, &sender));
        }
    }

    /// With whether it was opened for this call.
    async fn choose_http2(&self, watch: &Watch) -> Result<(Rc<Http2>, bool), Failure> {
        let mut open = self.multiplexed.lock().await;
        open.retain(|sender| !sender.is_closed());
        if let Some(sender) = open.iter().find(|it| Rc::strong_count(it) <= CALLS_PER_CONNECTION) {
            return Ok((sender.clone(), false));
        }
        let sender = Rc::new(self.open_http2(watch).await?);
        open.push(sender.clone());
        Ok((sender, true))
    }

    async fn open_http1(&self, watch: &Watch) -> Result<Http1, Failure> {
        let stream = self.connect(false, watch).await?;
        let handshake = http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(stream);
        let (sender, connection) = handshake.await.map_err(|it| failure_of(&it))?;
        // Its request gets the error too.
        let driver = async move { _ = connection.with_upgrades().await };
        Ok(Http1 { sender, driver: Some(Box::pin(driver)) })
    }

    async fn open_http2(&self, watch: &Watch) -> Result<Http2, Failure> {
        let handshake = http2::Builder::new(OnThisThread)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(BUFFER_BYTES as u32)
            .max_send_buf_size(BUFFER_BYTES)
            .handshake(self.connect(true, watch).await?);
        let (sender, connection) = handshake.await.map_err(|it| failure_of(&it))?;
        tokio::task::spawn_local(connection);
        Ok(sender)
    }

    /// After a failure the host is looked up again: a proxy outlives many an address.
    async fn connect(
        &self,
        is_http2: bool,
        watch: &Watch,
    ) -> Result<TokioIo<Box<dyn Io>>, Failure> {
        let attempt = async || {
            let (connector, mut steps) =
                (self.connector.borrow().clone(), Exchange::new(Reading::Keep));
            let connector = if is_http2 { connector.for_grpc() } else { connector };
            watch.with(|record| record.exchange.begin(Step::Connect));
            let stream = tailsight_net::within(CONNECT_PATIENCE, connector.connect(&mut steps));
            let stream = stream.await?;
            watch.with(|record| record.exchange.step_ends = steps.step_ends);
            Ok(TokioIo::new(stream))
        };
        let outcome = attempt().await;
        if outcome.is_ok() || self.looked_up.get().elapsed() < LOOKUP_INTERVAL {
            return outcome;
        }
        self.looked_up.set(Instant::now());
        let Ok(connector) = Connector::resolve(&self.address, is_http2).await else {
            return outcome;
        };
        self.connector.replace(connector);
        attempt().await
    }
}

pub(crate) fn failure_of(error: &hyper::Error) -> Failure {
    let kind = match () {
        // The request's own body broke off.
        _ if error.is_user() => FailureKind::Cancelled,
        _ if error.is_parse() => FailureKind::BadReply,
        _ => FailureKind::Closed,
    };
    kind.because(error)
}
