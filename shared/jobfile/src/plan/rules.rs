//! Rules. One entry of a written plan, marked `for_each_file`, stands for a subtask for each of its files.
//!
//! A plan is checked as it is written, a rule as one entry, and is stored expanded.

use std::collections::BTreeSet;

use muster_types::{
    fault::Faults,
    limits,
    plan::{Plan, Subtask},
    spec::RunSpec,
};

/// Replaces each rule in `plan` with its subtasks.
pub(super) fn expand(mut plan: Plan, spec: &RunSpec) -> Result<Plan, Faults> {
    if plan.steps.iter().all(|step| step.rule.is_none()) {
        return Ok(plan);
    }
    let entries = std::mem::take(&mut plan.subtasks);
    let is_rule = |entry: &Subtask| plan.steps[entry.step as usize].rule.is_some();
    let mut starts = vec![0];
    for entry in &entries {
        let count = if is_rule(entry) { entry.files.len() } else { 1 };
        starts.push(starts[starts.len() - 1] + count);
    }
    if starts[entries.len()] > limits::SUBTASKS {
        let message = format!("the rules make more than the limit of {} subtasks; split the job", limits::SUBTASKS);
        return Err(Faults::one("subtasks", message));
    }
    // Between two rules, a file that both have waits only for its own subtask.
    let awaited = |dependency: u32, file: Option<u32>| {
        let other = &entries[dependency as usize];
        let start = starts[dependency as usize] as u32;
        match file.filter(|_| is_rule(other)).and_then(|file| other.files.binary_search(&file).ok()) {
            Some(nth) => start + nth as u32..start + nth as u32 + 1,
            None => start..starts[dependency as usize + 1] as u32,
        }
    };
    let mut subtasks = vec![];
    let mut links = 0;
    for (index, entry) in entries.iter().enumerate() {
        let files = if is_rule(entry) { entry.files.iter().copied().map(Some).collect() } else { vec![None] };
        for file in files {
            let depends_on = entry.depends_on.iter().flat_map(|&dependency| awaited(dependency, file)).collect();
            let subtask = match file {
                Some(file) => Subtask {
                    id: format!("{}/{}", entry.id, spec.file(file).name),
                    step: entry.step,
                    depends_on,
                    files: vec![file],
                    reads: entry.reads.iter().copied().filter(|other| *other != file).collect(),
                    rule: Some(entry.id.clone()),
                    ..Subtask::default()
                },
                None => Subtask { depends_on, ..entry.clone() },
            };
            links += subtask.depends_on.len() + subtask.files.len() + subtask.reads.len();
            if links > limits::LINKS {
                let message = format!(
                    "with `{}`, the rules make over {} dependencies and file assignments; let it wait for less",
                    entry.id,
                    limits::LINKS
                );
                return Err(Faults::one(format!("subtasks[{index}]"), message));
            }
            subtasks.push(subtask);
        }
    }
    let mut ids = BTreeSet::new();
    if let Some(repeated) = subtasks.iter().find(|subtask| !ids.insert(&subtask.id)) {
        let message = format!("a rule makes the id `{}`, which another subtask has; rename one", repeated.id);
        return Err(Faults::one("subtasks", message));
    }
    Ok(Plan { subtasks, ..plan })
}
