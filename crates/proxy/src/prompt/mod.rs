//! Which prompts began alike, found without keeping any of them.
//!
//! A prompt is hashed as it passes, with a key that is drawn for each run and never leaves memory.
//! Nor do the hashes: the log gets only lengths.
//!
//! ```text
//! earlier   You are a helper. It is 09:30:00. Follow these rules: ...   Question one
//! this      You are a helper. It is 09:30:07. Follow these rules: ...   Another question
//!           |------- shared -------|^departure  |------ repeated ----|
//! ```

mod scanner;
#[cfg(test)]
mod tests;
mod text;

use foldhash::HashMap;
pub(crate) use scanner::Scanner;
use tailsight_net::ids::splitmix;
use text::Key;

/// Of each kind, between this many hashes and twice as many are remembered.
const GENERATION: usize = 100_000;

/// Lengths are in characters.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Prefix {
    pub chars: u32,
    /// How far it began as the request with the number `like` did.
    pub shared: u32,
    pub like: Option<u64>,
    /// The part of the prompt, such as `system message`, and how far into that it was still alike.
    pub departure: Option<(&'static str, u32)>,
    /// The longest passage after that which had been sent before.
    pub repeated: u32,
}

pub(crate) struct Prefixes {
    key: Box<Key>,
    beginnings: Recent,
    passages: Recent,
}

impl Prefixes {
    pub(crate) fn new(seed: u64) -> Prefixes {
        let key = Box::new(std::array::from_fn(|byte| splitmix(seed, byte as u64)));
        Prefixes { key, beginnings: Recent::new(), passages: Recent::new() }
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    /// With the prompts before it, among which it then counts. `None` if the request has none.
    pub(crate) fn compare(&mut self, scanner: Scanner, serial: u64) -> Option<Prefix> {
        let hash = |seed, text: &[u8]| {
            text.iter().fold(seed, |it, &byte| text::mix(it, self.key[byte as usize]))
        };
        // Each model has a cache of its own.
        let mut before = hash(0, &scanner.model);
        let (text, mut found) = (scanner.finish()?, Prefix::default());
        let mut run_start = None;
        for part in &text.parts {
            let (opening, mut alike) = (hash(before, part.name.as_bytes()), 0);
            for &(at, own) in &text.marks[part.marks.clone()] {
                before = text::mix(opening, own);
                let earlier = self.beginnings.note(before, serial);
                match earlier {
                    _ if found.departure.is_some() => {}
                    Some(like) => {
                        (alike, found.shared, found.like) = (at, found.chars + at, Some(like))
                    }
                    None => found.departure = Some((part.name, alike)),
                }
            }
            let mut from = found.chars;
            for &(at, own) in &text.passages[part.passages.clone()] {
                let to = found.chars + at;
                let was_sent = self.passages.note(own, serial).is_some_and(|it| it != serial);
                run_start = run_start.or(Some(from.max(found.shared))).filter(|_| was_sent);
                if found.departure.is_some() {
                    let length = to.saturating_sub(run_start.unwrap_or(to));
                    found.repeated = found.repeated.max(length);
                }
                from = to;
            }
            found.chars = found.chars.saturating_add(part.chars);
        }
        Some(found)
    }
}

/// The first request that had each hash. It forgets those that have not been seen for a while.
struct Recent {
    new: HashMap<u64, u64>,
    old: HashMap<u64, u64>,
}

impl Recent {
    /// Sized at once, since growing would hold up the relay.
    fn new() -> Recent {
        let empty = || HashMap::with_capacity_and_hasher(GENERATION, Default::default());
        Recent { new: empty(), old: empty() }
    }

    /// Returns the request that had `hash` first, if there was one.
    fn note(&mut self, hash: u64, serial: u64) -> Option<u64> {
        if let Some(known) = self.new.get(&hash) {
            return Some(*known);
        }
        let known = self.old.get(&hash).copied();
        if self.new.len() >= GENERATION {
            std::mem::swap(&mut self.new, &mut self.old);
            self.new.clear();
        }
        self.new.insert(hash, known.unwrap_or(serial));
        known
    }
}
