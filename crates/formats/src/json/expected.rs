//! Reads text whose every byte is expected, as a server's own JSON mostly is.
//!
//! This is quicker than a [`Cursor`](super::Cursor), which finds each key before it
//! knows which it is. At the first surprise the reader gives up, and leaves the record to the cursor.

use tailsight_model::{Nanos, digits, leading_digits};

use super::scan::next_string_stop;
use crate::ids::sixteen_hex_digits;

/// What is still to be read.
pub(crate) struct Expected<'a>(pub(super) &'a [u8]);

impl<'a> Expected<'a> {
    #[inline(always)]
    pub(crate) fn exactly<const N: usize>(&mut self, text: &[u8; N]) -> Option<()> {
        let (next, rest) = self.0.split_first_chunk::<N>()?;
        (next == text).then(|| self.0 = rest)
    }

    #[inline(always)]
    pub(crate) fn is_before<const N: usize>(&self, text: &[u8; N]) -> bool {
        self.0.first_chunk() == Some(text)
    }

    /// Sixteen digits.
    #[inline(always)]
    pub(crate) fn hex(&mut self) -> Option<u64> {
        let (next, rest) = self.0.split_first_chunk()?;
        sixteen_hex_digits(next).inspect(|_| self.0 = rest)
    }

    /// Nineteen digits, as the nanoseconds of any date since 2001 have.
    #[inline(always)]
    pub(crate) fn unix_nanos(&mut self) -> Option<Nanos> {
        let (next, rest) = self.0.split_first_chunk::<19>()?;
        self.0 = rest;
        digits(next)?.try_into().ok()
    }

    /// Without a sign.
    #[inline(always)]
    pub(crate) fn int(&mut self) -> Option<i64> {
        let (number, rest) = leading_digits(self.0)?;
        self.0 = rest;
        number.try_into().ok()
    }

    /// Up to a quote, a backslash or a line break. The caller expects the quote.
    #[inline(always)]
    pub(crate) fn text(&mut self) -> &'a [u8] {
        let (text, rest) = self.0.split_at(next_string_stop(self.0, 0));
        self.0 = rest;
        text
    }
}
