//! The checks that every plan passes before a worker is paid for it, whoever wrote it.

use std::collections::{BTreeSet, HashMap};

use muster_types::{
    agents::AgentSpec,
    failure::PlanLimit,
    fault::{Faults, suggest},
    limits,
    model::{BYTES_PER_TOKEN, Role},
    plan::{Action, Origin, Plan, PlanScope, Step, Subtask, in_order},
    spec::{CompiledJob, RunSpec},
    text,
};

use super::{
    owners::{FileScope, check_overlap},
    rules,
    subtask::check_subtask,
};
use crate::job::{PlanDraft, SubtaskDraft, editors};

/// Checks all that needs no files, and returns each subtask's dependencies by position.
pub fn structure(draft: &PlanDraft, job: &CompiledJob, origin: Origin) -> Result<Vec<Vec<u32>>, Faults> {
    let count = draft.subtasks.len();
    let by_user = origin == Origin::Job;
    if count == 0 {
        return Err(Faults::one("subtasks", "there are none; give at least one"));
    } else if by_user && count > limits::SUBTASKS {
        return Err(Faults::one(
            "subtasks",
            format!("there are {count}, and the limit is {}; split the job", limits::SUBTASKS),
        ));
    }
    let mut faults = Faults::default();
    if !by_user && count > job.plan_limits.max_subtasks {
        let message = format!("there are {count}, and max_subtasks is {}; combine some", job.plan_limits.max_subtasks);
        faults.add_past(Some(PlanLimit::MaxSubtasks), "subtasks", message);
    }
    let mut positions: HashMap<&str, u32> = HashMap::new();
    for (subtask, index) in draft.subtasks.iter().zip(0..) {
        check_subtask(&mut faults, job, &format!("subtasks[{index}]"), subtask, by_user);
        let first = *positions.entry(&subtask.id).or_insert(index);
        if first != index {
            faults.add(
                format!("subtasks[{index}].id"),
                format!("`{}` is a duplicate of the id of subtasks[{first}]; rename one", subtask.id),
            );
        }
    }
    let mut graph = vec![];
    for (index, subtask) in draft.subtasks.iter().enumerate() {
        let mut known = BTreeSet::new();
        for (nth, id) in subtask.depends_on.iter().enumerate() {
            if *id == subtask.id {
                let message =
                    format!("`{id}` depends on itself, which is a cycle; remove `{id}` from its `depends_on`");
                faults.add(format!("subtasks[{index}].depends_on"), message);
            } else if let Some(&position) = positions.get(id.as_str()) {
                known.insert(position);
            } else if !faults.is_full() {
                let remedy = suggest(
                    id,
                    draft.subtasks.iter().map(|other| other.id.as_str()),
                    "add that subtask, or remove the dependency",
                );
                let message = format!("`{}` depends on `{id}`, which is an unknown id; {remedy}", subtask.id);
                faults.add(format!("subtasks[{index}].depends_on[{nth}]"), message);
            }
        }
        graph.push(known.into_iter().collect());
    }
    if let Some(cycle) = find_cycle(&graph) {
        let ids: Vec<&str> = cycle.iter().map(|&index| draft.subtasks[index].id.as_str()).collect();
        let message = format!("the dependencies form a cycle, {}; remove one of them", ids.join(" -> "));
        faults.add(format!("subtasks[{}].depends_on", cycle[0]), message);
    }
    faults.into_result().map(|()| graph)
}

/// One cycle, with its first subtask repeated at the end.
fn find_cycle(graph: &[Vec<u32>]) -> Option<Vec<usize>> {
    let mut stuck = vec![true; graph.len()];
    in_order(graph.len(), |index| &graph[index]).into_iter().for_each(|index| stuck[index] = false);
    // Every stuck subtask has a stuck dependency, so following them must come round.
    let mut path = vec![];
    let mut seen = HashMap::new();
    let mut at = stuck.iter().position(|&stuck| stuck)?;
    loop {
        path.push(at);
        if let Some(first) = seen.insert(at, path.len() - 1) {
            return Some(path.split_off(first));
        }
        at = graph[at].iter().map(|&index| index as usize).find(|&index| stuck[index])?;
    }
}

