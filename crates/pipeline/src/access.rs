//! What it takes to call a server: the user's credentials, and a runtime.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tailsight_formats::decode_text;
use tailsight_net::{Access, Endpoint, header_lines};
use tailsight_report::Flag;

const HEADERS_VARIABLE: &str = "TAILSIGHT_HEADERS";

#[derive(Clone, Default)]
pub struct Credentials {
    /// Each is a header, or `@FILE` for those of a file.
    pub headers: Vec<String>,
    pub ca_file: Option<PathBuf>,
}

impl Credentials {
    /// For servers that are not the command's target. They get the headers of their own flag, and
    /// must not learn the target's.
    pub fn others(&self, flag: Flag, headers: &[String], urls: &[String]) -> Result<Vec<Endpoint>> {
        Credentials { headers: headers.to_vec(), ..self.clone() }.endpoints(flag, Vec::new(), urls)
    }

    /// For a command without a target of its own. Its headers can then be meant for only one of
    /// these kinds of server, each with its flag, its URLs and its headers.
    pub fn lend_headers(&self, mut kinds: Vec<(Flag, &[String], &mut Vec<String>)>) -> Result<()> {
        let flags = Vec::from_iter(kinds.iter().map(|it| it.0.to_string())).join(" or ");
        // Where there is nobody to send it to, a slip in it is still an error.
        self.endpoints(Flag::Header, Vec::new(), &[""; 0])?;
        kinds.retain(|(_, urls, _)| !urls.is_empty());
        match &mut kinds[..] {
            [(_, _, headers)] => headers.extend_from_slice(&self.headers),
            [_, _, ..] if !self.headers.is_empty() => {
                bail!(
                    "{} does not say which of these servers it is for. Give {flags}",
                    Flag::Header
                )
            }
            _ => {}
        }
        Ok(())
    }

    /// For the URLs among a command's inputs, which also get the headers of the environment.
    pub fn input_endpoints(&self, urls: &[impl AsRef<str>]) -> Result<Vec<Endpoint>> {
        let variable = std::env::var(HEADERS_VARIABLE).ok().filter(|_| !urls.is_empty());
        let headers = variable.as_deref().map(|text| header_lines(text, HEADERS_VARIABLE));
        self.endpoints(Flag::Header, headers.transpose()?.unwrap_or_default(), urls)
    }

    /// With each `@FILE` read.
    pub fn headers(&self) -> Result<Vec<String>> {
        let mut headers = Vec::new();
        for header in &self.headers {
            let Some(path) = header.strip_prefix('@') else {
                headers.push(header.clone());
                continue;
            };
            let text = std::fs::read(path).map(|bytes| decode_text(&bytes));
            let text = text.with_context(|| format!("cannot read the headers in {path}"))?;
            headers.extend(header_lines(&text, path)?);
        }
        Ok(headers)
    }

    fn endpoints(
        &self,
        flag: Flag,
        more: Vec<String>,
        urls: &[impl AsRef<str>],
    ) -> Result<Vec<Endpoint>> {
        let access =
            Access::given_by(flag, &[self.headers()?, more].concat(), self.ca_file.as_deref())?;
        urls.iter().map(|url| Ok(Endpoint::new(url.as_ref(), &access)?)).collect()
    }
}

/// The one line of a file that holds a token or a password. No error shows any of the file.
pub fn read_secret(path: &Path) -> Result<String> {
    let text = decode_text(&std::fs::read(path)?);
    let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    match (lines.next(), lines.next()) {
        (Some((_, first)), Some((_, second))) => {
            bail!("lines {first} and {second} both hold text. Leave only the secret in it")
        }
        (only, _) => Ok(only.map_or("", |(line, _)| line.trim_end_matches('\r')).to_owned()),
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("cannot set up networking")?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs would otherwise hold up the exit.
    runtime.shutdown_background();
    outcome
}
