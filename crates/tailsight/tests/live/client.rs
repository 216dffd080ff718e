//! A plain client for HTTP and gRPC.

use http_body_util::BodyExt;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method};

pub struct Reply {
    pub status: u16,
    /// Trailers included.
    headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// The provider that the product uses, since no other is built.
#[allow(deprecated)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// `None` if nothing answers.
pub fn get(url: &str) -> Option<Reply> {
    send(Method::GET, url, &[], Vec::new()).ok()
}

pub fn post(url: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Reply {
    send(Method::POST, url, headers, body.into()).unwrap()
}

fn send(
    method: Method,
    url: &str,
    headers: &[(&str, &str)],
    body: Vec<u8>,
) -> reqwest::Result<Reply> {
    let _ = cryptography().install_default();
    let mut builder = Client::builder().no_proxy().tls_certs_only([]);
    if headers.contains(&("content-type", "application/grpc")) {
        builder = builder.http2_prior_knowledge();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut request = builder.build()?.request(method, url).body(body);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = request.timeout(std::time::Duration::from_secs(60)).send().await?;
        let (status, mut headers) = (response.status().as_u16(), response.headers().clone());
        let body = reqwest::Body::from(response).collect().await?;
        headers.extend(body.trailers().cloned().unwrap_or_default());
        Ok(Reply { status, headers, body: body.to_bytes().to_vec() })
    })
}
