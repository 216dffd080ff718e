//! When a study's requests came and how long they were, for sending them again.

use tailsight_model::vocabulary::{self, prefix};
use tailsight_model::{Clock, Nanos, SpanId, Sym};

use crate::Study;

pub struct Arrival {
    pub start: Nanos,
    /// Of the input, and of the output.
    pub tokens: [Option<f64>; 2],
    pub priority: Option<String>,
    /// How many requests it stands for.
    pub weight: f64,
    /// Where a proxy compared the prompts.
    pub prefix: Option<SharedPrefix>,
}

/// The prompt of the request `id` began as that of `like` did, for a `share` of its length.
pub struct SharedPrefix {
    pub id: u64,
    pub like: Option<u64>,
    pub share: f64,
}

/// In English text. It stands in only where the server counted no tokens.
const CHARS_PER_TOKEN: f64 = 4.0;

/// The requests of the largest group, with that group's name and the number of others. `None` if
/// there is none, or if the requests are not all on one clock.
///
/// A length under one of `preferred_keys` wins over the usual ones.
pub fn arrivals(study: &Study, preferred_keys: [&str; 2]) -> Option<(String, usize, Vec<Arrival>)> {
    let (recording, group) = (&study.recording, study.groups().first()?);
    let clock = recording.resource_of(group.requests.first()?.root).clock;
    let usual = [&study.keys.input_tokens, &study.keys.output_tokens];
    let length_keys: [Vec<Sym>; 2] =
        [0, 1].map(|nth| [&recording.keys(&[preferred_keys[nth]])[..], usual[nth]].concat());
    let priority_keys = recording.keys(&["request.priority", "priority"]);
    let [chars, shared, like, chunks] =
        [prefix::CHARS, prefix::SHARED, prefix::SHARED_WITH, vocabulary::CHUNKS]
            .map(|key| recording.keys(&[key]));
    let arrivals = group.requests.iter().map(|request| {
        let find = |keys: &[Sym]| {
            let mut views = study.forest.joins.views_of(request.root);
            views.find_map(|view| study.nearby_attribute(view, keys))
        };
        let number = |keys: &[Sym]| find(keys)?.number(&recording.strings);
        let id =
            |keys: &[Sym]| Some(SpanId::hashed(find(keys)?.text(&recording.strings).as_bytes()).0);
        let prefix = || {
            let share = number(&shared)? / number(&chars)?.max(1.0);
            Some(SharedPrefix { id: id(&study.keys.request_id)?, like: id(&like), share })
        };
        let guesses = [number(&chars).map(|it| (it / CHARS_PER_TOKEN).ceil()), number(&chunks)];
        (clock != Clock::Absent && recording.resource_of(request.root).clock == clock).then(|| {
            Arrival {
                start: recording.spans.start[request.root as usize],
                tokens: [0, 1].map(|nth| number(&length_keys[nth]).or(guesses[nth])),
                priority: find(&priority_keys).map(|it| it.text(&recording.strings).into_owned()),
                weight: request.weight,
                prefix: prefix(),
            }
        })
    });
    Some((group.name.clone(), study.groups().len() - 1, arrivals.collect::<Option<_>>()?))
}
