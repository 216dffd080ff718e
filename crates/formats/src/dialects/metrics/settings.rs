//! The settings that servers publish among their metrics.

use tailsight_model::{Change, Recording, Series, What};

/// The end of a metric's name, and the label that has the KV cache's tokens, or else its value does.
const KV_TOKENS: [(&str, Option<&str>); 2] =
    [("cache_config_info", Some("kv_cache_size_tokens")), ("max_total_num_tokens", None)];

/// With those that a client was told. A setting on which two servers or runs differ is left out.
pub fn stated_settings(recording: &Recording) -> Vec<Change> {
    let strings = &recording.strings;
    let kv_tokens = |series: &Series| {
        let name = strings.get(series.key.name);
        let tokens = match KV_TOKENS.iter().find(|it| name.ends_with(it.0))?.1 {
            Some(label) => strings.get(series.key.label(strings.find(label)?)?).parse().ok()?,
            None => series.points.last()?.value as u64,
        };
        (tokens > 0).then(|| Change::new(What::KvTokens(tokens)))
    };
    let published = recording.series.all().iter().filter_map(kv_tokens);
    let all = Vec::from_iter(published.chain(recording.log.settings.iter().cloned()));
    let is_agreed = |own: &Change| all.iter().all(|it| !it.is_same_setting(own) || it == own);
    Change::latest(all.clone()).into_iter().filter(is_agreed).collect()
}
