//! The form of an answer: `{"output": …}`, with only the other fields that something will read.

use indexmap::IndexMap;
use muster_jobfile::schema::conform;
use muster_llm::{embed, object};
use muster_types::{
    output::Form,
    wire::{Assignment, Purpose},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{BadAnswer, one_line, sketch::sketch};
use crate::outcome::WorkResult;

/// The one field of the `output` of a model that cannot do the work. It holds the reason.
const IMPOSSIBLE: &str = "impossible";
/// Stands for the result of an input that an answer leaves out. No JSON is empty.
const NO_ANSWER: &str = "";

/// What a model returns, in place of a transcript.
#[derive(Deserialize)]
#[serde(try_from = "Fields")]
pub struct Answer {
    output: Option<Box<RawValue>>,
    /// Not asked for, but a model that says `false` here has not done the work.
    pub ok: Option<bool>,
    pub summary: Option<String>,
    pub notes: Option<String>,
    pub conflicts: Option<Vec<String>>,
    /// A number, or one for each input. Anything else is no reason to refuse the answer.
    pub confidence: Value,
}

#[derive(Deserialize)]
struct Fields {
    #[serde(default, deserialize_with = "present")]
    output: Option<Box<RawValue>>,
    impossible: Option<String>,
    ok: Option<bool>,
    summary: Option<String>,
    notes: Option<String>,
    conflicts: Option<Vec<String>>,
    #[serde(default)]
    confidence: Value,
}

/// `null` is an output too, where the schema allows it.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

impl TryFrom<Fields> for Answer {
    type Error = &'static str;

    fn try_from(
        Fields { output, impossible, ok, summary, notes, conflicts, confidence }: Fields,
    ) -> Result<Self, Self::Error> {
        match (output, impossible) {
            (None, Some(reason)) => {
                Ok(Self { output: None, ok: Some(false), summary, notes: Some(reason), conflicts, confidence })
            }
            (None, None) if ok.is_none() => Err("it has no `output`"),
            (output, _) => Ok(Self { output, ok, summary, notes, conflicts, confidence }),
        }
    }
}

impl Answer {
    /// As JSON.
    pub fn output(&self) -> &str {
        self.output.as_deref().map_or("null", RawValue::get)
    }

    pub fn has_output(&self) -> bool {
        self.output() != "null"
    }

    /// Why the model could not do the work, if it says that it could not.
    pub fn refusal(&self, assignment: &Assignment) -> Option<String> {
        let reason = if self.ok == Some(false) {
            [&self.notes, &self.summary]
                .into_iter()
                .flatten()
                .find(|text| !text.is_empty())
                .cloned()
                .unwrap_or_default()
        } else {
            let mut fields: IndexMap<String, String> = serde_json::from_str(self.output()).ok()?;
            let is_refusal = fields.len() == 1 && !is_users_field(assignment);
            fields.swap_remove(IMPOSSIBLE).filter(|_| is_refusal)?
        };
        Some(if reason.trim().is_empty() { "it gave no reason".into() } else { reason })
    }
}

fn is_users_field(assignment: &Assignment) -> bool {
    let step = &assignment.step;
    !step.per_input && step.schema.as_ref().is_some_and(|schema| schema["properties"].get(IMPOSSIBLE).is_some())
}

/// File names can hold what vendors refuse in a property's name.
pub fn input_key(position: usize) -> String {
    format!("input_{}", position + 1)
}

/// The form in words, for a server that enforces no schema and for a model that is not shown one.
pub fn describe(assignment: &Assignment) -> String {
    let step = &assignment.step;
    let (result, full) = match &step.schema {
        None => ("string".to_owned(), None),
        Some(schema) => {
            sketch(schema, step.action.text()).map_or(("RESULT".into(), Some(schema)), |short| (short, None))
        }
    };
    let (lead, output) = match step.per_input {
        true => (", with each input's result under its key", format!(r#"{{"{}": {result}, ...}}"#, input_key(0))),
        false => ("", result),
    };
    let more = match assignment.purpose {
        Purpose::Synthesize { .. } => r#", "conflicts": [string]"#,
        _ if assignment.wants_confidence() && step.per_input => {
            r#", "confidence": [for each input, the chance from 0 to 1 that its result is right]"#
        }
        _ if assignment.wants_confidence() => r#", "confidence": the chance from 0 to 1 that the output is right"#,
        _ if assignment.wants_summary => r#", "summary": "a sentence or two on what you found, with any doubts""#,
        _ => "",
    };
    let mut lines = vec![format!(r#"Answer in JSON on one line{lead}: {{"output": {output}{more}}}"#)];
    lines.extend(full.map(|schema| format!("RESULT must fit this JSON Schema: {schema}")));
    lines.extend(step.most_bytes.map(|most| format!("`output` may take at most {most} characters.")));
    if may_refuse(assignment) {
        lines.push(format!(r#"Only if the work cannot be done: {{"output": {{"{IMPOSSIBLE}": string}}}}"#));
    }
    lines.join("\n")
}

/// A synthesis, a `reduce` or a condensing step says what is missing within its answer.
fn may_refuse(assignment: &Assignment) -> bool {
    assignment.purpose == (Purpose::Work {}) && assignment.reduce.is_none() && !is_users_field(assignment)
}

/// For a call that is given `inputs` of them.
pub fn schema(assignment: &Assignment, inputs: usize) -> Value {
    let string = || json!({"type": "string"});
    let place = if may_refuse(assignment) { "/properties/output/anyOf/0" } else { "/properties/output" };
    let result = |at: &str| assignment.step.schema.as_ref().map_or_else(string, |schema| embed(schema, at));
    let mut output = match assignment.step.per_input {
        true => {
            object((0..inputs).map(input_key).map(|key| (key.clone(), result(&format!("{place}/properties/{key}")))))
        }
        false => result(place),
    };
    if may_refuse(assignment) {
        output = json!({"anyOf": [output, object([(IMPOSSIBLE, string())])]});
    }
    let more = match assignment.purpose {
        Purpose::Synthesize { .. } => Some(("conflicts", json!({"type": "array", "items": string()}))),
        _ if assignment.wants_confidence() => {
            let number = json!({"type": "number"});
            Some((
                "confidence",
                if assignment.step.per_input { json!({"type": "array", "items": number}) } else { number },
            ))
        }
        _ => assignment.wants_summary.then(|| ("summary", string())),
    };
    object([("output", output)].into_iter().chain(more))
}

/// Checks the JSON of an `output`, and gives that of each input's result, or of the one result for them all. Where each
/// input may fail by itself, one good result is enough, and `check_one` finds the others.
pub fn outputs(assignment: &Assignment, inputs: &[Input], output: &str) -> Result<Vec<String>, BadAnswer> {
    if !assignment.step.per_input {
        return check_whole(assignment, output).map(|()| vec![output.to_owned()]);
    }
    let answers: IndexMap<String, &RawValue> = serde_json::from_str(output).map_err(|_| BadAnswer::NotKeyed)?;
    let answer = |position: usize| answers.get(&input_key(position)).map(|json| json.get());
    let check = |(position, Input { name, .. }): (usize, &Input)| {
        let key = input_key(position);
        let Some(json) = answer(position) else { return Err(BadAnswer::MissingInput { key, name: name.clone() }) };
        check_schema(assignment, json).map_err(|why| BadAnswer::ForInput { key, name: name.clone(), why: why.into() })
    };
    if !(assignment.by_input && inputs.iter().enumerate().any(|input| check(input).is_ok())) {
        inputs.iter().enumerate().try_for_each(check)?;
    }
    Ok((0..inputs.len()).map(|position| answer(position).unwrap_or(NO_ANSWER).to_owned()).collect())
}

/// Checks one of those results.
pub fn check_one(assignment: &Assignment, json: &str) -> Result<(), BadAnswer> {
    if json == NO_ANSWER { Err(BadAnswer::LeftOut) } else { check_schema(assignment, json) }
}

fn check_schema(assignment: &Assignment, json: &str) -> Result<(), BadAnswer> {
    match &assignment.step.schema {
        Some(schema) => Ok(conform(json, schema)?),
        None if json == "null" => Err(BadAnswer::NoOutput),
        None => Ok(()),
    }
}

fn check_whole(assignment: &Assignment, output: &str) -> Result<(), BadAnswer> {
    check_schema(assignment, output)?;
    let text = as_text(output);
    if text.trim().is_empty() && assignment.step.schema.is_none() {
        return Err(BadAnswer::Empty);
    }
    match assignment.step.most_bytes.filter(|most| text.len() as u64 > *most) {
        Some(most) => Err(BadAnswer::TooLong { length: text.len(), most }),
        None => Ok(()),
    }
}

/// The text itself for a string, and JSON on one line for anything else.
pub fn as_text(json: &str) -> String {
    serde_json::from_str::<String>(json).unwrap_or_else(|_| one_line(json))
}

/// The stored form of a subtask's one result.
pub fn stored(assignment: &Assignment, output: &str) -> WorkResult {
    let is_text = output.starts_with('"') || assignment.purpose != Purpose::Work {};
    WorkResult::plain(as_text(output).into(), if is_text { Form::Text } else { Form::Json })
}

/// Checks the JSON of an agent's result, and gives it in its stored form.
pub fn shape(assignment: &Assignment, output: &str) -> Result<WorkResult, BadAnswer> {
    check_whole(assignment, output).map(|()| stored(assignment, output))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File,
    Row,
    /// A result that is to be condensed.
    Result,
    /// The answers for the parts of one file, which are to be made one.
    Answers,
}

/// One of the things that an attempt answers for.
#[derive(Clone)]
pub struct Input {
    pub kind: Kind,
    pub name: String,
    pub text: String,
    /// Which part of the file it is, if not the whole.
    pub part: Option<String>,
}
