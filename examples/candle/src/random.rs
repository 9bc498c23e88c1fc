//! A model of MiniLM's shape that needs no files. It is the same in every run.

use candle_core::{DType, Device, Result, Shape, Tensor, bail};
use candle_nn::Init;
use candle_nn::var_builder::SimpleBackend;
use candle_transformers::models::bert::Config;

pub(crate) fn config() -> Config {
    Config { hidden_size: 384, num_hidden_layers: 6, intermediate_size: 1536, ..Config::default() }
}

fn hash(text: &str) -> u64 {
    text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}

/// One token for each word, after one that opens the sentence.
pub(crate) fn tokenize(sentence: &str, config: &Config) -> Vec<u32> {
    let words = sentence.split_whitespace().map(|word| hash(word) % config.vocab_size as u64);
    [0].into_iter().chain(words).take(config.max_position_embeddings).map(|id| id as u32).collect()
}

/// Makes each parameter from its name. candle's own generator takes no seed on the CPU.
pub(crate) struct Weights;

impl SimpleBackend for Weights {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let mut values = vec![0.0_f32; shape.elem_count()];
        let mut random = fastrand::Rng::with_seed(hash(name));
        match init {
            Init::Const(value) => values.fill(value as f32),
            _ => values.fill_with(|| (random.f32() - 0.5) * 0.1),
        }
        Tensor::from_vec(values, shape, device)?.to_dtype(dtype)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        bail!("the random parameter {name} needs a shape")
    }

    fn contains_tensor(&self, name: &str) -> bool {
        // The model asks for this name to learn whether all others have it as a prefix.
        name != "bert"
    }
}
