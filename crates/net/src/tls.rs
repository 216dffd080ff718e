//! TLS for clients and servers, and the PEM files that it takes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use rustls_platform_verifier::Verifier;

use crate::Error;

pub(crate) const HTTP_1: &[u8] = b"http/1.1";
pub(crate) const HTTP_2: &[u8] = b"h2";
/// A system's whole bundle is under 1 MiB.
const MAX_PEM_BYTES: u64 = 16 << 20;

/// Trusts the system's authorities and `more`. With `None` it trusts nobody and asks the system
/// nothing, since plain HTTP must work in a container that has no certificates.
pub(crate) fn client_config(
    more: Option<&[CertificateDer<'static>]>,
    protocols: &[&[u8]],
) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match more {
        None => builder.with_root_certificates(RootCertStore::empty()),
        Some(more) => {
            let verifier = Verifier::new_with_extra_roots(more.to_vec(), provider())?;
            // That is rustls's name for any verifier but its own. This one is the system's.
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        }
    };
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(config)
}

/// For HTTP/2 and HTTP/1.1. Both files are PEM.
pub fn server_config(certificate: &Path, key: &Path) -> Result<ServerConfig, Error> {
    let bad = |path: &Path, reason: &dyn ToString, remedy| Error::BadIdentity {
        path: path.to_owned(),
        reason: reason.to_string(),
        remedy,
    };
    let read = |path| read_pem(path).map_err(|error| bad(path, &error, "Check the path"));
    let chain = certificates(&read(certificate)?)
        .map_err(|reason| bad(certificate, &reason, "Give a PEM file, the server's own first"))?;
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| bad(key, &"it holds no private key", "Give an unencrypted PEM file"))?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| bad(key, &error, "Give the certificate's own key"))?;
    config.alpn_protocols = vec![HTTP_2.to_vec(), HTTP_1.to_vec()];
    Ok(config)
}

pub(crate) fn read_authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let bad = |reason: &dyn ToString| Error::BadCaFile {
        path: path.to_owned(),
        reason: reason.to_string(),
    };
    certificates(&read_pem(path).map_err(|error| bad(&error))?).map_err(|reason| bad(&reason))
}

fn read_pem(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_PEM_BYTES).read_to_end(&mut bytes)?;
    Ok(tailsight_formats::decode_text(&bytes))
}

/// The parser's own errors quote the file, which may hold a key.
fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Err(_) => Err("a part of it is damaged"),
        Ok(none) if none.is_empty() => Err("it holds no certificate"),
        Ok(certificates) => Ok(certificates),
    }
}

/// The other provider needs a long C build, for post-quantum key exchange.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
