//! The one place where a job's defaults are filled in.

use std::time::Duration;

use muster_types::{
    model::Delivery,
    spec::{CodeJob, CompiledJob, Merge, PlanLimits, Split},
};

use super::{Job, Roles, SplitDraft};

impl Job {
    pub fn with_defaults(&self) -> CompiledJob {
        let all_tools = self.all_tools();
        CompiledJob {
            task: self.task.clone(),
            source: self.source.clone(),
            encoding: self.encoding.clone(),
            names_files: !self.files.is_empty(),
            split: self.split(),
            plan_limits: self.plan_limits(),
            code: self.code(),
            tools: self.tools.clone(),
            cites: self.citations.unwrap_or(self.repo.is_none() && self.steps.is_empty() && !all_tools.is_empty()),
            all_tools,
            subagents: self.subagents,
            needs_approval: self.approve,
            replan_rounds: self.replan.map_or(0, |replan| replan.max_rounds),
            supervisor: self.supervisor.clone(),
            critic: self.critic,
            let_through: self.let_through,
            min_confidence: self.min_confidence,
            checks: self.checks.clone(),
            check: self.check.clone(),
            merge: self.merge(),
            debate_rounds: self.debate.unwrap_or(0),
            tolerate: self.tolerate.unwrap_or(0.1),
            attempts: self.attempts.unwrap_or(3),
            max_iterations: self.max_iterations.unwrap_or(10),
            rate_limit_wait: self.rate_limit_wait.unwrap_or(Duration::from_secs(30 * 60)),
            timeout: self.timeout.unwrap_or(self.default_timeout()),
            max_output_tokens: self.max_output_tokens(),
            budget: self.budget,
            cache: self.cache,
            priority: self.priority,
        }
    }

    /// OpenAI says to allow a flex call 15 minutes.
    fn default_timeout(&self) -> Duration {
        Duration::from_secs(60 * if self.delivery == Delivery::Flex { 20 } else { 10 })
    }

    pub(crate) fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens.unwrap_or(8000)
    }

    fn split(&self) -> Split {
        match (&self.each, &self.plan) {
            _ if !self.steps.is_empty() => Split::Steps,
            (Some(each), _) if each.rows.is_some() => Split::EachRow,
            (Some(_), _) => Split::EachFile,
            (None, Some(_)) => Split::OwnPlan,
            (None, None) if self.is_whole() => Split::Whole,
            (None, None) => Split::Planner,
        }
    }

    fn plan_limits(&self) -> PlanLimits {
        PlanLimits {
            max_subtasks: self.max_subtasks.unwrap_or(12) as usize,
            max_total_subtasks: self.max_total_subtasks.unwrap_or(1000) as usize,
            counts_within_rules: self.max_total_subtasks.is_some(),
            max_depth: if self.repo.is_some() { self.max_depth.unwrap_or(3) } else { 1 },
            max_waves: self.max_waves.unwrap_or(50),
        }
    }

    pub(super) fn code(&self) -> Option<CodeJob> {
        self.repo.as_ref().map(|_| CodeJob {
            setup: self.setup.clone(),
            agent: self.agent.clone().unwrap_or_default(),
            agents: self.agents.clone(),
            strategy: self.strategy,
            cancel_losers: self.cancel_losers,
            judge: self.judge,
            allow_unmetered: self.allow_unmetered,
            containing: self.containing.clone(),
            squash: self.squash,
            split: self.split.map(SplitDraft::with_defaults),
        })
    }

    pub fn merge(&self) -> Merge {
        let names_no_model = self.model.is_none() && self.models == Roles::default();
        let is_codemod = self.repo.is_some() && self.plan.is_some() && names_no_model && !self.uses_worker_model();
        self.merge.unwrap_or(if self.each.is_some() || !self.steps.is_empty() || is_codemod || self.is_whole() {
            Merge::Collect
        } else {
            Merge::Synthesize
        })
    }
}
