//! Tokens, prices and budgets.

use std::ops::{Add, AddAssign, SubAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a provider metered. `input` is the whole input; the cache figures are parts of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
    }
}

impl SubAssign for Tokens {
    fn sub_assign(&mut self, other: Self) {
        self.input = self.input.saturating_sub(other.input);
        self.output = self.output.saturating_sub(other.output);
        self.cache_read = self.cache_read.saturating_sub(other.cache_read);
        self.cache_write = self.cache_write.saturating_sub(other.cache_write);
    }
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    /// Input read from the provider's prompt cache. Default: the `input` rate.
    pub cache_read: Option<f64>,
    /// Input written to the provider's prompt cache. Default: the `input` rate.
    pub cache_write: Option<f64>,
}

/// Rates that apply to the whole of a call whose input is at least `from` tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tier {
    pub from: u64,
    pub rates: Rates,
}

/// A model's tiers, smallest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price(pub Vec<Tier>);

impl Price {
    pub fn flat(rates: Rates) -> Self {
        Self(vec![Tier { from: 0, rates }])
    }

    /// The cost of one call.
    pub fn usd(&self, tokens: &Tokens) -> f64 {
        self.reached(tokens.input).last().map_or(0.0, |rates| {
            let plain = tokens.input.saturating_sub(tokens.cache_read.saturating_add(tokens.cache_write));
            (plain as f64 * rates.input
                + tokens.cache_read as f64 * rates.cache_read.unwrap_or(rates.input)
                + tokens.cache_write as f64 * rates.cache_write.unwrap_or(rates.input)
                + tokens.output as f64 * rates.output)
                / 1e6
        })
    }

    /// The most that a call within these bounds can cost, whatever the provider's cache does.
    pub fn most_usd(&self, bounds: &Tokens) -> f64 {
        let most = |rates: &Rates| {
            let input = [rates.cache_read, rates.cache_write].into_iter().flatten().fold(rates.input, f64::max);
            (bounds.input as f64 * input + bounds.output as f64 * rates.output) / 1e6
        };
        self.reached(bounds.input).map(most).fold(0.0, f64::max)
    }

    fn reached(&self, input: u64) -> impl Iterator<Item = &Rates> {
        self.0.iter().filter(move |tier| tier.from <= input).map(|tier| &tier.rates)
    }
}

/// An amount in both of a budget's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub usd: f64,
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), usd: self.usd + other.usd }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = Self { tokens: self.tokens.saturating_sub(other.tokens), usd: (self.usd - other.usd).max(0.0) };
    }
}

/// The most that may be spent. No call starts unless its worst case fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// US dollars. Every model in use needs a known price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
    /// Input and output tokens together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
}

impl Budget {
    pub fn is_unlimited(&self) -> bool {
        self.usd.is_none() && self.tokens.is_none()
    }

    pub fn covers(&self, amount: Amount) -> bool {
        self.usd.is_none_or(|usd| amount.usd <= usd) && self.tokens.is_none_or(|tokens| amount.tokens <= tokens)
    }

    /// This budget, with `other` filling in the units that it leaves open.
    pub fn or(self, other: Self) -> Self {
        Self { usd: self.usd.or(other.usd), tokens: self.tokens.or(other.tokens) }
    }
}

/// Writes dollars with enough digits to tell a small cost from none.
pub fn dollars(usd: f64) -> String {
    if usd >= 1.0 || usd == 0.0 { format!("${usd:.2}") } else { format!("${usd:.4}") }
}
