//! What a search keeps, so that it can go on after a stop.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tailsight_report::{Flag, TuneTrial};

const FILE: &str = "tune.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    version: u32,
    /// A hash of all that decides a trial's result. The command itself may hold a key.
    plan: String,
    /// Of a run, where it was taken from the time allowed.
    pub run_seconds: Option<f64>,
    /// How long today's setting took to answer.
    pub startup_seconds: Option<f64>,
    pub trials: Vec<TuneTrial>,
}

pub(super) struct Folder {
    pub root: PathBuf,
    pub state: State,
    _lock: File,
}

impl Folder {
    pub(super) fn open(root: &Path, plan: String, length: Option<Duration>) -> Result<Folder> {
        let (path, flag) = (root.join(FILE), Flag::Out);
        let mut state = if path.exists() {
            let saved = fs::read(&path).map_err(anyhow::Error::from);
            let saved = saved.and_then(|it| Ok(serde_json::from_slice::<State>(&it)?));
            let saved = saved.with_context(|| {
                format!("cannot read {}. Give {flag} a new folder", path.display())
            })?;
            ensure!(
                saved.version == VERSION,
                "{} is from a later Tailsight. Upgrade it",
                path.display()
            );
            ensure!(
                saved.plan == plan || saved.trials.is_empty(),
                "{} holds a search with another command, values, load or objective. Give {flag} a new folder",
                root.display()
            );
            Some(saved)
        } else {
            tailsight_load::check_unused(root)?;
            tailsight_proxy::Folder::make_private(root)?;
            None
        };
        // After a slip in the command, the folder is still free for the right one.
        let state = state.take_if(|it| !it.trials.is_empty()).unwrap_or(State {
            version: VERSION,
            plan,
            run_seconds: length.map(|it| it.as_secs_f64()),
            startup_seconds: None,
            trials: Vec::new(),
        });
        let lock = File::open(root).with_context(|| format!("cannot read {}", root.display()))?;
        // Some file systems have no locks, which is no reason to refuse.
        let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(
            !is_taken,
            "another search is running in {}. Stop it, or give {flag} a new folder",
            root.display()
        );
        Ok(Folder { root: root.to_owned(), state, _lock: lock })
    }

    pub(super) fn save(&self) -> Result<()> {
        let (draft, path) = (self.root.join(".tune.json"), self.root.join(FILE));
        let written = fs::write(&draft, serde_json::to_vec_pretty(&self.state)?);
        written
            .and_then(|()| fs::rename(draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// An empty folder for one start of the server. A stopped search may have left one of that name.
    pub(super) fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}
