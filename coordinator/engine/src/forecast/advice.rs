//! Keys that would save real money on a job.

use muster_types::{
    cascade::sample_size,
    model::{Delivery, Role},
    money::Usd,
    plan::Plan,
    report::Forecast,
    spec::RunSpec,
};

use crate::{report, state::RunState};

/// Below this, a saving is not worth a user's attention.
const LEAST_DOLLARS: f64 = 1.0;
/// With fewer inputs, a cascade's sample takes much of what it would save.
const LEAST_CASCADE_INPUTS: usize = 500;

pub fn advice_after_pilot(run: &RunState, forecast: &Forecast) -> Vec<String> {
    let left = forecast.usd.zip(report::progress(run).usage.usd).map(|(whole, spent)| whole - spent);
    run.plan().map(|plan| advice(run.spec(), plan, left)).unwrap_or_default()
}

/// `usd` is what the subtasks are expected to cost.
pub(super) fn advice(spec: &RunSpec, plan: &Plan, usd: Option<Usd>) -> Vec<String> {
    let usd =
        usd.filter(|usd| usd.to_dollars() >= LEAST_DOLLARS && plan.steps.iter().any(|step| spec.is_one_call(step)));
    let Some((usd, model)) = usd.zip(spec.models.get(&Role::Worker)) else { return vec![] };
    let mut advice = vec![];
    if model.has_batch_api && model.delivery == Delivery::Live {
        advice.push(format!("If the results can wait up to a day, `delivery: batch` would save about {}.", usd / 2));
    }
    let inputs = spec.input_positions().count();
    let step = &plan.steps[0];
    let can_cascade = spec.job.split.is_each() && step.schema.is_some() && step.samples.is_none() && !step.critic;
    if let Some(sampled) =
        sample_size(inputs, 0.95).filter(|_| can_cascade && inputs >= LEAST_CASCADE_INPUTS && plan.cascade.is_none())
    {
        advice.push(format!(
            "A `cascade` could leave most of these inputs to a cheaper model, and finds out on {sampled} of them."
        ));
    }
    advice
}
