//! The figures of streamed replies.

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, SpanIdx, Sym};
use tailsight_report as report;

use crate::path::{Tree, stated_ttft};
use crate::stats::Distribution;
use crate::traces::{Request, Traces};

/// `None` if no request states a first token.
pub fn summary(traces: &Traces, requests: &[Request]) -> Option<report::Streams> {
    if traces.keys.ttft.is_empty() {
        return None;
    }
    let mut tree = Tree::default();
    let [mut whole, mut first, mut per_token, mut stalls] = [const { Vec::new() }; 4];
    for request in requests {
        tree.lay_out_whole(traces, request.root);
        let Some((node, first_token)) = tree.first_token(traces) else { continue };
        let span = tree.nodes[node].span;
        let weighted = |time: Nanos| (time, request.weight);
        whole.push(weighted(tree.nodes[0].end));
        first.push(weighted(first_token));
        // A gateway knows when its chunks went, but only the model behind it counts their tokens.
        let streaming = tree.nodes.iter().filter(|it| it.whole.1 >= first_token);
        let each = streaming.filter_map(|it| time_per_output_token(traces, request, it.span));
        per_token.extend(each.take(1).map(weighted));
        let stall = stated(traces, request, span, &traces.keys.stall)
            .and_then(|ms| Unit::Milliseconds.times(ms));
        stalls.extend(stall.map(weighted));
    }
    let summary =
        |values: Vec<_>| (!values.is_empty()).then(|| Distribution::new(values).summary());
    Some(report::Streams {
        requests: first.len() as u64,
        end_to_end_ms: summary(whole)?,
        ttft_ms: summary(first)?,
        time_per_output_token_ms: summary(per_token),
        longest_stall_ms: summary(stalls),
    })
}

pub fn time_per_output_token(traces: &Traces, request: &Request, span: SpanIdx) -> Option<Nanos> {
    let later_tokens = stated(traces, request, span, &traces.keys.output_tokens)? - 1.0;
    let streaming = traces.recording.spans.duration(span) - stated_ttft(traces, span)?;
    (later_tokens >= 1.0).then(|| (streaming as f64 / later_tokens).round() as Nanos)
}

/// On the streaming span itself, or on any view of its request.
fn stated(traces: &Traces, request: &Request, span: SpanIdx, keys: &[Sym]) -> Option<f64> {
    let recording = &traces.recording;
    let mut spans = [span].into_iter().chain(traces.forest.joins.views_of(request.root));
    spans.find_map(|span| recording.spans.first_attribute(span, keys)?.number(&recording.strings))
}
