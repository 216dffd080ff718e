//! The config file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use tailsight_analysis::{KindRules, closest};
use tailsight_model::StageKind;
use tailsight_remote::clickhouse::Columns;
use toml::Spanned;

const EXAMPLE: &str =
    "Under [stages], write one line for each span name, such as \"redis GET\" = \"feature_fetch\"";
const TABLE_EXAMPLE: &str = "Under [clickhouse.columns], name the columns trace_id, span_id, \
                             parent_id, name, start and duration, as in start = \"started_at\"";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    stages: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    clickhouse: ClickHouse,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClickHouse {
    pub table: Option<String>,
    pub columns: Option<Columns>,
}

pub fn clickhouse(path: &Path) -> Result<ClickHouse> {
    Ok(parse(path)?.0.clickhouse)
}

/// With the file's text.
fn parse(path: &Path) -> Result<(Config, String)> {
    let file = path.display();
    let bytes =
        std::fs::read(path).with_context(|| format!("cannot read the config file {file}"))?;
    let text = tailsight_formats::decode_text(&bytes);
    let config: Config = toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| line_of(&text, span.start));
        let section = text.lines().take(line).filter(|line| line.starts_with('[')).last();
        let is_of_table = section.is_some_and(|section| section.starts_with("[clickhouse"));
        let example = if is_of_table { TABLE_EXAMPLE } else { EXAMPLE };
        anyhow!(
            "{file}, line {line}: {}. {example}",
            error.message().trim_end().replace('\n', ", ")
        )
    })?;
    Ok((config, text))
}

fn line_of(text: &str, offset: usize) -> usize {
    text.as_bytes()[..offset.min(text.len())].split(|&byte| byte == b'\n').count()
}

pub fn read(path: &Path) -> Result<KindRules> {
    let (file, (config, text)) = (path.display(), parse(path)?);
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
                line_of(&text, kind.span().start),
                kind.get_ref()
            );
        };
        rules.push((pattern, known));
    }
    Ok(KindRules(rules))
}
