//! Connections, and the two ways to make a call on one. Nothing here retries, follows a redirect
//! or uses a proxy.

pub(crate) mod grpc;
pub(crate) mod http1;
pub(crate) mod response;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::Error;
use crate::address::Address;
use crate::exchange::{Exchange, Failure, FailureKind, Step};

pub(crate) const USER_AGENT: &str = concat!("tailsight/", env!("CARGO_PKG_VERSION"));

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

#[derive(Clone)]
pub(crate) struct Connector {
    /// Looked up once, so that no request waits for DNS.
    pub peer: SocketAddr,
    pub tls: Option<Tls>,
}

#[derive(Clone)]
pub(crate) struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Connector {
    pub(crate) async fn connect(&self, exchange: &mut Exchange) -> Result<Box<dyn Io>, Failure> {
        exchange.begin(Step::Connect);
        let stream = TcpStream::connect(self.peer).await.map_err(Failure::of_connecting)?;
        stream.set_nodelay(true).map_err(Failure::of_connecting)?;
        exchange.end_step(Instant::now());
        let Some(Tls { config, name }) = self.tls.clone() else { return Ok(Box::new(stream)) };
        exchange.begin(Step::Tls);
        let stream = TlsConnector::from(config).connect(name, stream).await;
        exchange.end_step(Instant::now());
        Ok(Box::new(stream.map_err(|error| FailureKind::Tls.because(error))?))
    }

    pub(crate) fn for_grpc(&self) -> Connector {
        let mut connector = self.clone();
        if let Some(tls) = &mut connector.tls {
            Arc::make_mut(&mut tls.config).alpn_protocols = vec![b"h2".to_vec()];
        }
        connector
    }
}

impl Tls {
    pub(crate) fn new(address: &Address, ca_file: Option<&Path>) -> Result<Tls, Error> {
        let unusable = |error: rustls::Error| Error::Unreachable {
            url: address.name(""),
            reason: error.to_string(),
            remedy: "Give the certificate of its authority with --ca-file",
        };
        // The other provider needs a long C build, for post-quantum key exchange.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let authorities = ca_file.map(read_certificates).transpose()?.unwrap_or_default();
        let verifier =
            Verifier::new_with_extra_roots(authorities, provider.clone()).map_err(unusable)?;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            // That is rustls's name for any verifier but its own. This one is the system's.
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        let name = ServerName::try_from(address.host.clone())
            .map_err(|error| Error::BadUrl { reason: error.to_string() })?;
        Ok(Tls { config: Arc::new(config), name })
    }
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let bad = |reason: String| Error::BadFile {
        path: path.to_owned(),
        message: format!("{reason}. Give --ca-file a PEM file of certificates"),
    };
    let pem = crate::files::read(path)?;
    let certificates = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>();
    match certificates.map_err(|error| bad(error.to_string()))? {
        none if none.is_empty() => Err(bad("it holds no certificate".to_owned())),
        certificates => Ok(certificates),
    }
}
