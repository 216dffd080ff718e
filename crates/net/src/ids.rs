//! The ids that requests are sent with.

/// A request's id, which can also be its trace's. The second half is then the id of the caller's
/// span. Samplers read the low bits of a trace id, and people the first digits: both must vary.
pub fn request_id(run: u64, serial: u64) -> [u8; 32] {
    let number =
        u128::from(splitmix(!run, serial)) << 64 | u128::from(splitmix(run, serial).max(1));
    std::array::from_fn(|nth| b"0123456789abcdef"[(number >> (124 - 4 * nth)) as usize & 15])
}

pub fn traceparent(id: &[u8; 32]) -> [u8; 55] {
    let mut header = *b"00-................................-................-01";
    header[3..35].copy_from_slice(id);
    header[36..52].copy_from_slice(&id[16..]);
    header
}

/// SplitMix64's finaliser. For one `key`, no two values of `nth` give the same result.
pub fn splitmix(key: u64, nth: u64) -> u64 {
    let mix = |mut bits: u64| {
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    };
    mix(mix(key).wrapping_add(nth.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}
