//! Tokens, prices and budgets.

use std::{
    borrow::Cow,
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Div, Sub, SubAssign},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// US dollars. Inside it is a whole number of trillionths, so sums are exact. It is written as a number of dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Usd(i128);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not an amount of dollars; write a number, such as 2.50")]
pub struct InvalidUsd(String);

const UNITS_PER_DOLLAR: f64 = 1e12;
/// Far above any budget, and far enough below the type's end that no sum reaches it.
const MOST_DOLLARS: f64 = 1e18;

impl Usd {
    pub const ZERO: Self = Self(0);

    pub fn from_dollars(dollars: f64) -> Self {
        Self((dollars.clamp(-MOST_DOLLARS, MOST_DOLLARS) * UNITS_PER_DOLLAR).round() as i128)
    }

    pub fn to_dollars(self) -> f64 {
        self.0 as f64 / UNITS_PER_DOLLAR
    }

    /// Providers charge half for a batch, and on a flex tier.
    pub fn discounted_if(self, is_discounted: bool) -> Self {
        if is_discounted { self / 2 } else { self }
    }

    /// How many times `cost` fits in this, unless `cost` is nothing.
    pub fn times_covering(self, cost: Self) -> Option<usize> {
        self.0.max(0).checked_div(cost.0).map(|times| usize::try_from(times).unwrap_or(usize::MAX))
    }
}

impl TryFrom<f64> for Usd {
    type Error = InvalidUsd;

    fn try_from(dollars: f64) -> Result<Self, InvalidUsd> {
        if dollars.is_finite() { Ok(Self::from_dollars(dollars)) } else { Err(InvalidUsd(dollars.to_string())) }
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> Self {
        usd.to_dollars()
    }
}

impl FromStr for Usd {
    type Err = InvalidUsd;

    fn from_str(text: &str) -> Result<Self, InvalidUsd> {
        text.parse::<f64>().map_err(|_| InvalidUsd(text.into()))?.try_into()
    }
}

/// With enough digits to tell a small cost from none.
impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.to_dollars();
        if dollars >= 1.0 || *self == Self::ZERO { write!(f, "${dollars:.2}") } else { write!(f, "${dollars:.4}") }
    }
}

impl JsonSchema for Usd {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        f64::schema_name()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        f64::json_schema(generator)
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Div<u64> for Usd {
    type Output = Self;

    fn div(self, parts: u64) -> Self {
        Self(self.0 / i128::from(parts))
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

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
#[schemars(deny_unknown_fields)]
pub struct Rates {
    /// US dollars for a million input tokens.
    pub input: f64,
    /// US dollars for a million output tokens.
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
    pub fn usd(&self, tokens: &Tokens) -> Usd {
        let Some(rates) = self.reached(tokens.input).last() else { return Usd::ZERO };
        let uncached = tokens.input.saturating_sub(tokens.cache_read.saturating_add(tokens.cache_write));
        cost(uncached, rates.input)
            + cost(tokens.cache_read, rates.cache_read.unwrap_or(rates.input))
            + cost(tokens.cache_write, rates.cache_write.unwrap_or(rates.input))
            + cost(tokens.output, rates.output)
    }

    /// The most that a call within these bounds can cost, whatever the provider's cache does.
    pub fn most_usd(&self, bounds: &Tokens) -> Usd {
        let most = |rates: &Rates| {
            let input = [rates.cache_read, rates.cache_write].into_iter().flatten().fold(rates.input, f64::max);
            cost(bounds.input, input) + cost(bounds.output, rates.output)
        };
        self.reached(bounds.input).map(most).max().unwrap_or_default()
    }

    fn reached(&self, input: u64) -> impl Iterator<Item = &Rates> {
        self.0.iter().filter(move |tier| tier.from <= input).map(|tier| &tier.rates)
    }
}

/// An amount in both of a budget's units.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub usd: Usd,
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
        *self = Self { tokens: self.tokens.saturating_sub(other.tokens), usd: (self.usd - other.usd).max(Usd::ZERO) };
    }
}

/// The most that may be spent. No call starts unless its worst case fits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Budget {
    /// US dollars. Every model in use needs a known price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<Usd>,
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

/// The rate is rounded before it is multiplied, so that the parts of a call never cost more than the whole.
fn cost(tokens: u64, per_million: f64) -> Usd {
    let per_token = Usd::from_dollars(per_million / 1e6);
    Usd(per_token.0.saturating_mul(tokens.into()).min(Usd::from_dollars(MOST_DOLLARS).0))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BudgetUnit {
    Usd,
    Tokens,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_add_up_exactly_and_are_written_as_they_were_read() {
        let dime: Usd = serde_json::from_str("0.1").unwrap();
        let budget = Budget { usd: Some("0.3".parse().unwrap()), tokens: None };
        let spent = Amount { tokens: 0, usd: dime + dime + dime };

        assert!(budget.covers(spent));
        assert_eq!(serde_json::to_string(&spent.usd).unwrap(), "0.3");
        assert!("NaN".parse::<Usd>().is_err());
    }
}
