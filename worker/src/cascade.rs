//! A cascade on a worker: describing each answer for the coordinator, and keeping only those that the cheap model is sure of.

use anyhow::Result;
use indexmap::IndexMap;
use muster_types::{
    blob::hash64,
    cascade::{CascadeResult, CascadeTask, Fingerprint, Score},
    output::Form,
    wire::Assignment,
};
use serde_json::{Value, value::RawValue};

use crate::outcome::WorkResult;

pub fn sort_answers(assignment: &Assignment, task: CascadeTask, mut made: WorkResult) -> Result<WorkResult> {
    let names: Vec<&String> = assignment.files.iter().map(|file| &file.name).collect();
    let mut by_name: IndexMap<String, Box<RawValue>> = match made.form {
        Form::PerInput => serde_json::from_slice(&made.output)?,
        form => [(names[0].clone(), form.to_json(&made.output)?)].into(),
    };
    let fingerprint = |(index, name): (usize, &&String)| {
        let confidence = made.confidences.get(index).copied().unwrap_or(0.0);
        Some(Fingerprint {
            score: Score::new(confidence, hash64(name.as_bytes()) as u32),
            hash: answer_hash(by_name.get(*name)?),
        })
    };
    let answers: Vec<Option<Fingerprint>> = names.iter().enumerate().map(fingerprint).collect();
    let mut escalated = vec![];
    if let CascadeTask::Try { threshold } = task {
        escalated
            .extend((0..names.len()).filter(|&index| answers[index].is_none_or(|answer| answer.score <= threshold)));
        made.failed_inputs.clear();
        if made.form == Form::PerInput {
            escalated.iter().for_each(|&index| drop(by_name.shift_remove(names[index])));
            made.output = serde_json::to_vec(&by_name)?.into();
        }
    }
    Ok(WorkResult { cascade: Some(Box::new(CascadeResult { answers, escalated })), ..made })
}

fn answer_hash(json: &RawValue) -> u64 {
    let comparable = serde_json::from_str(json.get()).map_or(json.get().into(), |value| comparable(value).to_string());
    hash64(comparable.as_bytes())
}

/// Answers agree whatever the order of their fields, the spaces around a text, or the way that a number is written.
fn comparable(value: Value) -> Value {
    match value {
        Value::String(text) => text.trim().into(),
        Value::Number(number) => match number.as_f64().filter(|float| number.is_f64() && float.fract() == 0.0) {
            Some(whole) if whole.abs() < 1e15 => (whole as i64).into(),
            _ => number.into(),
        },
        Value::Array(items) => items.into_iter().map(comparable).collect(),
        Value::Object(mut fields) => {
            fields.sort_keys();
            fields.into_iter().map(|(name, value)| (name, comparable(value))).collect()
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(json: &str) -> u64 {
        answer_hash(serde_json::from_str(json).unwrap())
    }

    #[test]
    fn answers_agree_when_only_their_spelling_as_json_differs() {
        assert_eq!(hash(r#"{"a": 1.0, "b": [" x "]}"#), hash(r#"{"b":["x"],"a":1}"#));
        for other in [r#"{"a": 1.5, "b": ["x"]}"#, r#"{"a": "1", "b": ["x"]}"#, r#"{"a": 1, "b": ["X"]}"#] {
            assert_ne!(hash(r#"{"a": 1, "b": ["x"]}"#), hash(other));
        }
    }
}
