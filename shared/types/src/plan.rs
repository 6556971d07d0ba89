//! A checked plan, as a run stores it. Subtasks and files are referred to by position.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    agents::{AgentSpec, Team},
    blob::Blob,
    cascade::{CascadePart, CascadePlan},
    codec::is_default,
    ids::{ModelName, Pool},
    money::Budget,
    steps::{JobStep, STEPS_PER_JOB_STEP},
};

/// The input that is taken to last as long as a call's fixed part. Subtasks that have more of these go first.
pub const BYTES_PER_WEIGHT: u64 = 4 << 10;
/// The pattern for every file.
pub const ANYWHERE: &str = ".";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub origin: Origin,
    pub conventions: Vec<String>,
    /// Kept apart from the subtasks, so that 100,000 rows share one instruction and one schema.
    pub steps: Vec<Step>,
    pub subtasks: Vec<Subtask>,
    #[serde(default)]
    pub left_alone: Vec<LeftAlone>,
    /// What every model subtask is told of the whole job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub background: Option<String>,
    /// What code changed in the planner's answer, a sentence for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mendings: Vec<String>,
    /// What `each` or `steps` does to every input. Runs of format 1, and code jobs, have none: their batches are never split.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub job_steps: Vec<JobStep>,
    /// How many of the first subtasks hold the labelled rows that were drawn for a pilot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampled: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<CascadePlan>,
}

/// Inputs that no subtask is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftAlone {
    pub files: Vec<u32>,
    pub reason: String,
}

/// The part of a job that a lower level of planning is to split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanScope {
    /// The level of the plan that is asked for. The whole job's is 1.
    pub depth: u32,
    pub files: Vec<u32>,
    pub writes: Vec<String>,
    /// The parts that are done before it, in words.
    pub earlier: String,
}

/// Who split the job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Planner,
    /// The job's `plan`.
    Job,
    Each,
    /// `plan_fallback`, after the planner failed.
    Fallback,
}

/// What to do, and how to tell that it is done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub done_when: Option<String>,
    /// A name from the job's `checks`, or a command.
    pub check: Option<String>,
    pub schema: Option<Value>,
    pub required: bool,
    pub timeout: Option<Duration>,
    pub budget: Budget,
    /// In place of the run's.
    pub pool: Option<Pool>,
    /// The model answers for each of the subtask's files or rows, and the output holds those answers by name.
    pub per_input: bool,
    /// Its worker answers for a large file in parts, and then makes one answer of those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub combine: bool,
    /// Beyond the plan's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conventions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_iterations: Option<u32>,
    /// In a code job, the patterns that its subtasks may write beyond their files. `.` is anywhere.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<String>,
    /// It stands for the plan that a lower level has yet to make of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub split: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    /// In place of the worker model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// The outside agent that does it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Those who do it, in place of `agent` and `model`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<Box<Team>>,
    /// How many times it is asked, if more than once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub samples: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub critic: bool,
    /// The most bytes of output that are accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_bytes: Option<u64>,
    /// Set if it is a rule, which has a subtask for each file of these patterns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Instruction(String),
    Run(String),
    Jq(String),
}

impl Action {
    pub fn text(&self) -> &str {
        match self {
            Self::Instruction(text) | Self::Run(text) | Self::Jq(text) => text,
        }
    }
}

impl Step {
    /// A command stays as it is.
    pub fn done_by(self, (AgentSpec { agent, model }, team): (AgentSpec, Option<Team>)) -> Self {
        if let Action::Run(_) = self.action { self } else { Self { agent, model, team: team.map(Box::new), ..self } }
    }

    pub fn new(action: Action) -> Self {
        Self {
            action,
            done_when: None,
            check: None,
            schema: None,
            required: false,
            timeout: None,
            budget: Budget::default(),
            pool: None,
            per_input: false,
            combine: false,
            conventions: vec![],
            max_iterations: None,
            writes: vec![],
            split: false,
            tools: vec![],
            model: None,
            agent: None,
            team: None,
            samples: None,
            critic: false,
            most_bytes: None,
            rule: None,
        }
    }

