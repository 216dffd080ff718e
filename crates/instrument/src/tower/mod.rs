//! Makes a request of every HTTP request to a tower service.
//!
//! ```
//! use axum::{Router, routing::post};
//! use tailsight_instrument::current;
//!
//! async fn embed(text: String) -> String {
//!     let words = current().stage("tokenize").time(|| text.split(' ').count());
//!     current().input_tokens(words);
//!     words.to_string()
//! }
//!
//! # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
//! let layer = tracer.http_layer().server_timing(true);
//! let app: Router = Router::new().route("/embed", post(embed)).layer(layer);
//! # Ok::<(), tailsight_instrument::Error>(())
//! ```

mod body;
mod future;
mod outcome;

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use body::ResponseBody;
pub use future::ResponseFuture;
use http::Method;
use http::request::Parts;

use crate::task::Unfinished;
use crate::{Request, Tracer};

/// From this length, a piece of a path in hexadecimal is taken for an id.
const MIN_ID_CHARS: usize = 16;

type Route = dyn Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync;

impl Tracer {
    /// A tower layer that makes a request of every HTTP request.
    pub fn http_layer(&self) -> HttpLayer {
        HttpLayer { tracer: self.clone(), route: None, budget: None, has_server_timing: false }
    }
}

/// The layer that [`Tracer::http_layer`] makes.
///
/// A request is named by its method and path, joins the trace of a `traceparent` header, and lasts
/// until the reply's body has been handed over. It fails with a 5xx status, and is cancelled if
/// the server drops it because the client has left. Handlers find it as
/// [`current()`](crate::current()), and as a [`Span`](crate::Span) in the request's extensions.
#[derive(Clone)]
#[must_use = "a layer does nothing until it is added to a service"]
pub struct HttpLayer {
    tracer: Tracer,
    route: Option<Arc<Route>>,
    budget: Option<Duration>,
    has_server_timing: bool,
}

impl HttpLayer {
    /// Whether replies get a `Server-Timing` header. It is off by default, since it shows every
    /// client your stages' names and times.
    pub fn server_timing(self, has_server_timing: bool) -> HttpLayer {
        HttpLayer { has_server_timing, ..self }
    }

    /// Gives every request this [budget](crate::Span::set_budget).
    pub fn budget(self, budget: Duration) -> HttpLayer {
        HttpLayer { budget: Some(budget), ..self }
    }

    /// Names requests by their route. Where this gives `None`, as by default, the path is used,
    /// with numbers and long ids in it replaced by `{id}`, and a 404 is named by its method alone.
    /// With axum:
    ///
    /// ```text
    /// layer.route(|head| Some(head.extensions.get::<MatchedPath>()?.as_str().into()))
    /// ```
    pub fn route(
        self,
        route: impl Fn(&Parts) -> Option<Cow<'_, str>> + Send + Sync + 'static,
    ) -> HttpLayer {
        HttpLayer { route: Some(Arc::new(route)), ..self }
    }

    fn start(&self, head: &Parts, route: Option<Cow<'_, str>>) -> Request {
        let route = route.map_or_else(|| without_ids(head.uri.path()), Cow::into_owned);
        let mut request = self.tracer.request(format!("{} {route}", head.method));
        if let Some(Ok(header)) = head.headers.get("traceparent").map(|header| header.to_str()) {
            request = request.child_of(header);
        }
        request.tag("http.request.method", head.method.as_str());
        request.tag(outcome::ROUTE, route);
        if let Some(Ok(id)) = head.headers.get("x-request-id").map(|header| header.to_str()) {
            request.tag("request.id", id);
        }
        if let Some(budget) = self.budget {
            request.set_budget(budget);
        }
        request
    }
}

impl fmt::Debug for HttpLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("HttpLayer").field("tracer", &self.tracer))
            .field("budget", &self.budget)
            .field("has_server_timing", &self.has_server_timing)
            .finish_non_exhaustive()
    }
}

fn without_ids(path: &str) -> String {
    let is_id = |piece: &str| {
        let digits = piece.bytes().filter(u8::is_ascii_digit).count();
        let is_hex = piece.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        digits > 0 && (digits == piece.len() || (is_hex && piece.len() >= MIN_ID_CHARS))
    };
    let pieces = path.split('/').map(|piece| if is_id(piece) { "{id}" } else { piece });
    pieces.collect::<Vec<_>>().join("/")
}

impl<S> tower_layer::Layer<S> for HttpLayer {
    type Service = HttpService<S>;

    fn layer(&self, inner: S) -> HttpService<S> {
        HttpService { layer: self.clone(), inner }
    }
}

/// A service inside an [`HttpLayer`].
#[derive(Clone, Debug)]
pub struct HttpService<S> {
    layer: HttpLayer,
    inner: S,
}

impl<S, In, Out> tower_service::Service<http::Request<In>> for HttpService<S>
where
    S: tower_service::Service<http::Request<In>, Response = http::Response<Out>>,
    Out: http_body::Body,
{
    type Response = http::Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let route = self.layer.route.as_ref().and_then(|route| route(&head));
        let is_routed = route.is_some();
        let Request(stage) = self.layer.start(&head, route);
        let (span, is_head) = (stage.span(), head.method == Method::HEAD);
        head.extensions.insert(span.clone());
        let mut request = Unfinished::new(stage);
        let reply = request.enter(|| self.inner.call(http::Request::from_parts(head, body)));
        ResponseFuture::new(request, span, reply, is_head, is_routed, self.layer.has_server_timing)
    }
}
