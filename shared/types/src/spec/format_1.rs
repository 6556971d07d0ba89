//! A run from the first release stores only its job file. This compiles that, with the defaults of that release, which
//! therefore never change.

use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, de::IgnoredAny};

use super::{CodeJob, CompiledJob, Merge, PlanLimits, Split, Subagents, Supervisor};
use crate::{
    agents::{AgentSpec, Strategy},
    money::Budget,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct JobFileKeys {
    task: String,
    source: Option<String>,
    encoding: Option<String>,
    files: Vec<IgnoredAny>,
    each: Option<Each>,
    plan: Option<OwnPlan>,
    models: Models,
    max_subtasks: Option<usize>,
    max_total_subtasks: Option<usize>,
    max_depth: Option<u32>,
    max_waves: Option<u32>,

    repo: Option<IgnoredAny>,
    setup: Option<String>,
    agent: Option<AgentSpec>,
    agents: Vec<AgentSpec>,
    strategy: Option<Strategy>,
    cancel_losers: bool,
    judge: bool,
    allow_unmetered: bool,

    tools: Vec<String>,
    subagents: Option<Subagents>,
    citations: Option<bool>,
    approve: bool,
    replan: Option<Replan>,
    supervisor: Option<Supervisor>,
    critic: bool,
    let_through: bool,
    min_confidence: Option<f64>,
    checks: IndexMap<String, String>,
    check: Option<String>,
    merge: Option<Merge>,
    debate: u32,

    tolerate: Option<f64>,
    attempts: Option<u32>,
    max_iterations: Option<u32>,
    #[serde(with = "humantime_serde")]
    rate_limit_wait: Option<Duration>,
    #[serde(with = "humantime_serde")]
    timeout: Option<Duration>,
    max_output_tokens: Option<u64>,
    budget: Budget,
    cache: bool,
    priority: i32,
}

#[derive(Deserialize)]
struct Each {
    rows: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct OwnPlan {
    subtasks: Vec<OwnSubtask>,
}

#[derive(Deserialize)]
struct OwnSubtask {
    #[serde(default)]
    tools: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Models {
    planner: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Replan {
    max_rounds: u32,
}

const SUBAGENTS: Subagents =
    Subagents { inline: 3, group: 3, max_units: 30, max_depth: 2, answer_tokens: 100, reasoning_budget: 16_000 };

impl JobFileKeys {
    fn split(&self) -> Split {
        let has_agents = self.agent.is_some() || !self.agents.is_empty();
        match (&self.each, &self.plan) {
            (Some(Each { rows: Some(_) }), _) => Split::EachRow,
            (Some(_), _) => Split::EachFile,
            (_, Some(_)) => Split::OwnPlan,
            _ if has_agents && self.models.planner.is_none() => Split::Whole,
            _ => Split::Planner,
        }
    }

    /// A run has a synthesizer exactly if its merge is a synthesis.
    pub(super) fn compile(self, has_synthesizer: bool) -> CompiledJob {
        let is_code = self.repo.is_some();
        let split = self.split();
        let subtasks = self.plan.into_iter().flat_map(|plan| plan.subtasks);
        let mut all_tools = self.tools.clone();
        all_tools.extend(subtasks.flat_map(|subtask| subtask.tools));
        CompiledJob {
            task: self.task,
            source: self.source,
            encoding: self.encoding,
            names_files: !self.files.is_empty(),
            split,
            plan_limits: PlanLimits {
                max_subtasks: self.max_subtasks.unwrap_or(12),
                max_total_subtasks: self.max_total_subtasks.unwrap_or(1000),
                counts_within_rules: self.max_total_subtasks.is_some(),
                max_depth: if is_code { self.max_depth.unwrap_or(3) } else { 1 },
                max_waves: self.max_waves.unwrap_or(50),
            },
            code: is_code.then(|| CodeJob {
                setup: self.setup,
                agent: self.agent.unwrap_or_default(),
                agents: self.agents,
                strategy: self.strategy,
                cancel_losers: self.cancel_losers,
                judge: self.judge,
                allow_unmetered: self.allow_unmetered,
                ..CodeJob::default()
            }),
            cites: self.citations.unwrap_or(!is_code && !all_tools.is_empty()),
            tools: self.tools,
            all_tools,
            subagents: self.subagents.unwrap_or(SUBAGENTS),
            needs_approval: self.approve,
            replan_rounds: self.replan.map_or(0, |replan| replan.max_rounds),
            supervisor: self.supervisor,
            critic: self.critic,
            let_through: self.let_through,
            min_confidence: self.min_confidence,
            checks: self.checks,
            check: self.check,
            merge: self.merge.unwrap_or(if has_synthesizer { Merge::Synthesize } else { Merge::Collect }),
            debate_rounds: self.debate,
            tolerate: self.tolerate.unwrap_or(0.1),
            attempts: self.attempts.unwrap_or(3),
            max_iterations: self.max_iterations.unwrap_or(10),
            rate_limit_wait: self.rate_limit_wait.unwrap_or(Duration::from_secs(1800)),
            timeout: self.timeout.unwrap_or(Duration::from_secs(600)),
            max_output_tokens: self.max_output_tokens.unwrap_or(8000),
            budget: self.budget,
            cache: self.cache,
            priority: self.priority,
        }
    }
}
