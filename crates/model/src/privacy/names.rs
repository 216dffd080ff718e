//! The names of spans, events and keys. They group requests, so only their secret parts go.

use std::borrow::Cow;

use super::values::{self, MIN_PREFIXED_KEY_BYTES, Randomness, SQL_VERBS};
use super::{SHOWN_DIGITS, is_among, stand_in};

/// The same for every value, so that the requests of one route stay one endpoint.
const WITHHELD: &str = "(withheld)";
/// With more it is prose, such as an agent's task.
const MAX_WORDS: usize = 12;
const SEPARATORS: [char; 6] = ['/', ',', ';', '&', '"', '\''];

/// Without credentials, queries, keys, e-mail addresses, SQL's literals and prose. Keeping it again
/// changes nothing.
pub fn kept_name(name: &str) -> Cow<'_, str> {
    if is_plain(name) {
        return name.into();
    }
    let words = || name.split_whitespace();
    let is_sql = words()
        .any(|word| is_among(SQL_VERBS, word) && word.starts_with(char::is_uppercase))
        || words().take(1).any(|word| is_among(SQL_VERBS, word));
    if !is_sql && values::word_count(name) > MAX_WORDS {
        return stand_in(name, SHOWN_DIGITS).into();
    }
    let shape = if is_sql { without_literals(name).into() } else { Cow::from(name) };
    let (mut kept, mut is_announced) = (String::with_capacity(name.len()), false);
    for piece in shape.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        // `check bearer token` and `query: parse` name steps.
        let is_ordinary = word.len() < MIN_PREFIXED_KEY_BYTES
            && word.chars().skip(1).all(|c| c.is_lowercase() || c == '_' || c == '-');
        if is_announced && !is_ordinary && !word.starts_with('/') {
            kept += WITHHELD;
        } else {
            add_word(word, &mut kept);
        }
        kept += &piece[word.len()..];
        is_announced = values::announces_a_secret(word);
    }
    if kept == name { name.into() } else { kept.into() }
}

/// Nearly every name is, and there may be millions.
fn is_plain(name: &str) -> bool {
    let (mut run, mut spaces) = (0, 0);
    let is_plain_byte = |byte: u8| {
        run = if byte.is_ascii_alphanumeric() { run + 1 } else { 0 };
        spaces += usize::from(byte == b' ');
        (run > 0 || b" _-:./{}()>".contains(&byte)) && run < MIN_PREFIXED_KEY_BYTES
    };
    name.bytes().all(is_plain_byte)
        && spaces < MAX_WORDS
        && !name.split(' ').any(values::announces_a_secret)
}

fn without_literals(statement: &str) -> String {
    let (mut shape, mut rest) = (String::new(), statement);
    while let Some((before, literal)) = rest.split_once('\'') {
        shape += before;
        // An apostrophe in a word opens none, and two in a row are one inside a literal.
        if before.ends_with(char::is_alphabetic) && literal.starts_with("s ") {
            shape.push('\'');
            rest = literal;
        } else {
            shape += if before.is_empty() && shape.ends_with('?') { "" } else { "?" };
            rest = literal.split_once('\'').map_or("", |it| it.1);
        }
    }
    shape + rest
}

fn add_word(word: &str, kept: &mut String) {
    // `users#index` names an action, and `a/b=?` is a statement's.
    let has_query = word.split_once('?').is_some_and(|it| it.1.contains(char::is_alphanumeric));
    let is_url = word.contains("://") || has_query;
    let word = if is_url { values::without_credentials(word) } else { word.into() };
    for piece in word.split_inclusive(SEPARATORS) {
        let part = piece.strip_suffix(SEPARATORS).unwrap_or(piece);
        if kept.ends_with('/') && values::is_path_token(part) {
            // As the analysis folds it anyway.
            *kept += "{id}";
        } else if values::has_address(part)
            || values::has_login(part)
            || values::has_key(part, Randomness::WithoutWords)
        {
            *kept += WITHHELD;
        } else if let Some(key) = values::assigned_secret(part).filter(|_| !part.ends_with('?')) {
            kept.extend([key, "=", WITHHELD]);
        } else {
            *kept += part;
        }
        *kept += &piece[part.len()..];
    }
}

#[cfg(test)]
mod tests {
    use super::kept_name;

    #[test]
    fn a_name_loses_only_its_secret_parts() {
        for (name, kept) in [
            ("GET https://me:pw@api.test/v1?key=k", "GET https://api.test/v1"),
            ("GET /users/alice%40example.com/orders", "GET /users/(withheld)/orders"),
            ("POST /hooks/B9MHDb7XfkBQ3s8l4bWZGdFO", "POST /hooks/(withheld)"),
            (
                "SELECT a FROM t WHERE b = 'it''s' AND c IN ('x')",
                "SELECT a FROM t WHERE b = ? AND c IN (?)",
            ),
            ("connect Host=db;Password=abc", "connect Host=db;Password=(withheld)"),
            ("verify Bearer aB3.x", "verify Bearer (withheld)"),
        ] {
            assert_eq!(kept_name(name), kept);
            assert_eq!(kept_name(kept), kept);
        }
        assert!(kept_name(&"tell me more ".repeat(5)).starts_with("(withheld "));
        for name in [
            "BertForSequenceClassificationFP16",
            "admin/users#index",
            "check bearer token",
            "update user's cache",
            "SELECT a/b FROM t WHERE password=?",
            "@nestjs/core.Handler",
        ] {
            assert_eq!(kept_name(name), name);
        }
    }
}
