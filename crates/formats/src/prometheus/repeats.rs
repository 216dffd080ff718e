//! A scrape repeats the series of the last one, in the same order. So a line is first held against
//! the one that came next then, which spares parsing its labels and looking them up.

use foldhash::HashMap;
use tailsight_model::{SeriesId, Sym};

/// It holds for one target of one recording, and may be carried from file to file.
#[derive(Default)]
pub(crate) struct Repeats {
    target: Sym,
    known: Vec<Known>,
    places: HashMap<SeriesId, usize>,
    latest: Option<usize>,
    /// The number of the scrape that is being read.
    pub(super) scrape: u64,
}

pub(super) struct Known {
    pub id: SeriesId,
    /// The number of the last scrape that had it.
    pub scrape: Option<u64>,
    /// Its name and labels as they were written.
    text: Box<[u8]>,
    next: Option<usize>,
}

impl Repeats {
    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub(super) fn for_target(self, target: Sym) -> Repeats {
        if self.target == target { self } else { Repeats { target, ..Repeats::default() } }
    }

    /// If the line is of the series that is expected, its place, and what follows its labels.
    #[inline]
    pub(super) fn expected<'a>(&self, line: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let place = self.known[self.latest?].next?;
        Some((place, line.strip_prefix(&*self.known[place].text)?.strip_prefix(b" ")?))
    }

    /// Gives the place of a series that was not expected.
    pub(super) fn learn(&mut self, id: SeriesId, text: &[u8]) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            self.known.push(Known { id, scrape: None, text: text.into(), next: None });
            self.known.len() - 1
        })
    }

    #[inline]
    pub(super) fn visit(&mut self, place: usize) -> &mut Known {
        if let Some(before) = self.latest.replace(place) {
            self.known[before].next = Some(place);
        }
        &mut self.known[place]
    }
}
