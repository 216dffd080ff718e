//! A BERT encoder with mean pooling, as sentence-transformers runs it.
//!
//! candle-transformers has one too, but compiling its hundred other models takes minutes.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear};
use serde::Deserialize;

/// Added to the attention scores of padding, which then weighs nothing after the softmax.
const MASKED: f64 = -1e9;

/// What is needed of the model's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    vocab_size: usize,
    type_vocab_size: usize,
    max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
}

pub struct Bert {
    words: Embedding,
    /// Each position's embedding, plus that of the first token type: no input has another.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(safetensors: &[u8], config: &Config) -> Result<Self> {
        let weights = VarBuilder::from_slice_safetensors(safetensors, DType::F32, &Device::Cpu)?;
        let (inputs, width) = (weights.pp("embeddings"), config.hidden_size);
        let table = |rows, name| embedding(rows, width, inputs.pp(name));
        let first_type =
            table(config.type_vocab_size, "token_type_embeddings")?.embeddings().get(0)?;
        let positions = table(config.max_position_embeddings, "position_embeddings")?;
        Ok(Self {
            words: table(config.vocab_size, "word_embeddings")?,
            positions: positions.embeddings().broadcast_add(&first_type)?,
            norm: layer_norm(width, config.layer_norm_eps, inputs.pp("LayerNorm"))?,
            layers: (0..config.num_hidden_layers)
                .map(|idx| Layer::load(&weights.pp("encoder.layer").pp(idx), config))
                .collect::<Result<_>>()?,
        })
    }

    /// A unit vector for each list of token ids. All are padded to the longest.
    pub fn embed(&self, inputs: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        let longest = inputs.iter().map(Vec::len).max().unwrap_or(0);
        let (mut ids, mut is_token) = (Vec::new(), Vec::new());
        for input in inputs {
            ids.extend_from_slice(input);
            is_token.resize(ids.len(), 1f32);
            ids.resize(ids.len() + longest - input.len(), 0);
            is_token.resize(ids.len(), 0.0);
        }
        let ids = Tensor::from_vec(ids, (inputs.len(), longest), &Device::Cpu)?;
        let is_token = Tensor::from_vec(is_token, (inputs.len(), 1, longest), &Device::Cpu)?;
        let mask = is_token.affine(-MASKED, MASKED)?.unsqueeze(1)?;

        let positions = self.positions.narrow(0, 0, longest)?;
        let mut hidden =
            self.norm.forward(&self.words.forward(&ids)?.broadcast_add(&positions)?)?;
        for layer in &self.layers {
            hidden = layer.forward(&hidden, &mask)?;
        }
        // The sum points the same way as the mean.
        let sum = is_token.matmul(&hidden)?.squeeze(1)?;
        sum.broadcast_div(&sum.sqr()?.sum_keepdim(D::Minus1)?.sqrt()?)?.to_vec2()
    }
}

struct Layer {
    n_heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attention_output: Linear,
    attention_norm: LayerNorm,
    intermediate: Linear,
    output: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(weights: &VarBuilder, config: &Config) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let square = |name| linear(width, width, weights.pp(name));
        let norm = |name| layer_norm(width, config.layer_norm_eps, weights.pp(name));
        Ok(Self {
            n_heads: config.num_attention_heads,
            query: square("attention.self.query")?,
            key: square("attention.self.key")?,
            value: square("attention.self.value")?,
            attention_output: square("attention.output.dense")?,
            attention_norm: norm("attention.output.LayerNorm")?,
            intermediate: linear(width, inner, weights.pp("intermediate.dense"))?,
            output: linear(inner, width, weights.pp("output.dense"))?,
            output_norm: norm("output.LayerNorm")?,
        })
    }

    fn forward(&self, hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let attended = self.attention_output.forward(&self.attend(hidden, mask)?)?;
        let hidden = self.attention_norm.forward(&(attended + hidden)?)?;
        let output = self.output.forward(&self.intermediate.forward(&hidden)?.gelu_erf()?)?;
        self.output_norm.forward(&(output + hidden)?)
    }

    fn attend(&self, hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (n_inputs, length, width) = hidden.dims3()?;
        let head_width = width / self.n_heads;
        let by_head = |projection: &Linear| {
            let shape = (n_inputs, length, self.n_heads, head_width);
            projection.forward(hidden)?.reshape(shape)?.transpose(1, 2)?.contiguous()
        };
        let query = (by_head(&self.query)? / (head_width as f64).sqrt())?;
        let scores = query.matmul(&by_head(&self.key)?.t()?)?.broadcast_add(mask)?;
        let attention = candle_nn::ops::softmax_last_dim(&scores)?;
        attention.matmul(&by_head(&self.value)?)?.transpose(1, 2)?.reshape(hidden.shape())
    }
}
