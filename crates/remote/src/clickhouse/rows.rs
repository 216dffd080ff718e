//! ClickHouse's RowBinary format. It names no types, so every query casts its columns.

/// The reply ends inside a value.
#[derive(Debug)]
pub struct Truncated;

pub type Read<T> = Result<T, Truncated>;

/// What is left of a reply.
pub struct Row<'a>(pub &'a [u8]);

impl<'a> Row<'a> {
    /// A `UInt64`.
    pub fn count(&mut self) -> Read<u64> {
        self.fixed().map(u64::from_le_bytes)
    }

    /// An `Int64`, held so far inside its range that times can be added and subtracted.
    pub fn int(&mut self) -> Read<i64> {
        const MOST: i64 = tailsight_model::time::MAX_INSTANT;
        self.fixed().map(|bytes| i64::from_le_bytes(bytes).clamp(-MOST / 2, MOST))
    }

    /// A `UInt8`.
    pub fn truth(&mut self) -> Read<bool> {
        self.fixed().map(|[byte]| byte != 0)
    }

    /// A `String`.
    pub fn bytes(&mut self) -> Read<&'a [u8]> {
        let len = self.len()?;
        self.0.split_off(..len).ok_or(Truncated)
    }

    pub fn text(&mut self) -> Read<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }

    pub fn array<T>(&mut self, element: impl Fn(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        (0..self.len()?).map(|_| element(self)).collect()
    }

    fn fixed<const N: usize>(&mut self) -> Read<[u8; N]> {
        let (value, rest) = self.0.split_first_chunk().ok_or(Truncated)?;
        self.0 = rest;
        Ok(*value)
    }

    fn len(&mut self) -> Read<usize> {
        let len = prost::encoding::decode_varint(&mut self.0).or(Err(Truncated))?;
        len.try_into().or(Err(Truncated))
    }
}
