//! What can be checked of `each` and `steps` without their inputs.

use std::collections::BTreeSet;

use muster_types::{
    fault::{Faults, filled, suggest},
    spec::CompiledJob,
    template,
};

use crate::{
    job::{Batch, Each, Job, Reduce, StepDraft},
    jq,
    plan::subtask::{check_check, check_samples},
    schema::check_schema,
    values::check_budget,
};

const MOST_STEPS: usize = 50;

impl Job {
    pub(super) fn check_inputs(&self, faults: &mut Faults) {
        let key = if self.steps.is_empty() { "each" } else { "steps[0]" };
        match (self.table(), self.files.is_empty()) {
            (None, true) => faults.add(key, "there is nothing to go through; add `files` to the job, or `rows` here"),
            (Some(table), false) => faults.add(
                "files",
                format!(
                    "with `{}`, the rows are the inputs; list files that every row should see under `each.reads`",
                    table.key
                ),
            ),
            _ => {}
        }
    }

    pub(super) fn check_each(&self, faults: &mut Faults, job: &CompiledJob, key: &str, each: &Each) {
        let is_first = self.first_each().is_some_and(|first| std::ptr::eq(first, each));
        let takes_rows = !is_first || self.table().is_some();
        let is_batched = each.batch.is_some_and(|batch| batch != Batch::Of(1));
        let is_command = each.run.is_some();
        let takes_one = !is_command && self.repo.is_none() && (!self.tools.is_empty() || each.samples.is_some());
        let refusals = [
            ("run", each.instruction.is_some() && is_command, "`instruction` and `run` are alternatives; keep one"),
            ("batch", is_batched && takes_rows && is_command, "a command takes one row at a time; remove `batch`"),
            (
                "batch",
                is_batched && takes_one,
                "an agent with `tools`, or one of `samples`, takes one input at a time; remove `batch`",
            ),
            (
                "combine",
                each.combine && (is_command || takes_rows || self.repo.is_some()),
                "applies only where a model answers for files, with no `repo`; remove this key",
            ),
            ("rows", each.rows.is_some() && !is_first, "only the first step has inputs of its own; remove this key"),
            (
                "order",
                each.order.is_some() && !self.steps.is_empty(),
                "applies only to a job that edits a repository; remove this key",
            ),
            (
                "writes",
                !each.writes.is_empty() && !self.steps.is_empty(),
                "applies only to a job that edits a repository; remove this key",
            ),
            (
                "gold",
                !each.gold.is_empty() && (!is_first || each.rows.is_none()),
                "names columns of the job's table, so it needs `rows` beside it",
            ),
            (
                "gold",
                !each.gold.is_empty() && self.repo.is_some(),
                "scores answers, and a code job's result is its edits; remove this key",
            ),
        ];
        for (name, _, why) in refusals.into_iter().filter(|(_, applies, _)| *applies) {
            faults.add(format!("{key}.{name}"), why);
        }
        check_sheet(faults, key, each.rows.as_deref(), each.sheet.as_deref());
        check_gold_fields(faults, key, each);
        check_samples(faults, job, &format!("{key}.samples"), each.samples, is_command);
        filled(faults, &format!("{key}.instruction"), each.instruction.as_ref());
        filled(faults, &format!("{key}.run"), each.run.as_ref());
        check_budget(faults, &format!("{key}.budget"), &each.budget);
        check_schema(faults, &format!("{key}.schema"), each.schema.as_ref());
        check_check(faults, job, &format!("{key}.check"), each.check.as_deref(), true);
    }

