//! Runs the binary, and reads its reports.

#[cfg(unix)]
pub mod browser;
pub mod kineto;
pub mod llm;
pub mod scrapes;
pub mod spans;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// The message of a run that must have been refused.
    #[track_caller]
    pub fn error(self) -> String {
        assert_eq!((self.code, self.stdout.as_str()), (Some(2), ""), "{}", self.stderr);
        self.stderr
    }
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

#[track_caller]
pub fn shared(path: &str) -> String {
    let path = repository().join("../shared").join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path.to_str().unwrap().to_owned()
}

/// The paths in a folder, in order.
pub fn entries(folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let mut paths: Vec<_> =
        entries.map(|entry| entry.unwrap().path().to_str().unwrap().to_owned()).collect();
    paths.sort();
    paths
}

pub fn read_json(path: &str) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Runs in the repository's root.
pub fn tailsight(args: &[&str]) -> Run {
    piped(args, b"")
}

pub fn piped(args: &[&str], stdin: &[u8]) -> Run {
    let mut child = Command::new(env!("CARGO_BIN_EXE_tailsight"))
        .args(args)
        .current_dir(repository())
        .env_remove("CLICOLOR_FORCE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A run that is refused may end before it has read its input.
    let _ = child.stdin.take().unwrap().write_all(stdin);
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// `analyze --json` on these arguments.
#[track_caller]
pub fn analyze(args: &[impl AsRef<str>]) -> Value {
    let args: Vec<&str> = args.iter().map(AsRef::as_ref).collect();
    tailsight(&[&["analyze", "--json"], &args[..]].concat()).json()
}

/// `analyze --json` on standard input.
#[track_caller]
pub fn analyze_text(input: &str, flags: &[&str]) -> Value {
    piped(&[&["analyze", "-", "--json"], flags].concat(), input.as_bytes()).json()
}

/// A folder that lasts as long as the value.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with(files: &[(&str, &[u8])]) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        for (name, content) in files {
            let path = folder.0.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }
}

#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(|item| item["name"].as_str().unwrap()).collect()
}

/// The group, stage or row with this name.
#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("no {name:?} among {:?}", names(list)))
}

/// Every repair of a report, as `kind=count`.
pub fn repairs(report: &Value) -> Vec<String> {
    let repairs = items(&report["input"]["repairs"]).iter();
    repairs
        .map(|repair| format!("{}={}", repair["kind"].as_str().unwrap(), repair["count"]))
        .collect()
}

#[track_caller]
pub fn assert_close(actual: &Value, expected: f64, tolerance: f64) {
    assert!(
        (number(actual) - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    let unwrapped = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(unwrapped.contains(wanted), "{wanted:?} is not in:\n{text}");
}

/// As `cause in stage`.
pub fn findings(group: &Value) -> Vec<String> {
    let text = |finding: &Value| {
        format!("{} in {}", finding["cause"].as_str().unwrap(), finding["stage"].as_str().unwrap())
    };
    items(&group["findings"]).iter().map(text).collect()
}

pub fn causes(list: &Value) -> Vec<&str> {
    items(list).iter().map(|entry| entry["cause"].as_str().unwrap()).collect()
}

/// `UPDATE_SCHEMAS=1` rewrites the file. Keys may be added, never renamed or removed.
pub fn check_schema<Report: schemars::JsonSchema>(name: &str, example: &serde_json::Value) {
    let generator =
        schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    let schema = generator.into_root_schema_for::<Report>().to_value();
    let path = repository().join(format!("docs/schemas/{name}.schema.json"));
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, format!("{schema:#}\n")).unwrap();
    }
    assert!(
        read_json(path.to_str().unwrap()) == schema,
        "{name}: run the tests with UPDATE_SCHEMAS=1"
    );
    let keys = |object: &serde_json::Value| {
        object.as_object().unwrap().keys().cloned().collect::<Vec<_>>()
    };
    let described = schema.get("properties").or(schema.pointer("/$defs/Analysis/properties"));
    assert_eq!(keys(example), keys(described.unwrap()));
}

pub const EMBEDDING: &str = "examples/embedding-service.otlp.jsonl.gz";
pub const SCRIPT: &str = r#""'></title></svg><script>document.title='ran'</script><img src=x>"#;
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
