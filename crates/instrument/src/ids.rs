//! Trace and span ids, and W3C's `traceparent` header.

use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ids {
    pub trace: u128,
    /// The caller's span.
    pub remote_parent: Option<u64>,
    seed: u64,
}

impl Ids {
    pub(crate) fn random() -> Ids {
        // Its keys come from the operating system, and differ for each instance.
        let keyed = RandomState::new();
        let [high, low] = [0u8, 1].map(|nth| keyed.hash_one(nth));
        let trace = (u128::from(high) << 64 | u128::from(low)).max(1);
        Ids { trace, remote_parent: None, seed: high ^ low }
    }

    /// Worked out on export, so that a stage pays nothing for its id.
    pub(crate) fn span(&self, index: usize) -> u64 {
        scramble(self.seed.wrapping_add(index as u64)).max(1)
    }

    /// Always flagged as sampled: whether the request is kept is not known until it ends.
    pub(crate) fn traceparent(&self, index: usize) -> String {
        format!("00-{:032x}-{:016x}-01", self.trace, self.span(index))
    }

    /// `None` if the header is malformed.
    pub(crate) fn under(self, traceparent: &str) -> Option<Ids> {
        let mut fields = traceparent.trim().split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits)?;
            let is_hex = field.bytes().all(|byte| byte.is_ascii_hexdigit());
            u128::from_str_radix(field, 16).ok().filter(|_| is_hex)
        };
        let (version, trace, parent, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // Later versions may add fields.
        let is_valid = version != 0xff && (version > 0 || fields.next().is_none());
        let ids = Ids { trace, remote_parent: Some(parent as u64), ..self };
        (is_valid && trace != 0 && parent != 0).then_some(ids)
    }
}

/// SplitMix64's last step: one to one, and neighbouring inputs give unrelated outputs.
pub(crate) fn scramble(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_followed() {
        let (trace, span) = ("0123456789abcdef0123456789abcdef", "00000000000000a1");
        let parent = |header: String| Ids::random().under(&header).map(|ids| ids.remote_parent);
        assert_eq!(parent(format!("00-{trace}-{span}-00")), Some(Some(0xa1)));
        assert_eq!(parent(format!(" 01-{trace}-{span}-01-more ")), Some(Some(0xa1)));
        for header in [
            String::new(),
            format!("00-{trace}-{span}"),
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{:032}-{span}-01", 0),
            format!("00-{trace}-{:016}-01", 0),
            format!("00-{trace}-+{}-01", &span[1..]),
            format!("00-{trace}-é{}-01", &span[2..]),
        ] {
            assert_eq!(parent(header.clone()), None, "{header}");
        }
    }
}
