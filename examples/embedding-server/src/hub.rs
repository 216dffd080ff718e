//! Fetches the model's files from the Hugging Face hub, once.

use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::model;

const REPOSITORY: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// The folder in the user's cache that holds the model, after downloading what it lacks.
pub fn cached_model() -> Result<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("no home folder to keep the model in: pass --model FOLDER")?;
    let folder = cache.join("tailsight").join(model::NAME);
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    for name in model::FILES.into_iter().filter(|name| !folder.join(name).exists()) {
        eprintln!("Downloading {name} of {REPOSITORY} to {}", folder.display());
        let url = format!("{}/{REPOSITORY}/resolve/main/{name}", endpoint.trim_end_matches('/'));
        download(&url, &folder.join(name)).with_context(|| {
            format!("cannot download {name}: set HF_ENDPOINT to a mirror, or pass --model FOLDER")
        })?;
    }
    Ok(folder)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Through curl, which knows the system's proxies and certificates and spares the build a TLS stack.
fn download(url: &str, path: &Path) -> Result<()> {
    // Renamed when whole, so that an interrupted download is not taken for the model.
    let partial = path.with_extension(format!("{}.partial", process::id()));
    let status = Command::new("curl")
        .args(["--fail", "--location", "--silent", "--show-error", "--retry", "3"])
        .args(["--connect-timeout", "30", "--url", url, "--output"])
        .arg(&partial)
        .status()
        .context("cannot run curl")?;
    if !status.success() {
        let _ = fs::remove_file(&partial);
        bail!("curl ended with {status}");
    }
    Ok(fs::rename(partial, path)?)
}
