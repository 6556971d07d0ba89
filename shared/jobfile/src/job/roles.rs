//! Which models a job calls, and for what. Doc comments here are in `muster schema`.

use std::collections::BTreeSet;

use muster_types::{agents::AgentSpec, ids::ModelName, model::Role, spec::Merge};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Job;

/// A model per role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a model for `planner`, `worker`, `synthesizer`, `judge`, `subagent` or `fallback`"
)]
pub struct Roles {
    /// Writes and revises the plan, and acts as the supervisor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub planner: Option<ModelName>,
    /// Does the subtasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<ModelName>,
    /// Makes one answer of the results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthesizer: Option<ModelName>,
    /// For critics, and for `merge: judge`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<ModelName>,
    /// Does the work that an agent delegates. Default: the model of that agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subagent: Option<ModelName>,
    /// Tried when another role's model has failed. Its results are marked as degraded. Default: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<ModelName>,
}

/// A cheap model that answers first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a cascade, such as {model: local/small, agreement: 0.95}")]
pub struct Cascade {
    /// The cheap model, as provider/name.
    pub model: ModelName,
    /// The share of all outputs that must be what the job's model would have given, with 95% confidence. From 0.5 to
    /// 0.999. Default: 0.95.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agreement: Option<f64>,
}

impl Cascade {
    pub fn agreement(&self) -> f64 {
        self.agreement.unwrap_or(0.95)
    }
}

impl Job {
    pub(super) fn uses_worker_model(&self) -> bool {
        if self.steps.is_empty() {
            self.all_editors().contains(&AgentSpec::default())
        } else {
            self.steps_use_a_model()
        }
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
            (Role::Cheap, self.cascade.is_some()),
        ];
        let mut roles: Vec<Role> = usual.into_iter().filter_map(|(role, needed)| needed.then_some(role)).collect();
        roles.extend((0..self.named_models().len() as u16).map(Role::Named));
        roles.extend((self.models.fallback.is_some() && !roles.is_empty()).then_some(Role::Fallback));
        roles
    }

    /// The models that the job names for single subtasks, in order.
    pub fn named_models(&self) -> BTreeSet<&ModelName> {
        let agents =
            self.subtasks().flat_map(|it| it.agent.iter().chain(&it.agents)).chain(&self.agent).chain(&self.agents);
        self.subtasks()
            .flat_map(|subtask| &subtask.model)
            .chain(agents.flat_map(|agent| &agent.model))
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
            Role::Cheap => return (self.cascade.as_ref().map(|cascade| &cascade.model), "cascade.model"),
            Role::Named(position) => return (self.named_models().into_iter().nth(position.into()), ""),
        };
        if named.is_some() { (named.as_ref(), key) } else { (self.model.as_ref(), "model") }
    }
}
