//! Whom to trust over TLS, and who to claim to be.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use crate::Error;
use crate::environment::{Environment, Variable};

pub(super) fn config(environment: &Environment) -> Result<TlsConfig, Error> {
    // The application's provider if it has one. None is installed here: that is its choice to make.
    // Ring is deprecated for its lack of post-quantum key exchange, but needs no long C build.
    #[allow(deprecated)]
    let provider = (CryptoProvider::get_default().cloned())
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()));
    let roots = match environment.otlp("CERTIFICATE") {
        Some(file) => RootCerts::new_with_certs(&certificates(file)?),
        None => RootCerts::PlatformVerifier,
    };
    let client = match (environment.otlp("CLIENT_CERTIFICATE"), environment.otlp("CLIENT_KEY")) {
        (Some(chain), Some(key)) => Some(identity(chain, key, &provider)?),
        (Some(alone), None) | (None, Some(alone)) => {
            let needs = "needs its other half: set both CLIENT_CERTIFICATE and CLIENT_KEY";
            return Err(Error::new(format!("{} {needs}", alone.name)));
        }
        (None, None) => None,
    };
    let config = TlsConfig::builder().root_certs(roots).client_cert(client);
    Ok(config.unversioned_rustls_crypto_provider(provider).build())
}

fn certificates(file: Variable) -> Result<Vec<Certificate<'static>>, Error> {
    let certificate = |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
    let certificates: Vec<_> = parse_pem(&read(file)?).filter_map(certificate).collect();
    if certificates.is_empty() {
        Err(file.refuse("a PEM file with a certificate"))
    } else {
        Ok(certificates)
    }
}

fn identity(
    chain: Variable,
    key: Variable,
    provider: &CryptoProvider,
) -> Result<ClientCert, Error> {
    let unfit = || key.refuse("a PEM file with the private key of the client's certificate");
    let (chain, key) = (certificates(chain)?, PrivateKey::from_pem(&read(key)?).or(Err(unfit()))?);
    // ureq would panic, at the first export, on a key that does not fit.
    let der_chain = chain.iter().map(|certificate| certificate.der().to_vec().into()).collect();
    let der_key = key.der().to_vec().try_into().or(Err(unfit()))?;
    CertifiedKey::from_der(der_chain, der_key, provider).or(Err(unfit()))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

/// The path is not repeated: people put the key itself into these variables.
fn read(file: Variable) -> Result<Vec<u8>, Error> {
    let bytes = std::fs::read(file.value)
        .map_err(|error| file.refuse(&format!("the path of a PEM file ({error})")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
