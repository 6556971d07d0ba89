//! The job keys for tools, subagents, replanning and supervision.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Job, Merge,
    check::within,
    lenient::{List, list},
};
use crate::{
    fault::{Faults, suggest},
    ids::{ModelName, Pool},
};

/// The tools that every worker has. Any other is `mcp:SERVER` or `mcp:SERVER/TOOL`.
pub const TOOLS: [&str; 4] = ["read", "search", "fetch", "delegate"];

/// The MCP server of a name in `tools`, and the one tool of it that is meant, if only one is.
pub fn mcp_tool(name: &str) -> Option<(&str, Option<&str>)> {
    let rest = name.strip_prefix("mcp:")?;
    Some(rest.split_once('/').map_or((rest, None), |(server, tool)| (server, Some(tool))))
}

/// Whether an agent with `granted` may use `tool`, or hand it on.
pub fn is_granted(granted: &[String], tool: &str) -> bool {
    let server = mcp_tool(tool).map(|(server, _)| (server, None));
    granted.iter().any(|name| name == tool || server.is_some() && mcp_tool(name) == server)
}

/// What a worker must announce to offer `tools`, in order.
pub fn powers(tools: &[String]) -> Vec<String> {
    let servers = tools.iter().filter_map(|tool| mcp_tool(tool)).map(|(server, _)| format!("mcp:{server}"));
    std::collections::BTreeSet::from_iter(servers).into_iter().collect()
}

/// How delegated work is divided. A unit is one page, file or topic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "keys such as `group` and `max_depth`")]
pub struct Subagents {
    /// Up to this many units go to the agent itself, if they fit its reasoning budget. Default: 3.
    pub inline: u32,
    /// Units for each subagent, or fewer where they are large. Default: 3.
    pub group: u32,
    /// More units than this call for a replan. Default: 30.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Replan {
    /// How often the planner looks again. Default: 3.
    pub max_rounds: u32,
}

impl Default for Replan {
    fn default() -> Self {
        Self { max_rounds: 3 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Supervisor {
    /// In the whole run. Default: 3.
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

/// A list that may be given as empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Tools(
    #[serde(deserialize_with = "list")]
    #[schemars(with = "List")]
    pub Vec<String>,
);

impl Job {
    pub(super) fn check_research(&self, faults: &mut Faults) {
        let Subagents { inline, group, max_units, max_depth, answer_tokens, reasoning_budget } = self.subagents;
        for (key, value, range) in [
            ("subagents.inline", inline, 0..=200),
            ("subagents.group", group, 1..=200),
            ("subagents.max_units", max_units, 1..=200),
            ("subagents.max_depth", max_depth, 1..=5),
            ("subagents.answer_tokens", answer_tokens, 20..=100_000),
            ("subagents.reasoning_budget", reasoning_budget, 100..=10_000_000),
            ("replan.max_rounds", self.replan.map_or(1, |replan| replan.max_rounds), 1..=50),
            ("supervisor.max_calls", self.supervisor.as_ref().map_or(1, |it| it.max_calls), 1..=1000),
            ("debate", self.debate.unwrap_or(0), 0..=5),
        ] {
            within(faults, key, Some(value), range);
        }
        within(faults, "min_confidence", self.min_confidence, 0.0..=1.0);
        self.check_tools(faults, "tools", &self.tools, true);
        if self.debate.is_some() && self.merge() != Merge::Judge {
            faults.add("debate", "is held before a judge; set `merge: judge`, or remove this key");
        }
        if let Some(each) = &self.each {
            if self.replan.is_some() {
                faults.add("replan", "`each` has no plan to revise; remove one of the two");
            }
            self.check_samples(faults, "each.samples", each.samples, each.run.is_some());
            let is_batched = each.batch.is_some_and(|batch| batch != super::Batch::Of(1));
            if is_batched
                && each.run.is_none()
                && self.repo.is_none()
                && (!self.tools.is_empty() || each.samples.is_some())
            {
                faults.add(
                    "each.batch",
                    "an agent with `tools`, or one of `samples`, takes one input at a time; remove `batch`",
                );
            }
        }
        if self.repo.is_some() && !matches!(self.merge(), Merge::Synthesize | Merge::Collect) {
            faults.add(
                "merge",
                "a code job's patches are all joined, so there is nothing to choose between; use synthesize or collect",
            );
        }
    }

    /// `by_user` says who named them: a planner hands out only the job's.
    pub(super) fn check_tools(&self, faults: &mut Faults, key: &str, tools: &[String], by_user: bool) {
        for (index, tool) in tools.iter().enumerate() {
            let is_named = mcp_tool(tool).is_some_and(|(server, tool)| !server.is_empty() && tool != Some(""));
            let fault = if !by_user && !is_granted(&self.tools, tool) {
                "is not one of the job's `tools`; choose among those".into()
            } else if !is_named && !TOOLS.contains(&tool.as_str()) {
                format!("is not a tool; {}", suggest(tool, TOOLS, "use read, search, fetch, delegate or mcp:SERVER"))
            } else if tool == "delegate" && self.repo.is_some() {
                "is not for a code job, whose planner divides the work; remove it".into()
            } else {
                continue;
            };
            faults.add(format!("{key}[{index}]"), format!("`{tool}` {fault}"));
        }
    }

    pub(super) fn check_samples(&self, faults: &mut Faults, key: &str, samples: Option<u32>, is_command: bool) {
        within(faults, key, samples, 1..=25);
        if samples.is_some() && (is_command || self.repo.is_some()) {
            faults.add(key, "only a model's answers are sampled, not commands or edits; remove it");
        }
    }

    /// Every tool that the job names.
    pub fn all_tools(&self) -> Vec<String> {
        let own = self.subtasks().flat_map(|subtask| &subtask.tools).flat_map(|tools| &tools.0);
        self.tools.iter().chain(own).cloned().collect()
    }

    /// Whether answers are to cite their sources, and code to check that.
    pub fn cites(&self) -> bool {
        self.citations.unwrap_or_else(|| self.repo.is_none() && !self.all_tools().is_empty())
    }
}
