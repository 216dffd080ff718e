//! What a text gives away by its own look, under any key.

use std::borrow::Cow;

use super::{KeyRule, is_among};

pub(super) const SQL_VERBS: &str = "select insert update delete";
/// A label is no longer, and has no more words.
pub(super) const MAX_BYTES: usize = 200;
const MAX_WORDS: usize = 7;
/// A run of mixed letters and digits this long is a generated key.
const MIN_KEY_BYTES: usize = 20;
const MIN_TOKEN_BYTES: usize = 32;
/// After one of the prefixes that vendors give their keys, any run this long is.
pub(super) const MIN_PREFIXED_KEY_BYTES: usize = 16;
const KEY_PREFIXES: &str =
    "sk- sk_ rk_ ghp_ gho_ ghs_ github_pat_ glpat- hf_ nvapi- xox AKIA AIza eyJ";

/// Which random-looking runs are taken for keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Randomness {
    Any,
    /// A model's or a class's name mixes cases and digits too.
    WithoutWords,
    Ignored,
}

pub(super) fn is_url_or_path(text: &str) -> bool {
    let is_of_scheme = |c: char| c.is_ascii_alphanumeric() || "+-:".contains(c);
    let has_scheme = text.split_once("://").is_some_and(|it| it.0.chars().all(is_of_scheme));
    (has_scheme || text.starts_with('/')) && !text.contains(char::is_whitespace)
}

/// Of a URL or a path. Any other text stays as it is.
pub(super) fn without_credentials(text: &str) -> Cow<'_, str> {
    fn without_query(text: &str) -> &str {
        text.split(['?', '#']).next().unwrap_or(text)
    }
    let path = Some(without_query(text)).filter(|it| it.contains('/')).unwrap_or(text);
    let Some((scheme, _)) = path.split_once("://") else { return path.into() };
    let rest = &text[scheme.len() + "://".len()..];
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    // A password that was not percent-encoded may hold any of those three.
    let is_cut_login = authority.rsplit_once(':').is_some_and(|(host, port)| {
        !host.starts_with('[') && !port.contains('@') && port.parse::<u16>().is_err()
    });
    match if is_cut_login { rest.rfind('@') } else { authority.rfind('@') } {
        Some(at) => format!("{scheme}://{}", without_query(&rest[at + 1..])).into(),
        None => path.into(),
    }
}

pub(super) fn is_label(text: &str, randomness: Randomness) -> bool {
    let words = || text.split_whitespace();
    let is_query = words().nth(2).is_some() && words().take(1).all(|it| is_among(SQL_VERBS, it));
    let is_json = text.starts_with(['{', '[']) && text.contains(['"', '\'']);
    text.len() <= MAX_BYTES
        && word_count(text) <= MAX_WORDS
        && !(is_query || is_json || has_key(text, randomness))
        && !(is_url_or_path(text) && has_path_token(text))
        && !words().any(|it| has_address(it) || has_login(it))
        && !words().rev().skip(1).any(announces_a_secret)
        && !text.split([';', ' ', '&']).any(|it| assigned_secret(it).is_some())
}

/// In a path, an id this long may be all that it takes to get in, as in a link to reset a password.
pub(super) fn is_path_token(segment: &str) -> bool {
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    segment.len() >= MIN_TOKEN_BYTES
        && digits >= 4
        && segment.bytes().all(|it| it.is_ascii_alphanumeric())
}

pub(super) fn has_path_token(path: &str) -> bool {
    path.split('/').any(is_path_token)
}

pub(super) fn word_count(text: &str) -> usize {
    // Chinese and Japanese have no spaces, and about two characters to a word.
    text.split_whitespace().count() + text.chars().filter(|&c| c >= '\u{2e80}').count() / 2
}

pub(super) fn has_address(word: &str) -> bool {
    let parts = word.split_once('@').or_else(|| word.split_once("%40"));
    let domain = parts.filter(|it| it.0.ends_with(char::is_alphanumeric)).map(|it| it.1);
    let ending = domain.and_then(|it| it.split('/').next()?.rsplit_once('.'));
    ending.is_some_and(|it| it.1.starts_with(char::is_alphabetic))
}

/// `user:password@host` without a scheme. An image with a tag and a digest looks alike.
pub(super) fn has_login(word: &str) -> bool {
    word.split_once('@').is_some_and(|(login, host)| {
        login.contains(':') && !login.contains('/') && !host.starts_with("sha256:")
    })
}

/// Whether the next word is one: after `Bearer`, `--api-key` or `password:`.
pub(super) fn announces_a_secret(word: &str) -> bool {
    is_among("basic bearer", word)
        || ((word.starts_with('-') || word.ends_with(':')) && KeyRule::of(word).withholds_labels())
}

/// The key of `key=value`, if that withholds the value.
pub(super) fn assigned_secret(pair: &str) -> Option<&str> {
    let (key, value) = pair.split_once('=')?;
    let rule = KeyRule::of(key);
    (rule.withholds_labels() && !rule.passes(value)).then_some(key)
}

pub(super) fn has_key(text: &str, randomness: Randomness) -> bool {
    fn runs(text: &str) -> impl Iterator<Item = &str> {
        text.split(|c: char| !c.is_ascii_alphanumeric())
    }
    let is_prefixed = |token: &str| {
        runs(token).any(|run| run.len() >= MIN_PREFIXED_KEY_BYTES)
            && KEY_PREFIXES.split(' ').any(|prefix| token.starts_with(prefix))
    };
    let is_random = |run: &str| {
        let count = |is: fn(&u8) -> bool| run.bytes().filter(is).count();
        // Random text has a sixth of its length in such runs, and CamelCase over half.
        let words = run.split(|c: char| !c.is_ascii_lowercase()).map(str::len);
        run.len() >= MIN_KEY_BYTES
            && count(u8::is_ascii_digit) >= 2
            && count(u8::is_ascii_uppercase) >= run.len() / 5
            && !run.bytes().all(|it| it.is_ascii_hexdigit())
            && (randomness == Randomness::Any
                || 5 * words.filter(|&len| len >= 3).sum::<usize>() < 2 * run.len())
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(is_prefixed)
        || (randomness != Randomness::Ignored && runs(text).any(is_random))
}
