//! Drawing a cascade's sample.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    blob::hash64,
    cascade::{CHECKED_SAMPLE, CascadePlan, TYPICAL_CALL, sample_size},
    fault::Faults,
    model::{Model, Role},
    plan::{Plan, Step},
};

use crate::job::{Cascade, Job};

pub fn check_models(faults: &mut Faults, models: &BTreeMap<Role, Model>) {
    let Some((cheap, own)) = models.get(&Role::Cheap).zip(models.get(&Role::Worker)) else { return };
    let prices = cheap.usd(&TYPICAL_CALL, false).zip(own.usd(&TYPICAL_CALL, false));
    if cheap.name == own.name {
        faults.add("cascade.model", "is the job's own model; name a cheaper one");
    } else if prices.is_some_and(|(cheap, own)| cheap > own) {
        faults.add("cascade.model", format!("costs more than the job's model, {}; name a cheaper one", own.name));
    }
}

/// The sample among the inputs at `positions`, unless they are too few. The task seeds it, so a job that is run again with
/// `cache` draws the same.
pub fn draw(
    cascade: &Cascade,
    step: &Step,
    task: &str,
    mut positions: Vec<u32>,
) -> Option<(CascadePlan, BTreeSet<u32>)> {
    let plan =
        CascadePlan { agreement: cascade.agreement(), inputs: positions.len(), is_by_check: step.schema.is_none() };
    let size = if plan.is_by_check { CHECKED_SAMPLE } else { sample_size(plan.inputs, plan.agreement)? };
    let seed = hash64(task.as_bytes());
    positions.sort_by_cached_key(|position| hash64(format!("{seed} {position}").as_bytes()));
    (plan.inputs > 0).then(|| (plan, positions.into_iter().take(size).collect()))
}

pub fn warning(job: &Job, plan: &Plan) -> Option<String> {
    let cascade = job
        .cascade
        .as_ref()
        .filter(|_| plan.cascade.is_none() && plan.subtasks.iter().any(|subtask| subtask.kept.is_none()))?;
    Some(format!(
        "There are too few inputs to prove an agreement of {} on a sample, so the job's model answers them all, and {} is not used.",
        cascade.agreement(),
        cascade.model
    ))
}
