//! Files that a command writes beside its report.

mod csv;
mod parquet;

use std::fs::File;
use std::io::{BufWriter, Write};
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
        save(&self.path, inputs, |out| (self.write)(&table, out))
    }
}

/// Replaces any file at `path`, unless it is one of `inputs`.
pub fn save(
    path: &Path,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut Out) -> Result<()>,
) -> Result<()> {
    if let Ok(target) = path.canonicalize()
        && inputs.iter().filter_map(|input| input.canonicalize().ok()).any(|own| own == target)
    {
        bail!("{} is an input, and would be overwritten. Choose another name", path.display());
    }
    let written = || -> Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    written().with_context(|| format!("cannot write {}", path.display()))
}
