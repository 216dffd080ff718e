//! One input of a KServe model, made from its metadata.

use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tailsight_report::Flag;

use super::draw::Draw;
use super::messages::TensorMetadata;
use crate::mix::SeededRng;

/// Each tensor's floats start at a random one of these, so that a response cache seldom hits.
const POOL_ELEMENTS: usize = 1 << 18;
/// Refused for a fixed shape; open dimensions are cut down to it.
const MAX_ELEMENTS: u64 = 1 << 26;
const OPEN: i64 = -1;

pub(crate) struct Tensor {
    metadata: TensorMetadata,
    contents: Contents,
}

enum Contents {
    /// Elements of `width` bytes, little-endian.
    Numbers {
        pool: Vec<u8>,
        width: usize,
        is_float: bool,
    },
    Text,
}

impl Tensor {
    /// Any dimension that is still open takes the request's input length.
    pub(crate) fn new(metadata: TensorMetadata) -> Result<Tensor, String> {
        let name = &metadata.name;
        if elements(&metadata.shape) > MAX_ELEMENTS {
            return Err(format!(
                "the input {name} has over 67 million elements. Give {}",
                Flag::Shape
            ));
        }
        // A one is a valid token id, mask, index and count. A random integer is none of them.
        let ones = |width| {
            let pool = 1u64.to_le_bytes()[..width].repeat(POOL_ELEMENTS);
            Contents::Numbers { pool, width, is_float: false }
        };
        let contents = match &*metadata.datatype {
            "BOOL" | "INT8" | "UINT8" => ones(1),
            "INT16" | "UINT16" => ones(2),
            "INT32" | "UINT32" => ones(4),
            "INT64" | "UINT64" => ones(8),
            // The exponent of 0.5, and the leading bits of the fraction.
            "FP16" => floats(|it| (0x3800 | (it.to_bits() >> 13) as u16 & 0x3ff).to_le_bytes()),
            "BF16" => floats(|it| ((it.to_bits() >> 16) as u16).to_le_bytes()),
            "FP32" => floats(f32::to_le_bytes),
            "FP64" => floats(|it| f64::from(it).to_le_bytes()),
            "BYTES" => Contents::Text,
            other => {
                return Err(format!("the input {name} has the type {other}. Give {}", Flag::Body));
            }
        };
        Ok(Tensor { metadata, contents })
    }

    pub(super) fn uses_input_length(&self) -> bool {
        matches!(self.contents, Contents::Text) || self.metadata.shape.contains(&OPEN)
    }

    pub(super) fn describe(&self, draw: &Draw) -> TensorMetadata {
        let mut metadata = self.metadata.clone();
        let n_open = metadata.shape.iter().filter(|&&size| size == OPEN).count();
        let room = (MAX_ELEMENTS / elements(&metadata.shape).max(1)) as f64;
        let length = match self.contents {
            // The length is that of the text.
            Contents::Text => 1,
            _ => i64::from(draw.input_tokens).min(room.powf(1.0 / n_open as f64) as i64),
        };
        metadata.shape.iter_mut().filter(|size| **size == OPEN).for_each(|size| *size = length);
        metadata
    }

    pub(super) fn write_raw(&self, shape: &[i64], draw: &mut Draw, out: &mut Vec<u8>) {
        let count = elements(shape) as usize;
        let Contents::Numbers { pool, width, .. } = &self.contents else {
            for _ in 0..count {
                let start = out.len();
                out.extend([0; 4]);
                draw.write_text(out);
                let len = (out.len() - start - 4) as u32;
                out[start..start + 4].copy_from_slice(&len.to_le_bytes());
            }
            return;
        };
        let (mut from, mut left) = (draw.rng.random_range(0..POOL_ELEMENTS) * width, count * width);
        out.reserve(left);
        while left > 0 {
            let part = &pool[from..pool.len().min(from + left)];
            out.extend_from_slice(part);
            (from, left) = (0, left - part.len());
        }
    }

    pub(super) fn json(&self, shape: &[i64], draw: &mut Draw) -> Value {
        let element = |_| match self.contents {
            Contents::Numbers { is_float: true, .. } => {
                Value::from(f64::from(draw.rng.random_range(500..1000)) / 1000.0)
            }
            Contents::Numbers { .. } if self.metadata.datatype == "BOOL" => true.into(),
            Contents::Numbers { .. } => 1.into(),
            Contents::Text => {
                let mut text = Vec::new();
                draw.write_text(&mut text);
                String::from_utf8_lossy(&text).into()
            }
        };
        (0..elements(shape)).map(element).collect()
    }
}

/// From 0.5 to 1, where every width has normal numbers. Subnormal ones are slow on many processors.
fn floats<const WIDTH: usize>(encode: fn(f32) -> [u8; WIDTH]) -> Contents {
    let mut rng = SeededRng::seed_from_u64(0);
    let pool = (0..POOL_ELEMENTS).flat_map(|_| encode(rng.random_range(0.5..1.0))).collect();
    Contents::Numbers { pool, width: WIDTH, is_float: true }
}

/// An open dimension counts as one.
fn elements(shape: &[i64]) -> u64 {
    shape.iter().fold(1, |count: u64, size| count.saturating_mul(size.unsigned_abs()))
}