/// Checks a plan against the run's files and models, and gives its stored form. With `brief`, it is of that part alone.
pub fn resolve(draft: &PlanDraft, spec: &RunSpec, origin: Origin, scope: Option<&PlanScope>) -> Result<Plan, Faults> {
    let (graph, mut faults) = match structure(draft, &spec.job, origin) {
        Ok(graph) => (Some(graph), Faults::default()),
        // A part may turn out to need no change.
        Err(_) if scope.is_some() && draft.subtasks.is_empty() => (Some(vec![]), Faults::default()),
        // Going on lets a planner hear of every fault in one round.
        Err(faults) => (None, faults),
    };
    let is_ordered = graph.is_some();
    let file_scope = FileScope::new(spec, origin, scope);
    let graph = graph.unwrap_or_else(|| vec![vec![]; draft.subtasks.len()]);
    let mut plan = unchecked_plan(&mut faults, draft, graph, &file_scope)?;
    let may_split = scope.map_or(1, |scope| scope.depth) < spec.job.plan_limits.max_depth;
    for (index, subtask) in plan.subtasks.iter().enumerate() {
        let key = format!("subtasks[{index}]");
        if !plan.step(subtask).split {
            check_fit(&mut faults, &key, &plan, subtask, spec, may_split);
        } else if !may_split && origin != Origin::Job {
            let message = format!(
                "max_depth is {}, so it cannot be split further; leave this out",
                spec.job.plan_limits.max_depth
            );
            faults.add_past(Some(PlanLimit::MaxDepth), format!("{key}.split"), message);
        }
    }
    let missed = file_scope.cover(&mut faults, &mut plan, &draft.left_alone);
    if !missed.is_empty() {
        let names = text::some_of(missed.iter().map(|&file| spec.file(file).name.as_str()), 20);
        let or = if spec.repository.is_some() { ", or under `left_alone` with a reason" } else { "" };
        faults.add(
            "subtasks",
            format!("no subtask is assigned {names}; put every input file in some subtask's `files`{or}"),
        );
    }
    if is_ordered && spec.repository.is_some() {
        check_overlap(&mut faults, &plan, spec);
    }
    faults.into_result()?;
    rules::expand(plan, spec)
}

/// The plan with a subtask for each entry of `spec`, so that a rule has all of its files.
pub(super) fn unchecked_plan(
    faults: &mut Faults,
    draft: &PlanDraft,
    graph: Vec<Vec<u32>>,
    file_scope: &FileScope<'_>,
) -> Result<Plan, Faults> {
    let mut plan = Plan {
        background: draft.background.clone(),
        conventions: draft.conventions.clone(),
        ..Plan::new(file_scope.origin, vec![], vec![])
    };
    let mut links = 0;
    for ((subtask, depends_on), index) in draft.subtasks.iter().zip(graph).zip(0..) {
        let key = format!("subtasks[{index}]");
        let (files, writes) = if subtask.for_each_file {
            file_scope.ruled(faults, &key, subtask, &draft.left_alone)
        } else {
            file_scope.owned(faults, &key, subtask)
        };
        let reads = file_scope.read(faults, &format!("{key}.reads"), &subtask.reads);
        let reads: Vec<u32> = reads.into_iter().filter(|file| subtask.for_each_file || !files.contains(file)).collect();
        links += files.len() + reads.len() + depends_on.len();
        if links > limits::LINKS {
            return Err(Faults::one(
                "subtasks",
                format!("they name over {} files and dependencies in all; split the job", limits::LINKS),
            ));
        }
        plan.steps.push(Step { writes, ..step(subtask, &file_scope.spec.job) });
        plan.subtasks.push(Subtask {
            id: subtask.id.clone(),
            step: index,
            depends_on,
            files: files.into_iter().collect(),
            reads,
            ..Subtask::default()
        });
    }
    Ok(plan)
}

