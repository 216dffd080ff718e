//! The stages of one group. A stage is a span's service, name and peer under its parent's stage,
//! or a gap between two such stages.

use foldhash::HashMap;
use tailsight_model::stage_names::kind_from_name;
use tailsight_model::{Role, SpanIdx, SpanKind, StageKind, Sym, Value};

use super::{Segment, Tree};
use crate::traces::Traces;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StageId(pub u32);

impl StageId {
    /// The request itself.
    pub const ROOT: StageId = StageId(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Span {
        service: Sym,
        name: Sym,
        peer: Sym,
    },
    /// `None` is the parent's own start or end.
    Gap {
        after: Option<StageId>,
        before: Option<StageId>,
    },
    /// Both sides of a call to another clock: only their sum can be known.
    Around(StageId),
}

#[derive(Clone, Copy, Debug)]
pub struct Stage {
    pub parent: StageId,
    pub place: Place,
    pub kind: StageKind,
    pub role: Option<&'static Role>,
    /// Whether any of its spans had children that it waited for.
    pub has_children: bool,
    /// It is the server's view of a request that a client saw too.
    pub is_joined: bool,
    /// Otherwise it holds only spans whose own parent was lost.
    pub has_true_parent: bool,
    /// It is a call whose only children were waits, as for a connection or its set-up: the rest is the call.
    is_call_with_waits: bool,
}

impl Stage {
    pub fn owns_gaps(&self) -> bool {
        self.is_call_with_waits || self.role_owns_gaps()
    }

    /// Such as a hosted model, whose time is the model's and yet not this service's.
    pub fn is_stated_call(&self) -> bool {
        self.role.is_some_and(|role| role.is_call)
    }

    fn role_owns_gaps(&self) -> bool {
        self.role.is_some_and(|role| role.owns_gaps)
    }
}

/// A parent always has a lower id than its children.
#[derive(Clone, Default)]
pub struct Catalog {
    pub stages: Vec<Stage>,
    ids: HashMap<(StageId, Place), StageId>,
    /// The stages last asked for, in order. The next request mostly asks for the same.
    asked: Vec<StageId>,
    next_asked: usize,
}

impl std::ops::Index<StageId> for Catalog {
    type Output = Stage;

    fn index(&self, id: StageId) -> &Stage {
        &self.stages[id.index()]
    }
}

impl Catalog {
    /// Sets the `stage` of every node.
    pub(super) fn identify(&mut self, traces: &Traces, tree: &mut Tree) {
        self.begin_request();
        if self.stages.is_empty() {
            let place = span_place(traces, tree.nodes[0].span);
            let (parent, kind) = (StageId::ROOT, StageKind::Other);
            let role = traces.recording.spans.role(tree.nodes[0].span);
            self.stages.push(Stage {
                parent,
                place,
                kind,
                role,
                has_children: true,
                is_joined: false,
                has_true_parent: false,
                is_call_with_waits: false,
            });
        }
        for node in 1..tree.nodes.len() {
            let (span, parent) = (tree.nodes[node].span, tree.nodes[tree.nodes[node].parent].stage);
            self.stages[parent.index()].has_children |= tree.nodes[node].fit.is_awaited();
            let stage = self.span_under(traces, parent, span);
            let own = &mut self.stages[stage.index()];
            own.is_joined |= traces.forest.joins.is_server(span);
            own.has_true_parent = own.has_true_parent || !traces.forest.is_adopted(span);
            tree.nodes[node].stage = stage;
        }
    }

    pub(super) fn begin_request(&mut self) {
        self.next_asked = 0;
    }

    #[inline]
    pub(super) fn span_under(
        &mut self,
        traces: &Traces,
        parent: StageId,
        span: SpanIdx,
    ) -> StageId {
        let parent_kind = self[parent].kind;
        let describe = || (span_kind(traces, span, parent_kind), traces.recording.spans.role(span));
        self.intern(parent, span_place(traces, span), describe)
    }

    #[inline]
    pub(super) fn gap_under(&mut self, parent: StageId, place: Place) -> StageId {
        self.intern(parent, place, || (StageKind::Unobserved, None))
    }

    /// What an earlier copy has seen since, of the stages that it had then.
    pub(super) fn learn_from(&mut self, copy: &Catalog) {
        for (ours, theirs) in self.stages.iter_mut().zip(&copy.stages) {
            ours.has_children |= theirs.has_children;
            ours.is_joined |= theirs.is_joined;
            ours.has_true_parent |= theirs.has_true_parent;
            ours.is_call_with_waits |= theirs.is_call_with_waits;
        }
    }

    pub(super) fn owner(&mut self, tree: &Tree, segment: &Segment) -> StageId {
        let own = tree.nodes[segment.node].stage;
        match segment.between.filter(|_| !self[own].role_owns_gaps()) {
            None => own,
            Some(_) if self.is_call_with_waits(tree, segment.node) => {
                self.stages[own.index()].is_call_with_waits = true;
                own
            }
            Some((after, before)) => {
                self.gap_under(own, gap_place(tree, segment.node, after, before))
            }
        }
    }

