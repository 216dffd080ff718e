//! Two views of one request, such as a client's log and a server's trace, become one request.
//!
//! Views are told apart by their format, and matched by trace id or request id. Only durations are
//! compared: the view that is longer is the client's.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tailsight_model::time::MILLISECOND;
use tailsight_model::{Nanos, Origin, Problem, Recording, Role, SpanIdx, StageKind, vocabulary};

/// A server may stamp its last send after the client has had the reply.
const LATE_STAMP: Nanos = 2 * MILLISECOND;
/// Between unrelated runs that merely reuse ids, about half of the pairs would fit by chance.
const MIN_FITTING_SHARE: f64 = 0.8;

pub(super) type View = Option<&'static str>;

pub(super) fn view(recording: &Recording, span: SpanIdx) -> View {
    recording.sources.get(recording.resource_of(span).source.0 as usize)?.format
}

/// Whether a child of a client's span is a step of sending the request, which no server retells.
pub fn precedes_call(recording: &Recording, child: SpanIdx, client: SpanIdx) -> bool {
    let is_sending = |role: &Role| {
        role.origin == Origin::Observed
            && matches!(role.kind, Some(StageKind::Network | StageKind::Other))
    };
    // A server has such stages too, but it has a name; a log's row has no such role.
    [child, client].iter().all(|&span| recording.spans.role(span).is_some_and(is_sending))
        && recording.resource_of(client).service.is_empty()
        && recording.spans.resource[child as usize] == recording.spans.resource[client as usize]
}

#[derive(Default)]
pub struct Joins {
    server_of: HashMap<SpanIdx, SpanIdx>,
    servers: HashSet<SpanIdx>,
    /// (client, server)
    views: Vec<(View, View)>,
}

/// Which views saw a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    /// There is only one view.
    Once,
    ClientOnly,
    ServerOnly,
    Both,
}

impl Joins {
    /// `heads` are the top-level spans. Views whose ids match but whose durations do not are left
    /// apart, with a problem that says so.
    pub(super) fn find(
        recording: &Recording,
        heads: &[SpanIdx],
        problems: &mut Vec<Problem>,
    ) -> Joins {
        let spans = &recording.spans;
        let id_keys = recording.keys(vocabulary::REQUEST_ID);
        let mut pairs =
            pair_by(recording, heads.iter().map(|&span| (spans.trace[span as usize], span)));
        let paired: HashSet<SpanIdx> = pairs.iter().flatten().copied().collect();
        let with_id = heads.iter().filter(|span| !paired.contains(span)).filter_map(|&span| {
            Some((spans.first_attribute(span, &id_keys)?.text(&recording.strings), span))
        });
        pairs.extend(pair_by(recording, with_id));

        let mut by_views = BTreeMap::<[View; 2], Vec<[SpanIdx; 2]>>::new();
        for pair in pairs {
            by_views.entry(pair.map(|span| view(recording, span))).or_default().push(pair);
        }
        let mut joins = Joins::default();
        for (mut views, mut pairs) in by_views {
            let excess = |&[a, b]: &[SpanIdx; 2]| spans.duration(a) - spans.duration(b);
            if pairs.iter().filter(|pair| excess(pair) < 0).count() * 2 > pairs.len() {
                views.reverse();
                pairs.iter_mut().for_each(|pair| pair.reverse());
            }
            let fitting = pairs.iter().filter(|pair| excess(pair) >= -LATE_STAMP).count();
            let fitting_closely = pairs.iter().filter(|pair| excess(pair) >= 0).count();
            if (fitting as f64) < MIN_FITTING_SHARE * pairs.len() as f64
                || fitting_closely * 3 < pairs.len() * 2
            {
                let [first, second] = pairs[0].map(|span| recording.resource_of(span).source);
                let message = format!(
                    "shares {} request ids with {}, but neither's requests hold the other's, so they were not joined. Check that both are from one run",
                    pairs.len(),
                    recording.source_name(second)
                );
                problems.push(Problem { source: first, message });
                continue;
            }
            joins.views.push((views[0], views[1]));
            for [client, server] in pairs {
                joins.add(client, server);
            }
        }
        joins
    }

    /// A third view goes inside or around the first two, and never beside one.
    fn add(&mut self, client: SpanIdx, server: SpanIdx) {
        let mut inward =
            std::iter::successors(Some(server), |span| self.server_of.get(span).copied());
        if !self.server_of.contains_key(&client)
            && !inward.any(|span| span == client)
            && self.servers.insert(server)
        {
            self.server_of.insert(client, server);
        }
    }

    pub fn len(&self) -> usize {
        self.server_of.len()
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (SpanIdx, SpanIdx)> + '_ {
        self.server_of.iter().map(|(&client, &server)| (client, server))
    }

    #[inline]
    pub fn server_of(&self, client: SpanIdx) -> Option<SpanIdx> {
        if self.server_of.is_empty() { None } else { self.server_of.get(&client).copied() }
    }

    /// The innermost view of a request.
    pub fn innermost(&self, root: SpanIdx) -> SpanIdx {
        self.views_of(root).last().unwrap_or(root)
    }

    /// From the outermost inwards.
    pub fn views_of(&self, root: SpanIdx) -> impl Iterator<Item = SpanIdx> + '_ {
        std::iter::successors(Some(root), |&span| self.server_of(span))
    }

    #[inline]
    pub fn is_server(&self, span: SpanIdx) -> bool {
        !self.servers.is_empty() && self.servers.contains(&span)
    }

    pub fn seen(&self, recording: &Recording, root: SpanIdx) -> Seen {
        if self.views.is_empty() || self.is_server(root) {
            return Seen::Once;
        }
        let own = view(recording, root);
        match self.views.iter().find(|(client, server)| own == *client || own == *server) {
            _ if self.server_of(root).is_some() => Seen::Both,
            Some((client, _)) if own == *client => Seen::ClientOnly,
            Some(_) => Seen::ServerOnly,
            None => Seen::Once,
        }
    }
}

/// Pairs the spans that have one key and different views, each pair in order of view. Where a key
/// is reused, both views must have it equally often, and they are paired in order of time.
fn pair_by<Key: Ord>(
    recording: &Recording,
    keyed: impl Iterator<Item = (Key, SpanIdx)>,
) -> Vec<[SpanIdx; 2]> {
    let mut keyed: Vec<_> = keyed
        .map(|(key, span)| (key, view(recording, span), recording.spans.start[span as usize], span))
        .collect();
    keyed.sort_unstable();
    let mut pairs = Vec::new();
    for same_key in keyed.chunk_by(|a, b| a.0 == b.0) {
        let views: Vec<_> = same_key.chunk_by(|a, b| a.1 == b.1).collect();
        for (nth, first) in views.iter().enumerate() {
            for second in views[nth + 1..].iter().filter(|second| second.len() == first.len()) {
                pairs.extend(first.iter().zip(*second).map(|(a, b)| [a.3, b.3]));
            }
        }
    }
    pairs
}
