//! Mistakes in `steps` that would give a wrong result with no failure, as far as the job's table shows them.

use std::collections::BTreeSet;

use muster_types::fault::Faults;
use regex::Regex;

use super::{columns::Columns, rows::Format};
use crate::job::{Each, Job};

/// Refuses a filter that compares a cell's text with a number, and returns warnings of answers that replace columns.
pub fn check(job: &Job, columns: &Columns) -> Result<Vec<String>, Faults> {
    let is_text = job.table().is_some_and(|table| matches!(Format::of(table.name, true), Ok(Format::Separated(_))));
    let comparison =
        Regex::new(r#"(?:^|[\s(|])\.(\w+|"[^"]+")\s*(?:[<>]=?|[=!]=)\s*-?\d"#).expect("the pattern is valid");
    // Those of the table's columns that a record is sure to have, as they were.
    let mut intact: BTreeSet<&str> = columns.known().collect();
    let mut warnings = vec![];
    for (at, step) in job.steps.iter().enumerate() {
        if let Some(filter) = step.jq.as_ref().filter(|filter| is_text && !filter.contains("tonumber")) {
            let mut compared = comparison.captures_iter(filter).map(|found| found[1].to_owned());
            if let Some(field) = compared.find(|field| intact.contains(field.trim_matches('"'))) {
                let why = format!(
                    "`.{field}` is text, as all of this table's cells are, so no number equals it and every number is less; write `(.{field} | tonumber)`"
                );
                return Err(Faults::one(format!("steps[{at}].jq"), why));
            }
        }
        let Some(answered) = step.each.as_ref().and_then(answered_fields) else {
            intact.retain(|_| step.jq.as_ref().is_some_and(|filter| filter.trim() == "."));
            continue;
        };
        for field in answered.into_iter().filter(|field| intact.remove(field)) {
            warnings.push(format!(
                "In the records of `{}`, the answer's `{field}` replaces the column of that name.",
                step.name
            ));
        }
    }
    Ok(warnings)
}

/// `None` where an answer may have any.
fn answered_fields(each: &Each) -> Option<Vec<&str>> {
    match &each.schema {
        Some(schema) => Some(schema["properties"].as_object()?.keys().map(String::as_str).collect()),
        None => each.run.is_none().then(|| vec!["output"]),
    }
}
