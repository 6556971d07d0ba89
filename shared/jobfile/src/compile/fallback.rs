//! The plan for `plan_fallback: files`, made at the start and used only if the planner fails.

use std::cmp::Reverse;

use muster_types::{
    model::Role,
    plan::{Action, Origin, Plan, Subtask},
    spec::RunSpec,
};

use crate::plan::check::default_step;

/// Spreads the files evenly over at most `max_subtasks` subtasks. `None` if they do not fit.
pub fn plan(spec: &RunSpec) -> Option<Plan> {
    let mut inputs: Vec<(u32, u64)> = spec.inputs().map(|(position, file)| (position, file.prompt_bytes())).collect();
    inputs.sort_by_key(|&(_, bytes)| Reverse(bytes));
    let mut groups: Vec<(u64, Vec<u32>)> = vec![(0, vec![]); inputs.len().min(spec.job.plan_limits.max_subtasks)];
    for (position, bytes) in inputs {
        let (size, files) = groups.iter_mut().min_by_key(|(size, _)| *size)?;
        *size += bytes;
        files.push(position);
    }
    let mut groups: Vec<Vec<u32>> = groups.into_iter().map(|(_, files)| files).collect();
    groups.iter_mut().for_each(|files| files.sort_unstable());
    groups.sort();
    let instruction = format!(
        "{}\n\nDo this for the files given here. Others are doing the remaining files.",
        spec.job.task.trim_end()
    );
    let subtasks = groups.into_iter().zip(1..).map(|(files, number)| Subtask {
        id: format!("files-{number}"),
        files,
        ..Subtask::default()
    });
    let plan = Plan::new(
        Origin::Fallback,
        vec![default_step(Action::Instruction(instruction), &spec.job)],
        subtasks.collect(),
    );
    let room = spec.models.get(&Role::Worker)?.max_input_bytes();
    let fits = |subtask: &Subtask| spec.repository.is_some() || spec.prompt_bytes(&plan, subtask) <= room;
    plan.subtasks.iter().all(fits).then_some(plan)
}
