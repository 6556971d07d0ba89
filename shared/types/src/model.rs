//! A model as a run calls it: its role, size, price and parameters. Doc comments here are in `muster schema`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    code::DIFF_BYTES,
    codec::is_default,
    ids::ModelName,
    money::{Price, Tokens, Usd},
};

/// Each is sent only if it is set, since many models refuse some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "`temperature`, `top_p`, `seed` or `effort`")]
#[schemars(deny_unknown_fields)]
pub struct Params {
    /// From 0 to 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Asks for repeatable answers. Only Chat Completions servers take it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    /// How much a reasoning model thinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Params {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These, with `other` filling in those that are not set.
    pub fn or(self, other: Self) -> Self {
        Self {
            temperature: self.temperature.or(other.temperature),
            top_p: self.top_p.or(other.top_p),
            seed: self.seed.or(other.seed),
            effort: self.effort.or(other.effort),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Planner,
    Worker,
    Synthesizer,
    Fallback,
    Judge,
    Subagent,
    /// The one that a cascade tries first.
    Cheap,
    /// One of the job's `named_models`, by its position there.
    Named(u16),
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Self::Named(_) = self { Self::Worker.serialize(f) } else { self.serialize(f) }
    }
}

/// How calls reach a provider.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// At once, at the full price.
    #[default]
    Live,
    /// On OpenAI's flex tier: at half price, and more slowly.
    Flex,
    /// Through the provider's batch API: at half price, within a day.
    Batch,
}

impl std::fmt::Display for Delivery {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RateLimits {
    pub requests_per_minute: Option<u64>,
    pub tokens_per_minute: Option<u64>,
    pub concurrency: Option<u64>,
}

/// Cautious for prose and code, which run nearer 4, so that what is judged to fit a context does.
pub const BYTES_PER_TOKEN: u64 = 3;
/// The input assumed to fit a model whose context is unknown.
const ASSUMED_INPUT_TOKENS: u64 = 120_000;

/// muster's own wording around an instruction.
const FRAME_TOKENS: u64 = 400;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub name: ModelName,
    pub context: Option<u64>,
    pub price: Option<Price>,
    /// The job's cap, lowered to leave at least half of the context for input.
    pub max_output_tokens: u64,
    pub limits: RateLimits,
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
    /// Whether nobody chose `max_output_tokens`, so that a worker may raise it for a model that thinks at length.
    #[serde(default)]
    pub has_default_cap: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Delivery,
    /// Whether its provider has one, used or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_batch_api: bool,
}

impl Model {
    /// The cost of one call by its own `delivery`.
    pub fn usual_usd(&self, tokens: &Tokens) -> Option<Usd> {
        self.usd(tokens, self.delivery != Delivery::Live)
    }

    /// The cost of one call, if the price is known.
    pub fn usd(&self, tokens: &Tokens, is_discounted: bool) -> Option<Usd> {
        self.price.as_ref().map(|price| price.usd(tokens).discounted_if(is_discounted))
    }

    pub fn cap_output(&mut self, most: u64) {
        self.max_output_tokens = self.context.map_or(most, |context| most.min(context / 2));
        self.has_default_cap = false;
    }

    /// The bytes of instruction, files and results that one call can take.
    pub fn max_input_bytes(&self) -> u64 {
        let input = self.context.map_or(ASSUMED_INPUT_TOKENS, |context| context.saturating_sub(self.max_output_tokens));
        (input - FRAME_TOKENS.min(input / 2)).saturating_mul(BYTES_PER_TOKEN)
    }

    /// The part of `room` that a code job's diff may take in its synthesis.
    pub fn max_diff_bytes(&self) -> u64 {
        (self.max_input_bytes() / 4).min(DIFF_BYTES)
    }
}
