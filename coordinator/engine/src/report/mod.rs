//! A run as its report tells it. Outputs are left to the API, which fetches them.

mod accuracy;
mod analysis;
mod cascade;
mod code;
mod cost;
mod delivery;
mod findings;
mod graph;
pub mod history;
mod inputs;
mod progress;

mod subtasks;
mod warnings;

pub use self::{
    accuracy::Scorer,
    analysis::{Measured, analysis, is_coordination, measured_subtasks},
    cascade::cascade,
    code::{branch, patches},
    cost::{attempt_cost, cache_savings},
    delivery::delivery,
    findings::{actions, citations, conflicts, failures, kept, review_question, sources, steps},
    graph::graph,
    inputs::{Fates, owners},
    progress::progress,
    subtasks::{attempts_named, subtask},
    warnings::warnings,
};
