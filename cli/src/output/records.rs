//! A run's results by input, which is how they are exported.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;
use muster_types::{
    failure::Cause,
    plan::Origin,
    report::{Report, SubtaskReport},
    status::Status,
    text,
};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

#[derive(Serialize)]
pub struct Record<'a> {
    /// `None` for a subtask that has no input of its own.
    pub input: Option<&'a str>,
    pub status: Status,
    pub subtask: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<&'a RawValue>,
    pub output: Option<Box<RawValue>>,
    pub cause: Option<Cause>,
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub low_confidence: bool,
}

/// The output of one subtask for one of its inputs.
type Share<'a> = (&'a str, Option<&'a RawValue>);

/// A record per input, then one per subtask that has none.
pub fn of(report: &Report) -> Result<Vec<Record<'_>>> {
    let subtasks = report.subtasks.as_deref().unwrap_or_default();
    let mut shares: HashMap<&str, Vec<Share<'_>>> = HashMap::new();
    for subtask in subtasks {
        let output = subtask.output.as_deref();
        let by_input: Option<HashMap<String, &RawValue>> =
            output.filter(|_| subtask.per_input).map(|output| serde_json::from_str(output.get())).transpose()?;
        for file in &subtask.files {
            shares
                .entry(file)
                .or_default()
                .push((&subtask.id, by_input.as_ref().map_or(output, |by_input| by_input.get(file).copied())));
        }
    }
    let doubted: HashSet<&String> = subtasks.iter().filter(|it| it.low_confidence).flat_map(|it| &it.files).collect();
    let mut records = vec![];
    for input in report.inputs.iter().flatten() {
        records.push(Record {
            input: Some(&input.name),
            status: input.status,
            subtask: input.subtask.as_deref(),
            row: input.row.as_deref(),
            output: join(
                &shares.remove(input.name.as_str()).unwrap_or_default(),
                report.progress.planned_by == Some(Origin::Each),
            )?,
            cause: input.cause,
            reason: input.reason.as_deref(),
            degraded: input.degraded,
            low_confidence: doubted.contains(&input.name),
        });
    }
    records.extend(subtasks.iter().filter(|subtask| subtask.files.is_empty()).map(without_input));
    Ok(records)
}

fn without_input(subtask: &SubtaskReport) -> Record<'_> {
    let SubtaskReport { id, status, output, cause, reason, .. } = subtask;
    Record {
        input: None,
        status: *status,
        subtask: Some(id),
        row: None,
        output: output.clone(),
        cause: *cause,
        reason: reason.as_deref(),
        degraded: subtask.degraded,
        low_confidence: subtask.low_confidence,
    }
}

/// One input's output. The parts of a split file are joined in order, as text or as a JSON array,
/// and only if none is missing. The outputs of several subtasks of a plan go under their ids.
fn join(shares: &[Share<'_>], are_parts: bool) -> Result<Option<Box<RawValue>>> {
    let outputs: IndexMap<&str, &RawValue> = shares.iter().filter_map(|(id, output)| Some((*id, (*output)?))).collect();
    let texts = || {
        outputs
            .values()
            .map(|output| serde_json::from_str::<String>(output.get()).ok())
            .collect::<Option<Vec<String>>>()
    };
    Ok(match shares {
        [(_, only)] => only.map(ToOwned::to_owned),
        _ if outputs.is_empty() || are_parts && outputs.len() < shares.len() => None,
        _ if !are_parts => Some(to_raw_value(&outputs)?),
        _ => Some(match texts() {
            Some(texts) => to_raw_value(&text::join_parts(texts))?,
            None => to_raw_value(&outputs.values().collect::<Vec<_>>())?,
        }),
    })
}
