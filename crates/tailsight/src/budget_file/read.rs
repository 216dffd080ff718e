//! From the file to a budget, or to its first mistake.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tailsight_analysis::closest;
use tailsight_compare::{Budget, GroupRules, Limit, Rate, Rules, StageRule, Timed};
use tailsight_model::{StageKind, StageSelector};
use toml::de::DeTable;

use super::VERSION;
use super::values::{Entry, Mistake, entries, line_of};

const LIMITS_EXAMPLE: &str = "{ p99 = \"200ms\" }";
const GROUP_EXAMPLE: &str =
    "Start each group with [[group]] and a line such as name = \"POST /embed\"";

pub fn read(path: &Path) -> Result<Budget> {
    let file = path.display();
    let bytes = std::fs::read(path).with_context(|| {
        format!("cannot read the budget {file} (tailsight check --init proposes one)")
    })?;
    let text = tailsight_formats::decode_text(&bytes);
    parse(&text).map_err(|Mistake { line, message }| anyhow!("{file}, line {line}: {message}"))
}

fn parse(text: &str) -> Result<Budget, Mistake> {
    let document = DeTable::parse(text).map_err(|error| Mistake {
        line: line_of(text, error.span().map_or(0, |span| span.start)),
        message: format!(
            "{}. Put quotes around durations, percentages, and keys with a dot or a space, and give each key once: latency = {{ p99 = \"200ms\", \"p99.9\" = \"1s\" }}",
            error.message().trim_end().replace('\n', ", ")
        ),
    })?;
    let top = entries(text, document.get_ref());
    // First, since a later version may have keys that this one does not know.
    let version = top.iter().find(|entry| entry.key == "version");
    if let Some(entry) = version
        && entry.value.as_integer().map(|it| it.as_str()).or(entry.value.as_str()) != Some(VERSION)
    {
        let message = format!("this Tailsight reads only budgets with version = {VERSION}");
        return Err(entry.mistake(message));
    }
    let mut budget = Budget { for_all: rules(&top, &["version", "group"])?, groups: Vec::new() };
    if let Some(entry) = top.iter().find(|entry| entry.key == "group") {
        for item in entry.items().ok_or_else(|| entry.mistake(GROUP_EXAMPLE.to_owned()))? {
            let group = group(item)?;
            if let Some(first) = budget.groups.iter().find(|own| own.name.value == group.name.value)
            {
                let message = format!("line {} names this group too. Join them", first.name.line);
                return Err(Mistake { line: group.name.line, message });
            }
            budget.groups.push(group);
        }
    }
    let lacks = |message: String| Err(Mistake { line: 1, message });
    if version.is_none() {
        return lacks(format!("the budget has no version. Start it with version = {VERSION}"));
    }
    if budget.for_all.is_empty() && budget.groups.iter().all(|group| group.rules.is_empty()) {
        return lacks(format!("the budget sets no limit. Add one: latency = {LIMITS_EXAMPLE}"));
    }
    Ok(budget)
}

fn group(item: Entry) -> Result<GroupRules, Mistake> {
    let own = item.table("[[group]]")?;
    let rules = rules(&own, &["name"])?;
    let name = (own.iter().find(|entry| entry.key == "name"))
        .ok_or_else(|| item.mistake(format!("this group has no name. {GROUP_EXAMPLE}")))?;
    Ok(GroupRules { name: name.name()?, rules })
}

/// `others` are the keys that the caller reads.
fn rules(entries: &[Entry], others: &[&str]) -> Result<Rules, Mistake> {
    let mut rules = Rules::default();
    for entry in entries.iter().filter(|entry| !others.contains(&entry.key)) {
        let timed = Timed::ALL.into_iter().find(|timed| timed.key() == entry.key);
        let rate = Rate::ALL.into_iter().find(|rate| rate.key() == entry.key);
        match (entry.key, timed, rate) {
            ("timeout", ..) => rules.timeout = Some(entry.duration()?),
            ("network", ..) => rules.network = Some(entry.duration()?.value),
            ("stages", ..) => {
                let stages = entry.table("[stages], with a line for each stage below it")?;
                rules.stages = stages.iter().map(stage).collect::<Result<_, _>>()?;
            }
            (_, Some(timed), _) => {
                let limits = entry.table(LIMITS_EXAMPLE)?.into_iter().map(|own| limit(&own, &[]));
                rules.times.insert(timed, limits.collect::<Result<_, _>>()?);
            }
            (.., Some(rate)) => {
                rules.rates.insert(rate, entry.share()?);
            }
            _ => return Err(entry.unknown_key(&[&rule_keys(), others].concat())),
        }
    }
    Ok(rules)
}

fn rule_keys() -> Vec<&'static str> {
    [["timeout", "network", "stages"], Timed::ALL.map(Timed::key), Rate::ALL.map(Rate::key)]
        .concat()
}

fn stage(entry: &Entry) -> Result<StageRule, Mistake> {
    if let Some(kind) = entry.key.strip_prefix(StageSelector::KIND_PREFIX).map(str::trim)
        && StageKind::from_name(kind).is_none()
    {
        let kinds: Vec<_> = StageKind::ALL.iter().map(|kind| kind.name()).collect();
        let remedy = closest(kind, kinds.iter().copied()).map_or_else(
            || format!("The kinds are: {}", kinds.join(", ")),
            |kind| format!("Did you mean \"{}{kind}\"?", StageSelector::KIND_PREFIX),
        );
        return Err(entry.mistake(format!("{kind:?} is not a stage kind. {remedy}")));
    }
    if rule_keys().contains(&entry.key) && !entry.value.is_table() {
        let message = format!("{} is read as a stage here. Move it above the stages", entry.key);
        return Err(entry.mistake(message));
    }
    let mut rule = StageRule { selector: entry.key.trim().to_owned(), ..StageRule::default() };
    for own in entry.table(LIMITS_EXAMPLE)? {
        match own.key {
            "max_share" => rule.max_share = Some(own.share()?),
            "optional" => rule.is_optional = own.flag()?,
            _ => rule.limits.push(limit(&own, &["max_share", "optional"])?),
        }
    }
    Ok(rule)
}

fn limit(entry: &Entry, others: &[&str]) -> Result<Limit, Mistake> {
    Ok(Limit { statistic: entry.statistic(others)?, most: entry.duration()? })
}
