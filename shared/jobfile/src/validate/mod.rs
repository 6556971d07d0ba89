//! What can be checked of a job without its files or a model.

mod code;
mod steps;

use std::collections::BTreeSet;

use muster_types::{
    agents::Strategy,
    fault::{Faults, filled, within},
    limits,
    pattern::Pattern,
    plan::Origin,
    spec::{CompiledJob, Merge, Subagents},
};

use crate::{
    job::{Job, editors, unmetered},
    plan,
    plan::subtask::{AgentKeys, check_agents, check_tools},
    values::{check_bounds, check_budget, check_params, check_timeout, check_tolerate},
};

impl Job {
    pub fn validate(&self) -> Result<(), Faults> {
        let mut faults = Faults::default();
        let job = self.with_defaults();
        filled(&mut faults, "task", Some(&self.task));
        within(&mut faults, "max_subtasks", self.max_subtasks, 1..=1000);
        within(&mut faults, "max_total_subtasks", self.max_total_subtasks, 1..=limits::SUBTASKS as u32);
        within(&mut faults, "max_depth", self.max_depth, 1..=8);
        within(&mut faults, "max_waves", self.max_waves, 1..=limits::SUBTASKS as u32);
        within(&mut faults, "max_iterations", self.max_iterations, 1..=1000);
        check_timeout(&mut faults, "rate_limit_wait", self.rate_limit_wait);
        self.check_code(&mut faults);
        check_tolerate(&mut faults, self.tolerate);
        within(&mut faults, "priority", Some(self.priority), -100..=100);
        within(&mut faults, "attempts", self.attempts, 1..=100);
        check_bounds(&mut faults, self.max_output_tokens, self.timeout);
        check_budget(&mut faults, "budget", &self.budget);
        check_params(&mut faults, "params", &self.params);
        filled(&mut faults, "check", self.check.as_ref());
        for (name, command) in &self.checks {
            filled(&mut faults, &format!("checks.{name}"), Some(command));
        }
        if let Some(label) = &self.encoding
            && encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).is_none()
        {
            faults.add(
                "encoding",
                format!("`{label}` is not a known encoding; use a name such as windows-1252, shift_jis or utf-16le"),
            );
        }
        if !self.exclude.is_empty() && self.files.is_empty() {
            faults.add("exclude", "there are no `files` to leave any out of; add some, such as `.` for all");
        }

