//! The requests of one group, measured in the ways that a budget limits.

use tailsight_analysis::groups::Group;
use tailsight_analysis::intervals::union_length;
use tailsight_analysis::path::{Fit, Node, Profile, StageId, Tree, labels};
use tailsight_analysis::stats::Distribution;
use tailsight_analysis::traces::{Request, Seen};
use tailsight_analysis::{Study, streams};
use tailsight_model::{Nanos, SpanKind, StageLabel, StageSelector, Status, Sym, vocabulary};

use super::{Rate, StageRule, Timed};

const CLIENT_ONLY_SUFFIX: &str = " (client only)";

/// One request as its caller met it.
pub(super) struct Call {
    pub weight: f64,
    /// For what only the server's traces tell: there a sampled request stands for the others.
    traced_weight: f64,
    pub status: Status,
    /// `None` if none of its spans says.
    pub used_fallback: Option<bool>,
    pub latency: Nanos,
    ttft: Option<Nanos>,
    time_per_token: Option<Nanos>,
}

pub(super) struct Measured<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    /// Also those that only the client saw, which have no place in `profile`.
    pub calls: Vec<Call>,
    /// Those come after this many.
    traced: usize,
    pub profile: Profile,
    pub labels: Vec<StageLabel>,
    /// For each stage, its own time on the critical path, summed over the requests by weight.
    pub critical: Vec<f64>,
}

/// A request that timed out on its way is in the client's log alone. It is judged together with
/// those that arrived: apart, they would have no failures and it nothing but.
pub(super) fn all_groups(study: &Study) -> impl Iterator<Item = Measured<'_>> {
    let is_rest_of = |rest: &Group, joined: &Group| {
        (rest.seen, joined.seen) == (Seen::ClientOnly, Seen::Both)
            && rest.name.replacen(CLIENT_ONLY_SUFFIX, "", 1) == joined.name
    };
    let groups = study.groups();
    (groups.iter().filter(move |group| !groups.iter().any(|joined| is_rest_of(group, joined)))).map(
        move |group| {
            Measured::new(study, group, groups.iter().find(|rest| is_rest_of(rest, group)))
        },
    )
}

