//! Checks of one subtask on its own. A job's keys of the same names pass the same checks.

use muster_types::{
    agents::{AgentSpec, Strategy, Team},
    fault::{Faults, filled, suggest, within},
    spec::CompiledJob,
    tools::{SHELL, TOOLS, is_granted, mcp_tool},
};

use crate::{
    job::{SubtaskDraft, editors},
    schema::check_schema,
    values::{check_budget, check_timeout},
};

const MOST_TEAM_MEMBERS: usize = 10;

/// Checks one subtask of a plan on its own. `by_user` says who wrote it: a planner writes no command.
pub(crate) fn check_subtask(faults: &mut Faults, job: &CompiledJob, key: &str, subtask: &SubtaskDraft, by_user: bool) {
    let at = |field: &str| format!("{key}.{field}");
    match (&subtask.instruction, &subtask.run) {
        (_, Some(_)) if !by_user => faults.add(at("run"), "a planner may not write commands; give an `instruction`"),
        (Some(_), Some(_)) => faults.add(at("run"), "`instruction` and `run` are alternatives; keep one"),
        (None, None) => {
            faults.add(key, format!("`{}` has nothing to do; give it an `instruction` or a `run`", subtask.id))
        }
        _ => {}
    }
    let SubtaskDraft { pool, model, samples, critic, max_iterations, .. } = subtask;
    let chosen = [
        ("pool", pool.is_some()),
        ("model", model.is_some()),
        ("agent", subtask.agent.is_some()),
        ("agents", !subtask.agents.is_empty()),
        ("strategy", subtask.strategy.is_some()),
        ("samples", samples.is_some()),
        ("critic", critic.is_some()),
        ("max_iterations", max_iterations.is_some()),
    ];
    for (field, _) in chosen.into_iter().filter(|(_, is_set)| *is_set && !by_user) {
        faults.add(at(field), "a planner may not choose this; leave it out");
    }
    let tools = subtask.tools.as_ref().map_or(&[][..], |tools| &tools.0);
    if subtask.run.is_some() && (model.is_some() || !tools.is_empty()) {
        faults.add(at("run"), "a command has no `model` and no `tools`; remove them");
    }
    check_tools(faults, job, &at("tools"), tools, by_user);
    check_agents(faults, job, &at(""), &AgentKeys::of_subtask(subtask, job));
    check_samples(faults, job, &at("samples"), *samples, subtask.run.is_some());
    if subtask.split && by_user {
        faults.add(at("split"), "only the planner splits a subtask further; remove this key");
    }
    if subtask.for_each_file && subtask.files.is_empty() {
        faults.add(at("for_each_file"), "there are no `files` to go through; add some, or remove this key");
    }
    within(faults, &at("max_iterations"), subtask.max_iterations, 1..=1000);
    filled(faults, &at("id"), Some(&subtask.id));
    if subtask.id.len() > 1024 {
        faults.add(at("id"), "is longer than 1024 bytes; shorten it");
    }
    filled(faults, &at("instruction"), subtask.instruction.as_ref());
    filled(faults, &at("run"), subtask.run.as_ref());
    check_timeout(faults, &at("timeout"), subtask.timeout);
    check_budget(faults, &at("budget"), &subtask.budget);
    check_schema(faults, &at("schema"), subtask.schema.as_ref());
    check_check(faults, job, &at("check"), subtask.check.as_deref(), by_user);
}

pub(crate) fn check_check(faults: &mut Faults, job: &CompiledJob, key: &str, check: Option<&str>, by_user: bool) {
    let Some(check) = check else { return };
    if job.checks.contains_key(check) || by_user && check.split_whitespace().count() > 1 {
        return;
    }
    let remedy =
        if by_user { "add it there, or write a command of more than one word" } else { "choose one of those, or none" };
    let remedy = suggest(check, job.checks.keys().map(String::as_str), remedy);
    faults.add(key, format!("`{check}` is not a name in the job's `checks`; {remedy}"));
}

