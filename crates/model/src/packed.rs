//! A short run of numbers, in as few bytes as keep every one exact.
//!
//! Most values of a metric are counts that lie close together, and many never change.

#[derive(Clone, Debug)]
pub enum Packed {
    Same(f64),
    /// The least of them, and how far each lies above it.
    Bytes(f64, Box<[u8]>),
    Halves(f64, Box<[u16]>),
    Words(f64, Box<[u32]>),
    Plain(Box<[f64]>),
}

impl Default for Packed {
    fn default() -> Packed {
        Packed::Same(0.0)
    }
}

impl Packed {
    pub fn new(values: &[f64]) -> Packed {
        let Some(&first) = values.first() else { return Packed::default() };
        if values.iter().all(|value| value.to_bits() == first.to_bits()) {
            return Packed::Same(first);
        }
        let least = values.iter().copied().fold(first, f64::min);
        let offsets = || values.iter().map(|value| (value - least) as u32);
        let restores =
            |(offset, value): (u32, &f64)| (least + f64::from(offset)).to_bits() == value.to_bits();
        match offsets().zip(values).all(restores).then(|| offsets().max()).flatten() {
            Some(..=0xff) => Packed::Bytes(least, offsets().map(|it| it as u8).collect()),
            Some(..=0xffff) => Packed::Halves(least, offsets().map(|it| it as u16).collect()),
            Some(_) => Packed::Words(least, offsets().collect()),
            None => Packed::Plain(values.into()),
        }
    }

    /// The caller knows how many there are.
    #[inline]
    pub fn get(&self, nth: usize) -> f64 {
        match self {
            Packed::Same(value) => *value,
            Packed::Bytes(least, offsets) => least + f64::from(offsets[nth]),
            Packed::Halves(least, offsets) => least + f64::from(offsets[nth]),
            Packed::Words(least, offsets) => least + f64::from(offsets[nth]),
            Packed::Plain(values) => values[nth],
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Packed::Same(_) => 0,
            Packed::Bytes(_, offsets) => size_of_val(&**offsets),
            Packed::Halves(_, offsets) => size_of_val(&**offsets),
            Packed::Words(_, offsets) => size_of_val(&**offsets),
            Packed::Plain(values) => size_of_val(&**values),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_two_values_come_back_bit_for_bit() {
        let counts = [0.0, -0.0, -3.0, 255.0, 256.0, 65_535.0, 65_536.0, 4_294_967_296.0];
        let others = [0.1, 1.1, 1e300, 9_007_199_254_740_994.0, f64::INFINITY, f64::NAN];
        let all = [&counts[..], &others].concat();
        for values in all.iter().flat_map(|&a| all.iter().map(move |&b| [a, b])) {
            let packed = Packed::new(&values);
            assert_eq!([0, 1].map(|nth| packed.get(nth).to_bits()), values.map(f64::to_bits));
        }
    }

    #[test]
    fn counts_take_as_many_bytes_as_their_spread_needs() {
        let bytes = |spread: f64| Packed::new(&[1e12 + spread, 1e12]).heap_bytes() / 2;
        assert_eq!([0.0, 255.0, 256.0, 65_536.0, 0.5].map(bytes), [0, 1, 2, 4, 8]);
    }
}
