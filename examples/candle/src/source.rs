//! Where a model comes from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use candle_core::Device;
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{Config, DTYPE};
use tokenizers::{Tokenizer, TruncationParams};

#[cfg(feature = "download")]
use crate::download::download;
use crate::random;

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

/// A BERT model that has been found, and not yet loaded.
pub struct Source {
    pub(crate) config: Config,
    /// None for the random model.
    files: Option<Files>,
}

struct Files {
    tokenizer: PathBuf,
    weights: PathBuf,
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Source {
    /// MiniLM's architecture, with random weights.
    pub fn random() -> Self {
        Self { config: random::config(), files: None }
    }

    /// The folder `model` if there is one, and else the model of that name on Hugging Face.
    pub fn find(model: &str) -> Result<Self> {
        let path = Path::new(model);
        let folder = if path.is_dir() {
            path.to_owned()
        } else if path.exists() || path.is_absolute() || model.starts_with('.') {
            bail!("{model} is not a folder");
        } else {
            download(model, &FILES)
                .with_context(|| format!("{model} is not a folder, and cannot be downloaded"))?
        };
        let [config, tokenizer, weights] = FILES.map(|file| folder.join(file));
        let config = serde_json::from_slice(&read(&config)?)
            .with_context(|| format!("{} does not describe a BERT model", config.display()))?;
        Ok(Self { config, files: Some(Files { tokenizer, weights }) })
    }

    /// Each sentence's tokens, cut to what the model takes.
    pub fn tokenize(&self, sentences: &[String]) -> Result<Vec<Vec<u32>>> {
        let Some(Files { tokenizer: path, .. }) = &self.files else {
            return Ok(sentences.iter().map(|it| random::tokenize(it, &self.config)).collect());
        };
        let failed = |error| anyhow!("cannot use the tokenizer {}: {error}", path.display());
        let mut tokenizer = Tokenizer::from_bytes(read(path)?).map_err(failed)?;
        let max_length = self.config.max_position_embeddings;
        let truncation = TruncationParams { max_length, ..TruncationParams::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(failed)?;
        let encode = |sentence: &String| tokenizer.encode(sentence.as_str(), true).map_err(failed);
        sentences.iter().map(|sentence| Ok(encode(sentence)?.get_ids().to_vec())).collect()
    }

    pub(crate) fn weights(&self, device: &Device) -> Result<VarBuilder<'static>> {
        let Some(Files { weights: path, .. }) = &self.files else {
            return Ok(VarBuilder::from_backend(Box::new(random::Weights), DTYPE, device.clone()));
        };
        VarBuilder::from_buffered_safetensors(read(path)?, DTYPE, device)
            .with_context(|| format!("{} is not a safetensors file", path.display()))
    }
}

#[cfg(not(feature = "download"))]
fn download(_: &str, _: &[&str]) -> Result<PathBuf> {
    bail!("this build lacks the `download` feature, so try --random")
}
