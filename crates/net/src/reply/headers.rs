//! The stage times and token counts that servers put in their headers.

use super::event::Numbers;

const MAX_STAGES: usize = 32;
const MAX_NAME_BYTES: usize = 64;

/// Those of TEI and TGI, in whole milliseconds and in the order in which the stages run.
const STAGES: [(&str, &str); 4] = [
    ("x-tokenization-time", "tokenize"),
    ("x-validation-time", "tokenize"),
    ("x-queue-time", "queue"),
    ("x-inference-time", "inference"),
];
const COUNTS: [(&str, &str); 3] = [
    ("x-compute-tokens", "usage.prompt_tokens"),
    ("x-prompt-tokens", "usage.prompt_tokens"),
    ("x-generated-tokens", "usage.completion_tokens"),
];

pub(super) fn read(
    name: &str,
    value: &str,
    stages: &mut Vec<(String, f64)>,
    numbers: &mut Numbers,
) {
    let is_this = |(header, _): &&(&str, &str)| name.eq_ignore_ascii_case(header);
    if name.eq_ignore_ascii_case("server-timing") {
        split(value, ',').filter_map(server_timing).for_each(|(name, ms)| add(stages, name, ms));
    } else if let Some((_, field)) = COUNTS.iter().find(is_this) {
        amount(value).into_iter().for_each(|count| numbers.set(field, count));
    } else if let Some(((_, stage), ms)) = STAGES.iter().find(is_this).zip(amount(value)) {
        stages.retain(|(name, _)| name != stage);
        add(stages, stage, ms);
        // A proxy may have reordered the headers.
        stages.sort_by_key(|(name, _)| STAGES.iter().position(|(_, stage)| stage == name));
    }
}

/// One entry, such as `db;desc="Read, then write";dur=53.2`.
fn server_timing(entry: &str) -> Option<(&str, f64)> {
    let mut parts = split(entry, ';');
    let is_token = |byte: u8| byte.is_ascii_graphic() && !b"\"\\".contains(&byte);
    let name = (parts.next()?.trim())
        .split_terminator('=')
        .next()
        .filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_token))?;
    let (_, ms) = (parts.filter_map(|part| part.split_once('=')))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case("dur"))?;
    Some((name, amount(ms)?))
}

/// At each `separator` outside quotes.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        c == separator && !is_quoted
    })
}

fn amount(text: &str) -> Option<f64> {
    text.trim().trim_matches('"').parse().ok().filter(|amount| (0.0..1e12).contains(amount))
}

/// A stage that is named twice ran twice.
fn add(stages: &mut Vec<(String, f64)>, name: &str, ms: f64) {
    match stages.iter().position(|(known, _)| known == name) {
        Some(idx) => stages[idx].1 += ms,
        None if stages.len() < MAX_STAGES => stages.push((name.to_owned(), ms)),
        None => {}
    }
}
