//! When a study's requests came and how long they were, for sending them again.

use tailsight_model::{Clock, Nanos, Sym};

use crate::Study;

pub struct Arrival {
    pub start: Nanos,
    /// Of the input, and of the output.
    pub tokens: [Option<f64>; 2],
    pub priority: Option<String>,
    /// How many requests it stands for.
    pub weight: f64,
}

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
    let arrivals = group.requests.iter().map(|request| {
        let find = |keys: &[Sym]| {
            let mut views = study.forest.joins.views_of(request.root);
            views.find_map(|view| study.nearby_attribute(view, keys))
        };
        (clock != Clock::Absent && recording.resource_of(request.root).clock == clock).then(|| {
            Arrival {
                start: recording.spans.start[request.root as usize],
                tokens: length_keys.each_ref().map(|keys| find(keys)?.number(&recording.strings)),
                priority: find(&priority_keys).map(|it| it.text(&recording.strings).into_owned()),
                weight: request.weight,
            }
        })
    });
    Some((group.name.clone(), study.groups().len() - 1, arrivals.collect::<Option<_>>()?))
}
