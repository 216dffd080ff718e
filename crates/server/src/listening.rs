//! Accepts connections, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener as Accepts;
use tailsight_collect::receiver::{Connection, Connections, Listener};
use tailsight_net::{Error, tls};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Both files are PEM.
    pub fn read(certificate: &Path, key: &Path) -> Result<Tls, Error> {
        Ok(Tls(Arc::new(tls::server_config(certificate, key)?).into()))
    }
}

/// Serves until the future is dropped.
pub(crate) async fn serve(listener: Listener, tls: Option<Tls>, routes: Router) {
    let plain = Connections::new(listener.socket);
    // axum waits and tries again when accepting fails, so there is no error to handle.
    let _ = match tls {
        None => axum::serve(plain, routes).await,
        Some(tls) => axum::serve(Secured { plain, tls, handshakes: JoinSet::new() }, routes).await,
    };
}

/// Handshakes run side by side, so that a silent client holds up nobody.
struct Secured {
    plain: Connections,
    tls: Tls,
    handshakes: JoinSet<Option<(TlsStream<Connection>, SocketAddr)>>,
}

impl Accepts for Secured {
    type Io = TlsStream<Connection>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = self.plain.accept() => {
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
