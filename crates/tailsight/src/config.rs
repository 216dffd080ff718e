//! The config file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use tailsight_analysis::{KindRules, closest};
use tailsight_model::StageKind;
use toml::Spanned;

const EXAMPLE: &str =
    "Under [stages], write one line for each span name, such as \"redis GET\" = \"feature_fetch\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    stages: BTreeMap<String, Spanned<String>>,
}

pub fn read(path: &Path) -> Result<KindRules> {
    let file = path.display();
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read the config file {file}"))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let line_of = |offset: usize| {
        text.as_bytes()[..offset.min(text.len())].split(|&byte| byte == b'\n').count()
    };
    let config: Config = toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| line_of(span.start));
        anyhow!(
            "{file}, line {line}: {}. {EXAMPLE}",
            error.message().trim_end().replace('\n', ", ")
        )
    })?;
    let mut rules = Vec::new();
    for (pattern, kind) in config.stages {
        let Some(known) = StageKind::from_name(kind.get_ref().trim()) else {
            let names = || StageKind::ALL.iter().map(|kind| kind.name());
            let remedy = match closest(kind.get_ref(), names()) {
                Some(name) => format!("Did you mean {name:?}?"),
                None => format!("The kinds are: {}", names().collect::<Vec<_>>().join(", ")),
            };
            bail!(
                "{file}, line {}: {:?} is not a stage kind. {remedy}",
                line_of(kind.span().start),
                kind.get_ref()
            );
        };
        rules.push((pattern, known));
    }
    Ok(KindRules(rules))
}
