//! What can be checked of a job without its files or a model.

use std::{collections::BTreeSet, fmt::Display, ops::RangeInclusive, time::Duration};

use super::{Each, Job, SubtaskSpec, schema::check_schema};
use crate::{
    fault::{Faults, suggest},
    limits,
    money::Budget,
    pattern::Pattern,
    plan,
};

impl Job {
    pub fn validate(&self) -> Result<(), Faults> {
        let mut faults = Faults::default();
        filled(&mut faults, "task", Some(&self.task));
        within(&mut faults, "max_subtasks", self.max_subtasks, 1..=1000);
        within(&mut faults, "max_total_subtasks", self.max_total_subtasks, 1..=limits::SUBTASKS as u32);
        within(&mut faults, "max_depth", self.max_depth, 1..=8);
        within(&mut faults, "max_waves", self.max_waves, 1..=limits::SUBTASKS as u32);
        within(&mut faults, "max_iterations", self.max_iterations, 1..=1000);
        check_timeout(&mut faults, "rate_limit_wait", self.rate_limit_wait);
        filled(&mut faults, "repo", self.repo.as_ref());
        filled(&mut faults, "setup", self.setup.as_ref());
        let writes = self.each.as_ref().is_some_and(|each| !each.writes.is_empty());
        for (key, is_set) in [("setup", self.setup.is_some()), ("each.writes", writes)] {
            if is_set && self.repo.is_none() {
                faults.add(key, "applies only to a job that edits a repository; add `repo`, or remove this key");
            }
        }
        check_tolerate(&mut faults, self.tolerate);
        within(&mut faults, "priority", Some(self.priority), -100..=100);
        within(&mut faults, "attempts", self.attempts, 1..=100);
        check_bounds(&mut faults, self.max_output_tokens, self.timeout);
        check_budget(&mut faults, "budget", &self.budget);
        self.params.check(&mut faults, "params");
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
        self.check_research(&mut faults);
        self.check_teams(&mut faults);
        if self.source.as_ref().is_some_and(|source| source.len() > 2000) {
            faults.add("source", "is longer than 2000 bytes; shorten it");
        }
        match (&self.each, &self.plan) {
            (Some(_), Some(_)) => faults.add("each", "`each` and `plan` both split the job; keep one"),
            (Some(each), None) => self.check_each(&mut faults, each),
            (None, Some(spec)) => {
                if let Err(found) = plan::check::structure(spec, self, plan::Origin::Job) {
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
        let each = self.each.as_ref().and_then(|each| each.check.as_ref());
        let all = named.chain([("check".into(), self.check.as_ref()), ("each.check".into(), each)]).chain(own);
        let all = all.chain([("setup".into(), self.setup.as_ref())]);
        let commands = all.filter_map(|(key, check)| Some((key, check?.as_str())));
        commands.filter(|(_, check)| !self.checks.contains_key(*check))
    }

    fn check_each(&self, faults: &mut Faults, each: &Each) {
        if each.instruction.is_some() && each.run.is_some() {
            faults.add("each.run", "`instruction` and `run` are alternatives; keep one");
        }
        match (&each.rows, self.files.is_empty()) {
            (None, true) => {
                faults.add("each", "there is nothing to go through; add `files` to the job, or `rows` here")
            }
            (Some(_), false) => faults.add(
                "files",
                "with `each.rows`, the rows are the inputs; list files that every row should see under `each.reads`",
            ),
            _ => {}
        }
        if each.rows.is_some() && each.run.is_some() && each.batch.is_some_and(|batch| batch != super::Batch::Of(1)) {
            faults.add("each.batch", "a command takes one row at a time; remove `batch`");
        }
        if each.combine && (each.run.is_some() || each.rows.is_some() || self.repo.is_some()) {
            faults.add("each.combine", "applies only where a model answers for files, with no `repo`; remove this key");
        }

        filled(faults, "each.instruction", each.instruction.as_ref());
        filled(faults, "each.run", each.run.as_ref());
        check_budget(faults, "each.budget", &each.budget);
        check_schema(faults, "each.schema", each.schema.as_ref());
        self.check_check(faults, "each.check", each.check.as_deref(), true);
    }

    /// Checks one subtask of a plan on its own. `by_user` says who wrote it: a planner writes no command.
    pub(crate) fn check_subtask(&self, faults: &mut Faults, key: &str, subtask: &SubtaskSpec, by_user: bool) {
        let at = |field: &str| format!("{key}.{field}");
        match (&subtask.instruction, &subtask.run) {
            (_, Some(_)) if !by_user => {
                faults.add(at("run"), "a planner may not write commands; give an `instruction`")
            }
            (Some(_), Some(_)) => faults.add(at("run"), "`instruction` and `run` are alternatives; keep one"),
            (None, None) => {
                faults.add(key, format!("`{}` has nothing to do; give it an `instruction` or a `run`", subtask.id))
            }
            _ => {}
        }
        let SubtaskSpec { pool, model, samples, critic, max_iterations, .. } = subtask;
        let chosen = [
            ("pool", pool.is_some()),
            ("model", model.is_some()),
            ("agent", subtask.agent.is_some()),
            ("agents", !subtask.agents.is_empty()),
            ("strategy", subtask.strategy.is_some()),
            ("samples", samples.is_some()),
            ("critic", critic.is_some()),
            ("max_iterations", max_iterations.is_some()),
        ];
        for (field, _) in chosen.into_iter().filter(|(_, is_set)| *is_set && !by_user) {
            faults.add(at(field), "a planner may not choose this; leave it out");
        }
        let tools = subtask.tools.as_ref().map_or(&[][..], |tools| &tools.0);
        if subtask.run.is_some() && (model.is_some() || !tools.is_empty()) {
            faults.add(at("run"), "a command has no `model` and no `tools`; remove them");
        }
        self.check_tools(faults, &at("tools"), tools, by_user);
        self.check_team(faults, &at(""), Some(subtask));
        self.check_samples(faults, &at("samples"), *samples, subtask.run.is_some());
        if subtask.split && by_user {
            faults.add(at("split"), "only the planner splits a subtask further; remove this key");
        }
        if subtask.for_each_file && subtask.files.is_empty() {
            faults.add(at("for_each_file"), "there are no `files` to go through; add some, or remove this key");
        }
        within(faults, &at("max_iterations"), subtask.max_iterations, 1..=1000);
        filled(faults, &at("id"), Some(&subtask.id));
        if subtask.id.len() > 1024 {
            faults.add(at("id"), "is longer than 1024 bytes; shorten it");
        }
        filled(faults, &at("instruction"), subtask.instruction.as_ref());
        filled(faults, &at("run"), subtask.run.as_ref());
        check_timeout(faults, &at("timeout"), subtask.timeout);
        check_budget(faults, &at("budget"), &subtask.budget);
        check_schema(faults, &at("schema"), subtask.schema.as_ref());
        self.check_check(faults, &at("check"), subtask.check.as_deref(), by_user);
    }

    fn check_check(&self, faults: &mut Faults, key: &str, check: Option<&str>, by_user: bool) {
        let Some(check) = check else { return };
        if self.checks.contains_key(check) || by_user && check.split_whitespace().count() > 1 {
            return;
        }
        let remedy = if by_user {
            "add it there, or write a command of more than one word"
        } else {
            "choose one of those, or none"
        };
        let remedy = suggest(check, self.checks.keys().map(String::as_str), remedy);
        faults.add(key, format!("`{check}` is not a name in the job's `checks`; {remedy}"));
    }
}

fn filled(faults: &mut Faults, key: &str, text: Option<&String>) {
    if text.is_some_and(|text| text.trim().is_empty()) {
        faults.add(key, "is empty; fill it in");
    }
}

pub(crate) fn within<T: PartialOrd + Display>(
    faults: &mut Faults,
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) {
    if let Some(value) = value.filter(|value| !range.contains(value)) {
        faults.add(key, format!("{value} is out of range; use a number from {} to {}", range.start(), range.end()));
    }
}

pub fn check_bounds(faults: &mut Faults, max_output_tokens: Option<u64>, timeout: Option<Duration>) {
    within(faults, "max_output_tokens", max_output_tokens, 1..=100_000_000);
    check_timeout(faults, "timeout", timeout);
}

pub fn check_tolerate(faults: &mut Faults, share: Option<f64>) {
    within(faults, "tolerate", share, 0.0..=1.0);
}

fn check_timeout(faults: &mut Faults, key: &str, timeout: Option<Duration>) {
    if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > Duration::from_secs(30 * 86_400)) {
        faults.add(key, "is out of range; use a time above 0 and up to 30 days, such as 10m");
    }
}

pub fn check_budget(faults: &mut Faults, key: &str, budget: &Budget) {
    if let Some(usd) = budget.usd.filter(|usd| !(usd.is_finite() && *usd > 0.0)) {
        faults.add(format!("{key}.usd"), format!("{usd} is out of range; use an amount above 0"));
    }
    if budget.tokens == Some(0) {
        faults.add(format!("{key}.tokens"), "0 is out of range; use a number above 0");
    }
}
