//! A request until its reply's head is ready.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_LENGTH;
use http::{HeaderValue, Response};

use super::ResponseBody;
use super::outcome::{note_grpc_status, note_status};
use crate::Span;
use crate::task::Unfinished;

pin_project_lite::pin_project! {
    /// The future of an [`HttpService`](super::HttpService).
    #[derive(Debug)]
    pub struct ResponseFuture<F> {
        // Dropped first, so that stages held by the handler are cancelled before they end.
        request: Unfinished,
        span: Span,
        #[pin]
        reply: F,
        is_head: bool,
        is_routed: bool,
        has_server_timing: bool,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(
        request: Unfinished,
        span: Span,
        reply: F,
        is_head: bool,
        is_routed: bool,
        has_server_timing: bool,
    ) -> ResponseFuture<F> {
        ResponseFuture { request, span, reply, is_head, is_routed, has_server_timing }
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: http_body::Body,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let reply = ready!(this.request.poll(cx, |cx| this.reply.poll(cx)));
        let (request, span) = (this.request.take(), &*this.span);
        let (mut head, body) =
            reply.inspect_err(|_| span.fail("the service returned an error"))?.into_parts();
        note_status(span, head.status, *this.is_routed);
        note_grpc_status(span, &head.headers);
        if *this.has_server_timing
            && let Some(Ok(timing)) = span.server_timing().map(HeaderValue::try_from)
        {
            head.headers.append("server-timing", timing);
        }
        let length = (head.headers.get(CONTENT_LENGTH))
            .and_then(|length| length.to_str().ok()?.parse().ok())
            .or(body.size_hint().exact().filter(|_| !is_grpc(&head.headers)));
        // A server does not read a body that it will not send.
        let has_body = !(*this.is_head
            || matches!(head.status.as_u16(), 100..200 | 204 | 304)
            || length == Some(0)
            || body.is_end_stream());
        let body = ResponseBody::new(request.filter(|_| has_body), body, length);
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}

fn is_grpc(headers: &http::HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
