//! What waits for what. Only a queue makes one request depend on another, so all the work between
//! two queues is a single delay on a link.

use tailsight_model::Nanos;

use super::Work;

const NO_LINK: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub(super) u32);

/// A time that is not known yet: so long after a node is done, or after the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    node: Option<NodeId>,
    delay: Nanos,
}

impl Point {
    pub fn at(time: Nanos) -> Point {
        Point { node: None, delay: time }
    }

    pub fn after(node: NodeId) -> Point {
        Point { node: Some(node), delay: 0 }
    }

    pub fn plus(self, delay: Nanos) -> Point {
        Point { delay: self.delay.saturating_add(delay), ..self }
    }

    /// Its distance from whatever it follows.
    pub fn delay(self) -> Nanos {
        self.delay
    }

    pub(super) fn time(self, of_node: impl Fn(NodeId) -> Nanos) -> Nanos {
        self.node.map_or(0, of_node).saturating_add(self.delay)
    }

    pub(super) fn node(self) -> Option<NodeId> {
        self.node
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// Done when the last of its links has arrived.
    Last,
    First,
    /// Forgets that a queue refused the request before it.
    Fresh,
    /// Done when the queue has served it.
    Visit {
        queue: u32,
        work: Work,
    },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub kind: Kind,
    pub links_in: u32,
    first_link_out: u32,
}

#[derive(Clone, Copy, Debug)]
struct Link {
    to: NodeId,
    next: u32,
    delay: Nanos,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(super) nodes: Vec<Node>,
    /// The links whose time is known beforehand.
    pub(super) timed: Vec<(Nanos, NodeId)>,
    links: Vec<Link>,
}

impl Graph {
    /// For so many more visits at times that are known.
    pub fn reserve(&mut self, visits: usize) {
        self.nodes.reserve(visits);
        self.timed.reserve(visits);
    }

    /// Joins queue number `queue` at `arrival`, and gives the time at which it is served.
    pub fn visit(&mut self, arrival: Point, queue: usize, work: Work) -> Point {
        let node = self.add(Kind::Visit { queue: queue as u32, work });
        self.link(arrival, node);
        Point::after(node)
    }

    /// A node for a time that is needed before it can be described: [`Graph::link`] does that.
    pub fn placeholder(&mut self) -> NodeId {
        self.add(Kind::Last)
    }

    pub fn later(&mut self, a: Point, b: Point) -> Point {
        if a.node == b.node {
            return Point { delay: a.delay.max(b.delay), ..a };
        }
        self.join(Kind::Last, [a, b])
    }

    /// The same time for a new request, which does not share the fate of the one before.
    pub fn afresh(&mut self, point: Point) -> Point {
        let node = self.add(Kind::Fresh);
        self.link(point, node);
        Point::after(node)
    }

    pub fn earlier(&mut self, a: Point, b: Point) -> Point {
        self.join(Kind::First, [a, b])
    }

    pub fn link(&mut self, from: Point, to: NodeId) {
        self.nodes[to.0 as usize].links_in += 1;
        match from.node {
            None => self.timed.push((from.delay, to)),
            Some(node) => {
                let first = &mut self.nodes[node.0 as usize].first_link_out;
                let next = std::mem::replace(first, self.links.len() as u32);
                self.links.push(Link { to, next, delay: from.delay });
            }
        }
    }

    /// Spares each run of a finished graph from doing it.
    pub fn sort_arrivals(&mut self) {
        self.timed.sort();
    }

    pub(super) fn links_out(&self, node: NodeId) -> impl Iterator<Item = (NodeId, Nanos)> {
        let link = |at: u32| self.links.get(at as usize);
        let first = link(self.nodes[node.0 as usize].first_link_out);
        std::iter::successors(first, move |last| link(last.next)).map(|link| (link.to, link.delay))
    }

    fn join(&mut self, kind: Kind, points: [Point; 2]) -> Point {
        let node = self.add(kind);
        points.into_iter().for_each(|point| self.link(point, node));
        Point::after(node)
    }

    fn add(&mut self, kind: Kind) -> NodeId {
        self.nodes.push(Node { kind, links_in: 0, first_link_out: NO_LINK });
        NodeId(self.nodes.len() as u32 - 1)
    }
}