        if self.plan_fallback.is_some() && self.needs_planner() && self.files.is_empty() {
            faults.add("plan_fallback", "there are no `files` to group; add some, or remove this key");
        }
        if self.subtasks().filter_map(|subtask| subtask.pool.as_ref()).collect::<BTreeSet<_>>().len() > limits::POOLS {
            faults.add("plan", format!("it names more than the limit of {} pools; use fewer", limits::POOLS));
        }
        if self.named_models().len() > limits::POOLS {
            faults.add("plan", format!("it names more than the limit of {} models; use fewer", limits::POOLS));
        }
        self.check_research(&mut faults, &job);
        self.check_teams(&mut faults, &job);
        self.check_cascade(&mut faults);
        if self.source.as_ref().is_some_and(|source| source.len() > 2000) {
            faults.add("source", "is longer than 2000 bytes; shorten it");
        }
        match (&self.each, &self.plan) {
            _ if !self.steps.is_empty() => self.check_steps(&mut faults, &job),
            (Some(_), Some(_)) => faults.add("each", "`each` and `plan` both split the job; keep one"),
            (Some(each), None) => {
                self.check_inputs(&mut faults);
                self.check_each(&mut faults, &job, "each", each)
            }
            (None, Some(draft)) => {
                if let Err(found) = plan::check::structure(draft, &job, Origin::Job) {
                    faults.0.extend(found.under("plan").0);
                }
            }
            (None, None) => {}
        }
        faults.into_result()
    }

    /// Refuses a pattern that excludes none of the `selected` files, since the ones that it was meant for would be sent.
    pub fn check_exclusions<'a>(&self, selected: impl Iterator<Item = &'a str> + Clone) -> Result<(), Faults> {
        let mut faults = Faults::default();
        for (at, text) in self.exclude.iter().enumerate() {
            let pattern = Pattern::new(text);
            if !selected.clone().any(|name| pattern.matches(name)) {
                let remedy =
                    if text.contains('/') { "correct it".into() } else { format!("for any folder, write `**/{text}`") };
                faults.add(format!("exclude[{at}]"), format!("`{text}` matches none of `files`; {remedy}"));
            }
        }
        faults.into_result()
    }

    /// Each command that is a check or the set-up, with its key.
    pub fn keyed_checks(&self) -> impl Iterator<Item = (String, &str)> {
        let named = self.checks.iter().map(|(name, command)| (format!("checks.{name}"), Some(command)));
        let own = self.subtasks().enumerate().map(|(at, it)| (format!("plan.subtasks[{at}].check"), it.check.as_ref()));
        let each = self.all_each().map(|(key, each)| (format!("{key}.check"), each.check.as_ref()));
        let all = named.chain([("check".into(), self.check.as_ref())]).chain(each).chain(own);
        let all = all.chain([("setup".into(), self.setup.as_ref())]);
        let commands = all.filter_map(|(key, check)| Some((key, check?.as_str())));
        commands.filter(|(_, check)| !self.checks.contains_key(*check))
    }

    fn check_research(&self, faults: &mut Faults, job: &CompiledJob) {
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
        check_tools(faults, job, "tools", &self.tools, true);
        if self.debate.is_some() && self.merge() != Merge::Judge {
            faults.add("debate", "is held before a judge; set `merge: judge`, or remove this key");
        }
        if self.each.is_some() && self.replan.is_some() {
            faults.add("replan", "`each` has no plan to revise; remove one of the two");
        }
        if self.repo.is_some() && !matches!(self.merge(), Merge::Synthesize | Merge::Collect) {
            faults.add(
                "merge",
                "a code job's patches are all joined, so there is nothing to choose between; use synthesize or collect",
            );
        }
    }

    fn check_cascade(&self, faults: &mut Faults) {
        let Some(cascade) = &self.cascade else { return };
        within(faults, "cascade.agreement", cascade.agreement, 0.5..=0.999);
        let Some(each) = self.each.as_ref().filter(|each| each.run.is_none()) else {
            return faults
                .add("cascade", "applies only to a job whose own `each` asks a model; add one, or remove this key");
        };
        for (key, is_set) in [
            ("repo", self.repo.is_some()),
            ("tools", !self.tools.is_empty()),
            ("critic", self.critic),
            ("supervisor", self.supervisor.is_some()),
            ("each.samples", each.samples.is_some_and(|samples| samples > 1)),
        ] {
            if is_set {
                faults.add(
                    "cascade",
                    format!(
                        "needs one plain call for each input, and so does not go with `{key}`; remove one of the two"
                    ),
                );
            }
        }
        if each.schema.is_none() && each.check.is_none() {
            faults.add(
                "cascade",
                "free text cannot be compared; add `each.schema`, or an `each.check` that a good answer passes",
            );
        }
    }

    fn check_teams(&self, faults: &mut Faults, job: &CompiledJob) {
        let (_, team) = editors(job.code.as_ref(), None);
        let subtasks_have_teams = self.subtasks().any(|subtask| !subtask.agents.is_empty());
        let keys = AgentKeys {
            has_agent: self.agent.is_some(),
            agents: &self.agents,
            has_unused_strategy: self.strategy.is_some() && team.is_none() && !subtasks_have_teams,
            team,
            is_command: self.each.as_ref().is_some_and(|each| each.run.is_some()),
            max_iterations: job.max_iterations,
        };
        check_agents(faults, job, "", &keys);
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
        let direct =
            self.all_editors().into_iter().filter(|it| it.model.is_none() && !has_model).find_map(|it| it.agent);
        if let Some(agent) = direct.filter(|_| self.must_meter()) {
            faults.add("budget", unmetered(&agent, "has no model from the job"));
        }
    }
}
