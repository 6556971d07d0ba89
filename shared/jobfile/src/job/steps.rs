//! A job's `steps`. Doc comments here are in `muster schema`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Each, Job, lenient::optional_text};

/// One step. It has one of `each`, `jq` and `reduce`, and reads the records of the step before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a step: `name`, and one of `each`, `jq` and `reduce`")]
#[schemars(rename = "JobStep")]
pub struct StepDraft {
    /// What the report and `muster result --step` call it.
    pub name: String,
    /// Has a model or a command answer for each record. The answer's fields are added to the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<Each>,
    /// A jq filter that drops, reshapes or unnests each record, with no model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jq: Option<String>,
    /// Has a model make one record of many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduce: Option<Reduce>,
    /// For a first step that is `jq`: the table whose rows it reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<String>,
    /// The sheet of that table, by name. Default: the first.
    #[serde(default, deserialize_with = "optional_text", skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "`instruction`, and optionally `by` and `schema`")]
pub struct Reduce {
    /// What a model does with the records of one group. It may name the field of `by` in braces.
    pub instruction: String,
    /// The field to group by. Without it, all the records are one group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// A JSON Schema for each group's output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
}

/// The table whose rows are a job's inputs.
pub struct TableChoice<'a> {
    pub key: &'static str,
    pub name: &'a str,
    pub sheet: Option<&'a str>,
}

impl Job {
    /// The job's own `each`, or those of its steps, each with its key.
    pub fn all_each(&self) -> impl Iterator<Item = (String, &Each)> {
        let of_steps = self.steps.iter().enumerate();
        let of_steps = of_steps.filter_map(|(at, step)| Some((format!("steps[{at}].each"), step.each.as_ref()?)));
        self.each.iter().map(|each| ("each".to_owned(), each)).chain(of_steps)
    }

    /// The `each` that is given the job's inputs.
    pub fn first_each(&self) -> Option<&Each> {
        self.each.as_ref().or_else(|| self.steps.first()?.each.as_ref())
    }

    pub fn table(&self) -> Option<TableChoice<'_>> {
        let first = self.steps.first();
        let each_key = if self.each.is_some() { "each.rows" } else { "steps[0].each.rows" };
        let of_each = self.first_each().map(|each| (each_key, &each.rows, &each.sheet));
        let of_step = first.map(|step| ("steps[0].rows", &step.rows, &step.sheet));
        let (key, name, sheet) = of_each.into_iter().chain(of_step).find(|(_, rows, _)| rows.is_some())?;
        Some(TableChoice { key, name: name.as_ref()?, sheet: sheet.as_deref() })
    }

    pub(super) fn steps_use_a_model(&self) -> bool {
        self.steps.iter().any(|step| step.reduce.is_some() || step.each.as_ref().is_some_and(|each| each.run.is_none()))
    }
}
