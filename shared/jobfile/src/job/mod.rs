//! The job file. Doc comments here become the descriptions in `muster schema`.

mod branches;
mod defaults;
mod lenient;
mod research;
mod roles;
mod split;
mod steps;
mod team;

use std::time::Duration;

use indexmap::IndexMap;
use muster_types::{
    agents::{AgentSpec, Strategy},
    ids::{ModelName, Pool},
    model::{Delivery, Params},
    money::Budget,
    pattern::Pattern,
    spec::{Merge, Subagents, Supervisor, encoding},
    strict,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::lenient::{List, Switch, list, switch};
pub use self::{
    branches::SplitDraft,
    lenient::Batch,
    research::{Replan, Tools},
    roles::{Cascade, Roles},
    split::{Each, LeftAloneDraft, Order, PlanDraft, SubtaskDraft},
    steps::{Reduce, StepDraft, TableChoice},
    team::{editors, unmetered},
};

/// What muster is asked to do. Paths are relative to the job file, or to `repo` where that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a job: keys and values, starting with `task: ...`")]
pub struct Job {
    /// What to do, in your own words.
    pub task: String,
    /// The material: file names, folders or globs, on this machine or under `s3://`.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub files: Vec<String>,
    /// Names, folders or globs to leave out of `files`.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub exclude: Vec<String>,
    /// A git repository, or a folder in one. The run edits it from HEAD, and ends on a new branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    /// With `repo`: only those of `files` that match this regular expression.
    #[serde(default, deserialize_with = "lenient::optional_text", skip_serializing_if = "Option::is_none")]
    pub containing: Option<String>,
    /// With `repo`: give the branch one commit, in place of one for each subtask.
    #[serde(default, skip_serializing_if = "is_default")]
    pub squash: bool,
    /// With `repo`: also divide the result into branches of one commit, each of which passes `check`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<SplitDraft>,
    /// With `repo`: a command that installs the project's dependencies in a worktree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// Files that every command and check finds in its folder, such as scripts. No model sees them.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub assets: Vec<String>,
    /// How to read files that have no byte-order mark, such as windows-1252. Default: utf-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// What a model is shown of an HTML file: its `source`, or its `text` with headings and tables. Default: `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub html: Option<Html>,
    /// The model, as provider/name, for every role that `models` does not name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// A model for each role, in place of `model`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: Roles,
    /// Sampling parameters for every role. Each wins over the same one in the settings.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "strict::keys")]
    pub params: Params,
    /// With `each`: try a cheap model first, and ask the job's model only where that one is unsure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Cascade>,
    /// Pay half, and wait: `batch` uses the provider's batch API, and `flex` OpenAI's flex tier. Default: `live`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivery: Delivery,
    /// With `repo`: the outside agent that edits, such as codex or codex:openai/gpt-6.1-sol. Default: builtin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentSpec>,
    /// With `strategy`: the agents and models that take part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AgentSpec>,
    /// How several `agents` share the work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// Stop the rest of a race as soon as one has passed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel_losers: bool,
    /// Have the judge model choose among the successes of a consensus.
    #[serde(default, skip_serializing_if = "is_default")]
    pub judge: bool,
    /// Accept agents that make their own calls, and so may pass the budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_unmetered: bool,
    /// Where the task came from. --from and --label set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The most subtasks that the planner may make in one plan. One with `for_each_file` counts once. Default: 12.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_subtasks: Option<u32>,
    /// The most subtasks that planning may make, over all its levels. One with `for_each_file` counts once, unless you
    /// set this key. Default: 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_total_subtasks: Option<u32>,
    /// With `repo`: the most levels of planning, up to 8. Default: 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_depth: Option<u32>,
    /// The longest chain of dependencies that planning may make. Default: 50.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_waves: Option<u32>,
    /// Set it to `files` to have muster group the files itself when the planner gives no valid plan. Otherwise the run
    /// fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan_fallback: Option<PlanFallback>,
    /// What subtasks may use: read, search, fetch, delegate, mcp:SERVER, mcp:SERVER/TOOL, or with `repo`, shell. Default: none.
    #[serde(default, deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "List")]
    pub tools: Vec<String>,
    /// How an agent hands reading to subagents. A unit is one page, file or topic.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "strict::keys")]
    pub subagents: Subagents,
    /// Pause once there is a plan, until `muster approve`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approve: bool,
    /// Have the planner revise what has not started, after each round of subtasks.
    #[serde(default, deserialize_with = "switch", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Switch<Replan>")]
    pub replan: Option<Replan>,
    /// Have a model reword, split or reassign a subtask that is about to fail.
    #[serde(default, deserialize_with = "switch", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Switch<Supervisor>")]
    pub supervisor: Option<Supervisor>,
    /// Have the judge model pass each subtask's result before it counts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub critic: bool,
    /// Let a result that the critic refuses on its last attempt through, marked as low confidence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub let_through: bool,
    /// Mark an output whose `confidence` is below this as low confidence. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_confidence: Option<f64>,
    /// Have answers cite their sources, and check that in code. Default: true with `tools` and no `repo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub citations: Option<bool>,
    /// With `merge: judge`: rounds in which each side is argued first. Default: 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debate: Option<u32>,
    /// Named commands that subtasks may use as their `check`.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub checks: IndexMap<String, String>,
    /// A command, or a name from `checks`, that must pass on the final result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// How results are merged. Default: `synthesize`, or `collect` with `each` and for a code job of commands alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge: Option<Merge>,
    /// The share, from 0 to 1, that may fail or be skipped: of the inputs with `each` or `steps`, and otherwise of the
    /// subtasks. Default: 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerate: Option<f64>,
    /// Tries per subtask. Default: 3.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// How many rounds of work and check an agent gets, over all of its subtask's attempts. Default: 10.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_iterations: Option<u32>,
    /// How long one call may be refused for its rate before its attempt fails. Default: 30m.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub rate_limit_wait: Option<Duration>,
    /// The time for one attempt, such as 90s. Default: 10m, or 20m with `delivery: flex`.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub timeout: Option<Duration>,
    /// The cap on one model call's answer, thinking included, and at most half of a known context. A model that spends
    /// all of the default on thinking gets 32000. Default: 8000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u64>,
    /// The most that the whole run may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "strict::keys")]
    pub budget: Budget,
    /// Reuse the results of earlier runs where nothing that they saw has changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache: bool,
    /// From -100 to 100. On a fleet, free slots go to the runs with the highest priority. Default: 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    /// The fleet's pool of workers that does the job. Local mode ignores it. Default: `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    /// Makes a subtask per file or row, in place of the planner.
    #[serde(default, deserialize_with = "lenient::present", skip_serializing_if = "Option::is_none")]
    pub each: Option<Each>,
    /// A plan of your own, in place of the planner.
    #[serde(default, deserialize_with = "lenient::present", skip_serializing_if = "Option::is_none")]
    pub plan: Option<PlanDraft>,
    /// Several stages in one run, each of which reads the records of the one before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepDraft>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PlanFallback {
    /// Group the files into at most `max_subtasks` subtasks, each with the whole task.
    Files,
}

/// What a file pattern is matched against.
#[derive(Clone, Copy, PartialEq)]
pub enum Against {
    /// Files from the user's disk, which are sent with the job.
    Sent,
    /// The files of the repository's HEAD.
    Tracked,
    /// Those, and files that the run has yet to make.
    Future,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Html {
    Source,
    Text,
}

impl Job {
    pub fn encoding(&self) -> &'static encoding_rs::Encoding {
        encoding(self.encoding.as_deref())
    }

    /// The command that a `check` stands for.
    pub fn check_command<'a>(&'a self, check: &'a str) -> &'a str {
        self.checks.get(check).map_or(check, String::as_str)
    }

    pub fn needs_planner(&self) -> bool {
        self.each.is_none() && self.plan.is_none() && self.steps.is_empty() && !self.is_whole()
    }

    /// Whether its files go after those that they import.
    pub fn is_ordered(&self) -> bool {
        self.each.as_ref().is_some_and(|each| each.order == Some(Order::Imports))
    }

    /// The subtasks of the job's own plan.
    pub fn subtasks(&self) -> impl Iterator<Item = &SubtaskDraft> {
        self.plan.iter().flat_map(|plan| &plan.subtasks)
    }

    /// Says of a file's name whether `exclude` matches it.
    pub fn exclusions(&self) -> impl Fn(&str) -> bool + use<> {
        let patterns: Vec<Pattern> = self.exclude.iter().map(|pattern| Pattern::new(pattern)).collect();
        move |name| patterns.iter().any(|pattern| pattern.matches(name))
    }

    /// Every pattern in the job that selects files, with its key.
    pub fn patterns_mut(&mut self) -> Vec<(String, Against, &mut String)> {
        let (known, open) =
            if self.repo.is_some() { (Against::Tracked, Against::Future) } else { (Against::Sent, Against::Sent) };
        let mut lists =
            vec![("files".to_owned(), known, &mut self.files), ("assets".to_owned(), Against::Sent, &mut self.assets)];
        let mut patterns = vec![];
        if let Some(each) = &mut self.each {
            lists.push(("each.reads".into(), known, &mut each.reads));
            lists.push(("each.writes".into(), open, &mut each.writes));
            patterns.extend(each.rows.as_mut().map(|rows| ("each.rows".to_owned(), Against::Sent, rows)));
        }
        for (at, step) in self.steps.iter_mut().enumerate() {
            patterns.extend(step.rows.as_mut().map(|rows| (format!("steps[{at}].rows"), Against::Sent, rows)));
            if let Some(each) = &mut step.each {
                lists.push((format!("steps[{at}].each.reads"), known, &mut each.reads));
                patterns.extend(each.rows.as_mut().map(|rows| (format!("steps[{at}].each.rows"), Against::Sent, rows)));
            }
        }
        if let Some(plan) = &mut self.plan {
            for (index, subtask) in plan.subtasks.iter_mut().enumerate() {
                lists.push((format!("plan.subtasks[{index}].files"), open, &mut subtask.files));
                lists.push((format!("plan.subtasks[{index}].reads"), open, &mut subtask.reads));
            }
            for (index, left) in plan.left_alone.iter_mut().enumerate() {
                lists.push((format!("plan.left_alone[{index}].files"), known, &mut left.files));
            }
        }
        for (key, against, list) in lists {
            patterns
                .extend(list.iter_mut().enumerate().map(|(at, pattern)| (format!("{key}[{at}]"), against, pattern)));
        }
        patterns
    }
}
