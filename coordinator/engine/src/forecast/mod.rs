//! What a run will cost: from its plan alone, or from what its pilot measured.

mod advice;
mod cascade;
mod estimate;
mod piloted;

use muster_types::{
    model::{RateLimits, Role},
    plan::Plan,
    spec::RunSpec,
};

pub use self::{
    advice::advice_after_pilot,
    estimate::estimate,
    piloted::{forecast, shortfall_warning},
};

/// Typical of prose and code. What must fit a context is judged more cautiously.
const BYTES_PER_TOKEN: u64 = 4;
/// muster's own wording in each prompt.
const FRAME_TOKENS: u64 = 60;

/// What some of a plan's subtasks ask of the fleet.
struct Load {
    /// For each subtask of the plan.
    seconds: Vec<f64>,
    calls: f64,
    tokens: f64,
}

impl Load {
    /// The longest that the graph, the slots or the worker model's limits make it take.
    fn duration(&self, plan: &Plan, spec: &RunSpec, slots: usize) -> f64 {
        let limits = spec.models.get(&Role::Worker).map(|model| model.limits).unwrap_or_default();
        let RateLimits { requests_per_minute, tokens_per_minute, concurrency } = limits;
        let at_once = concurrency.unwrap_or(u64::MAX).min(slots.max(1) as u64);
        let paced = |amount: f64, rate: Option<u64>| rate.map_or(0.0, |rate| amount * 60.0 / rate as f64);
        let bounds = [
            plan.longest_chain(|at| self.seconds[at]).1,
            self.seconds.iter().sum::<f64>() / at_once as f64,
            paced(self.calls, requests_per_minute),
            paced(self.tokens, tokens_per_minute),
        ];
        bounds.into_iter().fold(0.0, f64::max)
    }
}

fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}
