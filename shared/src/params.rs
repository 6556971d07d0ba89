//! How a model samples and how hard it thinks. Doc comments here are in `muster schema`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{fault::Faults, job::within};

/// Each is sent only if it is set, since many models refuse some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "`temperature`, `top_p`, `seed` or `effort`")]
pub struct Params {
    /// From 0 to 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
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

    pub fn check(&self, faults: &mut Faults, key: &str) {
        within(faults, &format!("{key}.temperature"), self.temperature, 0.0..=2.0);
        within(faults, &format!("{key}.top_p"), self.top_p, 0.0..=1.0);
    }
}
