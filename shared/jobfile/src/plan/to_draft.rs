//! A stored plan as a person would write it.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use muster_types::{
    agents::AgentSpec,
    fault::Faults,
    pattern::Pattern,
    plan::{Action, LeftAlone, Origin, Plan, Subtask},
    spec::RunSpec,
};

use super::owners::FileScope;
use crate::job::{LeftAloneDraft, PlanDraft, SubtaskDraft, Tools, editors};

/// Checking this gives the plan again, unless `each` made it.
pub fn to_draft(plan: &Plan, spec: &RunSpec) -> PlanDraft {
    let mut draft = draft_without_subtasks(plan, spec);
    let file_scope = FileScope::new(spec, Origin::Job, None);
    for entry in plan.entries() {
        let subtasks = || entry.subtasks.iter().map(|&position| &plan.subtasks[position]);
        let first = &plan.subtasks[entry.subtasks[0]];
        let awaited = subtasks().flat_map(|it| &it.depends_on).map(|&other| &plan.subtasks[other as usize]);
        let awaited: IndexSet<&String> = awaited.map(|other| other.rule.as_ref().unwrap_or(&other.id)).collect();
        let mut written = SubtaskDraft {
            id: entry.id.into(),
            depends_on: awaited.into_iter().cloned().collect(),
            ..subtask_draft(plan, first, spec)
        };
        if let Some(patterns) = &plan.step(first).rule {
            let files: BTreeSet<u32> = subtasks().flat_map(|it| &it.files).copied().collect();
            let reads: BTreeSet<u32> = subtasks().flat_map(|it| &it.reads).copied().collect();
            written = SubtaskDraft { files: patterns.clone(), for_each_file: true, ..written };
            written.reads = names(spec, &Vec::from_iter(reads));
            // A lower level's patterns may match files outside its part.
            if file_scope.ruled(&mut Faults::default(), "", &written, &draft.left_alone).0 != files {
                written.files = [names(spec, &Vec::from_iter(files)), plan.step(first).writes.clone()].concat();
            }
        }
        draft.subtasks.push(written);
    }
    draft
}

/// The same with no rule, so that each subtask is at its own position.
pub(super) fn to_expanded_draft(plan: &Plan, spec: &RunSpec) -> PlanDraft {
    let written = |subtask: &Subtask| match subtask.rule {
        // The new files that a rule's subtasks may make are none of their own.
        Some(_) => SubtaskDraft { files: names(spec, &subtask.files), ..subtask_draft(plan, subtask, spec) },
        None => subtask_draft(plan, subtask, spec),
    };
    PlanDraft { subtasks: plan.subtasks.iter().map(written).collect(), ..draft_without_subtasks(plan, spec) }
}

fn draft_without_subtasks(plan: &Plan, spec: &RunSpec) -> PlanDraft {
    let left =
        |LeftAlone { files, reason }: &LeftAlone| LeftAloneDraft { files: names(spec, files), reason: reason.clone() };
    PlanDraft {
        background: plan.background.clone(),
        conventions: plan.conventions.clone(),
        subtasks: vec![],
        left_alone: plan.left_alone.iter().map(left).collect(),
    }
}

fn subtask_draft(plan: &Plan, subtask: &Subtask, spec: &RunSpec) -> SubtaskDraft {
    let step = plan.step(subtask).clone();
    let job = &spec.job;
    let patterns: Vec<Pattern> = step.writes.iter().map(|pattern| Pattern::new(pattern)).collect();
    let unmatched = names(spec, &subtask.files).into_iter().filter(|name| !patterns.iter().any(|it| it.matches(name)));
    let writes_anywhere = step.writes_anywhere() && subtask.files.is_empty();
    let (instruction, run) = match step.action {
        Action::Instruction(text) | Action::Jq(text) => (Some(text), None),
        Action::Run(command) => (None, Some(command)),
    };
    let alone = AgentSpec { agent: step.agent, model: step.model };
    let team = step.team.map(|team| *team);
    let usual = editors(job.code.as_ref(), None);
    let is_usual = run.is_some() || (&alone, &team) == (&usual.0, &usual.1);
    let (strategy, agents) = team.filter(|_| !is_usual).map(|team| (team.strategy, team.members)).unzip();
    let is_alone = !is_usual && strategy.is_none();
    let names_agent = is_alone && (alone.agent.is_some() || usual != Default::default());
    SubtaskDraft {
        model: alone.model.clone().filter(|_| is_alone && !names_agent),
        agent: names_agent.then_some(alone),
        agents: agents.unwrap_or_default(),
        strategy,
        id: subtask.id.clone(),
        files: if writes_anywhere { vec![] } else { step.writes.iter().cloned().chain(unmatched).collect() },
        reads: names(spec, &subtask.reads),
        depends_on: subtask.depends_on.iter().map(|&other| plan.subtasks[other as usize].id.clone()).collect(),
        tools: (run.is_none() && step.tools != job.tools).then_some(Tools(step.tools)),
        critic: (step.critic != job.critic).then_some(step.critic),
        instruction,
        run,
        conventions: step.conventions,
        done_when: step.done_when,
        check: step.check,
        schema: step.schema,
        samples: step.samples,
        required: step.required,
        timeout: step.timeout,
        budget: step.budget,
        max_iterations: step.max_iterations,
        pool: step.pool,
        split: false,
        for_each_file: false,
    }
}

fn names(spec: &RunSpec, files: &[u32]) -> Vec<String> {
    files.iter().map(|&file| spec.file(file).name.clone()).collect()
}
