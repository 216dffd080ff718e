//! The only text of a request that is kept: its route and its model, as far as `privacy` allows.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;
use percent_encoding::percent_decode_str;
use tailsight_model::{privacy, vocabulary};

/// Judging a text takes longer than relaying a request, so the answers are kept.
const MAX_KEPT: usize = 1000;
const MAX_SEGMENTS: usize = 12;
/// A hex number this long is an id or a key.
const MIN_ID_DIGITS: usize = 12;
/// With more, it is a user's text.
const MAX_ROUTE_WORDS: usize = 3;
const MAX_MODEL_WORDS: usize = 2;
/// In a path, what follows one of these is a model's name, or else somebody's id or secret.
const BEFORE_MODELS: &[&str] = &["model", "models", "deployments", "predictions", "endpoints"];
const BEFORE_IDS: &[&str] =
    &["accounts", "customers", "keys", "reset", "sessions", "tenants", "tokens", "user", "users"];
const ID: &str = "{id}";

/// Escaped for JSON.
pub(crate) type Label = Arc<str>;

#[derive(Default)]
pub(crate) struct Labels {
    routes: HashMap<String, (Option<Method>, Label)>,
    models: HashMap<Vec<u8>, Option<Label>>,
}

impl Labels {
    /// Such as `POST /v1/chat/completions`. A gRPC call, which has no `method`, is named by its last
    /// segment, as `load` names it.
    pub(crate) fn route(&mut self, method: Option<&Method>, path: &str) -> Label {
        if let Some((_, label)) = self.routes.get(path).filter(|it| it.0.as_ref() == method) {
            return label.clone();
        }
        let label = escaped(&match method {
            Some(method) => {
                let parts = || path.split('/').take(MAX_SEGMENTS);
                let after = std::iter::once("").chain(parts()).zip(parts());
                let segments = Vec::from_iter(after.map(|(before, it)| route_word(before, it)));
                format!("{} {}", segment(method.as_str()), segments.join("/"))
            }
            None if path.contains("/inference.") && path.ends_with("Infer") => {
                segment(path.rsplit('/').next().unwrap_or_default()).to_owned()
            }
            None => Vec::from_iter(path.split('/').skip(1).take(2).map(segment)).join("/"),
        });
        if self.routes.len() >= MAX_KEPT {
            self.routes.clear();
        }
        self.routes.insert(path.to_owned(), (method.cloned(), label.clone()));
        label
    }

    pub(crate) fn model(&mut self, name: &[u8]) -> Option<Label> {
        if let Some(label) = self.models.get(name) {
            return label.clone();
        }
        let text = str::from_utf8(name)
            .ok()
            .filter(|text| (1..=MAX_MODEL_WORDS).contains(&text.split_whitespace().count()));
        let label = text.and_then(|it| privacy::shown_text(vocabulary::MODEL[0], it));
        let label = label.as_deref().map(escaped);
        if self.models.len() >= MAX_KEPT {
            self.models.clear();
        }
        self.models.insert(name.to_owned(), label.clone());
        label
    }
}

/// A route is made of a few plain words. Anything else in a path is a value.
fn route_word<'a>(before: &str, text: &'a str) -> &'a str {
    let is_among = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(before));
    let words = || text.split(['-', '_', ':']);
    let is_plain = words().count() <= MAX_ROUTE_WORDS
        && words().all(|it| it.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let is_route =
        is_among(BEFORE_MODELS) && !text.contains([';', '=']) || is_plain && !is_among(BEFORE_IDS);
    if is_route || text.is_empty() { segment(text) } else { ID }
}

/// What had to be percent-encoded is a user's text, and no part of a route.
fn segment(text: &str) -> &str {
    let decoded = percent_decode_str(text).decode_utf8_lossy();
    let is_text = decoded.contains(|c: char| c.is_whitespace() || !c.is_ascii());
    let has_id =
        decoded.split(|c: char| !c.is_ascii_hexdigit()).any(|it| it.len() >= MIN_ID_DIGITS);
    let is_shown =
        privacy::shown_text(vocabulary::ROUTE[0], &decoded).is_some_and(|it| it == decoded);
    if is_shown && !is_text && !has_id { text } else { ID }
}

fn escaped(text: &str) -> Label {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_loses_keys_addresses_and_text() {
        let mut labels = Labels::default();
        for (path, name) in [
            ("/v1/chat/completions", "POST /v1/chat/completions"),
            ("/bot/sk-A1b2C3d4E5f6G7h8I9j0K1l2/send", "POST /bot/{id}/send"),
            ("/users/alice%40example.com", "POST /users/{id}"),
            ("/ask/my%20rash", "POST /ask/{id}"),
            ("/k/0123456789abcdef0123456789abcdef", "POST /k/{id}"),
            ("/a;jsessionid=abc", "POST /{id}"),
            ("/users/alice/chat", "POST /users/{id}/chat"),
            ("/tts/i-have-a-cough", "POST /tts/{id}"),
            ("/v1/models/qwen-2.5-7b-chat:predict", "POST /v1/models/qwen-2.5-7b-chat:predict"),
            ("/models/a\"b", "POST /models/a\\\"b"),
        ] {
            assert_eq!(&*labels.route(Some(&Method::POST), path), name);
        }
        assert_eq!(&*labels.route(Some(&Method::GET), "/ask/my%20rash"), "GET /ask/{id}");
        assert_eq!(labels.model(b"what is my rash"), None);
        assert_eq!(labels.model(b"sk-A1b2C3d4E5f6G7h8I9j0K1l2"), None);
        assert_eq!(labels.model(b"org/smol:135m").as_deref(), Some("org/smol:135m"));
    }
}
