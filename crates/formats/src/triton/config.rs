//! A model's `config.pbtxt`: the few fields that say how its requests are batched.

use tailsight_model::ChangeKind::{self, Admit, Instances, MaxBatch, Window};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ModelConfig {
    /// Triton takes the folder's name where the file gives none.
    pub name: Option<String>,
    pub settings: Vec<(ChangeKind, String)>,
}

impl ModelConfig {
    /// Passes over whatever it does not know. Groups of instances on several GPUs count once.
    pub fn parse(text: &str) -> Result<ModelConfig, String> {
        // A stray word would be taken for a key, and shift every key and value after it.
        let is_stray = |token: &&str| {
            !token.starts_with(|c: char| c.is_ascii_alphanumeric() || "_-+.\"'{}[]<>".contains(c))
        };
        if let Some(stray) = tokens(text).find(is_stray) {
            let before = &text[..stray.as_ptr().addr() - text.as_ptr().addr()];
            let line = before.split('\n').count();
            return Err(format!("line {line}: this is not part of a Triton config. Remove it"));
        }
        let fields = fields(text);
        let values =
            |path: &'static str| fields.iter().filter(move |it| it.0 == path).map(|it| it.1);
        let numbers = |path| values(path).filter_map(|value| value.parse::<u64>().ok());
        let has = |block| values(block).next().is_some();
        let is_dynamic = has("dynamic_batching");
        let rows = numbers("max_batch_size").next().filter(|_| is_dynamic).unwrap_or(1).max(1);
        let delay = numbers("dynamic_batching.max_queue_delay_microseconds").next().unwrap_or(0);
        let instances = numbers("instance_group.count").fold(0, u64::saturating_add);
        let waiting = numbers("dynamic_batching.default_queue_policy.max_queue_size").next();
        let is_scheduled = !has("ensemble_scheduling") && !has("sequence_batching");
        let settings = [
            (instances > 0).then(|| (Instances, instances.to_string())),
            Some((MaxBatch, rows.to_string())),
            (rows > 1).then(|| (Window, format!("{delay}us"))),
            waiting.filter(|&waiting| waiting > 0).map(|waiting| (Admit, waiting.to_string())),
        ];
        Ok(ModelConfig {
            name: values("name").next().map(str::to_owned),
            settings: settings
                .into_iter()
                .flatten()
                .filter(|_| is_scheduled && !fields.is_empty())
                .collect(),
        })
    }
}

/// Each value with the dotted path to it. A block counts as an empty value.
fn fields(text: &str) -> Vec<(String, &str)> {
    const MAX_DEPTH: usize = 32;
    let (mut fields, mut blocks, mut lists) = (Vec::new(), Vec::<&str>::new(), Vec::new());
    let mut key = None;
    let path = |blocks: &[&str], key: &str| [blocks, &[key]].concat().join(".");
    for token in tokens(text) {
        match token {
            _ if blocks.len() > MAX_DEPTH => break,
            "[" => lists.push((blocks.len(), key.take())),
            "]" => drop(lists.pop()),
            "{" | "<" => {
                let of_list =
                    lists.last().filter(|list| list.0 == blocks.len()).and_then(|list| list.1);
                let name = key.take().or(of_list).unwrap_or_default();
                fields.push((path(&blocks, name), ""));
                blocks.push(name);
            }
            "}" | ">" => (_, key) = (blocks.pop(), None),
            _ if lists.last().is_some_and(|list| list.0 == blocks.len()) => {}
            _ => match key.take() {
                Some(key) => fields.push((path(&blocks, key), token.trim_matches(['"', '\'']))),
                None => key = Some(token),
            },
        }
    }
    fields
}

/// Words, quoted text and brackets, without comments and separators.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || ":,;".contains(c);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(is_separator);
        while rest.starts_with('#') {
            rest = rest
                .trim_start_matches(|c| c != '\n' && c != '\r')
                .trim_start_matches(is_separator);
        }
        let length = match rest.chars().next()? {
            quote @ ('"' | '\'') => {
                let mut is_escaped = false;
                let closes = |c| {
                    let is_end = c == quote && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    is_end
                };
                rest[1..].find(closes).map_or(rest.len(), |at| at + 2)
            }
            '{' | '}' | '[' | ']' | '<' | '>' => 1,
            _ => rest.find(|c| is_separator(c) || "{}[]<>#\"'".contains(c)).unwrap_or(rest.len()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> String {
        let settings = ModelConfig::parse(text).unwrap().settings;
        Vec::from_iter(settings.iter().map(|(kind, it)| format!("{}={it}", kind.name()))).join(" ")
    }

    #[test]
    fn nested_fields_and_comments_do_not_confuse_it() {
        let text = r#"
            # max_batch_size: 64
            input [ { name: "IN { \" " dims: [ -1, 8 ] }, { name: "MASK" } ]
            name: "ranker"  max_batch_size: 8
            instance_group [ { count: 2 kind: KIND_GPU gpus: [ 0 ] }, { count: 1 } ]
            dynamic_batching: { preferred_batch_size: [ 4, 8 ], max_queue_delay_microseconds: 500
                                default_queue_policy < max_queue_size: 30 > }"#;
        assert_eq!(ModelConfig::parse(text).unwrap().name.as_deref(), Some("ranker"));
        assert_eq!(settings(text), "instances=3 max-batch=8 window=500us admit=30");
    }

    #[test]
    fn what_is_no_part_of_a_config_is_refused_with_its_line() {
        let error = ModelConfig::parse("# `a`\n```\nmax_batch_size: 8\n```\n").unwrap_err();
        assert!(error.starts_with("line 2:"), "{error}");
    }

    #[test]
    fn without_the_dynamic_batcher_requests_run_alone() {
        assert_eq!(settings("max_batch_size: 8"), "max-batch=1");
        assert_eq!(settings("max_batch_size: 8 ensemble_scheduling { step [] }"), "");
    }
}
