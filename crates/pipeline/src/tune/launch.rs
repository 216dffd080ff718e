//! How a server is started: a command and a template, with placeholders.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tailsight_report::{Flag, shell_word};
use tailsight_tune::{Setting, Space, placeholders};

const TEMPLATE: &str = "template";
/// A larger file of a template is a model's weights, and holds no placeholder.
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 10_000;
const SHELL_OPERATORS: [&str; 8] = ["|", "||", "&", "&&", ";", ">", ">>", "2>&1"];

pub(super) type Values = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Launch {
    words: Vec<String>,
    template: Option<Template>,
    ports: Vec<String>,
    pub space: Space,
}

#[derive(Debug)]
struct Template {
    root: PathBuf,
    /// From the root's parent, each with its text if that has a placeholder.
    files: Vec<(PathBuf, Option<String>)>,
}

impl Launch {
    /// The command is split before any value is in it, so a value stays one argument.
    pub fn new(start: &str, template: Option<&Path>, settings: Vec<Setting>) -> Result<Launch> {
        let [flag, try_flag] = [Flag::Start, Flag::Try];
        let words = shlex::split(start).filter(|words| !words.is_empty());
        let words =
            words.with_context(|| format!("{flag} is empty, or has a quote that is not closed"))?;
        if let Some(operator) = words.iter().find(|it| SHELL_OPERATORS.contains(&it.as_str())) {
            bail!(
                "{flag} runs no shell, so {operator} has no meaning. Put the command in a script"
            );
        }
        let is_setting = |name: &str| settings.iter().any(|it| it.name == name);
        for (nth, Setting { name, .. }) in settings.iter().enumerate() {
            let is_free = !is_port(name)
                && name != TEMPLATE
                && settings[..nth].iter().all(|it| it.name != *name);
            ensure!(is_free, "the name {name} is taken. Give that {try_flag} another");
        }
        let template = template
            .map(|root| Template::read(root, |it| is_setting(it) || is_port(it)))
            .transpose()?;
        let is_known = |name: &str| {
            is_setting(name) || is_port(name) || name == TEMPLATE && template.is_some()
        };
        if let Some((_, name)) = placeholders::find(start).find(|it| !is_known(it.1)) {
            bail!("nothing fills {{{name}}} in {flag}. Give {try_flag} {name}=VALUES");
        }
        let mut texts = vec![start];
        texts.extend(template.iter().flat_map(|it| &it.files).filter_map(|it| it.1.as_deref()));
        let names = || texts.iter().flat_map(|text| placeholders::find(text)).map(|it| it.1);
        ensure!(
            template.is_none() || names().any(|it| it == TEMPLATE),
            "the server would not read the filled template. Put {{{TEMPLATE}}} in {flag}, in place of its path"
        );
        let ports = names().filter(|it| is_port(it)).map(str::to_owned).collect();
        let space = Space::new(settings, &texts).map_err(|name| {
            anyhow!(
                "{{{name}}} is neither in {flag} nor in {}. Put it where its value goes",
                Flag::Template
            )
        })?;
        Ok(Launch { words, template, ports, space })
    }

    pub(super) fn has_port(&self, name: &str) -> bool {
        self.ports.iter().any(|it| it == name)
    }

    /// Adds free ports to `values`, and the template's copy, which is made in `folder`.
    pub(super) fn prepare(&self, values: &mut Values, folder: &Path) -> Result<()> {
        let mut held = Vec::new();
        for name in &self.ports {
            let port = TcpListener::bind("127.0.0.1:0").context("cannot find a free port")?;
            values.insert(name.clone(), port.local_addr()?.port().to_string());
            held.push(port);
        }
        self.copy_template(values, folder)
    }

    pub(super) fn copy_template(&self, values: &mut Values, folder: &Path) -> Result<()> {
        let Some(template) = &self.template else { return Ok(()) };
        let folder = std::path::absolute(folder.join(TEMPLATE))?;
        template
            .copy(values, &folder)
            .with_context(|| format!("cannot write {}", folder.display()))?;
        let copy = folder.join(template.root.file_name().unwrap_or_default());
        values.insert(TEMPLATE.to_owned(), copy.display().to_string());
        Ok(())
    }

