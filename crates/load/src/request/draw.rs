//! What is random in a request: its id, lengths, priority and prompt.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use tailsight_net::ids::{request_id, splitmix};

use crate::mix::SeededRng;
use crate::{Block, Plan, Replayed};

/// Each is common enough to be one token in the usual vocabularies.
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

/// The request's id and its trace's id. The second half is the id of the client's span.
#[derive(Clone, Copy)]
pub(crate) struct Id(pub [u8; 32]);

impl Id {
    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

/// The values that were drawn for one request.
pub(crate) struct Draw<'a> {
    pub serial: u64,
    pub id: Id,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub priority: Option<Arc<str>>,
    /// The place of its priority among those that the user listed.
    rank: Option<usize>,
    blocks: &'a [Block],
    seed: u64,
    pub rng: SeededRng,
}

impl<'a> Draw<'a> {
    pub(super) fn new(
        plan: &Plan,
        run: u64,
        serial: u64,
        replayed: Option<&'a Replayed>,
    ) -> Draw<'a> {
        let mut rng = SeededRng::seed_from_u64(splitmix(plan.seed, serial));
        let (workload, priorities) = (&plan.workload, plan.workload.priorities.as_ref());
        let input_tokens = workload.input_tokens.draw(&mut rng);
        let output_tokens = workload.output_tokens.draw(&mut rng);
        let seed = if plan.repeats_content { plan.seed } else { run };
        if !plan.repeats_content {
            rng = SeededRng::seed_from_u64(splitmix(seed, serial));
        }
        // A generator of its own, so that adding priorities to a run changes none of its text.
        let mut other_rng = SeededRng::seed_from_u64(splitmix(!plan.seed, serial));
        let drawn = || priorities.map(|mix| mix.0.draw(&mut other_rng).clone());
        let priority = replayed.and_then(|it| it.priority.clone()).or_else(drawn);
        Draw {
            serial,
            id: Id(request_id(run, serial)),
            input_tokens: replayed.and_then(|it| it.input_tokens).unwrap_or(input_tokens),
            output_tokens: replayed.and_then(|it| it.output_tokens).unwrap_or(output_tokens),
            rank: priorities
                .and_then(|it| it.0.parts.iter().position(|n| Some(n) == priority.as_ref())),
            priority,
            blocks: replayed.map_or(&[], |it| &it.blocks),
            seed,
            rng,
        }
    }

    /// The text needs no escaping in JSON. Each of `blocks` decides the words of one stretch, so
    /// that prompts share a prefix where they did in a recording.
    pub(super) fn write_text(&mut self, out: &mut Vec<u8>) {
        let start = out.len();
        let mut left = self.input_tokens;
        for &Block { id: block, tokens } in self.blocks {
            let count = left.min(tokens);
            write_words(out, count, &mut SeededRng::seed_from_u64(splitmix(self.seed, !block)));
            left -= count;
        }
        write_words(out, left, &mut self.rng);
        out.truncate(out.len().saturating_sub(1).max(start));
    }

    /// For a server whose most urgent level is `first`. A name that is a number is its own level.
    pub(super) fn level(&self, first: i64) -> Option<i64> {
        self.priority.as_ref()?.parse().ok().or(self.rank.map(|rank| first + rank as i64))
    }
}

fn write_words(out: &mut Vec<u8>, count: u32, rng: &mut SeededRng) {
    for _ in 0..count {
        out.extend_from_slice(WORDS[rng.random::<u32>() as usize % WORDS.len()].as_bytes());
        out.push(b' ');
    }
}
