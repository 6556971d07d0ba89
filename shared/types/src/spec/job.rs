//! A job as a run sees it. The job file compiles to this once, so every default is filled in, and a later release
//! with other defaults sees the same job.

use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    agents::{AgentSpec, Strategy},
    code::BranchSplit,
    failure::PlanLimit,
    ids::{ModelName, Pool},
    money::Budget,
    plan::Plan,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompiledJob {
    pub task: String,
    /// Where the task came from, such as an issue's address.
    pub source: Option<String>,
    /// Of files that have no byte-order mark. `None` is UTF-8.
    pub encoding: Option<String>,
    /// Whether it names any `files`.
    pub names_files: bool,
    pub split: Split,
    pub plan_limits: PlanLimits,
    /// Set if it edits a repository.
    pub code: Option<CodeJob>,

    /// Those of a subtask that names none.
    pub tools: Vec<String>,
    /// Those that the job or any subtask of its own plan names.
    pub all_tools: Vec<String>,
    pub subagents: Subagents,
    pub cites: bool,

    pub needs_approval: bool,
    /// How often the planner looks again. With 0, it never does.
    pub replan_rounds: u32,
    pub supervisor: Option<Supervisor>,
    pub critic: bool,
    pub let_through: bool,
    pub min_confidence: Option<f64>,

    pub checks: IndexMap<String, String>,
    /// A command, or a name from `checks`.
    pub check: Option<String>,
    pub merge: Merge,
    pub debate_rounds: u32,

    pub tolerate: f64,
    pub attempts: u32,
    pub max_iterations: u32,
    pub rate_limit_wait: Duration,
    pub timeout: Duration,
    pub max_output_tokens: u64,
    pub budget: Budget,
    pub cache: bool,
    pub priority: i32,
}

/// What makes a job's subtasks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Planner,
    /// The job's `plan`.
    OwnPlan,
    /// Its agents take the whole task, as one subtask.
    Whole,
    EachFile,
    EachRow,
    /// The job's `steps`.
    Steps,
}

impl Split {
    pub fn is_each(self) -> bool {
        matches!(self, Self::EachFile | Self::EachRow)
    }

    /// Whether its subtasks are made from its inputs, with no plan that anyone wrote.
    pub fn is_by_input(self) -> bool {
        self.is_each() || self == Self::Steps
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanLimits {
    pub max_subtasks: usize,
    pub max_total_subtasks: usize,
    /// Whether each subtask of a rule counts toward that. A rule is bounded by the job's files, as `each` is, so they
    /// count only under a limit that a user chose.
    pub counts_within_rules: bool,
    pub max_depth: u32,
    pub max_waves: u32,
}

/// What only a job with `repo` has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeJob {
    /// The command that installs the project's dependencies.
    pub setup: Option<String>,
    /// Who edits, where a subtask does not say and there is no team.
    pub agent: AgentSpec,
    /// The team, where a subtask does not say.
    pub agents: Vec<AgentSpec>,
    pub strategy: Option<Strategy>,
    pub cancel_losers: bool,
    pub judge: bool,
    pub allow_unmetered: bool,
    /// The regular expression that chose its files.
    #[serde(default)]
    pub containing: Option<String>,
    /// Whether its branch has one commit.
    #[serde(default)]
    pub squash: bool,
    #[serde(default)]
    pub split: Option<BranchSplit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Merge {
    /// A model writes one answer from the results.
    Synthesize,
    /// The results by subtask id, as JSON, with no model call.
    Collect,
    /// The answer that most results give, with no model call.
    Vote,
    /// One object from many, field by field, by confidence and evidence, with no model call.
    Fields,
    /// A model rules on the results' disagreements.
    Judge,
}

/// How delegated work is divided. A unit is one page, file or topic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "keys such as `group` and `max_depth`")]
#[schemars(deny_unknown_fields)]
pub struct Subagents {
    /// Up to this many units go to the agent itself, if they fit its reasoning budget. Default: 3.
    pub inline: u32,
    /// Units for each subagent, or fewer where they are large. Default: 3.
    pub group: u32,
    /// An agent with more units than this must have its subtask replanned, or narrow its work. Default: 30.
    pub max_units: u32,
    /// How many subagents deep a chain may go. Default: 2.
    pub max_depth: u32,
    /// The tokens that a subagent may answer with for each unit. Default: 100.
    pub answer_tokens: u32,
    /// The tokens of tool results that an agent which can delegate takes into its own context. Default: 16000.
    pub reasoning_budget: u32,
}

impl Default for Subagents {
    fn default() -> Self {
        Self { inline: 3, group: 3, max_units: 30, max_depth: 2, answer_tokens: 100, reasoning_budget: 16_000 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Supervisor {
    /// How often it may be called in the whole run. Default: 3.
    pub max_calls: u32,
    /// The models that it may reassign a subtask to.
    pub models: Vec<ModelName>,
    /// The pools that it may reassign a subtask to.
    pub pools: Vec<Pool>,
}

impl Default for Supervisor {
    fn default() -> Self {
        Self { max_calls: 3, models: vec![], pools: vec![] }
    }
}

impl CompiledJob {
    pub fn encoding(&self) -> &'static encoding_rs::Encoding {
        encoding(self.encoding.as_deref())
    }

    /// The command that a `check` stands for.
    pub fn check_command<'a>(&'a self, check: &'a str) -> &'a str {
        self.checks.get(check).map_or(check, String::as_str)
    }

    /// Whether its `code` keys are such that `holds`.
    pub fn code_has(&self, holds: impl FnOnce(&CodeJob) -> bool) -> bool {
        self.code.as_ref().is_some_and(holds)
    }
}

impl PlanLimits {
    /// The limit that a planner's whole plan passes, and what to tell the planner.
    pub fn exceeded_by(&self, plan: &Plan) -> Option<(PlanLimit, String)> {
        let Self { max_total_subtasks, max_waves, .. } = *self;
        let count = if self.counts_within_rules { plan.subtasks.len() } else { plan.entries().len() };
        if count > max_total_subtasks {
            let why = format!(
                "it brings the job to {count} subtasks, and max_total_subtasks is {max_total_subtasks}; combine some"
            );
            return Some((PlanLimit::MaxTotalSubtasks, why));
        }
        let waves = plan.waves();
        let why = format!(
            "it makes a chain of {waves} subtasks, and max_waves is {max_waves}; let more of them run together"
        );
        (waves > max_waves).then_some((PlanLimit::MaxWaves, why))
    }
}

/// The encoding that a checked job's `encoding` names.
pub fn encoding(label: Option<&str>) -> &'static encoding_rs::Encoding {
    label.and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes())).unwrap_or(encoding_rs::UTF_8)
}