    /// The variables that it begins with, and the rest. An empty value drops its argument, so that
    /// a flag can be switched off.
    pub(super) fn command(&self, values: &Values) -> (Vec<(String, String)>, Vec<String>) {
        let variable = |word: &String| {
            let (name, value) = word.split_once('=').filter(|it| placeholders::is_name(it.0))?;
            Some((name.to_owned(), fill(value, values)))
        };
        let variables = Vec::from_iter(self.words.iter().map_while(variable));
        let argument =
            |word: &String| Some(fill(word, values)).filter(|it| !it.is_empty() || word.is_empty());
        let arguments = self.words[variables.len()..].iter().filter_map(argument).collect();
        (variables, arguments)
    }

    /// As one line for a shell.
    pub(super) fn spell(&self, values: &Values) -> String {
        let (variables, arguments) = self.command(values);
        let variables =
            variables.iter().map(|(name, value)| format!("{name}={}", shell_word(value)));
        Vec::from_iter(variables.chain(arguments.iter().map(|it| shell_word(it)))).join(" ")
    }

    pub(super) fn template_in(values: &Values) -> Option<String> {
        values.get(TEMPLATE).cloned()
    }
}

pub(super) fn fill(text: &str, values: &Values) -> String {
    placeholders::fill(text, |name| values.get(name).cloned())
}

/// `port`, `port2` or `grpc_port`.
fn is_port(name: &str) -> bool {
    name.rsplit(['_', '-']).next().is_some_and(|it| it.trim_end_matches(char::is_numeric) == "port")
}

impl Template {
    fn read(given: &Path, is_filled: impl Fn(&str) -> bool) -> Result<Template> {
        let unreadable =
            |path: &Path| format!("cannot read {}, of {}", path.display(), Flag::Template);
        let root = given.canonicalize().with_context(|| unreadable(given))?;
        let (mut open, mut files, mut n_seen) = (vec![root.clone()], Vec::new(), 0);
        while let Some(path) = open.pop() {
            n_seen += 1;
            ensure!(
                n_seen <= MAX_FILES,
                "{} holds over {MAX_FILES} files. Give a smaller folder",
                given.display()
            );
            if path.is_dir() {
                let entries = fs::read_dir(&path).with_context(|| unreadable(&path))?;
                open.extend(entries.flatten().map(|it| it.path()));
            }
            let is_small =
                path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_TEMPLATE_BYTES);
            let bytes =
                is_small.then(|| fs::read(&path)).transpose().with_context(|| unreadable(&path))?;
            // Code has braces of its own, such as `f"{port}"`.
            let is_code = path != root && path.extension().is_some_and(|it| it == "py");
            let text = bytes.filter(|_| !is_code).and_then(|it| String::from_utf8(it).ok());
            let text = text.filter(|text| placeholders::find(text).any(|it| is_filled(it.1)));
            files.push((path.strip_prefix(root.parent().unwrap_or(&root))?.to_owned(), text));
        }
        files.sort();
        Ok(Template { root, files })
    }

    /// The user's files are never written. Those without a placeholder become links.
    fn copy(&self, values: &Values, folder: &Path) -> std::io::Result<()> {
        let _ = fs::remove_dir_all(folder);
        fs::create_dir_all(folder)?;
        for (path, text) in &self.files {
            let (from, to) =
                (self.root.parent().unwrap_or(&self.root).join(path), folder.join(path));
            match text {
                Some(text) => {
                    fs::write(&to, fill(text, values))?;
                    fs::set_permissions(&to, from.metadata()?.permissions())?;
                }
                None if from.is_dir() => fs::create_dir(to)?,
                #[cfg(unix)]
                None => std::os::unix::fs::symlink(from, to)?,
                #[cfg(not(unix))]
                None => drop(fs::copy(from, to)?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(start: &str) -> Result<Launch> {
        Launch::new(start, None, vec!["a=1,2".parse().unwrap()])
    }

    #[test]
    fn a_value_stays_one_argument_or_fills_a_variable() {
        let launch = launch("N={a} serve {a} --x={a} ''").unwrap();
        let spell = |value: &str| launch.spell(&Values::from([("a".to_owned(), value.to_owned())]));
        assert_eq!(spell("1; rm x"), "N='1; rm x' serve '1; rm x' '--x=1; rm x' ''");
        assert_eq!(
            launch.command(&Values::from([("a".into(), String::new())])).1,
            ["serve", "--x=", ""]
        );
    }

    #[test]
    fn a_slip_in_the_command_is_refused() {
        for (start, words) in [
            ("x {a} {b}", "nothing fills {b}"),
            ("x", "{a} is neither"),
            ("x {a} > log", "no shell"),
            ("x '{a}", "quote"),
        ] {
            assert!(launch(start).unwrap_err().to_string().contains(words), "{start}");
        }
    }
}