    pub(super) fn check_steps(&self, faults: &mut Faults, job: &CompiledJob) {
        // Each of these would replace a result whose records have already gone on, or needs one result for the whole run.
        let others = [
            ("each", self.each.is_some()),
            ("plan", self.plan.is_some()),
            ("repo", self.repo.is_some()),
            ("merge", self.merge.is_some()),
            ("check", self.check.is_some()),
            ("critic", self.critic),
            ("min_confidence", self.min_confidence.is_some()),
            ("replan", self.replan.is_some()),
            ("supervisor", self.supervisor.is_some()),
            ("approve", self.approve),
            ("citations", self.citations == Some(true)),
        ];
        for (key, _) in others.into_iter().filter(|(_, is_set)| *is_set) {
            faults.add(key, "does not apply to a job with `steps`; remove one of the two");
        }
        if self.steps.len() > MOST_STEPS {
            return faults.add("steps", format!("there are {}, and the limit is {MOST_STEPS}", self.steps.len()));
        }
        self.check_inputs(faults);
        let mut names = BTreeSet::new();
        for (at, step) in self.steps.iter().enumerate() {
            let key = format!("steps[{at}]");
            let is_plain = |c: char| c.is_alphanumeric() || "_- ".contains(c);
            if step.name.trim().is_empty() || step.name.len() > 64 || !step.name.chars().all(is_plain) {
                faults.add(format!("{key}.name"), "must be up to 64 letters, digits, spaces, `-` and `_`");
            } else if !names.insert(&step.name) {
                faults.add(format!("{key}.name"), format!("two steps are named `{}`; rename one", step.name));
            }
            self.check_step(faults, job, &key, step, at == 0);
        }
    }

    fn check_step(&self, faults: &mut Faults, job: &CompiledJob, key: &str, step: &StepDraft, is_first: bool) {
        if step.rows.is_some() && !(is_first && step.jq.is_some()) {
            faults
                .add(format!("{key}.rows"), "is for a first step that is `jq`; a first `each` takes `rows` within it");
        }
        check_sheet(faults, key, step.rows.as_deref(), step.sheet.as_deref());
        match (&step.each, &step.jq, &step.reduce) {
            (Some(each), None, None) => self.check_each(faults, job, &format!("{key}.each"), each),
            (None, Some(_), None) if is_first && !self.files.is_empty() => faults.add(
                format!("{key}.jq"),
                "reads records, and files are none; start with `each`, or give this step `rows`",
            ),
            (None, Some(filter), None) => {
                if let Err(error) = jq::check(filter) {
                    faults.add(format!("{key}.jq"), error);
                }
            }
            (None, None, Some(_)) if is_first => faults.add(
                format!("{key}.reduce"),
                "needs records from a step before it; for a table, start with `jq: .` and `rows`",
            ),
            (None, None, Some(reduce)) => check_reduce(faults, &format!("{key}.reduce"), reduce),
            _ => faults.add(key, "needs exactly one of `each`, `jq` and `reduce`"),
        }
    }
}

fn check_reduce(faults: &mut Faults, key: &str, Reduce { instruction, by, schema }: &Reduce) {
    filled(faults, &format!("{key}.instruction"), Some(instruction));
    filled(faults, &format!("{key}.by"), by.as_ref());
    check_schema(faults, &format!("{key}.schema"), schema.as_ref());
    for name in template::names(instruction).filter(|name| template::is_phrase(name) && by.as_deref() != Some(name)) {
        let why = "has no one value in a group, since it is not the field of `by`; the model sees every record, so drop the braces";
        faults.add(format!("{key}.instruction"), format!("`{{{name}}}` {why}"));
    }
}

fn check_sheet(faults: &mut Faults, key: &str, rows: Option<&str>, sheet: Option<&str>) {
    if sheet.is_some()
        && !rows.is_some_and(|rows| [".xlsx", ".xlsm"].iter().any(|end| rows.to_lowercase().ends_with(end)))
    {
        faults.add(format!("{key}.sheet"), "applies only where `rows` is an .xlsx file; remove this key");
    }
}

/// A field that no answer has would score every row as wrong.
fn check_gold_fields(faults: &mut Faults, key: &str, each: &Each) {
    let properties = each.schema.as_ref().and_then(|schema| schema["properties"].as_object());
    for field in each.gold.keys() {
        let first = field.split('.').next().unwrap_or_default();
        match properties {
            Some(fields) if !fields.contains_key(field) && !fields.contains_key(first) => {
                let remedy = suggest(field, fields.keys().map(String::as_str), "write it as `field: column`");
                faults.add(format!("{key}.gold.{field}"), format!("`{field}` is not a field of `schema`; {remedy}"));
            }
            None if each.gold.len() > 1 && each.schema.is_none() => {
                return faults.add(
                    format!("{key}.gold"),
                    "names several fields, and an answer has none without a `schema`; add one",
                );
            }
            _ => {}
        }
    }
}
