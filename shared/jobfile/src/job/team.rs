//! The job keys for who edits: an outside agent, or several agents and models under a strategy.

use muster_types::{
    agents::{AgentSpec, Team},
    spec::CodeJob,
};

use super::{Job, PlanDraft, SubtaskDraft};

impl SubtaskDraft {
    /// Whether it says who edits, in place of the job.
    fn chooses(&self) -> bool {
        self.agent.is_some() || !self.agents.is_empty()
    }
}

impl Job {
    /// All who may do a subtask that is no command.
    pub fn all_editors(&self) -> Vec<AgentSpec> {
        let code = self.code();
        let is_open =
            self.plan.is_none() && self.each.as_ref().is_none_or(|each| each.run.is_none()) || self.replan.is_some();
        let subtasks = self.subtasks().filter(|subtask| subtask.run.is_none()).map(Some);
        let all = subtasks.chain(is_open.then_some(None)).map(|subtask| editors(code.as_ref(), subtask));
        all.flat_map(|(alone, team)| team.map_or(vec![alone], |team| team.members)).collect()
    }

    /// Whether its agents take the whole task, as one subtask.
    pub fn is_whole(&self) -> bool {
        let has_agents = self.agent.is_some() || !self.agents.is_empty();
        has_agents && self.each.is_none() && self.plan.is_none() && self.models.planner.is_none()
    }

    /// The plan of a job that `is_whole`. Its subtask has yet to be given the job's check.
    pub fn whole_plan(&self) -> PlanDraft {
        let instruction = Some(self.task.clone());
        let files = self.files.clone();
        let subtask = SubtaskDraft { id: "task".into(), instruction, files, ..SubtaskDraft::default() };
        PlanDraft { subtasks: vec![subtask], ..PlanDraft::default() }
    }

    /// Whether any budget applies, and the job has not agreed to agents that may pass it.
    pub fn must_meter(&self) -> bool {
        let own = self.subtasks().map(|subtask| &subtask.budget).chain(self.each.iter().map(|each| &each.budget));
        !self.allow_unmetered && own.chain([&self.budget]).any(|budget| !budget.is_unlimited())
    }
}

/// Why a job with a budget does not get `agent`.
pub fn unmetered(agent: &str, why: &str) -> String {
    format!(
        "the agent `{agent}` {why}, so it makes its own calls, and cannot be held to the budget; set `allow_unmetered: true` to accept that"
    )
}

/// Who edits for `subtask`, or without one, for any subtask that does not say. A team's members have their own models.
pub fn editors(code: Option<&CodeJob>, subtask: Option<&SubtaskDraft>) -> (AgentSpec, Option<Team>) {
    let (agent, agents) = match (subtask.filter(|subtask| subtask.chooses()), code) {
        (Some(subtask), _) => (subtask.agent.clone().unwrap_or_default(), &subtask.agents[..]),
        (None, Some(code)) => (code.agent.clone(), &code.agents[..]),
        (None, None) => (AgentSpec::default(), &[][..]),
    };
    let own_model = subtask.and_then(|subtask| subtask.model.as_ref());
    let on_model = |agent: &AgentSpec| AgentSpec { model: agent.model.clone().or(own_model.cloned()), ..agent.clone() };
    let strategy = subtask.and_then(|subtask| subtask.strategy).or(code.and_then(|code| code.strategy));
    let team = strategy.map(|strategy| Team { strategy, members: agents.iter().map(on_model).collect() });
    (on_model(&agent), team.filter(|team| !team.members.is_empty()))
}
