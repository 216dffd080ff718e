//! What a proxy must change in a request or a reply, which is little.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Uri, Version};
use tailsight_net::{Address, ids, is_loopback};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// The upstream, as requests name it.
pub(crate) struct Destination {
    scheme: Scheme,
    host: HeaderValue,
    /// Goes before a path that lacks it.
    prefix: String,
    is_local: bool,
}

/// A caller's trace and span, in hex.
pub(crate) type Caller = [u8; 49];

impl Destination {
    pub(crate) fn of(address: &Address) -> Destination {
        let authority = address.authority();
        let host = authority.parse::<Authority>().map(|it| it.host().to_owned());
        let prefix = if address.is_grpc() { "" } else { address.path().trim_end_matches('/') };
        Destination {
            scheme: if address.has_tls() { Scheme::HTTPS } else { Scheme::HTTP },
            host: HeaderValue::from_str(authority).expect("a URL's host and port are ASCII"),
            prefix: prefix.to_owned(),
            is_local: host.is_ok_and(|host| is_loopback(&host)) && !address.has_tls(),
        }
    }

    /// Only the path of the request's URL is used, so it cannot be sent anywhere else.
    pub(crate) fn address(&self, head: &mut Parts, is_http2: bool) -> Result<(), http::Error> {
        let host = self.host_for(head);
        let mut path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let rest = path.path().strip_prefix(&self.prefix);
        if !self.prefix.is_empty() && !rest.is_some_and(|it| it.is_empty() || it.starts_with('/')) {
            path = format!("{}{path}", self.prefix).try_into()?;
        }
        if head.headers.contains_key(header::TRANSFER_ENCODING) {
            head.headers.remove(header::CONTENT_LENGTH);
        }
        if is_http2 {
            head.headers.remove(header::HOST);
            let origin = Uri::builder().scheme(self.scheme.clone()).authority(host.as_bytes());
            (head.uri, head.version) = (origin.path_and_query(path).build()?, Version::HTTP_2);
            return Ok(());
        }
        if head.version == Version::HTTP_2 {
            join_cookies(&mut head.headers);
        }
        head.headers.insert(header::HOST, host);
        (head.uri, head.version) = (path.into(), Version::HTTP_11);
        Ok(())
    }

    /// A server on this machine refuses foreign names, by which a web page could reach it. It must
    /// still see them.
    fn host_for(&self, head: &Parts) -> HeaderValue {
        let is_foreign = |host: &&HeaderValue| {
            let host = host.to_str().unwrap_or_default();
            let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
            let is_address = name.starts_with('[') || name.parse::<std::net::Ipv4Addr>().is_ok();
            !(is_address || name.eq_ignore_ascii_case("localhost"))
        };
        let given = head.headers.get(header::HOST).filter(|_| self.is_local);
        given.filter(is_foreign).unwrap_or(&self.host).clone()
    }
}

/// HTTP/2 may split the one header that HTTP/1.1 allows.
fn join_cookies(headers: &mut HeaderMap) {
    let parts = Vec::from_iter(headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes));
    if let (2.., Ok(joined)) = (parts.len(), HeaderValue::from_bytes(&parts.join(&b"; "[..]))) {
        headers.insert(header::COOKIE, joined);
    }
}

/// An upgrade to HTTP/2 is not passed on, since every later request would be hidden in its tunnel.
pub(crate) fn asks_to_upgrade(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|to| !to.as_bytes().eq_ignore_ascii_case(b"h2c"))
}

/// Removes what concerns only one connection. hyper sees to `Transfer-Encoding` itself.
pub(crate) fn end_hop(headers: &mut HeaderMap, is_upgrade: bool) {
    let is_of_hop = |name: &&HeaderName| {
        matches!(name.as_str(), "keep-alive" | "proxy-connection" | "proxy-authorization")
            || (!is_upgrade && (*name == header::CONNECTION || *name == header::UPGRADE))
    };
    let listed = headers.get_all(header::CONNECTION).iter().filter(|_| !is_upgrade);
    let listed = listed.flat_map(|list| list.to_str().unwrap_or_default().split(','));
    let listed = listed.filter_map(|name| name.trim().parse::<HeaderName>().ok());
    for name in Vec::from_iter(headers.keys().filter(is_of_hop).cloned().chain(listed)) {
        headers.remove(name);
    }
}

/// Leaves the client's `traceparent` as it is, so that its own traces stay whole. Where there is
/// none, the trace gets the request's `id`.
pub(crate) fn continue_trace(headers: &mut HeaderMap, id: &[u8; 32]) -> Option<Caller> {
    let Some(given) = headers.get(&TRACEPARENT) else {
        let own = HeaderValue::from_bytes(&ids::traceparent(id)).ok()?;
        headers.try_append(TRACEPARENT, own).ok()?;
        return None;
    };
    let caller = Caller::try_from(given.as_bytes().get(3..52)?).ok()?;
    let is_id = |id: &[u8]| id.iter().all(u8::is_ascii_hexdigit) && id.iter().any(|&it| it != b'0');
    (caller[32] == b'-' && is_id(&caller[..32]) && is_id(&caller[33..])).then_some(caller)
}
