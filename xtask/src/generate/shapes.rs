//! The ordinary service, and recordings that are awkward for an analyser.

use std::io;

use super::{Export, MICROSECOND, START, Service, Span, Value};

const TREE_WIDTH: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// The embedding service
    Ordinary,
    /// A single trace, in which each span has eight children
    OneTrace,
    /// A single request, whose spans all run side by side
    Siblings,
    /// The service, with another name on every span
    DistinctNames,
    /// The service, with another attribute value on every span
    DistinctValues,
    /// The service, with more traffic than it can serve
    Backlog,
}

impl Shape {
    /// Exports at least so many spans.
    pub(super) fn export(self, spans: u64, seed: u64, export: &mut Export) -> io::Result<()> {
        match self {
            Shape::OneTrace => return tree(spans, export),
            Shape::Siblings => return siblings(spans, export),
            _ => {}
        }
        let (mut service, mut count) = (Service::new(START, seed), 0);
        if self == Shape::Backlog {
            service.gap_factor = 0.2;
        }
        while count < spans {
            service.serve_batch(&mut |span| {
                count += 1;
                match self {
                    Shape::DistinctNames => export(&Span { name: &word(count), ..*span }),
                    Shape::DistinctValues => {
                        let user = word(count);
                        let attributes = [span.attributes, &[("user", Value::Text(&user))]];
                        export(&Span { attributes: &attributes.concat(), ..*span })
                    }
                    _ => export(span),
                }
            })?;
        }
        Ok(())
    }
}

/// Of letters, since a number in a name would be folded away as an id.
fn word(number: u64) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'g')).collect()
}

fn span(nth: u64, parent: Option<u64>, name: &str, (start, end): (u64, u64)) -> Span<'_> {
    Span {
        trace: 1,
        id: nth + 1,
        parent: parent.map(|nth| nth + 1),
        name,
        start,
        end,
        attributes: &[],
    }
}

/// Children run in turn, and share their parent's time.
fn tree(spans: u64, export: &mut Export) -> io::Result<()> {
    let mut times = vec![(START, START + 100 * MICROSECOND * spans)];
    export(&span(0, None, "job", times[0]))?;
    for nth in 1..spans {
        let (parent, turn) = ((nth - 1) / TREE_WIDTH, (nth - 1) % TREE_WIDTH);
        let (start, end) = times[parent as usize];
        let slot = (end - start) / TREE_WIDTH;
        times.push((start + turn * slot + slot / 10, start + (turn + 1) * slot));
        export(&span(nth, Some(parent), ["read", "score"][nth as usize % 2], times[nth as usize]))?;
    }
    Ok(())
}

fn siblings(spans: u64, export: &mut Export) -> io::Result<()> {
    let end = |nth: u64| START + MICROSECOND * (spans + nth * 7919 % spans);
    export(&span(0, None, "job", (START, START + 2 * MICROSECOND * spans)))?;
    (1..spans)
        .try_for_each(|nth| export(&span(nth, Some(0), "read", (START + nth * 100, end(nth)))))
}
