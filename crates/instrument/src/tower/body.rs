//! A request while its reply's body is sent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};

use super::outcome::note_grpc_status;
use crate::task::Unfinished;
use crate::{Span, Stage};

pin_project_lite::pin_project! {
    /// The body of a reply, which ends its request when it ends.
    ///
    /// A body of unknown length that comes in several pieces is a stream. Its request is tagged
    /// with the time to the first piece and the longest gap between two, for `--metric ttft`.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        // Dropped first, so that stages held by the stream are cancelled before they end.
        request: Option<Unfinished>,
        progress: Progress,
        #[pin]
        inner: B,
    }
}

#[derive(Debug)]
struct Progress {
    span: Span,
    bytes_left: Option<u64>,
    /// When the first piece came, and the latest.
    pieces: Option<(Instant, Instant)>,
    longest_gap: Option<Duration>,
}

impl<B> ResponseBody<B> {
    pub(super) fn new(request: Option<Stage>, inner: B, length: Option<u64>) -> ResponseBody<B> {
        let span = request.as_ref().map(Stage::span).unwrap_or_default();
        let progress = Progress { span, bytes_left: length, pieces: None, longest_gap: None };
        ResponseBody { request: request.map(Unfinished::new), progress, inner }
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(request) = this.request else { return this.inner.poll_frame(cx) };
        // A late poll is no wait for the executor here: the client may be slow to read.
        let frame = ready!(request.enter(|| this.inner.as_mut().poll_frame(cx)));
        let is_last = match &frame {
            Some(Ok(frame)) => this.progress.note(frame) || this.inner.is_end_stream(),
            Some(Err(_)) => {
                this.progress.span.fail("the reply's body failed");
                true
            }
            None => true,
        };
        if is_last {
            drop(request.take());
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Progress {
    /// Whether nothing can follow. A server need not poll again then.
    fn note(&mut self, frame: &Frame<impl Buf>) -> bool {
        if let Some(trailers) = frame.trailers_ref() {
            note_grpc_status(&self.span, trailers);
            return true;
        }
        let bytes = frame.data_ref().map_or(0, |data| data.remaining() as u64);
        match &mut self.bytes_left {
            Some(left) => *left = left.saturating_sub(bytes),
            None if bytes > 0 => self.note_piece(Instant::now()),
            None => {}
        }
        self.bytes_left == Some(0)
    }

    /// Tags as it goes, so that a stream which is cancelled has its figures too.
    fn note_piece(&mut self, now: Instant) {
        let Some((first, latest)) = &mut self.pieces else {
            self.pieces = Some((now, now));
            return;
        };
        let gap = now - std::mem::replace(latest, now);
        if Some(gap) > self.longest_gap {
            self.longest_gap = Some(gap);
            let millis = |time: Duration| (time.as_secs_f64() * 1e3).into();
            self.span.edit(|span| {
                span.tag("tailsight.ttft_ms".into(), millis(*first - span.start));
                span.tag("tailsight.stall_ms".into(), millis(gap));
            });
        }
    }
}
