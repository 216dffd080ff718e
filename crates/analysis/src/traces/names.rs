//! Folds the ids in span names, so that `GET /users/17` and `GET /users/23` are one thing.

use foldhash::HashMap;
use tailsight_model::privacy::kept_name;
use tailsight_model::{Recording, SpanIdx, Strings, Sym, Value, vocabulary};

const ID: &str = "{id}";
/// `step 1` to `step 3` are three stages, while hundreds of `job 17` are one. This many different
/// numbers in one place tell the second from the first.
const MIN_NUMBERED_NAMES: usize = 20;
const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// For a caller that adds up many short studies, each of which sees too few names to fold them.
impl Names {
    pub const MIN_NUMBERED_NAMES: usize = MIN_NUMBERED_NAMES;

    /// What `name` is folded into, among that many of its like.
    pub fn pattern_of(name: &str) -> String {
        fold_numbers(name)
    }
}

/// For each span name and route in the recording, its folded form.
pub struct Names(Vec<Sym>);

impl Names {
    /// Each once.
    pub fn gather(recording: &Recording) -> Vec<Sym> {
        let spans = &recording.spans;
        let routes = recording.keys(vocabulary::ROUTE);
        let mut is_name = vec![false; recording.strings.count()];
        let mut names = Vec::new();
        for span in spans.indices() {
            let route = match spans.first_attribute(span, &routes) {
                Some(Value::Text(route)) => Some(route),
                _ => None,
            };
            let name = spans
                .role(span)
                .is_none_or(|role| role.kind.is_none())
                .then(|| spans.name[span as usize]);
            for name in name.into_iter().chain(route) {
                if !std::mem::replace(&mut is_name[name.index()], true) {
                    names.push(name);
                }
            }
        }
        names
    }

    pub fn fold(names: Vec<Sym>, strings: &mut Strings) -> Names {
        let mut by_pattern: HashMap<String, Vec<(Sym, String)>> = HashMap::default();
        for name in names {
            let without_ids = fold_ids(&kept_name(strings.get(name)));
            let pattern = fold_numbers(&without_ids);
            if pattern != strings.get(name) {
                by_pattern.entry(pattern).or_default().push((name, without_ids));
            }
        }
        let mut folded = vec![Sym::EMPTY; strings.count()];
        for (pattern, mut members) in by_pattern {
            members.sort_unstable_by(|a, b| a.1.cmp(&b.1));
            let is_numbered = members.chunk_by(|a, b| a.1 == b.1).count() >= MIN_NUMBERED_NAMES;
            for (name, without_ids) in &members {
                folded[name.index()] =
                    strings.intern(if is_numbered { &pattern } else { without_ids });
            }
        }
        Names(folded)
    }

    #[inline]
    pub fn folded(&self, name: Sym) -> Sym {
        self.0.get(name.index()).copied().filter(|folded| !folded.is_empty()).unwrap_or(name)
    }

    /// The route of a span that is named only for its HTTP method.
    pub fn missing_route(&self, recording: &Recording, span: SpanIdx, routes: &[Sym]) -> Sym {
        if routes.is_empty() {
            return Sym::EMPTY;
        }
        let name = recording.name_of(span);
        let is_method = METHODS.contains(&name.strip_prefix("HTTP ").unwrap_or(name));
        match is_method.then(|| recording.spans.first_attribute(span, routes)).flatten() {
            Some(Value::Text(route)) => self.folded(route),
            _ => Sym::EMPTY,
        }
    }
}

/// Drops a query string, and replaces UUIDs, long hex strings and numeric path segments.
fn fold_ids(name: &str) -> String {
    let name = name
        .split_once('?')
        .filter(|(path, _)| path.contains('/') && !path.ends_with(' '))
        .map_or(name, |cut| cut.0);
    let is_part = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let mut folded = String::with_capacity(name.len());
    let mut rest = name;
    while let Some(start) = rest.find(is_part) {
        let (before, from_word) = rest.split_at(start);
        let (word, after) =
            from_word.split_at(from_word.find(|c| !is_part(c)).unwrap_or(from_word.len()));
        folded.push_str(before);
        let is_segment =
            before.ends_with('/') && (after.is_empty() || after.starts_with(['/', ' ']));
        let uuid_at = word.len().checked_sub(36).filter(|&at| is_uuid(&word[at..]));
        if is_segment && word.bytes().all(|byte| byte.is_ascii_digit()) {
            folded.push_str(ID);
        } else if let Some(at) = uuid_at {
            folded.extend([&word[..at], ID]);
        } else {
            let parts: Vec<&str> =
                word.split('-').map(|part| if is_hex_id(part) { ID } else { part }).collect();
            folded.push_str(&parts.join("-"));
        }
        rest = after;
    }
    folded + rest
}

fn is_uuid(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && word.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

/// Eight digits alone may be a date in a model's name; they are left to [`fold_numbers`].
fn is_hex_id(word: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (word.len() >= 12 || (word.len() >= 8 && (1..word.len()).contains(&digits)))
}

/// Replaces every word that holds a digit.
fn fold_numbers(name: &str) -> String {
    let mut folded = String::with_capacity(name.len());
    let is_part = |byte: &u8| byte.is_ascii_alphanumeric();
    let mut at = 0;
    for run in name.as_bytes().chunk_by(|a, b| is_part(a) == is_part(b)) {
        let is_version = matches!(run, [b'v', digit] if digit.is_ascii_digit());
        let has_digit = run.iter().any(u8::is_ascii_digit) && !is_version;
        folded.push_str(if has_digit { ID } else { &name[at..at + run.len()] });
        at += run.len();
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_folded_and_names_are_not() {
        let cases = [
            ("GET /v1/users/17/items?page=2", "GET /v1/users/{id}/items"),
            ("job req-123e4567-e89b-12d3-a456-426614174000 done", "job req-{id} done"),
            ("Req 5f3a9c1b", "Req {id}"),
            ("resnet50-20240101 step 2", "resnet50-20240101 step 2"),
            ("SELECT a/b WHERE c = ?", "SELECT a/b WHERE c = ?"),
            ("模型/7", "模型/{id}"),
        ];
        for (name, folded) in cases {
            assert_eq!(fold_ids(name), folded);
        }
        assert_eq!(fold_numbers("/v1/tenant u42 é"), "/v1/tenant {id} é");
    }
}
