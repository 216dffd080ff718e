//! What people type: the values of flags, and Triton's `config.pbtxt`.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use tailsight_formats::{ModelConfig, Zone, parse_timestamp};
use tailsight_load::{Lengths, MAX_TOKENS};
use tailsight_model::time::parse_duration;
use tailsight_model::{Change, ChangeKind, Condition};
use tailsight_sweep::Objective;

pub(crate) fn read(bytes: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(bytes) else { return false };
    parse_duration(text);
    parse_timestamp(text);
    let _ = ModelConfig::parse(text);
    let _ = text.parse::<Zone>();
    let _ = text.parse::<Objective>();
    if let Ok(condition) = text.parse::<Condition>() {
        assert!(
            condition.to_string().parse::<Condition>().is_ok(),
            "{condition} cannot be retyped"
        );
    }
    if let Ok(lengths) = text.parse::<Lengths>() {
        assert!(
            (1..=MAX_TOKENS).contains(&lengths.draw(&mut Xoshiro256PlusPlus::seed_from_u64(1)))
        );
    }
    if let Some((name, value)) = text.split_once('=')
        && let Some(&kind) = ChangeKind::ALL.iter().find(|kind| kind.name() == name)
        && let Ok(change) = Change::parse(kind, value)
    {
        assert!(tailsight_report::change_flags(&[change]).starts_with("--"));
    }
    true
}
