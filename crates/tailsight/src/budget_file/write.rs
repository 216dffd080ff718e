//! A proposed budget as a file for people to edit.

use tailsight_compare::{GroupRules, Limit};
use tailsight_model::time::to_ms;

use super::VERSION;

const HEADING: &str = "\
# Proposed by tailsight check --init: one run's figures, with room for a rerun.
# Tighten them to what you promise.
";
const UNKNOWABLE: &str = "\
# No recording shows these two. Fill them in:
# timeout = \"500ms\"   # when the caller gives up
# network = \"5ms\"     # added to the server's times
";

/// Writes what a proposal holds: times, rates, and the limits of stages.
pub fn to_toml(proposal: &[GroupRules]) -> String {
    let mut text = format!("{HEADING}version = {VERSION}\n\n{UNKNOWABLE}");
    for GroupRules { name, rules } in proposal {
        text += &format!("\n[[group]]\nname = {}\n", quoted(&name.value));
        for (timed, limits) in &rules.times {
            text += &format!("{} = {}\n", timed.key(), inline_table(limits, false));
        }
        for (rate, most) in &rules.rates {
            text += &format!("{} = \"{:.0}%\"\n", rate.key(), most.value * 100.0);
        }
        if !rules.stages.is_empty() {
            text += "\n[group.stages]\n";
        }
        for stage in &rules.stages {
            let table = inline_table(&stage.limits, stage.is_optional);
            text += &format!("{} = {table}\n", key(&stage.selector));
        }
    }
    text
}

fn inline_table(limits: &[Limit], is_optional: bool) -> String {
    let pair = |limit: &Limit| {
        format!("{} = \"{}ms\"", key(&limit.statistic.to_string()), to_ms(limit.most.value))
    };
    let optional = is_optional.then(|| "optional = true".to_owned());
    let pairs: Vec<String> = limits.iter().map(pair).chain(optional).collect();
    if pairs.is_empty() { "{}".to_owned() } else { format!("{{ {} }}", pairs.join(", ")) }
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_bare { name.to_owned() } else { quoted(name) }
}

/// Always on one line, as a key must be, which the `toml` crate does not promise for a value.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", c as u32),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
