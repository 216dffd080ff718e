//! What it takes to call a server: the user's credentials, and a runtime.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tailsight_formats::decode_text;
use tailsight_net::{Access, Endpoint, header_lines};

const HEADERS_VARIABLE: &str = "TAILSIGHT_HEADERS";

#[derive(Clone, Default)]
pub struct Credentials {
    /// Each is a header, or `@FILE` for those of a file.
    pub headers: Vec<String>,
    pub ca_file: Option<PathBuf>,
}

impl Credentials {
    pub fn endpoints(&self, urls: &[impl AsRef<str>]) -> Result<Vec<Endpoint>> {
        self.endpoints_with(Vec::new(), urls)
    }

    /// For the URLs among a command's inputs, which also get the headers of the environment.
    pub fn input_endpoints(&self, urls: &[impl AsRef<str>]) -> Result<Vec<Endpoint>> {
        let variable = std::env::var(HEADERS_VARIABLE).ok().filter(|_| !urls.is_empty());
        let headers = variable.as_deref().map(|text| header_lines(text, HEADERS_VARIABLE));
        self.endpoints_with(headers.transpose()?.unwrap_or_default(), urls)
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

    fn endpoints_with(&self, more: Vec<String>, urls: &[impl AsRef<str>]) -> Result<Vec<Endpoint>> {
        let access = Access::new(&[self.headers()?, more].concat(), self.ca_file.as_deref())?;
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
