//! The rules of docs/architecture.md that the compiler does not hold us to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// These speak to users, or are libraries with words of their own.
const MAY_SPELL_FLAGS: [&str; 5] = ["report", "tailsight", "server", "instrument", "batching"];

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The lines of code at or under `path`, less comments and tests.
fn code(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return entries(path).iter().flat_map(|it| code(it)).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let is_code = path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs");
    let lines = text.lines().take_while(|line| is_code && !line.starts_with("mod tests {"));
    lines.filter(|line| !line.trim_start().starts_with("//")).map(str::to_owned).collect()
}

#[test]
fn no_crate_below_report_spells_a_flag_or_a_command() {
    let starts_word = |rest: &str| rest.starts_with(|c: char| c.is_ascii_lowercase());
    for folder in entries(&crates()) {
        if MAY_SPELL_FLAGS.iter().any(|name| folder.ends_with(name)) {
            continue;
        }
        // A format is named after the tool that writes it.
        for line in code(&folder.join("src")).iter().filter(|it| !it.contains("name: \"")) {
            let is_spelled =
                ["--", "\"tailsight "].iter().any(|it| line.split(it).skip(1).any(starts_word));
            assert!(!is_spelled, "{}: {line}", folder.display());
        }
    }
}

#[test]
fn the_modules_of_analysis_use_each_other_one_way() {
    let source = crates().join("analysis/src");
    let name = |path: &Path| path.file_stem().unwrap().to_string_lossy().into_owned();
    let mut home = BTreeMap::from_iter(entries(&source).iter().map(|it| (name(it), name(it))));
    let words = |text: &str| {
        Vec::from_iter(
            text.split(|c: char| !c.is_alphanumeric() && c != '_')
                .filter(|it| !it.is_empty())
                .map(str::to_owned),
        )
    };
    for line in code(&source.join("lib.rs")).iter().filter_map(|it| it.strip_prefix("pub use ")) {
        home.extend(words(line).into_iter().skip(1).map(|item| (item, words(line)[0].clone())));
    }
    let mut uses = BTreeMap::<String, BTreeSet<String>>::new();
    for path in entries(&source).iter().filter(|it| name(it) != "lib") {
        let text = code(path).join(" ");
        let named = text.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => words(list.split('}').next().unwrap()),
            None => words(rest.split([':', ';', '(']).next().unwrap()),
        });
        let used = named.filter_map(|word| home.get(&word).cloned()).filter(|it| *it != name(path));
        uses.insert(name(path), used.collect());
    }
    assert!(uses["study"].contains("groups"), "{uses:?}");
    while let Some(leaf) =
        uses.keys().find(|it| uses[*it].iter().all(|used| !uses.contains_key(used))).cloned()
    {
        uses.remove(&leaf);
    }
    assert!(uses.is_empty(), "these are in or above a cycle: {uses:?}");
}
