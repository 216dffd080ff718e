//! A pull parser that borrows from its input and builds no tree.
//!
//! Unlike a serde visitor it lets a reader keep what came before a fault, pass over a value of the
//! wrong type, and accept Python's `NaN` and bytes that are not UTF-8.

use super::scan::next_string_stop;
use super::{Expected, Scalar};

/// The text is not JSON at the cursor's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Malformed;

pub(crate) type Parsed<T = ()> = Result<T, Malformed>;

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8], at: usize) -> Cursor<'a> {
        Cursor { bytes, at }
    }

    pub(crate) fn position(&self) -> usize {
        self.at
    }

    pub(crate) fn seek(&mut self, at: usize) {
        self.at = at.min(self.bytes.len());
    }

    /// The first byte of the next token, or `None` at the end.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Takes `token` if it comes next.
    #[inline(always)]
    pub(crate) fn eat(&mut self, token: u8) -> bool {
        let found = self.bytes.get(self.at) == Some(&token) || self.peek() == Some(token);
        self.at += usize::from(found);
        found
    }

    /// Calls `member` with each key, as written; it must consume the value. Any value but an object
    /// is skipped.
    #[inline]
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Parsed,
    ) -> Parsed {
        self.sequence(b'{', b'}', |cursor| {
            let key = cursor.key()?;
            member(cursor, key)
        })
    }

    /// As [`Cursor::object`], just after a member's value.
    #[inline]
    pub(crate) fn rest_of_object(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Parsed,
    ) -> Parsed {
        while self.eat(b',') && self.peek() != Some(b'}') {
            let key = self.key()?;
            member(self, key)?;
        }
        self.expect(b'}')
    }

    /// Moves on only if `read` finds what it expects.
    #[inline(always)]
    pub(crate) fn expecting<T>(
        &mut self,
        read: impl FnOnce(&mut Expected<'a>) -> Option<T>,
    ) -> Option<T> {
        let mut text = Expected(&self.bytes[self.at..]);
        read(&mut text).inspect(|_| self.at = self.bytes.len() - text.0.len())
    }

    /// Calls `element` at each value, which it must consume. Any value but an array is skipped.
    #[inline]
    pub(crate) fn array(&mut self, element: impl FnMut(&mut Self) -> Parsed) -> Parsed {
        self.sequence(b'[', b']', element)
    }

    /// A key and its colon.
    #[inline(always)]
    pub(crate) fn key(&mut self) -> Parsed<&'a [u8]> {
        self.expect(b'"')?;
        let (key, _) = self.rest_of_string()?;
        self.expect(b':')?;
        Ok(key)
    }

    #[inline]
    pub(crate) fn scalar(&mut self) -> Parsed<Scalar<'a>> {
        if self.eat(b'"') {
            let (text, has_escapes) = self.rest_of_string()?;
            return Ok(Scalar::Text(if has_escapes { unescape(text).into() } else { text.into() }));
        }
        match self.peek() {
            Some(b'{' | b'[') => self.skip_nested().map(|()| Scalar::Null),
            _ => self.word(),
        }
    }

    /// Passes over one value of any depth, checking only its strings and that its brackets close.
    #[inline]
    pub(crate) fn skip(&mut self) -> Parsed {
        if self.eat(b'"') {
            return self.rest_of_string().map(drop);
        }
        self.scalar().map(drop)
    }

    #[inline]
    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Parsed,
    ) -> Parsed {
        if !self.eat(open) {
            return self.skip();
        }
        // A comma before the closing bracket is let through: people edit these files.
        while !self.eat(close) {
            item(self)?;
            if !self.eat(b',') {
                return self.expect(close);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn expect(&mut self, token: u8) -> Parsed {
        if self.eat(token) { Ok(()) } else { Err(Malformed) }
    }

    fn skip_nested(&mut self) -> Parsed {
        let mut depth = 0usize;
        while let Some(&byte) = self.bytes.get(self.at) {
            self.at += 1;
            match byte {
                b'"' => drop(self.rest_of_string()?),
                b'{' | b'[' => depth += 1,
                b'}' | b']' if depth == 1 => return Ok(()),
                b'}' | b']' => depth -= 1,
                _ => {}
            }
        }
        Err(Malformed)
    }

    #[inline]
    fn word(&mut self) -> Parsed<Scalar<'a>> {
        let rest = &self.bytes[self.at..];
        let is_part =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
        let word = &rest[..rest.iter().position(|byte| !is_part(byte)).unwrap_or(rest.len())];
        self.at += word.len();
        match word {
            [b'0'..=b'9' | b'-', ..] | b"NaN" | b"Infinity" => Ok(Scalar::Number(word)),
            b"true" => Ok(Scalar::Bool(true)),
            b"false" => Ok(Scalar::Bool(false)),
            b"null" => Ok(Scalar::Null),
            _ => Err(Malformed),
        }
    }

    /// The text up to the closing quote, and whether it has escapes. A line break ends it with an
    /// error, so that a torn line does not swallow the next one.
    #[inline(always)]
    fn rest_of_string(&mut self) -> Parsed<(&'a [u8], bool)> {
        let start = self.at;
        let mut has_escapes = false;
        loop {
            self.at = next_string_stop(self.bytes, self.at);
            match self.bytes.get(self.at) {
                Some(b'"') => {
                    self.at += 1;
                    return Ok((&self.bytes[start..self.at - 1], has_escapes));
                }
                Some(b'\\') => {
                    has_escapes = true;
                    self.at = (self.at + 2).min(self.bytes.len());
                }
                _ => return Err(Malformed),
            }
        }
    }
}

#[cold]
fn unescape(mut text: &[u8]) -> Vec<u8> {
    fn code_unit(text: &[u8]) -> Option<u16> {
        u16::from_str_radix(str::from_utf8(text.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok()
    }
    let mut plain = Vec::with_capacity(text.len());
    while let Some(at) = memchr::memchr(b'\\', text) {
        plain.extend(&text[..at]);
        text = &text[at..];
        let units = std::iter::from_fn(|| code_unit(text).inspect(|_| text = &text[6..]));
        let decoded = String::from_utf16_lossy(&units.collect::<Vec<_>>());
        plain.extend(decoded.as_bytes());
        if decoded.is_empty() {
            plain.extend(text.get(1).map(|&escaped| match escaped {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'b' => 0x08,
                b'f' => 0x0c,
                other => other,
            }));
            text = text.get(2..).unwrap_or(&[]);
        }
    }
    plain.extend(text);
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn strings_read_as_serde_wrote_them(texts in prop::collection::vec(".*|[\"\\\\\n\u{1}é]*", 0..6)) {
            let json = serde_json::to_vec_pretty(&texts).unwrap();
            let mut read = Vec::new();
            Cursor::new(&json, 0).array(|cursor| {
                read.push(String::from_utf8(cursor.scalar()?.bytes().to_vec()).unwrap());
                Ok(())
            }).unwrap();
            prop_assert_eq!(read, texts);
            for cut in 0..json.len() {
                prop_assert_eq!(Cursor::new(&json[..cut], 0).skip(), Err(Malformed));
            }
        }
    }

    #[test]
    fn surrogate_pairs_are_joined_and_lone_ones_replaced() {
        let text = Cursor::new(br#""\ud83d\ude00 \ud83d \u00e9\u12""#, 0).scalar().unwrap();
        assert_eq!(str::from_utf8(text.bytes()), Ok("😀 \u{fffd} éu12"));
    }

    #[test]
    fn depth_costs_no_stack() {
        let deep = ["[".repeat(1_000_000), "]".repeat(1_000_000)].concat();
        assert_eq!(Cursor::new(deep.as_bytes(), 0).skip(), Ok(()));
    }
}