    /// About how many bytes this step adds to a prompt.
    pub fn prompt_bytes(&self) -> u64 {
        let schema = self.schema.as_ref().map_or(0, |schema| schema.to_string().len());
        (self.action.text().len() + self.done_when.as_ref().map_or(0, String::len) + schema) as u64
            + listed_bytes(&self.conventions)
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool == name)
    }

    pub fn writes_anywhere(&self) -> bool {
        self.writes.iter().any(|pattern| pattern == ANYWHERE)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subtask {
    pub id: String,
    pub step: u32,
    pub depends_on: Vec<u32>,
    pub files: Vec<u32>,
    pub reads: Vec<u32>,
    /// Set when the subtask's one file is too big for the model, and this is its share.
    pub part: Option<Part>,
    /// The id of the rule that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// An encoded `Vec<Kept>`: what an earlier run gave for its inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Box<Blob>>,
    /// Its inputs are the same as earlier ones, so it goes last and finds their results in the cache.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// In a `reduce`, the value that its records share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Set if the cheap model is to try it first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<CascadePart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// From 1.
    pub number: u32,
    pub of: u32,
    /// UTF-8, whatever the file's encoding.
    pub text: Blob,
}

impl Plan {
    pub fn new(origin: Origin, steps: Vec<Step>, subtasks: Vec<Subtask>) -> Self {
        Self {
            origin,
            conventions: vec![],
            steps,
            subtasks,
            left_alone: vec![],
            background: None,
            mendings: vec![],
            job_steps: vec![],
            sampled: 0,
            cascade: None,
        }
    }

    /// The positions of the subtasks, in the order in which their patches are joined.
    pub fn order(&self) -> Vec<usize> {
        in_order(self.subtasks.len(), |index| &self.subtasks[index].depends_on)
    }

    /// The length of the longest chain of dependencies.
    pub fn waves(&self) -> u32 {
        self.longest_chain(|_| 1.0).0.len() as u32
    }

    /// The positions on the chain of dependencies that has the most `weight`, last first, and that weight.
    pub fn longest_chain(&self, weight: impl Fn(usize) -> f64) -> (Vec<usize>, f64) {
        let mut totals = vec![0.0; self.subtasks.len()];
        let heaviest = |among: &[u32], totals: &[f64]| {
            among.iter().map(|&at| at as usize).max_by(|&a, &b| totals[a].total_cmp(&totals[b]))
        };
        for at in self.order() {
            totals[at] =
                weight(at) + heaviest(&self.subtasks[at].depends_on, &totals).map_or(0.0, |before| totals[before]);
        }
        let last = heaviest(&Vec::from_iter(0..totals.len() as u32), &totals);
        let chain = std::iter::successors(last, |&at| heaviest(&self.subtasks[at].depends_on, &totals));
        (chain.collect(), last.map_or(0.0, |last| totals[last]))
    }

    /// The job's step that `subtask` belongs to.
    pub fn job_step(&self, subtask: &Subtask) -> Option<&JobStep> {
        self.job_steps.get(subtask.job_step())
    }

    pub fn step(&self, subtask: &Subtask) -> &Step {
        &self.steps[subtask.step as usize]
    }

    /// The bytes that it adds to every subtask's prompt.
    pub fn common_bytes(&self) -> u64 {
        listed_bytes(&self.conventions) + self.background.as_ref().map_or(0, String::len) as u64
    }

    pub fn mending_warnings(&self) -> impl Iterator<Item = String> {
        self.mendings.iter().map(|mending| format!("The plan was mended: {mending}."))
    }
}

fn listed_bytes(lines: &[String]) -> u64 {
    lines.iter().map(|line| line.len() as u64 + 3).sum()
}

/// Orders subtasks so that each follows its dependencies, and otherwise as they are listed. Those on or behind a cycle
/// are left out.
pub fn in_order<'a>(count: usize, depends_on: impl Fn(usize) -> &'a [u32]) -> Vec<usize> {
    let mut dependents = vec![vec![]; count];
    let mut unmet: Vec<usize> = (0..count).map(|index| depends_on(index).len()).collect();
    for index in 0..count {
        depends_on(index).iter().for_each(|&dependency| dependents[dependency as usize].push(index));
    }
    let mut ready: BinaryHeap<_> = (0..count).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let mut order = vec![];
    while let Some(Reverse(done)) = ready.pop() {
        order.push(done);
        for &dependent in &dependents[done] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    order
}

/// A subtask as it is written, or a rule.
pub struct Entry<'a> {
    pub id: &'a str,
    pub is_rule: bool,
    /// The positions of those that it stands for.
    pub subtasks: Vec<usize>,
}

impl Plan {
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries = IndexMap::<(&str, bool), Vec<usize>>::new();
        for (position, subtask) in self.subtasks.iter().enumerate() {
            let id = subtask.rule.as_deref().unwrap_or(&subtask.id);
            entries.entry((id, subtask.rule.is_some())).or_default().push(position);
        }
        entries.into_iter().map(|((id, is_rule), subtasks)| Entry { id, is_rule, subtasks }).collect()
    }
}

impl Subtask {
    /// Its place among the plan's `job_steps`, if that has any.
    pub fn job_step(&self) -> usize {
        self.step as usize / STEPS_PER_JOB_STEP
    }

    /// Whether it has its job step's step for a batch.
    pub fn is_batched(&self) -> bool {
        self.step == JobStep::batched(self.job_step())
    }
}
