//! What is said of a file in no known format: its first line, and the nearest thing that is read.

use memchr::memmem;
use tailsight_model::privacy::shown_text;
use tailsight_report::Flag;
use tailsight_report::recording_help::{SUMMARIES, Summary};

use crate::request_log::resembled_log;
use crate::{ReadError, ReadOptions};

const MAX_JUDGED_BYTES: usize = 4096;
const MAX_SHOWN_CHARS: usize = 160;
/// A word of letters and digits this long may be a key, whatever stands before it.
const MIN_KEY_BYTES: usize = 16;
const WITHHELD: &str = "…";

pub(crate) fn refuse(file: &str, head: &[u8], options: &ReadOptions) -> ReadError {
    let has = |sign: &&str| memmem::find(head, sign.as_bytes()).is_some();
    let summary = SUMMARIES.iter().find(|Summary { signs, .. }| signs.iter().all(has));
    let mut lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    // A bracket alone says nothing.
    let line = lines.find(|line| line.iter().any(u8::is_ascii_alphanumeric));
    let is_text = !head.iter().take(1024).any(|&byte| byte < b'\t');
    let shown = line.filter(|_| is_text).map_or(String::new(), |line| {
        let line = String::from_utf8_lossy(&line[..line.len().min(MAX_JUDGED_BYTES)]);
        let line = line.replace(|c: char| c.is_control() && c != '\t', "");
        format!("It begins `{}`. ", without_secrets(&line).replace('\t', " "))
    });
    let nearest = match (summary, head.trim_ascii_start().first()) {
        (Some(summary), _) => summary.advice.to_owned(),
        _ if !is_text => String::new(),
        _ if options.pattern.is_some() => {
            "The config file's pattern matches no line near its start. ".into()
        }
        (_, Some(b'{' | b'[')) if has(&"\":") => "The nearest is a request log in JSON, which has \
            an object for each request with a key such as `latency_ms`. "
            .into(),
        _ if line.zip(lines.find(|line| !line.is_empty())).is_some_and(are_rows) => {
            "The nearest is a \
            request log as a table, whose header names a total such as `latency_ms`, or a `start` \
            and an `end`. "
                .into()
        }
        _ => {
            let like = resembled_log(head)
                .map(|name| format!("It is like the {name}, but no line fits that layout. "));
            format!(
                "{}For a text log, give {} a file with a pattern for its lines, as in [log] \
                 pattern = '(?<path>/\\S*) took (?<latency_ms>[\\d.]+)'. ",
                like.unwrap_or_default(),
                Flag::Config
            )
        }
    };
    ReadError::Unrecognised {
        file: file.to_owned(),
        detail: shown + &nearest,
        is_identified: summary.is_some(),
    }
}

fn are_rows((header, row): (&[u8], &[u8])) -> bool {
    b",\t;".iter().any(|&mark| {
        let [n_titles, n_cells] = [header, row].map(|it| it.split(|&byte| byte == mark).count());
        n_titles > 1 && n_titles == n_cells && !header.windows(2).any(|it| it == [mark, b' '])
    })
}

/// Each quoted text and each word is judged as a report judges an attribute, with the word before
/// it for its key.
fn without_secrets(line: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || "=,;{}[]()<>|".contains(c);
    let (mut shown, mut key, mut rest) = (String::new(), "", line);
    while let Some(first) = rest.chars().next().filter(|_| shown.len() < MAX_SHOWN_CHARS) {
        if is_separator(first) || first == ':' {
            // The titles of a table are no keys.
            key = if matches!(first, ',' | ';' | '\t' | '|') { "" } else { key };
            shown.push(first);
            rest = &rest[first.len_utf8()..];
            continue;
        }
        let is_quoted = matches!(first, '"' | '\'');
        let len = match is_quoted {
            true => quoted_len(rest, first),
            false => word_len(rest, is_separator),
        };
        let (token, after) = rest.split_at(len);
        let text = token.trim_matches(['"', '\'']);
        let is_key = is_quoted && after.trim_start().starts_with(':');
        match visible(if is_key { "" } else { key }, text) {
            Some(text) if is_quoted => shown.extend([&token[..1], &text, &token[..1]]),
            Some(text) => shown.push_str(&text),
            // Nothing shows where a value without quotes ends.
            None if !is_quoted && shown_text(key, "x").is_none() => return shown + WITHHELD,
            None => shown.push_str(WITHHELD),
        }
        key = if ["basic", "key"].iter().any(|it| text.eq_ignore_ascii_case(it)) {
            "secret"
        } else {
            text
        };
        rest = after;
    }
    if rest.is_empty() { shown } else { shown + WITHHELD }
}

/// A URL's query belongs to it, and is dropped with it.
fn word_len(text: &str, is_separator: impl Fn(char) -> bool) -> usize {
    let len = text.find(|c| is_separator(c) || c == '"').unwrap_or(text.len());
    match text[..len].contains('?') || text[..len].contains("://") {
        true => text.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(text.len()),
        false => len,
    }
}

fn quoted_len(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let mut closes = |c: char| {
        let closes = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    };
    text[1..].char_indices().find(|&(_, c)| closes(c)).map_or(text.len(), |(at, _)| at + 2)
}

fn visible(key: &str, text: &str) -> Option<String> {
    let may_be_key =
        |run: &str| run.len() >= MIN_KEY_BYTES && !run.bytes().all(|it| it.is_ascii_digit());
    let is_assigned = text
        .split_once(':')
        .is_some_and(|(name, value)| !value.is_empty() && shown_text(name, "x").is_none());
    let text = shown_text(key, text).filter(|_| !is_assigned)?;
    (!text.split(|c: char| !c.is_ascii_alphanumeric()).any(may_be_key)).then(|| text.into_owned())
}
