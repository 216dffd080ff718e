//! Who may ask: those with the token, and never another site's page.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName, HeaderValue};
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::Error;
use crate::health::Health;

const MIN_TOKEN_CHARS: usize = 16;
/// This machine's names from inside a container, which no site can have.
const CONTAINER_NAMES: [&str; 2] = ["host.docker.internal", "host.containers.internal"];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const REPLY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Token(Vec<u8>);

impl Token {
    pub fn new(text: &str) -> Result<Token, Error> {
        let token = text.trim().as_bytes();
        let is_strong = token.len() >= MIN_TOKEN_CHARS && token.iter().all(u8::is_ascii_graphic);
        is_strong.then(|| Token(token.to_vec())).ok_or(Error::WeakToken)
    }

    /// Without a token, a server may listen only on loopback.
    pub fn demand(
        token: Option<&Token>,
        mut addresses: impl Iterator<Item = SocketAddr>,
    ) -> Result<(), Error> {
        match addresses.find(|address| !address.ip().to_canonical().is_loopback()) {
            Some(address) if token.is_none() => Err(Error::NeedsToken { address }),
            _ => Ok(()),
        }
    }

    /// As a bearer token, or as the password for any user, which a browser asks for by itself.
    fn is_in(&self, authorization: &str) -> bool {
        let (scheme, value) = authorization.split_once(' ').unwrap_or_default();
        if scheme.eq_ignore_ascii_case("bearer") {
            return self.is(value.trim().as_bytes());
        }
        let pair = STANDARD.decode(value.trim()).unwrap_or_default();
        let password = pair.splitn(2, |&byte| byte == b':').nth(1);
        scheme.eq_ignore_ascii_case("basic") && password.is_some_and(|given| self.is(given))
    }

    /// It takes as long wherever the two differ.
    fn is(&self, given: &[u8]) -> bool {
        let differences = self
            .0
            .iter()
            .zip(given)
            .fold(0, |all, (ours, theirs)| std::hint::black_box(all | (ours ^ theirs)));
        differences == 0 && given.len() == self.0.len()
    }
}

pub(crate) struct Guard {
    token: Option<Token>,
    /// That of `--external-url`.
    authority: Option<Authority>,
    health: Arc<Health>,
}

struct Denial(StatusCode, &'static str);

impl Guard {
    pub(crate) fn new(token: Option<Token>, url: &str, health: Arc<Health>) -> Guard {
        Guard { token, authority: authority_of(url), health }
    }

    /// `/healthz` stays outside: probes have no token, and it tells nothing of the data.
    pub(crate) fn around(self, routes: Router) -> Router {
        let health = self.health.clone();
        let probe = async move || match health.trouble() {
            Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, format!("{trouble}\n")),
            None => (StatusCode::OK, "ok\n".to_owned()),
        };
        let guarded = routes.layer(from_fn_with_state(Arc::new(self), admit));
        guarded.route("/healthz", get(probe))
    }

    fn check(&self, request: &Request) -> Result<(), Denial> {
        let text = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or("?"));
        let host: Option<Authority> =
            request.uri().authority().cloned().or_else(|| text("host")?.parse().ok());
        // A site can have its name resolve to this machine. It does not get the token that way.
        if self.token.is_none() && !host.as_ref().is_some_and(|host| self.is_ours(host.host())) {
            let message = "this host name is not the server's. Use localhost, or start the server \
                           with --external-url";
            return Err(Denial(StatusCode::FORBIDDEN, message));
        }
        let is_own = |origin: Authority| [&host, &self.authority].contains(&&Some(origin));
        let is_foreign = text("origin").is_some_and(|it| !authority_of(it).is_some_and(is_own));
        // Following a link, as from an alert, is all that another site may do.
        let is_link = request.method() == Method::GET && text("sec-fetch-dest") == Some("document");
        let is_embedded = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
        if is_foreign || (is_embedded && !is_link) {
            return Err(Denial(
                StatusCode::FORBIDDEN,
                "another site's page may not use this server",
            ));
        }
        match &self.token {
            Some(token) if !text("authorization").is_some_and(|given| token.is_in(given)) => {
                let message = "the token is missing or wrong. Send 'Authorization: Bearer TOKEN'; \
                               in a browser, give it as the password";
                Err(Denial(StatusCode::UNAUTHORIZED, message))
            }
            _ => Ok(()),
        }
    }

    fn is_ours(&self, host: &str) -> bool {
        let mut names =
            CONTAINER_NAMES.into_iter().chain(self.authority.as_ref().map(Authority::host));
        tailsight_net::is_loopback(host) || names.any(|name| name.eq_ignore_ascii_case(host))
    }
}

fn authority_of(url: &str) -> Option<Authority> {
    url.parse::<Uri>().ok().filter(|url| url.scheme().is_some())?.authority().cloned()
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(Denial(status, message)) => {
            // A browser's first request never has the token; an exporter's should.
            if request.method() == Method::POST {
                guard.health.refused("denied", &format!("a sender was refused: {message}"));
            }
            let challenge = (status == StatusCode::UNAUTHORIZED)
                .then_some([(header::WWW_AUTHENTICATE, r#"Basic realm="Tailsight""#)]);
            let content_type = [(header::CONTENT_TYPE, "application/json")];
            (status, challenge, content_type, json!({"error": message}).to_string()).into_response()
        }
    };
    for (name, value) in REPLY_HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}