/// `by_user` says who named them: a planner hands out only the job's.
pub(crate) fn check_tools(faults: &mut Faults, job: &CompiledJob, key: &str, tools: &[String], by_user: bool) {
    for (index, tool) in tools.iter().enumerate() {
        let is_named = mcp_tool(tool).is_some_and(|(server, tool)| !server.is_empty() && tool != Some(""));
        let fault = if !by_user && !is_granted(&job.tools, tool) {
            "is not one of the job's `tools`; choose among those".into()
        } else if !is_named && !TOOLS.contains(&tool.as_str()) {
            format!("is not a tool; {}", suggest(tool, TOOLS, "use read, search, fetch, delegate, shell or mcp:SERVER"))
        } else if tool == "delegate" && job.code.is_some() {
            "is not for a code job, whose planner divides the work; remove it".into()
        } else if tool == SHELL && job.code.is_none() {
            "is for an agent that edits a repository; add `repo`, or remove it".into()
        } else {
            continue;
        };
        faults.add(format!("{key}[{index}]"), format!("`{tool}` {fault}"));
    }
}

pub(crate) fn check_samples(faults: &mut Faults, job: &CompiledJob, key: &str, samples: Option<u32>, is_command: bool) {
    within(faults, key, samples, 1..=25);
    if samples.is_some() && (is_command || job.code.is_some()) {
        faults.add(key, "only a model's answers are sampled, not commands or edits; remove it");
    }
}

/// What a job or a subtask says of who edits.
pub(crate) struct AgentKeys<'a> {
    pub has_agent: bool,
    pub agents: &'a [AgentSpec],
    /// Whether it sets a `strategy` that applies to nothing.
    pub has_unused_strategy: bool,
    pub team: Option<Team>,
    pub is_command: bool,
    pub max_iterations: u32,
}

impl<'a> AgentKeys<'a> {
    fn of_subtask(subtask: &'a SubtaskDraft, job: &CompiledJob) -> Self {
        let (_, team) = editors(job.code.as_ref(), Some(subtask));
        Self {
            has_agent: subtask.agent.is_some(),
            agents: &subtask.agents,
            has_unused_strategy: subtask.strategy.is_some() && team.is_none(),
            team,
            is_command: subtask.run.is_some(),
            max_iterations: subtask.max_iterations.unwrap_or(job.max_iterations),
        }
    }
}

/// `at` is what comes before each key's name.
pub(crate) fn check_agents(faults: &mut Faults, job: &CompiledJob, at: &str, keys: &AgentKeys<'_>) {
    let AgentKeys { has_agent, agents, ref team, max_iterations, .. } = *keys;
    let key = if has_agent { "agent" } else { "agents" };
    let is_pipeline = team.as_ref().is_some_and(|team| team.strategy == Strategy::Pipeline);
    let (key, fault): (&str, String) = match (has_agent, agents) {
        (_, []) if keys.has_unused_strategy => ("strategy", "has no `agents` to apply to; list two or more".into()),
        (false, []) => return,
        _ if job.code.is_none() => (key, "applies only to a job that edits a repository; add `repo`".into()),
        _ if keys.is_command => (key, "a command has no agent; remove this key".into()),
        (true, [_, ..]) => ("agents", "`agent` and `agents` are alternatives; keep one".into()),
        (true, []) => return,
        _ if team.is_none() => ("agents", "there is no `strategy` for them; add race, consensus or pipeline".into()),
        _ if !(2..=MOST_TEAM_MEMBERS).contains(&agents.len()) => {
            ("agents", format!("a strategy takes from 2 to {MOST_TEAM_MEMBERS}; for one, use `agent`"))
        }
        _ if is_pipeline && (max_iterations as usize) < agents.len() => {
            ("agents", format!("there are more stages than the {max_iterations} of `max_iterations`; raise that"))
        }
        _ => return,
    };
    faults.add(format!("{at}{key}"), fault);
}
