//! A model's context and price: from the settings, or else from the list bundled in `genai-prices`.

use genai_prices::{Calculator, PriceRequest, Usage, UsageKey};
use muster_types::{
    ids::ModelName,
    model::{Delivery, Model, RateLimits},
    money::{Price, Rates, Tier},
};

use crate::{job::Job, settings::ModelSettings};

/// Above every context window, and so above every tier.
const MOST_INPUT: u64 = 100_000_000;

/// The model as `job` calls it.
pub fn model(name: &ModelName, given: &ModelSettings, job: &Job) -> Model {
    let max_output_tokens = job.max_output_tokens();
    let mut model = Model {
        name: name.clone(),
        context: given.context.or_else(|| context(name)),
        price: given.usd_per_million.map(Price::flat).or_else(|| price(name)),
        max_output_tokens,
        limits: RateLimits {
            requests_per_minute: given.requests_per_minute,
            tokens_per_minute: given.tokens_per_minute,
            concurrency: given.concurrency,
        },
        params: job.params.or(given.params),
        extra_body: given.extra_body.clone(),
        has_default_cap: false,
        delivery: Delivery::Live,
        has_batch_api: false,
    };
    model.cap_output(max_output_tokens);
    Model { has_default_cap: job.max_output_tokens.is_none(), ..model }
}

fn quote(name: &ModelName, usage: &Usage) -> Option<genai_prices::PriceCalculation> {
    Calculator::bundled().calculate(&PriceRequest::new(name.name(), usage).with_provider_id(name.provider())).ok()
}

fn context(name: &ModelName) -> Option<u64> {
    let found = quote(name, &Usage::from([(UsageKey::INPUT_TOKENS, 1.0)]))?;
    let provider = Calculator::bundled().find_provider(Some(&found.provider_id), None).ok()??;
    provider.models().find(|model| model.id() == found.model_id)?.context_window()
}

/// The crate prices calls and does not show its rates, and a run must record them. So they are
/// read off the prices of calls, and each tier is found by bisection.
fn price(name: &ModelName) -> Option<Price> {
    let mut tiers = vec![Tier { from: 0, rates: rates(name, 1)? }];
    let last = rates(name, MOST_INPUT)?;
    while let Some(tier) = tiers.last().filter(|tier| tier.rates != last && tiers.len() < 8) {
        let mut same = tier.from.max(1);
        let mut other = MOST_INPUT;
        while other - same > 1 {
            let middle = same.midpoint(other);
            *(if rates(name, middle)? == tier.rates { &mut same } else { &mut other }) = middle;
        }
        tiers.push(Tier { from: other, rates: rates(name, other)? });
    }
    Some(Price(tiers))
}

/// The rates for a call with this much input.
fn rates(name: &ModelName, input: u64) -> Option<Rates> {
    let input = input as f64;
    let per_million = |usd: f64, tokens: f64| (usd / tokens * 1e12).round() / 1e6;
    let plain = quote(name, &Usage::from([(UsageKey::INPUT_TOKENS, input), (UsageKey::OUTPUT_TOKENS, 1000.0)]))?;
    let cached = |key: UsageKey| {
        Some(per_million(
            quote(name, &Usage::from([(UsageKey::INPUT_TOKENS, input), (key, input)]))?.input_price,
            input,
        ))
    };
    Some(Rates {
        input: per_million(plain.input_price, input),
        output: per_million(plain.output_price, 1000.0),
        cache_read: cached(UsageKey::CACHE_READ_TOKENS),
        cache_write: cached(UsageKey::CACHE_WRITE_TOKENS),
    })
}

#[cfg(test)]
mod tests {
    use muster_types::money::Tokens;

    use super::*;

    #[test]
    fn recorded_rates_price_a_call_as_the_bundled_list_does_on_both_sides_of_a_tier() {
        for name in
            ["anthropic/claude-haiku-5-5", "anthropic/claude-sonnet-5-5", "openai/gpt-6-luna", "openai/gpt-6.1-sol"]
        {
            let name: ModelName = name.parse().unwrap();
            let model = model(&name, &ModelSettings::default(), &Job::default());
            assert!(model.context.is_some_and(|context| context >= 100_000), "{name}");
            for input in [5000, 99_999, 100_000, 100_001, 272_000, 272_001, 900_000] {
                let tokens = Tokens { input, output: 700, cache_read: 2000, cache_write: 1000 };
                let usage = Usage::from([
                    (UsageKey::INPUT_TOKENS, input as f64),
                    (UsageKey::OUTPUT_TOKENS, 700.0),
                    (UsageKey::CACHE_READ_TOKENS, 2000.0),
                    (UsageKey::CACHE_WRITE_TOKENS, 1000.0),
                ]);
                let ours = model.price.as_ref().unwrap().usd(&tokens).to_dollars();
                let theirs = quote(&name, &usage).unwrap().total_price;
                assert!((ours - theirs).abs() < 1e-9, "{name} at {input}: {ours} and {theirs}");
            }
        }
    }

    #[test]
    fn an_unknown_model_has_no_price_rather_than_a_free_one() {
        for name in ["openai/worker", "local/gpt-6-luna", "local/claude-sonnet-5-5"] {
            let model = model(&name.parse().unwrap(), &ModelSettings::default(), &Job::default());
            assert_eq!((model.price, model.context), (None, None), "{name}");
        }
    }
}
