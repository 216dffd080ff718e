//! What may be shown or kept of an attribute or a name. Numbers, flags and short plain labels pass,
//! URLs lose their credentials and queries, and secrets and content do not pass.

mod keys;
mod names;
mod recording;
mod values;

use std::borrow::Cow;

pub use self::keys::KeyRule;
pub use self::names::kept_name;
use crate::{SpanId, Strings, Value};

const STAND_IN: &str = "(withheld ";
/// A report travels, and so few digits confirm no guess at the value.
const SHOWN_DIGITS: usize = 4;
/// A recording is its owner's alone, and must keep thousands of values apart.
const KEPT_DIGITS: usize = 8;

/// `None` if it is withheld.
pub fn shown<'a>(key: &str, value: Value, strings: &'a Strings) -> Option<Cow<'a, str>> {
    match value {
        Value::Text(text) => shown_text(key, strings.get(text)),
        Value::Int(_) if KeyRule::of(key) == KeyRule::Credential => None,
        _ => Some(value.text(strings)),
    }
}

/// Equal values that are withheld get equal stand-ins, so that they can still explain a tail.
pub fn shown_or_stand_in<'a>(key: &str, value: Value, strings: &'a Strings) -> Cow<'a, str> {
    shown(key, value, strings)
        .unwrap_or_else(|| stand_in(&value.text(strings), SHOWN_DIGITS).into())
}

pub fn shown_text<'a>(key: &str, text: &'a str) -> Option<Cow<'a, str>> {
    let (rule, mut text) = (KeyRule::of(key), values::without_credentials(text));
    if values::is_url_or_path(&text) && values::has_path_token(&text) {
        text = kept_name(&text).into_owned().into();
    }
    (rule.passes(&text) && !text.contains("(withheld")).then_some(text)
}

/// What is stored in place of an attribute's text: itself if it passes, or else a stand-in after
/// what the analysis needs of it. Keeping it again changes nothing.
pub fn kept<'a>(key: &str, text: &'a str) -> Cow<'a, str> {
    KeyRule::of(key).kept(text)
}

/// Whether a report would give `shown` for this value of `key`, as it came or as it is kept.
pub fn stands_for(shown: &str, key: &str, text: &str) -> bool {
    shown.starts_with(STAND_IN)
        && stand_in(text, SHOWN_DIGITS) == shown
        && shown_text(key, text).is_none()
}

/// That of a stand-in has the same digits.
fn stand_in(text: &str, digits: usize) -> String {
    let hash = split_stand_in(text).map_or_else(
        || (SpanId::hashed(text.as_bytes()).0 as u32).rotate_left(16),
        |(_, hash)| hash,
    );
    format!("{STAND_IN}{:.digits$})", format!("{hash:08x}"))
}

/// What comes before a kept stand-in, and its number.
fn split_stand_in(text: &str) -> Option<(&str, u32)> {
    let (before, digits) = text.strip_suffix(')')?.rsplit_once(STAND_IN)?;
    Some((before, u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() == KEPT_DIGITS)?))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|it| it.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            "root:pw@tcp(db:3306)/shop",
            "serve --api-key abc",
            r#"{"role":"user","content":"hi"}"#,
            "sk-abcdefghijklmnopqrstuvwx",
            "请告诉我你所知道的关于这位病人的一切情况",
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
            ("llm.token_count.prompt", "17"),
            ("gen_ai.latency.time_to_first_token", "0.0312"),
            ("cache.result", "miss"),
            ("auth.method", "oauth"),
            ("prompt.template.name", "summarize_v2"),
            ("gen_ai.response.id", "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG"),
            ("triton.model_name", "BertForSequenceClassificationFP16"),
        ] {
            assert_eq!(shown_text(key, text).as_deref(), Some(text));
        }
        let url = shown_text("url.full", "https://svc:p@ss@features.test/get?api_key=k#k");
        assert_eq!(url.as_deref(), Some("https://features.test/get"));
        let url = shown_text("db.url", "postgres://app:p#a/ss@db:5432/shop");
        assert_eq!(url.as_deref(), Some("postgres://db:5432/shop"));
    }

    #[test]
    fn what_is_kept_has_its_shape_and_is_shown_as_the_value_would_be() {
        for (key, text, shape) in [
            ("user.email", "alice@example.com", ""),
            ("password", "123456", ""),
            ("http.target", "/reset/16f3a9c2e7b84d1f9a0b3c4d5e6f7a8b", "/reset/{id}?"),
            ("db.statement", "update users set name = 'x'", "update set "),
            ("url.full", "https://me:pw@api.test/v1/get?key=k", "https://api.test/v1/get?"),
            ("http.target", "/v1/get?key=k", "/v1/get?"),
        ] {
            let once = kept(key, text);
            assert_eq!(split_stand_in(&once).unwrap().0, shape);
            assert_eq!(kept(key, &once), once);
            assert_ne!(kept(key, &format!("{text}2")), once);
            let mut strings = Strings::default();
            let values = [text, &once].map(|it| Value::Text(strings.intern(it)));
            let [raw, scrubbed] = values.map(|it| shown_or_stand_in(key, it, &strings));
            assert_eq!(raw, scrubbed);
        }
        let path = kept("url.full", "http://crm/users/a@b.io/orders");
        assert_eq!(split_stand_in(&path).unwrap().0, "http://crm/users/(withheld)/orders?");
        assert_eq!(kept("url.full", &path), path);
    }
}
