//! A walk over Thrift's compact encoding, in which Parquet writes its footer and its page headers.

use crate::otlp::wire::varint;

/// Parquet's own structures nest less than half as deep.
const MAX_DEPTH: usize = 24;

pub(super) enum Seen {
    Int(i64),
    EndOfStruct,
}

/// Given the numbers of the fields that lead to it.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&[i64], Seen);

/// Takes one struct from the front of `bytes`. `None` if it is damaged.
pub(super) fn walk(bytes: &mut &[u8], visit: Visit) -> Option<()> {
    Walker { bytes, path: Vec::new(), visit }.value(STRUCT, 0)
}

const STRUCT: u8 = 12;

struct Walker<'a, 'bytes> {
    bytes: &'a mut &'bytes [u8],
    path: Vec<i64>,
    visit: Visit<'a>,
}

impl Walker<'_, '_> {
    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.int().map(|int| (self.visit)(&self.path, Seen::Int(int))),
            7 => self.skip(8),
            8 => varint(self.bytes).and_then(|len| self.skip(len)),
            9 | 10 => {
                let &head = self.bytes.split_off_first()?;
                let len = if head >> 4 == 15 { varint(self.bytes)? } else { (head >> 4).into() };
                (0..len).try_for_each(|_| self.value(head & 15, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let mut field = 0;
        while let head @ 1.. = *self.bytes.split_off_first()? {
            field = match head >> 4 {
                0 => (self.int()? as i16).into(),
                step => field + i64::from(step),
            };
            self.path.push(field);
            // A field's kind is its value if that is true or false.
            if !matches!(head & 15, 1 | 2) {
                self.value(head & 15, depth + 1)?;
            }
            self.path.pop();
        }
        (self.visit)(&self.path, Seen::EndOfStruct);
        Some(())
    }

    fn int(&mut self) -> Option<i64> {
        varint(self.bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, len: u64) -> Option<()> {
        self.bytes.split_off(..usize::try_from(len).ok()?).map(drop)
    }
}
