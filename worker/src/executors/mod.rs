//! An executor for each kind of work. Each is given an `AttemptContext`, and knows nothing of NATS.

pub mod ask;
mod citations;
pub mod code;
mod command;
mod critic;
pub mod jq;
mod merge;
mod plan;
mod provider_batch;
pub mod research;
mod revise;
#[cfg(test)]
mod tests;

use muster_types::{
    plan::Action,
    wire::{Assignment, Purpose},
};

use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
};

pub async fn execute(cx: &mut AttemptContext<'_>) -> Result<WorkResult, Halt> {
    let Assignment { step, purpose, code, .. } = cx.assignment;
    // Each executor's state is large, and unboxed would be part of every attempt's.
    match (code, purpose, &step.action) {
        (_, Purpose::Batch(task), _) => Box::pin(provider_batch::execute(cx, task)).await,
        (Some(code), ..) => Box::pin(code::execute(cx, code)).await,
        (None, Purpose::Plan { spec, .. }, _) => Box::pin(plan::execute(cx, spec)).await,
        (None, Purpose::Revise { spec, plan, states, failing }, _) => {
            Box::pin(revise::execute(cx, spec, plan, states, *failing)).await
        }
        (None, Purpose::Merge { rule, asked, debate }, _) => Box::pin(merge::execute(cx, *rule, *asked, *debate)).await,
        (None, Purpose::Choose { diffs }, _) => Box::pin(merge::choose_diff(cx, diffs)).await,
        (None, Purpose::Criticize { diff }, _) => Box::pin(critic::execute(cx, diff.as_ref())).await,
        (None, Purpose::Cite { readings }, _) => Box::pin(citations::execute(cx, readings)).await,
        (None, _, Action::Jq(filter)) => Box::pin(jq::execute(cx, filter)).await,
        (None, _, Action::Run(command)) => Box::pin(command::execute(cx, command)).await,
        (None, _, Action::Instruction(instruction)) if step.tools.is_empty() => {
            Box::pin(ask::execute(cx, instruction)).await
        }
        (None, _, Action::Instruction(instruction)) => Box::pin(research::execute(cx, instruction)).await,
    }
}
