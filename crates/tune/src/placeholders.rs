//! `{name}` in a command, a URL or a file.

/// Each with the text before it. Other braces, as in JSON or `${HOME}`, are no placeholders.
pub fn find(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices('{').filter_map(|(at, _)| {
        let (before, name) = (&text[..at], text[at + 1..].split_once('}')?.0);
        (is_name(name) && !before.ends_with('$')).then_some((before, name))
    })
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// In one pass, so that braces in a value stay as they are. So do names without a value.
pub fn fill(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let (mut filled, mut done) = (String::new(), 0);
    for (before, name) in find(text) {
        if let Some(value) = value_of(name) {
            filled += &text[done..before.len()];
            filled += &value;
            done = before.len() + name.len() + 2;
        }
    }
    filled + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_filled_and_only_once() {
        let value_of = |name: &str| (name == "a").then(|| "{a}".to_owned());
        let text = r#"x{a}{a} ${a} {b} {"a": {a}} { a }"#;
        assert_eq!(
            fill(text, |it| value_of(it).map(|_| "1".into())),
            r#"x11 ${a} {b} {"a": 1} { a }"#
        );
        assert_eq!(fill("{a}-{a}", value_of), "{a}-{a}");
    }
}
