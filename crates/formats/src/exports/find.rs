//! Finds the spans of one record, however deep an API's reply has wrapped them.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use smallvec::SmallVec;
use tailsight_model::Nanos;
use tailsight_model::time::Unit;

use super::layout::{Condition, Layout, Paths, Tool};
use super::node::{Node, after};
use crate::timestamp::{DateOrder, parse_date_and_time};

/// Of wrappers and of spans inside spans, together. Each level is scanned again.
const MAX_DEPTH: usize = 100;
/// Of one span in one record. More would only make each look-up slow.
const MAX_COPIES: usize = 8;
/// What these hold is the user's, even if it looks like a span.
const CONTENT: &[&str] = &["input", "inputs", "output", "outputs", "metadata", "request"];
/// 1973. In nanoseconds it is the first of the powers of a thousand that is a date.
const EARLIEST: Nanos = 100_000_000_000_000_000;

pub(super) type Text<'a> = Cow<'a, [u8]>;

/// The objects that tell of one span: usually one, but a start and an end may come apart.
pub(super) struct Span<'a> {
    pub layout: &'static Layout,
    pub nodes: SmallVec<[&'a Node; 2]>,
    pub trace: Option<Text<'a>>,
    pub id: Option<Text<'a>>,
    pub parent: Option<Text<'a>>,
}

#[derive(Default)]
pub(super) struct Found<'a> {
    pub spans: Vec<Span<'a>>,
    /// Some of the record is not JSON, nests too deep, or has a span's id and is none.
    pub is_damaged: bool,
    places: HashMap<(Option<Text<'a>>, Text<'a>), usize>,
    passed_over: usize,
}

impl<'a> Found<'a> {
    /// Stops early once it has `enough`.
    pub(super) fn in_record(tool: &Tool, record: &'a Node, enough: usize) -> Found<'a> {
        let mut found = Found::default();
        found.search(tool, record, 0, enough);
        let has_id = |layout: &Layout| {
            layout.id.iter().chain(layout.trace).any(|path| record.get(path).is_some())
        };
        let is_empty = found.spans.is_empty() && found.passed_over == 0;
        found.is_damaged |= is_empty && tool.layouts.iter().any(has_id);
        found
    }

    fn search(&mut self, tool: &Tool, node: &'a Node, depth: usize, enough: usize) {
        self.is_damaged |= node.is_broken() || depth > MAX_DEPTH;
        if depth > MAX_DEPTH {
            return;
        }
        let mut candidates = tool.layouts.iter().map(|layout| Span::new(layout, node));
        let marked = candidates.find(|span| span.shows(span.layout.marks));
        let is_marked = marked.is_some();
        if let Some(span) = marked {
            let is_wrapper = span.layout.id.is_empty();
            self.add(tool, span, None, depth);
            if !is_wrapper {
                return;
            }
        }
        let is_unstarted = |layout: &'static Layout| {
            let span = Span::new(layout, node);
            let lengths = [layout.end, layout.duration.map_or(&[], |it| it.0)];
            span.get(layout.id).is_some() && lengths.iter().any(|it| span.get(it).is_some())
        };
        self.is_damaged |= !is_marked && tool.layouts.iter().any(is_unstarted);
        let is_among = |key: &[u8], keys: Paths| keys.iter().any(|it| is_same(key, it));
        for (key, member) in node.members().iter().take(enough) {
            let may_embed = is_among(key, tool.embedded) || key.is_empty();
            let is_open = member.is_container() || (may_embed && !tool.embedded.is_empty());
            if is_open && !is_among(key, CONTENT) && self.spans.len() < enough {
                self.search(tool, member, depth + 1, enough);
            }
        }
    }

