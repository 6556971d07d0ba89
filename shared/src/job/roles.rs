//! Which models a job calls, and for what. Doc comments here are in `muster schema`.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Entrant, Job, Merge};
use crate::ids::ModelName;

/// A model per role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a model for `planner`, `worker`, `synthesizer`, `judge`, `subagent` or `fallback`"
)]
pub struct Roles {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planner: Option<ModelName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<ModelName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthesizer: Option<ModelName>,
    /// For critics, and for `merge: judge`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<ModelName>,
    /// Default: that of the agent which delegates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<ModelName>,
    /// Tried when another role's model has failed. Its results are marked as degraded. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<ModelName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Planner,
    Worker,
    Synthesizer,
    Fallback,
    Judge,
    Subagent,
    /// One of the job's `named_models`, by its position there.
    Named(u16),
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Self::Named(_) = self { Self::Worker.serialize(f) } else { self.serialize(f) }
    }
}

impl Job {
    pub(super) fn uses_worker_model(&self) -> bool {
        self.entrants().contains(&Entrant::default())
    }

    /// The roles that this job calls a model for.
    pub fn roles(&self) -> Vec<Role> {
        let plans = self.needs_planner() || self.replan.is_some() || self.supervisor.is_some();
        let worker = plans && self.agent.is_none() && self.agents.is_empty()
            || self.uses_worker_model()
            // Commands alone need no model, but one that is named resolves their conflicts and repairs their result.
            || self.repo.is_some() && self.model_for(Role::Worker).0.is_some();
        let judges = self.merge() == Merge::Judge
            || self.critic
            || self.judge
            || self.subtasks().any(|it| it.critic == Some(true));
        let usual = [
            (Role::Planner, plans),
            (Role::Worker, worker),
            (Role::Synthesizer, self.merge() == Merge::Synthesize),
            (Role::Judge, judges),
            (Role::Subagent, self.models.subagent.is_some()),
        ];
        let mut roles: Vec<Role> = usual.into_iter().filter_map(|(role, needed)| needed.then_some(role)).collect();
        roles.extend((0..self.named_models().len() as u16).map(Role::Named));
        roles.extend((self.models.fallback.is_some() && !roles.is_empty()).then_some(Role::Fallback));
        roles
    }

    /// The models that the job names for single subtasks, in order.
    pub fn named_models(&self) -> BTreeSet<&ModelName> {
        let entrants =
            self.subtasks().flat_map(|it| it.agent.iter().chain(&it.agents)).chain(&self.agent).chain(&self.agents);
        self.subtasks()
            .flat_map(|subtask| &subtask.model)
            .chain(entrants.flat_map(|entrant| &entrant.model))
            .chain(self.supervisor.iter().flat_map(|it| &it.models))
            .collect()
    }

    /// The model that the job names for `role`, and the key that names it.
    pub fn model_for(&self, role: Role) -> (Option<&ModelName>, &'static str) {
        let (named, key) = match role {
            Role::Planner => (&self.models.planner, "models.planner"),
            Role::Worker => (&self.models.worker, "models.worker"),
            Role::Synthesizer => (&self.models.synthesizer, "models.synthesizer"),
            Role::Judge => (&self.models.judge, "models.judge"),
            Role::Subagent => (&self.models.subagent, "models.subagent"),
            Role::Fallback => (&self.models.fallback, "models.fallback"),
            Role::Named(position) => return (self.named_models().into_iter().nth(position.into()), ""),
        };
        if named.is_some() { (named.as_ref(), key) } else { (self.model.as_ref(), "model") }
    }
}
