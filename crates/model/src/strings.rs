//! Interned text: each distinct string is stored once and handled as four bytes.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// A handle to a string in one [`Strings`] table. Handles of different tables do not compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sym(pub(crate) u32);

impl Sym {
    /// The empty string, in every table.
    pub const EMPTY: Sym = Sym(0);

    pub fn is_empty(self) -> bool {
        self == Sym::EMPTY
    }

    /// A dense index below [`Strings::count`], for side tables.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Strings {
    text: String,
    /// String `n` is `text[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
    table: HashTable<Sym>,
    hasher: RandomState,
    /// A few names and keys make up most of a file. Here they are found without being hashed.
    recent: [Sym; RECENT],
}

const RECENT: usize = 128;

#[inline]
fn recent_slot(bytes: &[u8]) -> usize {
    let [first, last]: [usize; 2] =
        [bytes.first(), bytes.last()].map(|byte| byte.map_or(0, |&it| it.into()));
    (bytes.len() * 31 + 7 * first + last) % RECENT
}

/// For a short name, the call to `memcmp` costs more than the comparison.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends_agree::<4>(a, b),
            8..16 => ends_agree::<8>(a, b),
            16..=32 => ends_agree::<16>(a, b),
            _ => a == b,
        }
}

impl Default for Strings {
    fn default() -> Self {
        let mut strings = Strings {
            text: String::new(),
            bounds: vec![0],
            table: HashTable::new(),
            hasher: RandomState::default(),
            recent: [Sym::EMPTY; RECENT],
        };
        strings.intern("");
        strings
    }
}

impl Strings {
    pub fn intern(&mut self, text: &str) -> Sym {
        self.find(text).unwrap_or_else(|| self.insert(text))
    }

    /// Interns bytes from a file. Invalid UTF-8 becomes U+FFFD; known strings skip the check.
    #[inline]
    pub fn intern_bytes(&mut self, bytes: &[u8]) -> Sym {
        let slot = recent_slot(bytes);
        if !are_equal(slice(&self.text, &self.bounds, self.recent[slot]), bytes) {
            self.recent[slot] = self.look_up(bytes);
        }
        self.recent[slot]
    }

    fn look_up(&mut self, bytes: &[u8]) -> Sym {
        self.find_bytes(bytes).unwrap_or_else(|| match str::from_utf8(bytes) {
            Ok(text) => self.insert(text),
            Err(_) => self.intern(&String::from_utf8_lossy(bytes)),
        })
    }

    pub fn find(&self, text: &str) -> Option<Sym> {
        self.find_bytes(text.as_bytes())
    }

    #[inline]
    pub fn get(&self, sym: Sym) -> &str {
        &self.text[self.bounds[sym.index()]..self.bounds[sym.index() + 1]]
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    /// `false` if no string has it. `true` may also come from two that meet in it.
    pub fn may_contain(&self, part: &str) -> bool {
        self.text.contains(part)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Interns all of `other`; the result maps its handles to ours.
    pub fn absorb(&mut self, other: &Strings) -> Vec<Sym> {
        (0..other.count()).map(|n| self.intern(other.get(Sym(n as u32)))).collect()
    }

    #[inline]
    fn find_bytes(&self, bytes: &[u8]) -> Option<Sym> {
        let hash = self.hasher.hash_one(bytes);
        self.table.find(hash, |&sym| slice(&self.text, &self.bounds, sym) == bytes).copied()
    }

    fn insert(&mut self, new: &str) -> Sym {
        let sym = Sym(self.count() as u32);
        self.text.push_str(new);
        self.bounds.push(self.text.len());
        let Strings { text, bounds, table, hasher, .. } = self;
        let hash = |sym: &Sym| hasher.hash_one(slice(text, bounds, *sym));
        grow_if_full(table, Sym, hash);
        table.insert_unique(hash(&sym), sym, hash);
        sym
    }
}

/// For a table of the numbers of all rows. Left to itself it would hash the rows in its own order,
/// which misses the cache at each.
#[inline]
pub(crate) fn grow_if_full<T>(
    table: &mut HashTable<T>,
    entry: impl Fn(u32) -> T,
    hash: impl Fn(&T) -> u64,
) {
    let rows = table.len();
    if rows == table.capacity() {
        *table = HashTable::with_capacity(2 * rows.max(14));
        for row in (0..rows as u32).map(entry) {
            table.insert_unique(hash(&row), row, &hash);
        }
    }
}

#[inline]
fn slice<'a>(text: &'a str, bounds: &[usize], sym: Sym) -> &'a [u8] {
    &text.as_bytes()[bounds[sym.index()]..bounds[sym.index() + 1]]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_text_gets_one_handle_even_when_it_is_not_utf8() {
        let mut strings = Strings::default();
        assert_eq!(strings.intern(""), Sym::EMPTY);
        let broken = strings.intern_bytes(b"caf\xe9");
        assert_eq!(strings.intern_bytes(b"caf\xe9"), broken);
        assert_eq!(strings.get(broken), "caf\u{fffd}");
        assert_eq!(strings.count(), 2);
    }

    #[test]
    fn texts_that_differ_in_any_one_byte_get_two_handles() {
        let mut strings = Strings::default();
        for (len, at) in (1..40).flat_map(|len| (0..len).map(move |at| (len, at))) {
            let mut text = vec![b'a'; len];
            let first = strings.intern_bytes(&text);
            text[at] = b'b';
            assert_ne!(strings.intern_bytes(&text), first, "byte {at} of {len}");
        }
    }
}
