//! What people type: the values of flags, and Triton's `config.pbtxt`.

use rand::SeedableRng;
use tailsight_analysis::Condition;
use tailsight_analysis::whatif::Change;
use tailsight_formats::{ModelConfig, Zone, parse_timestamp};
use tailsight_model::time::parse_duration;
use tailsight_sweep::Objective;

use crate::lengths::{Lengths, MAX_TOKENS};
use crate::mix::Dice;

pub(crate) fn read(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else { return false };
    parse_duration(text);
    parse_timestamp(text);
    ModelConfig::parse(text);
    let _ = text.parse::<Zone>();
    let _ = text.parse::<Objective>();
    if let Ok(condition) = text.parse::<Condition>() {
        assert!(
            condition.to_string().parse::<Condition>().is_ok(),
            "{condition} cannot be retyped"
        );
    }
    if let Ok(lengths) = text.parse::<Lengths>() {
        assert!((1..=MAX_TOKENS).contains(&lengths.draw(&mut Dice::seed_from_u64(1))));
    }
    if let Some((flag, value)) = text.split_once('=')
        && let Ok(change) = Change::parse(flag, value)
    {
        assert!(change.to_string().starts_with("--"));
    }
    true
}
