//! The job keys for who edits: an outside agent, or several agents and models under a strategy.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Job, PlanSpec, SubtaskSpec};
use crate::{
    agents::BUILT_IN,
    fault::Faults,
    ids::{ModelName, Pool},
};

const MOST_ENTRANTS: usize = 10;

/// AGENT, AGENT:PROVIDER/MODEL, or PROVIDER/MODEL for the built-in agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Entrant {
    /// `None` for the built-in agent.
    pub agent: Option<String>,
    /// In place of the worker model.
    pub model: Option<ModelName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// All work at once, and the first to pass wins.
    Race,
    /// All work to the end, and the success with the fewest iterations wins.
    Consensus,
    /// Each goes on from the one before, and the last reviews.
    Pipeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub strategy: Strategy,
    pub entrants: Vec<Entrant>,
}

impl FromStr for Entrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (agent, model) = match text.trim().split_once(':').filter(|(agent, _)| !agent.contains('/')) {
            Some((agent, model)) => (agent, Some(model.trim())),
            None if text.contains('/') => (BUILT_IN, Some(text.trim())),
            None => (text.trim(), None),
        };
        let odd = || format!("{text:?} is not an agent; write one like codex, codex:openai/gpt-6.1-sol or builtin");
        agent.parse::<Pool>().map_err(|_| odd())?;
        let model = model.map(str::parse).transpose().map_err(|_| odd())?;
        Ok(Self { agent: (agent != BUILT_IN).then(|| agent.into()), model })
    }
}

impl TryFrom<String> for Entrant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Entrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.agent.as_deref().unwrap_or(BUILT_IN))?;
        self.model.iter().try_for_each(|model| write!(f, ":{model}"))
    }
}

impl From<Entrant> for String {
    fn from(entrant: Entrant) -> Self {
        entrant.to_string()
    }
}

impl SubtaskSpec {
    /// Whether it says who edits, in place of the job.
    fn chooses(&self) -> bool {
        self.agent.is_some() || !self.agents.is_empty()
    }
}

impl Job {
    /// Who does `subtask`, or without one, any subtask that does not say. A team's entrants have their own models.
    pub fn doers(&self, subtask: Option<&SubtaskSpec>) -> (Entrant, Option<Team>) {
        let (agent, agents) = match subtask.filter(|subtask| subtask.chooses()) {
            Some(subtask) => (&subtask.agent, &subtask.agents),
            None => (&self.agent, &self.agents),
        };
        let own = subtask.and_then(|subtask| subtask.model.as_ref());
        let on_model = |entrant: &Entrant| Entrant { model: entrant.model.clone().or(own.cloned()), ..entrant.clone() };
        let strategy = subtask.and_then(|subtask| subtask.strategy).or(self.strategy).filter(|_| !agents.is_empty());
        let team = strategy.map(|strategy| Team { strategy, entrants: agents.iter().map(on_model).collect() });
        (on_model(&agent.clone().unwrap_or_default()), team)
    }

    /// All who may do a subtask that is no command.
    pub fn entrants(&self) -> Vec<Entrant> {
        let is_open =
            self.plan.is_none() && self.each.as_ref().is_none_or(|each| each.run.is_none()) || self.replan.is_some();
        let subtasks = self.subtasks().filter(|subtask| subtask.run.is_none()).map(Some);
        let all = subtasks.chain(is_open.then_some(None)).map(|subtask| self.doers(subtask));
        all.flat_map(|(alone, team)| team.map_or(vec![alone], |team| team.entrants)).collect()
    }

    /// Whether its agents take the whole task, as one subtask.
    pub fn is_whole(&self) -> bool {
        let has_agents = self.agent.is_some() || !self.agents.is_empty();
        has_agents && self.each.is_none() && self.plan.is_none() && self.models.planner.is_none()
    }