fn step(draft: &SubtaskDraft, job: &CompiledJob) -> Step {
    let action = match &draft.run {
        Some(command) => Action::Run(command.clone()),
        None => Action::Instruction(draft.instruction.clone().unwrap_or_default()),
    };
    let usual = default_step(action, job).done_by(editors(job.code.as_ref(), Some(draft)));
    Step {
        tools: draft.tools.clone().map_or(usual.tools, |tools| tools.0),
        critic: draft.critic.unwrap_or(usual.critic),
        samples: draft.samples.filter(|samples| *samples > 1),
        done_when: draft.done_when.clone(),
        check: draft.check.clone(),
        schema: draft.schema.clone(),
        required: draft.required,
        timeout: draft.timeout,
        budget: draft.budget,
        pool: draft.pool.clone(),
        conventions: draft.conventions.clone(),
        max_iterations: draft.max_iterations,
        split: draft.split,
        rule: draft.for_each_file.then(|| draft.files.clone()),
        ..usual
    }
}

/// Checks that the model can read all of a subtask in one call, or all of each that a rule makes.
fn check_fit(faults: &mut Faults, key: &str, plan: &Plan, subtask: &Subtask, spec: &RunSpec, may_split: bool) {
    let step = plan.step(subtask);
    let judge = step.critic.then_some(Role::Judge);
    let alone = AgentSpec { agent: step.agent.clone(), model: step.model.clone() };
    let lacks_model =
        |it: &AgentSpec| spec.role_on(it.model.as_ref()).is_none() && (it.agent.is_none() || it.model.is_some());
    let is_lacking = step.team.as_ref().map_or(&[alone][..], |team| &team.members).iter().any(lacks_model);
    if judge.is_some_and(|judge| !spec.models.contains_key(&judge))
        || is_lacking && matches!(step.action, Action::Instruction(_))
    {
        return faults.add(key, "the run started without a model for this; start a new run with this plan");
    }
    let Some(model) = spec.role_for(step).map(|role| &spec.models[&role]) else { return };
    // An agent reads a large file in pieces, and a person may give it as many as they see fit.
    let has_one_file = subtask.files.len() < 2 || step.rule.is_some();
    let has_tools = spec.repository.is_some() && (plan.origin == Origin::Job || has_one_file);
    if has_tools || step.has_tool("read") {
        return;
    }
    for &file in subtask.files.iter().chain(&subtask.reads) {
        if let Err(message) = spec.require_text(file) {
            faults.add(key, message);
        }
    }
    // A person's own plan is not refused on a guess at the context.
    let judged = model.context.is_some() || plan.origin != Origin::Job;
    let largest = subtask.files.iter().copied().max_by_key(|&file| spec.file(file).prompt_bytes());
    let bytes = match step.rule {
        Some(_) => spec.prompt_bytes(plan, &Subtask { files: largest.into_iter().collect(), ..subtask.clone() }),
        None => spec.prompt_bytes(plan, subtask),
    };
    if judged && bytes > model.max_input_bytes() {
        let needs = bytes / BYTES_PER_TOKEN;
        let has = model.max_input_bytes() / BYTES_PER_TOKEN;
        let message = format!(
            "`{}` needs about {needs} tokens with its files, which exceeds the {has} that the context of {} has room for; give it fewer files{}",
            subtask.id,
            model.name,
            if may_split { ", or set `split`" } else { "" }
        );
        faults.add_past(Some(PlanLimit::Context), key, message);
    }
}

/// A step that has the job's `tools`, `critic` and agents.
pub(crate) fn default_step(action: Action, job: &CompiledJob) -> Step {
    let tools = if let Action::Instruction(_) = action { job.tools.clone() } else { vec![] };
    Step { tools, critic: job.critic, ..Step::new(action) }.done_by(editors(job.code.as_ref(), None))
}
