//! What is known of each model, and what it is sent. Doc comments here are in `muster schema settings`.

use std::collections::BTreeMap;

use muster_types::{fault::Faults, ids::ModelName, model::Params, money::Rates, strict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::values::check_params;

/// The fields of a request that muster must set itself, to read the answer and to know its worst case.
const RESERVED_FIELDS: &str = "best_of conversation input instructions max_completion_tokens max_output_tokens \
    max_tokens messages model n n_predict previous_response_id stream stream_options system tools";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "keys such as `context` and `usd_per_million`")]
pub struct ModelSettings {
    /// The context window in tokens. Default: the bundled figure, or else room for 120,000 tokens of input.
    pub context: Option<u64>,
    /// Its prices. An unknown price is never taken as 0. Default: the bundled price, with its tiers.
    #[serde(default, deserialize_with = "strict::optional_keys")]
    pub usd_per_million: Option<Rates>,
    /// The most calls a minute, across the whole fleet. Default: no limit.
    pub requests_per_minute: Option<u64>,
    /// The most tokens a minute, across the whole fleet. Default: no limit.
    pub tokens_per_minute: Option<u64>,
    /// Calls at once, across the whole fleet. Default: no limit.
    pub concurrency: Option<u64>,
    /// Sampling parameters. Each applies unless the job's `params` has it.
    #[serde(default, skip_serializing_if = "Params::is_empty")]
    #[serde(deserialize_with = "strict::keys")]
    pub params: Params,
    /// Merged into each request as it is, such as {top_k: 20}. Runs record it, so put no secret here.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra_body: Map<String, Value>,
}

pub fn check_models(faults: &mut Faults, models: &BTreeMap<ModelName, ModelSettings>) {
    for (name, model) in models {
        let counts = [
            ("context", model.context, 256),
            ("requests_per_minute", model.requests_per_minute, 1),
            ("tokens_per_minute", model.tokens_per_minute, 1),
            ("concurrency", model.concurrency, 1),
        ];
        for (key, value, least) in counts {
            if value.is_some_and(|value| value < least) {
                faults.add(
                    format!("models.{name}.{key}"),
                    format!("is out of range; use {least} or more, or remove the key"),
                );
            }
        }
        let rates =
            model.usd_per_million.iter().flat_map(|r| [Some(r.input), Some(r.output), r.cache_read, r.cache_write]);
        if rates.flatten().any(|rate| !(rate.is_finite() && rate >= 0.0)) {
            faults.add(format!("models.{name}.usd_per_million"), "is out of range; use prices of 0 or more");
        }
        check_params(faults, &format!("models.{name}.params"), &model.params);
        for field in RESERVED_FIELDS.split_whitespace().filter(|field| model.extra_body.contains_key(*field)) {
            let remedy = if field.contains("tokens") { "use the job's `max_output_tokens`" } else { "remove it" };
            faults.add(
                format!("models.{name}.extra_body.{field}"),
                format!("is muster's to set, since budgets and answers depend on it; {remedy}"),
            );
        }
    }
}