    /// The plan of a job that `is_whole`. Its subtask has yet to be given the job's check.
    pub fn whole_plan(&self) -> PlanSpec {
        let (instruction, files) = (Some(self.task.clone()), self.files.clone());
        let subtask = SubtaskSpec { id: "task".into(), instruction, files, ..SubtaskSpec::default() };
        PlanSpec { subtasks: vec![subtask], ..PlanSpec::default() }
    }

    /// Whether any budget applies, and the job has not agreed to agents that may pass it.
    pub fn must_meter(&self) -> bool {
        let own = self.subtasks().map(|subtask| &subtask.budget).chain(self.each.iter().map(|each| &each.budget));
        !self.allow_unmetered && own.chain([&self.budget]).any(|budget| !budget.is_unlimited())
    }

    pub(super) fn check_teams(&self, faults: &mut Faults) {
        self.check_team(faults, "", None);
        let strategies: Vec<Strategy> = self.subtasks().flat_map(|it| it.strategy).chain(self.strategy).collect();
        for (key, is_set, strategy, word) in [
            ("cancel_losers", self.cancel_losers, Strategy::Race, "race"),
            ("judge", self.judge, Strategy::Consensus, "consensus"),
        ] {
            if is_set && !strategies.contains(&strategy) {
                faults.add(key, format!("applies only to `strategy: {word}`; set that, or remove this key"));
            }
        }
        let has_model = self.model.is_some() || self.models.worker.is_some();
        let direct = self.entrants().into_iter().filter(|it| it.model.is_none() && !has_model).find_map(|it| it.agent);
        if let Some(agent) = direct.filter(|_| self.must_meter()) {
            faults.add("budget", unmetered(&agent, "has no model from the job"));
        }
    }

    /// `at` is what comes before each key's name.
    pub(super) fn check_team(&self, faults: &mut Faults, at: &str, subtask: Option<&SubtaskSpec>) {
        let (agent, agents, strategy) = match subtask {
            Some(subtask) => (&subtask.agent, &subtask.agents, subtask.strategy),
            None => (&self.agent, &self.agents, self.strategy),
        };
        let key = if agent.is_some() { "agent" } else { "agents" };
        let is_command = subtask.map_or(self.each.as_ref().is_some_and(|it| it.run.is_some()), |it| it.run.is_some());
        let team = self.doers(subtask).1;
        let is_pipeline = team.as_ref().is_some_and(|team| team.strategy == Strategy::Pipeline);
        let iterations = subtask.and_then(|it| it.max_iterations).unwrap_or(self.patience().iterations);
        let is_used_below = subtask.is_none() && self.subtasks().any(|it| !it.agents.is_empty());
        let (key, fault): (&str, String) = match (agent, &agents[..]) {
            (_, []) if strategy.is_some() && team.is_none() && !is_used_below => {
                ("strategy", "has no `agents` to apply to; list two or more".into())
            }
            (None, []) => return,
            _ if self.repo.is_none() => (key, "applies only to a job that edits a repository; add `repo`".into()),
            _ if is_command => (key, "a command has no agent; remove this key".into()),
            (Some(_), [_, ..]) => ("agents", "`agent` and `agents` are alternatives; keep one".into()),
            (Some(_), []) => return,
            _ if team.is_none() => {
                ("agents", "there is no `strategy` for them; add race, consensus or pipeline".into())
            }
            _ if !(2..=MOST_ENTRANTS).contains(&agents.len()) => {
                ("agents", format!("a strategy takes from 2 to {MOST_ENTRANTS}; for one, use `agent`"))
            }
            _ if is_pipeline && (iterations as usize) < agents.len() => {
                ("agents", format!("there are more stages than the {iterations} of `max_iterations`; raise that"))
            }
            _ => return,
        };
        faults.add(format!("{at}{key}"), fault);
    }
}

/// Why a job with a budget does not get `agent`.
pub fn unmetered(agent: &str, why: &str) -> String {
    format!(
        "the agent `{agent}` {why}, so it makes its own calls, and cannot be held to the budget; set `allow_unmetered: true` to accept that"
    )
}
