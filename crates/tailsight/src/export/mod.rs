//! Files that a command writes beside its report.

mod csv;
mod parquet;

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tailsight_analysis::{RequestTable, Study};

type Out = BufWriter<File>;

/// Where the table of requests goes, in the format that the name ends in.
#[derive(Clone)]
pub struct TableFile {
    path: PathBuf,
    write: fn(&RequestTable, &mut Out) -> Result<()>,
}

impl TableFile {
    pub fn parse(text: &str) -> Result<TableFile, &'static str> {
        let path = PathBuf::from(text);
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(TableFile { path, write: csv::write }),
            Some("parquet") => Ok(TableFile { path, write: parquet::write }),
            _ => Err("end the name in .csv or .parquet"),
        }
    }

    pub fn save(&self, study: &Study, inputs: &[PathBuf]) -> Result<()> {
        let table = RequestTable::new(study)?;
        save(&self.path, Kind::Table, inputs, |out| (self.write)(&table, out))
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Table,
    Perfetto,
    Junit,
}

impl Kind {
    pub fn is_in(self, path: &Path) -> bool {
        // Reading a pipe or a terminal would wait for ever.
        if !path.is_file() {
            return false;
        }
        let begins_with = |text: &str| {
            let mut start = vec![0; text.len()];
            File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
                && start == text.as_bytes()
        };
        match self {
            Kind::Table => tailsight_formats::is_export(path),
            Kind::Perfetto => begins_with("{\"displayTimeUnit\":"),
            Kind::Junit => begins_with(tailsight_report::JUNIT_OPENING),
        }
    }
}

/// Replaces only an earlier output of the same kind. With the output's name forgotten before a
/// glob, `path` is the first input.
pub fn save(
    path: &Path,
    kind: Kind,
    inputs: &[PathBuf],
    content: impl FnOnce(&mut Out) -> Result<()>,
) -> Result<()> {
    if let Ok(target) = path.canonicalize()
        && inputs.iter().filter_map(|input| input.canonicalize().ok()).any(|own| own == target)
    {
        bail!("{} is an input, and would be overwritten. Choose another name", path.display());
    }
    if path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) && !kind.is_in(path) {
        bail!(
            "{} holds other data, and would be overwritten. Choose another name, or remove it",
            path.display()
        );
    }
    write(path, content)
}

pub fn write(path: &Path, content: impl FnOnce(&mut Out) -> Result<()>) -> Result<()> {
    let written = || -> Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        content(&mut out)?;
        Ok(out.flush()?)
    };
    written().with_context(|| format!("cannot write {}", path.display()))
}
