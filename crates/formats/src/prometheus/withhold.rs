//! Applies the privacy rule to a scrape.

use foldhash::HashMap;
use tailsight_model::privacy::{KeyRule, kept_name};

use super::line;

/// The samples and their types, with what may be kept of each label. Help texts and exemplars,
/// which no reader takes, are left out, and a line that is no sample still reads as a fault.
pub fn withhold_labels(scrape: &[u8]) -> Vec<u8> {
    let (mut out, mut rules) = (Vec::with_capacity(scrape.len()), HashMap::default());
    for whole in scrape.split_inclusive(|&byte| byte == b'\n') {
        let line = whole.trim_ascii();
        if line.is_empty() || line.starts_with(b"#") {
            let is_needed = line.starts_with(b"# TYPE ") || line == b"# EOF";
            out.extend(if is_needed { whole } else { b"" });
            continue;
        }
        // A last line without its end may have lost a digit.
        let end = if whole.ends_with(b"\n") { "\n" } else { "" };
        let Ok(sample) = line::parse(line) else {
            out.extend(["(withheld)", end].concat().bytes());
            continue;
        };
        let name = String::from_utf8_lossy(&sample.name);
        let (mut labels, mut is_same) = (Vec::new(), !line.contains(&b'#'));
        for (key, value) in &sample.labels {
            let (text, value) = (String::from_utf8_lossy(key), String::from_utf8_lossy(value));
            let kept = rules.entry(key.clone()).or_insert_with(|| KeyRule::of(&text)).kept(&value);
            is_same &= kept == value;
            labels.push((text, kept.into_owned()));
        }
        if is_same {
            out.extend(whole);
            continue;
        }
        let labels = labels.iter().map(|(key, value)| format!("{}={}", bare(key), quoted(value)));
        let (labels, name) = (Vec::from_iter(labels).join(","), bare(&kept_name(&name)));
        let series = match name.starts_with('"') {
            true => format!("{{{name},{labels}}}"),
            false => format!("{name}{{{labels}}}"),
        };
        let time = sample.reading.timestamp.map(|it| format!(" {}", String::from_utf8_lossy(it)));
        out.extend(
            format!("{series} {}{}{end}", sample.reading.value, time.unwrap_or_default()).bytes(),
        );
    }
    out
}

fn bare(name: &str) -> String {
    let is_usual = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(&byte));
    if is_usual { name.to_owned() } else { quoted(name) }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_scrape_keeps_its_series_apart_without_their_secrets() {
        let scrape = "# HELP calls hush\n# TYPE calls counter\ncalls{le=\"+Inf\"} 1e3\n\
            calls{user=\"hush@a.io\"} 2 17 # {id=\"hush\"} 1\ncalls{user=\"hush@b.io\"} 3\n{\"hush\": 1}\n";
        let kept = String::from_utf8(super::withhold_labels(scrape.as_bytes())).unwrap();
        let lines = Vec::from_iter(kept.lines());
        assert_eq!(lines[..2], ["# TYPE calls counter", "calls{le=\"+Inf\"} 1e3"]);
        assert!(
            lines[2].ends_with(")\"} 2 17") && !lines[3].starts_with(&lines[2][..31]),
            "{kept}"
        );
        assert!(!kept.contains("hush"), "{kept}");
        assert_eq!(super::withhold_labels(kept.as_bytes()), kept.as_bytes());
    }
}
