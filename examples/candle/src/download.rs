//! Fetches a model's files from Hugging Face, once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, process};

use anyhow::{Context, Result, ensure};

/// How long the server may send nothing.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Gives the folder that holds `files`.
pub(crate) fn download(name: &str, files: &[&str]) -> Result<PathBuf> {
    // The name becomes part of a path and of an address.
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(name.splitn(2, '/').all(is_plain), "it is not a model's name, such as owner/model");
    let folder = cache()?.join("opscope-candle").join(name);
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    for file in files.iter().filter(|file| !folder.join(file).exists()) {
        let url = format!("{}/{name}/resolve/main/{file}", endpoint.trim_end_matches('/'));
        eprintln!("Downloading {file} to {}", folder.display());
        let agent = ureq::builder().timeout_read(TIMEOUT).try_proxy_from_env(true).build();
        let mut body = agent.get(&url).call()?.into_reader();
        fs::create_dir_all(&folder)
            .and_then(|()| save_whole(&mut body, &folder.join(file)))
            .with_context(|| format!("cannot save {url} in {}", folder.display()))?;
    }
    Ok(folder)
}

fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    chosen
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep it in: set XDG_CACHE_HOME")
}

/// A file that broke off must not pass for a whole one in the next run.
fn save_whole(body: &mut impl io::Read, path: &Path) -> io::Result<()> {
    let partial = path.with_extension(format!("{}.part", process::id()));
    let saved =
        io::copy(body, &mut File::create(&partial)?).and_then(|_| fs::rename(&partial, path));
    saved.inspect_err(|_| _ = fs::remove_file(&partial))
}
