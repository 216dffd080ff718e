//! The stages that a user means by a name, in a budget or in a question.

use crate::StageKind;

/// What a stage is called.
#[derive(Clone, Debug)]
pub struct StageLabel {
    /// Its path from the request's root, which is the same in every recording of a service.
    pub id: String,
    /// The shortest name that is unique in its group.
    pub name: String,
    pub service: Option<String>,
    pub kind: StageKind,
    /// It is time between spans, and is named after its neighbours.
    pub is_gap: bool,
}

/// Whether the stage with this id is `outer`, or lies inside it.
pub fn is_within(id: &str, outer: &str) -> bool {
    id.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(" > "))
}

#[derive(Clone, Copy, Debug)]
pub struct StageSelector<'a> {
    text: &'a str,
    is_lenient: bool,
}

impl<'a> StageSelector<'a> {
    /// Makes a selector mean a kind, even where a stage has that name.
    pub const KIND_PREFIX: &'static str = "kind:";

    /// For a budget, where a slip must match nothing.
    pub fn strict(text: &'a str) -> StageSelector<'a> {
        StageSelector { text, is_lenient: false }
    }

    /// Also takes a name in another case, or its last word.
    pub fn lenient(text: &'a str) -> StageSelector<'a> {
        StageSelector { text, is_lenient: true }
    }

    pub fn kind(self) -> Option<StageKind> {
        StageKind::from_name(self.text.strip_prefix(Self::KIND_PREFIX).unwrap_or(self.text).trim())
    }

    /// The stage whose id or name it is, if it is no pattern or kind.
    pub fn named(self, stages: &[StageLabel]) -> Option<&StageLabel> {
        let first = &stages[*self.select(stages).first()?];
        (first.id == self.text || first.name == self.text).then_some(first)
    }

    /// The places of the stages that fit its first reading that fits any. The first of `stages` is
    /// the request itself, which is never meant.
    pub fn select(self, stages: &[StageLabel]) -> Vec<usize> {
        let StageSelector { text, is_lenient } = self;
        let readings: [&dyn Fn(&StageLabel) -> bool; 6] = [
            &|it| it.id == text,
            &|it| it.name == text,
            &|it| is_lenient && it.name.eq_ignore_ascii_case(text),
            &|it| is_lenient && !it.is_gap && it.name.rsplit([' ', ':']).next() == Some(text),
            &|it| {
                (text == "*" || !it.is_gap)
                    && (matches_pattern(text, &it.id) || matches_pattern(text, &it.name))
            },
            &|it| Some(it.kind) == self.kind(),
        ];
        (readings
            .iter()
            .map(|fits| Vec::from_iter((1..stages.len()).filter(|&it| fits(&stages[it])))))
        .find(|found| !found.is_empty())
        .unwrap_or_default()
    }
}

/// `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| rest.split_once(part).map(|(_, after)| after));
    rest.is_some_and(|rest| rest.ends_with(last))
}
