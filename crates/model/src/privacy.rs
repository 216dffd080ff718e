//! What a report may show of an attribute. Numbers, flags and short plain labels pass, URLs lose
//! their credentials and queries, and secrets and content do not pass.

use std::borrow::Cow;

use crate::stage_names::words;
use crate::{SpanId, Strings, Value};

/// Anywhere in a key, one of these withholds its text.
const SECRET_WORDS: &str = "apikey auth authorization bearer cookie credential credentials dsn email \
    jwt parameter parameters params passphrase passwd password prompt prompts pwd secret signature \
    sql statement";
/// These say so only as a key's last word: `response.model` is a label.
const CONTENT_WORDS: &str = "answer arguments body completion completions content data input inputs \
    instructions message messages output outputs payload query question response result text texts \
    token value";
/// Before `key`. A cache's key or a feature's is a label.
const KINDS_OF_KEY: &str = "access account api app client encryption license master private session signing ssh subscription";
const SQL_VERBS: &str = "select insert update delete";
/// A label is no longer, and has no more words.
const MAX_BYTES: usize = 200;
const MAX_WORDS: usize = 7;
/// A run of mixed letters and digits this long is a generated key.
const MIN_KEY_BYTES: usize = 20;

/// `None` if it is withheld.
pub fn shown<'a>(key: &str, value: Value, strings: &'a Strings) -> Option<Cow<'a, str>> {
    match value {
        Value::Text(text) => shown_text(key, strings.get(text)),
        _ => Some(value.text(strings)),
    }
}

/// Equal values that are withheld get equal stand-ins, so that they can still explain a tail.
pub fn shown_or_stand_in<'a>(key: &str, value: Value, strings: &'a Strings) -> Cow<'a, str> {
    shown(key, value, strings).unwrap_or_else(|| {
        // So few digits confirm no guess at the value.
        let digits = SpanId::hashed(value.text(strings).as_bytes()).0 & 0xffff;
        format!("(withheld {digits:04x})").into()
    })
}

pub fn shown_text<'a>(key: &str, text: &'a str) -> Option<Cow<'a, str>> {
    let text = without_credentials(text);
    (!names_a_secret(key) && is_label(&text)).then_some(text)
}

fn is_among(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|it| it.eq_ignore_ascii_case(word))
}

fn names_a_secret(key: &str) -> bool {
    let mut words = words(key);
    // Such as the index of a message, or the number in `password2`.
    words.iter_mut().for_each(|it| it.retain(|c| !c.is_ascii_digit()));
    words.retain(|it| !it.is_empty());
    words.iter().any(|it| is_among(SECRET_WORDS, it))
        || words.last().is_some_and(|it| is_among(CONTENT_WORDS, it))
        || words.windows(2).any(|it| it[1] == "key" && is_among(KINDS_OF_KEY, &it[0]))
}

/// Of a URL or a path. Any other text stays as it is.
fn without_credentials(text: &str) -> Cow<'_, str> {
    let path = text.split(['?', '#']).next().filter(|it| it.contains('/')).unwrap_or(text);
    let Some((scheme, rest)) = path.split_once("://") else { return path.into() };
    let authority = rest.split('/').next().unwrap_or(rest);
    authority.rfind('@').map_or(path.into(), |at| format!("{scheme}://{}", &rest[at + 1..]).into())
}

fn is_label(text: &str) -> bool {
    let words = Vec::from_iter(text.split_whitespace().take(MAX_WORDS + 1));
    let is_address = |word: &&str| {
        let domain = word.split_once('@').and_then(|it| it.1.split('/').next()?.rsplit_once('.'));
        domain.is_some_and(|it| it.1.starts_with(char::is_alphabetic))
    };
    let is_sent_as_proof = words.len() == 2 && is_among("basic bearer", words[0]);
    let is_query = words.len() > 2 && is_among(SQL_VERBS, words[0]);
    let is_key = |run: &str| {
        let count = |is: fn(&u8) -> bool| run.bytes().filter(is).count();
        run.len() >= MIN_KEY_BYTES
            && count(u8::is_ascii_digit) >= 2
            && count(u8::is_ascii_uppercase) >= run.len() / 5
            && !run.bytes().all(|it| it.is_ascii_hexdigit())
    };
    let assigns_a_secret = |pair: &str| pair.split_once('=').is_some_and(|it| names_a_secret(it.0));
    text.len() <= MAX_BYTES
        && words.len() <= MAX_WORDS
        && !(is_sent_as_proof || is_query || words.iter().any(is_address))
        && !text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_key)
        && !text.split([';', ' ', '&']).any(assigns_a_secret)
}

#[cfg(test)]
mod tests {
    use super::shown_text;

    #[test]
    fn a_key_in_any_case_style_withholds_its_text() {
        let keys = "accessToken clientSecret private_key aws.secret_access_key X-Api-Key APIKEY \
            http.request.header.x-auth user.email userPrompt gen_ai.prompt.0.role db.sql \
            db.query.text db.query.parameter.0 password2";
        for key in keys.split(' ') {
            assert_eq!(shown_text(key, "x"), None, "{key}");
        }
    }

    #[test]
    fn a_value_is_withheld_under_any_key() {
        for text in [
            "alice@example.com",
            "Bearer abc",
            "SELECT name FROM users",
            "sk-A1b2C3d4E5f6G7h8I9j0K1l2",
            "Host=db;Password=abc",
            "please tell me all that you know about this patient",
        ] {
            assert_eq!(shown_text("note", text), None, "{text}");
        }
    }

    #[test]
    fn labels_pass_and_urls_lose_what_is_secret() {
        for (key, text) in [
            ("gen_ai.response.model", "meta-llama/Llama-3.1-8B-Instruct"),
            ("cache.key", "user:17"),
            ("release", "api@1.2.3"),
            ("service.instance.id", "af64f4c6-2deb-4c9c-95e0-3be71bc206fb"),
            ("db.operation", "SELECT"),
        ] {
            assert_eq!(shown_text(key, text).as_deref(), Some(text));
        }
        let url = shown_text("url.full", "https://svc:p@ss@features.test/get?api_key=k#k");
        assert_eq!(url.as_deref(), Some("https://features.test/get"));
    }
}
