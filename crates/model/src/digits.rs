//! Whole numbers from ASCII. Timestamps are most of a trace file, hence eight digits a step.

const MAX_DIGITS: usize = 19;
const POWERS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// One to nineteen digits, and nothing else.
#[inline]
pub fn digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > MAX_DIGITS {
        return None;
    }
    let (words, rest) = text.as_chunks::<8>();
    let mut number = 0;
    for word in words {
        let (8, part) = leading_in_word(word) else { return None };
        number = number * POWERS[8] + part;
    }
    rest.iter().try_fold(number, |number, byte| {
        byte.is_ascii_digit().then(|| number * 10 + u64::from(byte - b'0'))
    })
}

/// The one to nineteen digits that `text` starts with, and what follows them. May also be `None` if
/// fewer than eight bytes follow.
#[inline(always)]
pub fn leading_digits(text: &[u8]) -> Option<(u64, &[u8])> {
    let (mut number, mut len) = (0u64, 0);
    for word in text.as_chunks().0.iter().take(MAX_DIGITS.div_ceil(8)) {
        let (count, part) = leading_in_word(word);
        number = number.wrapping_mul(POWERS[count]).wrapping_add(part);
        len += count;
        if count < 8 {
            return (1..=MAX_DIGITS).contains(&len).then(|| (number, &text[len..]));
        }
    }
    None
}

/// How many digits it starts with, and their value.
#[inline(always)]
fn leading_in_word(word: &[u8; 8]) -> (usize, u64) {
    let ones = u64::from_le_bytes(*word) ^ u64::from_le_bytes([b'0'; 8]);
    let others = (ones | ones.wrapping_add(0x7676_7676_7676_7676)) & 0x8080_8080_8080_8080;
    let count = others.trailing_zeros() / 8;
    let ones = ones.unbounded_shl(64 - 8 * count);
    let pairs = (ones * 10 + (ones >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (count as usize, (fours & 0xffff) * 10_000 + (fours >> 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_agree_with_the_standard_library_and_refuse_every_other_byte() {
        let text = b"9876543210123456789";
        for len in 1..=text.len() {
            assert_eq!(digits(&text[..len]), str::from_utf8(&text[..len]).unwrap().parse().ok());
        }
        for byte in (0..=255u8).filter(|byte| !byte.is_ascii_digit()) {
            for at in 0..text.len() {
                let mut spoiled = *text;
                spoiled[at] = byte;
                assert_eq!(digits(&spoiled), None);
            }
        }
    }

    #[test]
    fn leading_digits_stop_at_every_other_byte() {
        for byte in (0..=255u8).filter(|byte| !byte.is_ascii_digit()) {
            for at in 0..32 {
                let mut text = *b"98765432101234567890123456789012";
                text[at] = byte;
                let (before, rest) = text.split_at(at);
                assert_eq!(leading_digits(&text), digits(before).map(|number| (number, rest)));
            }
        }
    }
}
