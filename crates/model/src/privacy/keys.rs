//! What the words of a key say about its values.

use std::borrow::Cow;

use super::values::{self, MAX_BYTES, Randomness};
use super::{KEPT_DIGITS, SHOWN_DIGITS, is_among, names, split_stand_in, stand_in};
use crate::stage_names::{names_a_write, words};
use crate::vocabulary;

/// Anywhere in a key, one of these withholds its text.
const SECRET_WORDS: &str = "apikey auth authorization bearer cookie credential credentials cvv dsn \
    email jwt parameter parameters params passcode passphrase passwd password phone pwd secret \
    signature ssn";
/// As a key's last word, these withhold even a number.
const CREDENTIAL_WORDS: &str =
    "cvc cvv otp pan parameter passcode passwd password phone pin pwd ssn";
/// The same before `number`.
const KINDS_OF_NUMBER: &str = "account card passport phone security";
/// After `auth` or `prompt`, these say what kind it is and not what it is.
const DESCRIBING_WORDS: &str = "kind method name provider scheme status type version";
const STATEMENT_WORDS: &str = "sql statement";
const PROMPT_WORDS: &str = "prompt prompts";
/// These say so only as a key's last word: `response.model` is a label.
const CONTENT_WORDS: &str = "answer arguments body completion completions content data input inputs \
    instructions message messages output outputs payload query question response result text texts \
    token value";
/// Before `key` or `token`. A cache's key or a feature's is a label.
const KINDS_OF_KEY: &str = "access account api app client encryption license master private refresh \
    session signing ssh subscription";
/// The id of one of these joins spans to each other, and to a client's log.
const JOINED_WORDS: &str = "batch correlation instance request response span trace";
/// As a key's last word.
const NAME_WORDS: &str = "function method model name namespace route service";
const FLAGS: &str = "true false yes no hit miss ok error success failure none null";
/// A longer whole number may be that of a card or a telephone.
const MAX_COUNT: f64 = 1e9;

/// The rule for the values of one key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyRule {
    /// So short that a longer stand-in would give it away.
    Credential,
    Secret,
    Statement,
    /// A count passes, since many exporters write numbers as text.
    Content,
    Label,
    Name,
    JoiningId,
    /// A dialect's own words.
    Own,
}

impl KeyRule {
    pub fn of(key: &str) -> KeyRule {
        let mut words = words(key);
        // Such as the index of a message, or the number in `password2`.
        words.iter_mut().for_each(|it| it.retain(|c| !c.is_ascii_digit()));
        words.retain(|it| !it.is_empty());
        let has = |list| words.iter().any(|it| is_among(list, it));
        let ends_in = |list| words.last().is_some_and(|it| is_among(list, it));
        let has_pair = |first, second| {
            words.windows(2).any(|it| is_among(second, &it[1]) && is_among(first, &it[0]))
        };
        let is_described = ends_in(DESCRIBING_WORDS);
        let is_secret = |it: &String| is_among(SECRET_WORDS, it) && !(is_described && it == "auth");
        if ends_in(CREDENTIAL_WORDS) || (ends_in("number") && has_pair(KINDS_OF_NUMBER, "number")) {
            KeyRule::Credential
        } else if words.iter().any(is_secret) || has_pair(KINDS_OF_KEY, "key token") {
            KeyRule::Secret
        } else if has(STATEMENT_WORDS) || has_pair("query", "text") {
            KeyRule::Statement
        } else if (has(PROMPT_WORDS) && !is_described) || ends_in(CONTENT_WORDS) {
            KeyRule::Content
        } else if has_pair(JOINED_WORDS, "id") {
            KeyRule::JoiningId
        } else if ends_in(NAME_WORDS) {
            KeyRule::Name
        } else if key == vocabulary::NOT_A_REQUEST {
            KeyRule::Own
        } else {
            KeyRule::Label
        }
    }

    /// As [`kept`](super::kept).
    pub fn kept(self, text: &str) -> Cow<'_, str> {
        if self.passes(text) && values::without_credentials(text) == text {
            return text.into();
        }
        if self == KeyRule::Credential {
            return stand_in(text, SHOWN_DIGITS).replace(')', "0000)").into();
        }
        let shape = self.shape(split_stand_in(text).map_or(text, |(before, _)| before));
        (shape + &stand_in(text, KEPT_DIGITS)).into()
    }

    pub(super) fn withholds_labels(self) -> bool {
        matches!(
            self,
            KeyRule::Credential | KeyRule::Secret | KeyRule::Statement | KeyRule::Content
        )
    }

    pub(super) fn passes(self, text: &str) -> bool {
        let is_flag = || text.is_empty() || is_among(FLAGS, text);
        match self {
            KeyRule::Credential | KeyRule::Secret | KeyRule::Statement => is_flag(),
            KeyRule::Content => is_flag() || text.parse().is_ok_and(|it: f64| it.abs() < MAX_COUNT),
            KeyRule::Label => values::is_label(text, Randomness::Any),
            KeyRule::Name => values::is_label(text, Randomness::WithoutWords),
            KeyRule::JoiningId => values::is_label(text, Randomness::Ignored),
            KeyRule::Own => true,
        }
    }

    /// Where a call went, or what a statement does.
    fn shape(self, text: &str) -> String {
        let place = values::without_credentials(text);
        if self == KeyRule::Statement {
            let is_verb = |it: &String| it == "select" || names_a_write(it);
            words(text).into_iter().take(3).filter(is_verb).map(|verb| verb + " ").collect()
        } else if !self.withholds_labels() && values::is_url_or_path(&place) {
            let place = names::kept_name(&place);
            let cuts = place.char_indices().map(|(at, _)| at).chain([place.len()]);
            format!("{}?", &place[..cuts.take_while(|&at| at <= MAX_BYTES).last().unwrap_or(0)])
        } else {
            String::new()
        }
    }
}
