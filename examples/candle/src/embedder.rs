//! The model, and the pooling that makes one vector of a sentence's tokens.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use candle_transformers::models::bert::{BertModel, DTYPE};
use opscope::{memory, profile_op};

use crate::{Normalize, Source};

/// Sentences' tokens on a device, padded to one length.
pub struct Batch {
    tokens: Tensor,
    /// One for a token, and zero for padding.
    mask: Tensor,
}

impl Batch {
    /// From the result of [`Source::tokenize`].
    pub fn new(sentences: &[Vec<u32>], device: &Device) -> Result<Self> {
        let _tag = memory::tag("inputs");
        let width = sentences.iter().map(Vec::len).max().unwrap_or(0);
        let padded = |cell: fn(&u32) -> u32| {
            let row = |tokens: &Vec<u32>| -> Vec<u32> {
                (0..width).map(|at| tokens.get(at).map_or(0, cell)).collect()
            };
            Tensor::new(sentences.iter().map(row).collect::<Vec<_>>(), device)
        };
        Ok(Self { tokens: padded(|&token| token)?, mask: padded(|_| 1)? })
    }
}

/// A loaded model.
pub struct Embedder(BertModel);

impl Embedder {
    /// candle makes the model's spans here, so the subscriber must be installed by now.
    pub fn load(source: &Source, device: &Device) -> Result<Self> {
        let weights = source.weights(device)?;
        let _tag = memory::tag("weights");
        let model = BertModel::load(weights, &source.config);
        Ok(Self(model.context("the weights do not fit the model's config.json")?))
    }

    /// One vector of length one for each sentence. Reading them back waits for the GPU.
    #[profile_op(name = "forward", domain = "example")]
    pub fn embed(&self, batch: &Batch) -> Result<Vec<Vec<f32>>> {
        let _tag = memory::tag("activations");
        let states =
            self.0.forward(&batch.tokens, &batch.tokens.zeros_like()?, Some(&batch.mask))?;
        Ok(mean_pool(&states, &batch.mask)?.apply_op1_no_bwd(&Normalize)?.to_vec2()?)
    }
}

#[profile_op(domain = "example")]
fn mean_pool(states: &Tensor, mask: &Tensor) -> candle_core::Result<Tensor> {
    let mask = mask.to_dtype(DTYPE)?.unsqueeze(2)?;
    states.broadcast_mul(&mask)?.sum(1)?.broadcast_div(&mask.sum(1)?.maximum(1.0)?)
}
