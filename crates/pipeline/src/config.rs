//! The config file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use tailsight_analysis::{KindRules, closest};
use tailsight_formats::LogPattern;
use tailsight_model::StageKind;
use tailsight_remote::clickhouse::Columns;
use toml::Spanned;

const EXAMPLE: &str =
    "Under [stages], write one line for each span name, such as \"redis GET\" = \"feature_fetch\"";
const TABLE_EXAMPLE: &str = "Under [clickhouse.columns], name the columns trace_id, span_id, \
                             parent_id, name, start and duration, as in start = \"started_at\"";
const LOG_EXAMPLE: &str = "Under [log], name a group for each column, in single quotes, as in \
                           pattern = '(?<path>/\\S*) took (?<latency_ms>[\\d.]+)'";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    stages: BTreeMap<String, Spanned<String>>,
    #[serde(default)]
    clickhouse: ClickHouse,
    log: Option<Log>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Log {
    pattern: Spanned<String>,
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

pub fn log_pattern(path: &Path) -> Result<Option<LogPattern>> {
    let (config, text) = parse(path)?;
    let Some(Log { pattern }) = config.log else { return Ok(None) };
    LogPattern::new(pattern.get_ref()).map(Some).map_err(|fault| {
        let line = line_of(&text, pattern.span().start);
        anyhow!("{}, line {line}: {fault}. {LOG_EXAMPLE}", path.display())
    })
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
        let example = match section.unwrap_or_default().trim_start_matches('[') {
            section if section.starts_with("clickhouse") => TABLE_EXAMPLE,
            section if section.starts_with("log") => LOG_EXAMPLE,
            _ => EXAMPLE,
        };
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
