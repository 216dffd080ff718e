//! Protobuf's wire format: the fields of a message, borrowed from its bytes.

/// The bytes are not a protobuf message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    /// Text, bytes or a message.
    Bytes(&'a [u8]),
    /// What there is of such a value where the input ends inside it. `Broken` follows.
    Torn(&'a [u8]),
}

/// Yields each field with its number, and ends after the first fault.
pub struct Fields<'a> {
    rest: &'a [u8],
    is_torn: bool,
}

pub fn fields(message: &[u8]) -> Fields<'_> {
    Fields { rest: message, is_torn: false }
}

impl<'a> Fields<'a> {
    #[inline]
    fn field(&mut self) -> Option<(u64, Field<'a>)> {
        let tag = varint(&mut self.rest).filter(|tag| tag >> 3 != 0)?;
        let field = match tag & 7 {
            0 => Field::Varint(varint(&mut self.rest)?),
            1 => Field::Fixed64(u64::from_le_bytes(*self.rest.split_off(..8)?.first_chunk()?)),
            2 => {
                let len = usize::try_from(varint(&mut self.rest)?).ok()?;
                self.rest.split_off(..len).map(Field::Bytes).unwrap_or_else(|| {
                    self.is_torn = true;
                    Field::Torn(std::mem::take(&mut self.rest))
                })
            }
            5 => self.rest.split_off(..4).map(|_| Field::Fixed32)?,
            _ => return None,
        };
        Some((tag >> 3, field))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u64, Field<'a>), Broken>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return std::mem::take(&mut self.is_torn).then_some(Err(Broken));
        }
        Some(self.field().ok_or(Broken).inspect_err(|_| self.rest = &[]))
    }
}

/// Takes a number from the front of `bytes`.
#[inline]
pub(crate) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for (idx, &byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * idx);
        if byte < 0x80 {
            *bytes = &bytes[idx + 1..];
            return Some(number);
        }
    }
    None
}