impl<'a> Measured<'a> {
    fn new(study: &'a Study, group: &'a Group, client_only: Option<&Group>) -> Measured<'a> {
        let profile = Profile::new(study, &group.requests);
        let mut critical = vec![0.0; profile.stage_count()];
        for request in 0..profile.len() {
            for cell in profile.cells(request) {
                critical[cell.stage.index()] += cell.critical as f64 * profile.weight[request];
            }
        }
        let (mut tree, fallback) =
            (Tree::default(), study.recording.keys(&[vocabulary::FALLBACK_USED]));
        let mut call = |request: &Request| Call::new(study, request, &mut tree, &fallback);
        // With the client's whole log here, the server's weights would count requests twice.
        let is_whole = client_only.is_some_and(|rest| rest.is_left_over);
        let neighbours = group.neighbours.iter().filter(|_| is_whole);
        let mut calls: Vec<Call> = group.requests.iter().chain(neighbours).map(&mut call).collect();
        if is_whole {
            calls.iter_mut().for_each(|call| call.weight = 1.0);
        }
        let traced = calls.len();
        calls.extend(client_only.iter().flat_map(|rest| &rest.requests).map(call));
        let labels = labels(profile.catalog(), &study.recording.strings);
        Measured { study, group, calls, traced, profile, labels, critical }
    }

    /// Its name, and that without what `--by` added.
    pub(super) fn names(&self) -> [&'a str; 2] {
        let name = self.group.name.as_str();
        let first_label = |key: &String| {
            name.find(&format!(" [{key}=")).or_else(|| name.find(&format!(" [no {key}]")))
        };
        [
            name,
            &name[..self.group.labels.keys().filter_map(first_label).min().unwrap_or(name.len())],
        ]
    }

    /// Whether the times were taken by the caller, and so include the network.
    pub(super) fn is_callers_view(&self) -> bool {
        let kinds = &self.study.recording.spans.kind;
        matches!(self.group.seen, Seen::Both | Seen::ClientOnly)
            || self.group.requests.iter().all(|own| kinds[own.root as usize] == SpanKind::Client)
    }

    /// What the server's counters say, if they show that the traces are no fair sample.
    pub(super) fn sampling_bias(&self) -> Option<String> {
        let check = self.study.check_against_counters(self.group)?;
        matches!(check.verdict.as_str(), "lost_slow" | "favoured_slow")
            .then(|| check.summary.clone())
    }

    pub(super) fn hides_errors(&self) -> bool {
        let role = |root| self.study.recording.spans.role(root);
        self.group.requests.iter().filter_map(|it| role(it.root)).any(|it| it.hides_errors)
    }

    pub(super) fn times(&self, timed: Timed, network: Nanos) -> Distribution {
        self.times_of(timed, network, |_| true)
    }

    pub(super) fn times_of(
        &self,
        timed: Timed,
        network: Nanos,
        counts: impl Fn(&Call) -> bool,
    ) -> Distribution {
        let time = |call: &Call| match timed {
            Timed::Latency => Some(call.latency),
            // A request that failed before its first token waited at least this long for one.
            Timed::Ttft => call.ttft.or((call.status != Status::Ok).then_some(call.latency)),
            Timed::TimePerToken => call.time_per_token,
        };
        if timed == Timed::Ttft && self.calls.iter().all(|call| call.ttft.is_none()) {
            return Distribution::new(Vec::new());
        }
        let network = timed.network_part(network);
        let is_logged = self.calls[self.traced..].iter().any(|call| match timed {
            Timed::Ttft => call.ttft.is_some(),
            Timed::Latency | Timed::TimePerToken => time(call).is_some(),
        });
        let weight = |call: &Call| if is_logged { call.weight } else { call.traced_weight };
        let weighted = |call: &Call| Some((time(call)?.saturating_add(network), weight(call)));
        Distribution::new(self.calls.iter().filter(|it| counts(it)).filter_map(weighted).collect())
    }

    pub(super) fn share_of_calls(&self, counts: impl Fn(&Call) -> bool) -> f64 {
        let add = |sum: f64, call: &Call| sum + call.weight;
        let part = self.calls.iter().filter(|call| counts(call)).fold(0.0, add);
        part / self.calls.iter().fold(0.0, add)
    }

    /// `None` for fallbacks that no request reports on. A latency over `deadline` is a timeout.
    pub(super) fn rate(&self, rate: Rate, deadline: Nanos) -> Option<f64> {
        let counts = |call: &Call| match rate {
            Rate::Timeout => call.status == Status::TimedOut || call.latency > deadline,
            Rate::Error => matches!(call.status, Status::Failed | Status::Rejected),
            Rate::Fallback => call.used_fallback == Some(true),
        };
        let tell = |calls: &[Call]| calls.iter().any(|call| call.used_fallback.is_some());
        let (traced, rest) = self.calls.split_at(self.traced);
        if rate != Rate::Fallback || tell(rest) {
            return Some(self.share_of_calls(counts));
        }
        let add = |sum: f64, call: &Call| sum + call.traced_weight;
        let part = traced.iter().filter(|call| counts(call)).fold(0.0, add);
        tell(traced).then(|| part / traced.iter().fold(0.0, add))
    }

    /// All but the request itself, each after its parent.
    pub(super) fn stages(&self) -> impl DoubleEndedIterator<Item = StageId> + use<> {
        (1..self.labels.len() as u32).map(StageId)
    }

    pub(super) fn is_gap(&self, stage: StageId) -> bool {
        self.labels[stage.index()].is_gap
    }

    pub(super) fn select(&self, rule: &StageRule) -> Vec<StageId> {
        let found = StageSelector::strict(&rule.selector).select(&self.labels);
        found.into_iter().map(|stage| StageId(stage as u32)).collect()
    }

    /// For each request that has any of these stages, which are in order, the time that they cover.
    pub(super) fn durations(&mut self, stages: &[StageId]) -> Distribution {
        let mut durations = Vec::new();
        for (at, request) in self.group.requests.iter().enumerate() {
            let is_chosen = |stage: StageId| stages.binary_search(&stage).is_ok();
            let mut cells = self.profile.cells(at).filter(|cell| is_chosen(cell.stage));
            let Some(first) = cells.next() else { continue };
            if cells.count() == 0 {
                durations.push((first.duration, request.weight));
                continue;
            }
            // They may lie inside or beside one another, so their durations cannot be added.
            self.profile.tracer.follow(self.study, request.root);
            let tracer = &self.profile.tracer;
            let spans = tracer.tree.nodes[1..].iter().map(|node| (node.stage, node.whole));
            let path = tracer.path.iter().map(|(stage, part)| (*stage, (part.start, part.end)));
            let mut intervals: Vec<_> = (spans.chain(path))
                .filter_map(|(stage, interval)| is_chosen(stage).then_some(interval))
                .collect();
            intervals.sort_unstable();
            durations.push((union_length(intervals.into_iter()), request.weight));
        }
        Distribution::new(durations)
    }

    /// For each stage, whether it is one of these or lies inside one.
    pub(super) fn within(&self, stages: &[StageId]) -> Vec<bool> {
        let mut is_within = vec![false; self.labels.len()];
        stages.iter().for_each(|stage| is_within[stage.index()] = true);
        for stage in self.stages() {
            is_within[stage.index()] |= is_within[self.profile.catalog()[stage].parent.index()];
        }
        is_within
    }

    /// The critical-path time of these stages and all inside them, summed over requests by weight.
    pub(super) fn critical_within(&self, stages: &[StageId]) -> f64 {
        let times = self.within(stages).into_iter().zip(&self.critical);
        times.filter(|(is_within, _)| *is_within).fold(0.0, |sum, (_, time)| sum + time)
    }

    /// A time that is summed over the requests, as a share of theirs.
    pub(super) fn share(&self, time: f64) -> f64 {
        time / self.critical.iter().sum::<f64>().max(f64::MIN_POSITIVE)
    }
}

impl Call {
    fn new(study: &Study, request: &Request, tree: &mut Tree, fallback: &[Sym]) -> Call {
        let recording = &study.recording;
        tree.lay_out_whole(study, request.root);
        let first_token = tree.first_token(study);
        let flags = tree.nodes.iter().filter_map(|node| {
            let flag = recording.spans.first_attribute(node.span, fallback)?;
            flag.truth(&recording.strings).filter(|_| !is_after_reply(study, tree, node))
        });
        Call {
            weight: request.weight,
            traced_weight: request.weight,
            status: request.status,
            used_fallback: flags.max(),
            latency: tree.nodes[0].end,
            ttft: first_token.map(|(_, time)| time),
            time_per_token: first_token.and_then(|(node, _)| {
                streams::time_per_output_token(study, request, tree.nodes[node].span)
            }),
        }
    }
}

/// Background work, which had no part in what the caller got.
fn is_after_reply(study: &Study, tree: &Tree, node: &Node) -> bool {
    let root = &tree.nodes[0];
    let server = study.forest.joins.innermost(root.span);
    let served = tree.nodes.iter().find(|node| node.span == server).unwrap_or(root);
    let mut lineage = std::iter::successors(Some(node), |node| {
        (node.parent != 0).then(|| &tree.nodes[node.parent])
    });
    node.whole.0 >= served.whole.1 && lineage.any(|node| node.fit == Fit::Outside)
}