    fn is_call_with_waits(&self, tree: &Tree, node: usize) -> bool {
        const MAX_WAITS: usize = 4;
        let (call, kind) = (&tree.nodes[node], |node: usize| self[tree.nodes[node].stage].kind);
        let is_wait = |child| {
            matches!(kind(child), StageKind::Queue | StageKind::Network)
                && !tree.nodes[child].is_remote
        };
        matches!(kind(node), StageKind::Downstream | StageKind::FeatureFetch)
            && call.children.len() <= MAX_WAITS
            && call.children.clone().all(is_wait)
    }

    #[inline]
    fn intern(
        &mut self,
        parent: StageId,
        place: Place,
        describe: impl FnOnce() -> (StageKind, Option<&'static Role>),
    ) -> StageId {
        let nth = self.next_asked;
        self.next_asked += 1;
        let is_same = |&id: &StageId| (self[id].parent, self[id].place) == (parent, place);
        self.asked.get(nth).copied().filter(is_same).unwrap_or_else(|| {
            let id = self.look_up(parent, place, describe);
            self.asked.resize(self.asked.len().max(nth + 1), id);
            self.asked[nth] = id;
            id
        })
    }

    fn look_up(
        &mut self,
        parent: StageId,
        place: Place,
        describe: impl FnOnce() -> (StageKind, Option<&'static Role>),
    ) -> StageId {
        *self.ids.entry((parent, place)).or_insert_with(|| {
            let (kind, role) = describe();
            self.stages.push(Stage {
                parent,
                place,
                kind,
                role,
                has_children: false,
                is_joined: false,
                has_true_parent: false,
                is_call_with_waits: false,
            });
            StageId(self.stages.len() as u32 - 1)
        })
    }
}

/// The gap in `node` between two of its children.
pub(super) fn gap_place(
    tree: &Tree,
    node: usize,
    after: Option<usize>,
    before: Option<usize>,
) -> Place {
    let has_one_child = tree.nodes[node].children.len() == 1;
    match after.or(before).map(|child| &tree.nodes[child]) {
        Some(callee) if has_one_child && callee.is_remote => Place::Around(callee.stage),
        _ => {
            let [after, before] =
                [after, before].map(|side| side.map(|child| tree.nodes[child].stage));
            Place::Gap { after, before }
        }
    }
}

#[inline(always)]
fn span_place(traces: &Traces, span: SpanIdx) -> Place {
    let (recording, spans) = (&traces.recording, &traces.recording.spans);
    let text = |keys: &[Sym]| match spans.first_attribute(span, keys) {
        Some(Value::Text(text)) => Some(text),
        _ => None,
    };
    // A bare address would split one dependency into a stage for each of its replicas.
    let is_name = |host: &Sym| {
        let host = recording.strings.get(*host);
        let is_socket = host.starts_with("unix:") || host.parse::<std::net::SocketAddr>().is_ok();
        !is_socket && host.parse::<std::net::IpAddr>().is_err()
    };
    let peer = match spans.kind[span as usize] {
        SpanKind::Server | SpanKind::Consumer => None,
        SpanKind::Client => {
            text(&traces.keys.peer).or_else(|| text(&traces.keys.peer_address).filter(is_name))
        }
        _ => text(&traces.keys.peer),
    };
    Place::Span {
        service: recording.resource_of(span).service,
        name: traces.names.folded(spans.name[span as usize]),
        peer: peer.unwrap_or_default(),
    }
}

/// From the dialect, the attribute, the config file or the name; failing those, from its parent.
pub fn span_kind(traces: &Traces, span: SpanIdx, parent_kind: StageKind) -> StageKind {
    let (recording, spans) = (&traces.recording, &traces.recording.spans);
    let name = recording.strings.get(traces.names.folded(spans.name[span as usize]));
    let from_attribute = || {
        StageKind::from_name(
            &spans.first_attribute(span, &traces.keys.stage_kind)?.text(&recording.strings),
        )
    };
    let stated = (spans.role(span).and_then(|role| role.kind))
        .or_else(from_attribute)
        .or_else(|| traces.options.kinds.kind_of(name))
        .or_else(|| traces.options.kinds.kind_of(recording.name_of(span)))
        .or_else(|| StageKind::from_name(name));
    let is_call = spans.kind[span as usize] == SpanKind::Client;
    stated.unwrap_or_else(|| match (kind_from_name(name), parent_kind) {
        (Some(StageKind::FeatureFetch), _) => StageKind::FeatureFetch,
        (None | Some(StageKind::Downstream), StageKind::FeatureFetch) => StageKind::FeatureFetch,
        // A call named `predict` includes the other side's queue and network.
        _ if is_call => StageKind::Downstream,
        (None, _) if spans.first_attribute(span, &traces.keys.batch_id).is_some() => {
            StageKind::Compute
        }
        (None, StageKind::Unobserved) => StageKind::Other,
        (named, inherited) => named.unwrap_or(inherited),
    })
}
