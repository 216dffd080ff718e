//! Sampling weights in a W3C `tracestate`.

use tailsight_model::{Recording, Value, vocabulary};

/// Gives the next span the weight that its `tracestate` states, if it states one.
pub(crate) fn add_tracestate_weight(recording: &mut Recording, tracestate: &[u8]) {
    if let Some(weight) = str::from_utf8(tracestate).ok().and_then(weight) {
        recording.add_attribute(vocabulary::TRACESTATE_WEIGHT, Value::Float(weight));
    }
}

fn weight(tracestate: &str) -> Option<f64> {
    const SCALE: u64 = 1 << 56;
    let entry = tracestate.split(',').find_map(|entry| entry.trim().strip_prefix("ot="))?;
    let field = |key| entry.split(';').find_map(|field| field.strip_prefix(key));
    if let Some(digits) = field("th:").filter(|digits| (1..=14).contains(&digits.len())) {
        let threshold = u64::from_str_radix(digits, 16).ok()? << (4 * (14 - digits.len()));
        return Some(SCALE as f64 / (SCALE - threshold) as f64);
    }
    // The older draft: one in 2^p, where 63 stands for "counts for nothing".
    field("p:")?.parse().ok().filter(|power| (0..63).contains(power)).map(|power| 2f64.powi(power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_are_padded_on_the_right() {
        assert_eq!(weight("ot=th:0"), Some(1.0));
        assert_eq!(weight("vendor=x, ot=rv:abcdef01234567;th:c"), Some(4.0));
        assert_eq!(weight("ot=th:08"), Some(32.0 / 31.0));
        assert_eq!(weight("ot=p:3;r:5"), Some(8.0));
        assert_eq!(weight("ot=rv:abcdef01234567"), None);
        assert_eq!(weight("ot=th:xyz"), None);
    }
}
