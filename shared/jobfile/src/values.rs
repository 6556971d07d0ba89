//! Checks of single values that jobs, plans, settings and requests share.

use std::time::Duration;

use muster_types::{
    fault::{Faults, within},
    model::Params,
    money::{Budget, Usd},
};

pub fn check_bounds(faults: &mut Faults, max_output_tokens: Option<u64>, timeout: Option<Duration>) {
    within(faults, "max_output_tokens", max_output_tokens, 1..=100_000_000);
    check_timeout(faults, "timeout", timeout);
}

pub fn check_tolerate(faults: &mut Faults, share: Option<f64>) {
    within(faults, "tolerate", share, 0.0..=1.0);
}

pub fn check_timeout(faults: &mut Faults, key: &str, timeout: Option<Duration>) {
    if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > Duration::from_secs(30 * 86_400)) {
        faults.add(key, "is out of range; use a time above 0 and up to 30 days, such as 10m");
    }
}

pub fn check_budget(faults: &mut Faults, key: &str, budget: &Budget) {
    if let Some(usd) = budget.usd.filter(|usd| *usd <= Usd::ZERO) {
        faults.add(format!("{key}.usd"), format!("{} is out of range; use an amount above 0", usd.to_dollars()));
    }
    if budget.tokens == Some(0) {
        faults.add(format!("{key}.tokens"), "0 is out of range; use a number above 0");
    }
}

pub fn check_params(faults: &mut Faults, key: &str, params: &Params) {
    within(faults, &format!("{key}.temperature"), params.temperature, 0.0..=2.0);
    within(faults, &format!("{key}.top_p"), params.top_p, 0.0..=1.0);
}
