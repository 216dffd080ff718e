//! Prompts of random words, each common enough to be one token in the usual vocabularies.

use rand::{RngExt, SeedableRng};

use crate::mix::Dice;

/// The size of the prefix blocks in Mooncake's traces.
const BLOCK_TOKENS: u32 = 512;

#[rustfmt::skip]
const WORDS: [&str; 128] = [
    "time", "year", "people", "way", "day", "man", "thing", "woman", "life", "child", "world",
    "school", "state", "family", "student", "group", "country", "problem", "hand", "part", "place",
    "case", "week", "company", "system", "program", "question", "work", "number", "night", "point",
    "home", "water", "room", "mother", "area", "money", "story", "fact", "month", "book", "eye",
    "job", "word", "business", "side", "kind", "head", "house", "service", "friend", "father",
    "power", "hour", "game", "line", "end", "law", "car", "city", "name", "team", "minute", "idea",
    "body", "back", "face", "level", "office", "door", "health", "art", "war", "history", "party",
    "change", "morning", "reason", "girl", "moment", "air", "force", "food", "music", "market",
    "plan", "road", "field", "light", "voice", "paper", "river", "table", "garden", "window",
    "good", "new", "first", "last", "long", "great", "little", "old", "big", "high", "small",
    "large", "young", "green", "cold", "make", "take", "see", "come", "think", "look", "give",
    "find", "tell", "keep", "bring", "write", "the", "and", "of", "in", "with", "from",
];

/// The text needs no escaping in JSON. Each of `blocks` decides the words of one stretch, so that
/// prompts share a prefix where they did in a recording.
pub(super) fn write(out: &mut Vec<u8>, tokens: u32, blocks: &[u64], seed: u64, dice: &mut Dice) {
    let start = out.len();
    let mut left = tokens;
    for &block in blocks {
        let count = left.min(BLOCK_TOKENS);
        write_words(out, count, &mut Dice::seed_from_u64(super::scramble(seed, !block)));
        left -= count;
    }
    write_words(out, left, dice);
    out.truncate(out.len().saturating_sub(1).max(start));
}

fn write_words(out: &mut Vec<u8>, count: u32, dice: &mut Dice) {
    for _ in 0..count {
        out.extend_from_slice(WORDS[dice.random::<u32>() as usize % WORDS.len()].as_bytes());
        out.push(b' ');
    }
}
