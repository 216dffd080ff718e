//! Accepts connections, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::{Listener as Accepts, ListenerExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tailsight_collect::receiver::Listener;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::Error;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Both files are PEM.
    pub fn read(certificate: &Path, key: &Path) -> Result<Tls, Error> {
        let unusable = |path: &Path, reason: String, remedy| Error::Tls {
            path: path.to_owned(),
            reason,
            remedy,
        };
        let read = |path: &Path| {
            let bytes = std::fs::read(path)
                .map_err(|error| unusable(path, error.to_string(), "Check the path"))?;
            Ok::<_, Error>(tailsight_formats::decode_text(&bytes))
        };
        let chain: Vec<_> =
            CertificateDer::pem_slice_iter(read(certificate)?.as_bytes()).flatten().collect();
        if chain.is_empty() {
            let reason = "it holds no certificate".to_owned();
            return Err(unusable(certificate, reason, "Give a PEM file, the server's own first"));
        }
        // The parser's errors quote the file.
        let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).map_err(|_| {
            unusable(key, "it holds no private key".to_owned(), "Give an unencrypted PEM file")
        })?;
        // The other provider needs a long C build, for post-quantum key exchange.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
            .map_err(|error| unusable(key, error.to_string(), "Give the certificate's own key"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Tls(Arc::new(config).into()))
    }
}

/// Serves until the future is dropped.
pub(crate) async fn serve(listener: Listener, tls: Option<Tls>, routes: Router) {
    // A gRPC reply is several small writes, which would each wait for an acknowledgement.
    let plain = listener.socket.tap_io(|stream| _ = stream.set_nodelay(true));
    // axum waits and tries again when accepting fails, so there is no error to handle.
    let _ = match tls {
        None => axum::serve(plain, routes).await,
        Some(tls) => axum::serve(Secured { plain, tls, handshakes: JoinSet::new() }, routes).await,
    };
}

/// Handshakes run side by side, so that a silent client holds up nobody.
struct Secured<Plain> {
    plain: Plain,
    tls: Tls,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<Plain: Accepts<Io = TcpStream, Addr = SocketAddr>> Accepts for Secured<Plain> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept(), if self.handshakes.len() < MAX_HANDSHAKES => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.tls.0.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(outcome) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = outcome {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
