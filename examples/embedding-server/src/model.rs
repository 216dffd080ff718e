//! Loads the tokenizer and the weights, and keeps each forward pass on one core.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::{env, process};

use anyhow::{Context, Error, Result};
use tokenizers::{Tokenizer, TruncationParams};

use crate::bert::Bert;

pub const NAME: &str = "all-MiniLM-L6-v2";
pub const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// sentence-transformers cuts this model's inputs here.
pub const MAX_TOKENS: u32 = 256;

pub fn load(folder: &Path) -> Result<(Tokenizer, Bert)> {
    let [config, tokenizer, weights] = FILES.map(|name| folder.join(name));
    let config = read(&config, |bytes| Ok(serde_json::from_slice(bytes)?))?;
    let tokenizer = read(&tokenizer, |bytes| {
        let mut tokenizer = Tokenizer::from_bytes(bytes).map_err(Error::from_boxed)?;
        let cut = TruncationParams { max_length: MAX_TOKENS as usize, ..Default::default() };
        // The file pads every input to 128 tokens. The batch decides the padding here.
        tokenizer.with_padding(None).with_truncation(Some(cut)).map_err(Error::from_boxed)?;
        Ok(tokenizer)
    })?;
    Ok((tokenizer, read(&weights, |bytes| Ok(Bert::load(bytes, &config)?))?))
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    fs::read(path).map_err(Error::from).and_then(|bytes| parse(&bytes)).with_context(|| {
        format!("cannot load {} (the folder needs {})", path.display(), FILES.join(", "))
    })
}

/// Stops candle from spreading a matrix product over all cores. It takes that setting only from
/// the environment, which a process cannot safely change, so the program starts itself again.
pub fn restart_with_serial_kernels() -> Result<()> {
    const THREADS: &str = "RAYON_NUM_THREADS";
    if env::var_os(THREADS).is_some_and(|threads| threads == "1") {
        return Ok(());
    }
    let mut again = process::Command::new(env::current_exe()?);
    Err(again.args(env::args_os().skip(1)).env(THREADS, "1").exec()).context("cannot restart")
}

/// Keeps candle's row-wise kernels on the calling thread. They would otherwise queue, behind other
/// workers' kernels, for the one thread of rayon's global pool.
pub fn keep_kernels_on_this_thread() {
    if rayon::current_thread_index().is_none() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
        // The thread belongs to the pool for good.
        std::mem::forget(pool);
    }
}
