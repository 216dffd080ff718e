//! What a server must not be quoted as saying, in every spelling that it was sent in.

use std::cmp::Reverse;

use percent_encoding::percent_decode_str;

use super::Endpoint;

/// Shorter text is no secret, and hiding it would garble a message.
const MIN_SECRET_LEN: usize = 4;

impl Endpoint {
    /// A server's words without anything secret that it was sent.
    pub fn redact(&self, text: &str) -> String {
        let url = &self.url;
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|it| percent_decode_str(it).decode_utf8_lossy());
        let mut secrets = of_login(&user, &password);
        let query = url.query_pairs().filter(|(key, _)| key != "database");
        secrets.extend(query.map(|(_, value)| value.into_owned()));
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        // `Bearer` is no secret, and a token may be quoted without it.
        secrets.extend(values.map(|it| it.split_once(' ').map_or(it, |(_, it)| it).to_owned()));
        let path = url.path().trim_end_matches('/');
        if !self.name.ends_with(path) {
            secrets.push(path.to_owned());
        }
        without(text, secrets)
    }
}

/// The password, and the form that it has in an `Authorization` header.
pub(super) fn of_login(user: &str, password: &str) -> Vec<String> {
    vec![password.to_owned(), unpadded_base64(format!("{user}:{password}").as_bytes())]
}

pub(super) fn without(text: &str, mut secrets: Vec<String>) -> String {
    secrets.retain(|secret| secret.len() >= MIN_SECRET_LEN);
    // One may be a part of another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
}

fn unpadded_base64(bytes: &[u8]) -> String {
    const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits = |chunk: &[u8]| {
        let bits = (0..3).fold(0, |sum, at| sum << 8 | usize::from(*chunk.get(at).unwrap_or(&0)));
        (0..=chunk.len()).map(move |nth| char::from(DIGITS[(bits >> (18 - 6 * nth)) & 63]))
    };
    bytes.chunks(3).flat_map(digits).collect()
}
