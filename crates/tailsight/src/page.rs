//! `--html FILE`: the report as a web page, besides what goes to standard output.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, TypedValueParser};
use tailsight_report::html;

use crate::invocation::Invocation;
use crate::output;

#[derive(clap::Args)]
pub struct PageArgs {
    /// Also write the report, with charts, as one web page that works offline
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    #[arg(value_parser = PathBufValueParser::new().try_map(destination))]
    html: Option<PathBuf>,
}

impl PageArgs {
    /// `render` runs only if a page was asked for.
    pub fn write(
        &self,
        invocation: &Invocation,
        render: impl FnOnce(&html::Invocation) -> String,
    ) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        std::fs::write(path, render(&invocation.for_page())).with_context(|| {
            format!(
                "cannot write {}; give --html a file in a folder that you may write to",
                path.display()
            )
        })?;
        output::note(&format!("Wrote {}", path.display()));
        Ok(())
    }
}

/// `--html *.jsonl`, with the page's name forgotten, must not destroy the first input.
fn destination(path: PathBuf) -> Result<PathBuf, &'static str> {
    let is_page = path
        .extension()
        .is_some_and(|end| ["html", "htm"].iter().any(|known| end.eq_ignore_ascii_case(known)));
    let holds_data = path.metadata().is_ok_and(|file| file.is_dir() || file.len() > 0);
    match path == Path::new("-") || (holds_data && !is_page) {
        true => Err("this is no page to overwrite; name a file such as report.html"),
        false => Ok(path),
    }
}
