//! Opens connections to one server, and times the steps. Nothing here retries or uses a proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::exchange::{Exchange, Step};
use crate::failure::{Failure, FailureKind, within};
use crate::reply::Reading;
use crate::{Address, Error, tls};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

#[derive(Clone)]
pub struct Connector {
    /// Looked up once, so that no request waits for DNS.
    peer: SocketAddr,
    tls: Option<(Arc<rustls::ClientConfig>, ServerName<'static>)>,
}

impl Connector {
    /// For HTTP/1.1. It settles on the first of the host's addresses that takes a connection, which
    /// it tries with HTTP/2 if `is_grpc`.
    pub async fn resolve(address: &Address, is_grpc: bool) -> Result<Connector, Error> {
        let (connector, outage) = Connector::resolve_even_if_down(address, is_grpc).await?;
        outage.map_or(Ok(connector), Err)
    }

    /// If no address takes a connection, it is one of them with the reason. That is an IPv4 address
    /// where there is one, since more servers listen there.
    pub async fn resolve_even_if_down(
        address: &Address,
        is_grpc: bool,
    ) -> Result<(Connector, Option<Error>), Error> {
        let unreachable = |reason, remedy| Error::unreachable(&address.name_of(""), reason, remedy);
        let bad_name = |reason| unreachable(reason, Some("Check the host's name"));
        let mut tls = None;
        if address.has_tls() {
            let config = tls::client_config(Some(&address.authorities), &[tls::HTTP_1]);
            let config = config.map_err(|error| Error::no_trust(&address.name_of(""), &error))?;
            let name = ServerName::try_from(address.host().to_owned());
            tls = Some((Arc::new(config), name.map_err(|error| bad_name(error.to_string()))?));
        }
        let peers = timeout(CONNECT_TIMEOUT, lookup_host((address.host(), address.port()))).await;
        let peers = peers.unwrap_or_else(|late| Err(late.into()));
        let mut failure = FailureKind::Connect.because("the host has no address");
        let peers = Vec::from_iter(peers.map_err(|error| bad_name(error.to_string()))?);
        for &peer in &peers {
            let connector = Connector { peer, tls: tls.clone() };
            let trial = if is_grpc { connector.for_grpc() } else { connector.clone() };
            match within(CONNECT_TIMEOUT, trial.connect(&mut Exchange::new(Reading::Keep))).await {
                Ok(_) => return Ok((connector, None)),
                Err(latest) if failure.kind != FailureKind::Tls => failure = latest,
                Err(_) => {}
            }
        }
        let remedy = (failure.kind == FailureKind::Tls)
            .then_some("Check that the server speaks TLS on this port");
        let error = unreachable(failure.detail, remedy);
        match peers.into_iter().min_by_key(SocketAddr::is_ipv6).filter(|_| remedy.is_none()) {
            Some(peer) => Ok((Connector { peer, tls }, Some(error))),
            None => Err(error),
        }
    }

    pub async fn connect(&self, exchange: &mut Exchange) -> Result<Box<dyn Io>, Failure> {
        exchange.begin(Step::Connect);
        let stream = TcpStream::connect(self.peer).await.map_err(Failure::of_connecting)?;
        stream.set_nodelay(true).map_err(Failure::of_connecting)?;
        exchange.end_step(Instant::now());
        let Some((config, name)) = self.tls.clone() else { return Ok(Box::new(stream)) };
        exchange.begin(Step::Tls);
        let stream = TlsConnector::from(config).connect(name, stream).await;
        exchange.end_step(Instant::now());
        Ok(Box::new(stream.map_err(|error| FailureKind::Tls.because(error))?))
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn for_grpc(&self) -> Connector {
        let mut connector = self.clone();
        if let Some((config, _)) = &mut connector.tls {
            Arc::make_mut(config).alpn_protocols = vec![tls::HTTP_2.to_vec()];
        }
        connector
    }
}