    fn add(&mut self, tool: &Tool, mut span: Span<'a>, above: Option<usize>, depth: usize) {
        let (layout, above) = (span.layout, above.map(|above| &self.spans[above]));
        self.is_damaged |= span.nodes.iter().any(|node| node.is_broken()) || depth > MAX_DEPTH;
        if span.shows(tool.passed_over) || depth > MAX_DEPTH {
            self.passed_over += 1;
            return;
        }
        span.trace = span.text(layout.trace).or_else(|| above?.trace.clone());
        span.parent = span.text(layout.parent).or_else(|| above?.id.clone());
        span.id = span.text(layout.id);
        let children = span.get(layout.children).map_or(&[][..], Node::members);
        let next = self.spans.len();
        let at = match span.id.clone().map(|id| self.places.entry((span.trace.clone(), id))) {
            Some(Entry::Occupied(known)) => *known.get(),
            Some(Entry::Vacant(new)) => *new.insert(next),
            None => next,
        };
        match self.spans.get_mut(at) {
            // The later word counts, as an end does that follows a start.
            Some(known) if known.nodes.len() < MAX_COPIES => {
                known.nodes.insert_many(0, span.nodes);
                known.parent = known.parent.take().or(span.parent);
            }
            Some(_) => {}
            None => self.spans.push(span),
        }
        for (_, child) in children {
            let layout = tool.layouts.last().unwrap_or(layout);
            self.add(tool, Span::new(layout, child), Some(at), depth + 1);
        }
    }
}

impl<'a> Span<'a> {
    fn new(layout: &'static Layout, node: &'a Node) -> Span<'a> {
        let fields = layout.fields.and_then(|path| node.get(path));
        let nodes = fields.into_iter().chain([node]).collect();
        Span { layout, nodes, trace: None, id: None, parent: None }
    }

    pub(super) fn values(&self, paths: &[&str]) -> impl Iterator<Item = &'a Node> {
        paths.iter().flat_map(|path| self.nodes.iter().filter_map(move |node| node.get(path)))
    }

    pub(super) fn get(&self, paths: &[&str]) -> Option<&'a Node> {
        self.values(paths).next()
    }

    pub(super) fn text(&self, paths: &[&str]) -> Option<Text<'a>> {
        self.get(paths)?.text()
    }

    pub(super) fn shows(&self, condition: Condition) -> bool {
        let holds = |test: &&str| {
            let (is_denied, test) = test.strip_prefix('!').map_or((false, *test), |it| (true, it));
            let is_so = match test.split_once('=') {
                Some((path, start)) => {
                    self.text(&[path]).is_some_and(|it| it.starts_with(start.as_bytes()))
                }
                None => self.get(&[test]).is_some(),
            };
            is_so != is_denied
        };
        condition.iter().any(|tests| tests.iter().all(holds))
    }

    /// `None` where it is not given, and an error where it cannot be read.
    pub(super) fn times(&self) -> [Option<Result<Nanos, ()>>; 2] {
        let layout = self.layout;
        let at = |paths| Some(instant(&self.text(paths)?, layout.clock).ok_or(()));
        let start = at(layout.start);
        let after_duration = layout.duration.and_then(|(paths, unit)| {
            let length = unit.decimal(&self.text(paths)?);
            Some(length.and_then(|it| start?.ok()?.checked_add(it)).ok_or(()))
        });
        [start, after_duration.or_else(|| at(layout.end))]
    }
}

pub(super) fn is_same(key: &[u8], path: &str) -> bool {
    after(path.as_bytes(), key) == Some(&[])
}

/// A date must start with its year, as every tool writes it, since the others have two readings.
pub(super) fn instant(text: &[u8], clock: Option<Unit>) -> Option<Nanos> {
    if matches!(text.get(4), Some(b'-' | b'/')) {
        return parse_date_and_time(text, DateOrder::MonthFirst);
    }
    let any = [Unit::Nanoseconds, Unit::Microseconds, Unit::Milliseconds, Unit::Seconds];
    let units = any.into_iter().filter(|unit| clock.is_none_or(|clock| clock == *unit));
    units.filter_map(|unit| unit.decimal(text)).find(|&time| time >= EARLIEST)
}
