//! Checking a job's JSON Schemas. A validator ignores keywords that it does not know, so a slip would pass every answer.

mod expansion;
mod keywords;

use muster_types::{
    fault::{Faults, suggest},
    limits, text,
};
use serde_json::Value;

use self::{
    expansion::{MOST_SUBSCHEMAS, expand},
    keywords::{keywords, subschemas},
};

/// The faults that a recursive schema finds can multiply with each level of an output, so a deeper one's are not listed.
const MOST_EXPLAINED_DEPTH: usize = 6;
pub fn check_schema(faults: &mut Faults, key: &str, schema: Option<&Value>) {
    let Some(schema) = schema else { return };
    if depth(schema) > limits::NESTING {
        faults.add(key, format!("nests deeper than {} levels; flatten it", limits::NESTING));
    } else if !schema.is_object() {
        faults.add(
            key,
            "is not a JSON Schema; write one in place, such as {type: object, properties: {name: {type: string}}}",
        );
    } else if expand(schema).subschemas > MOST_SUBSCHEMAS {
        faults.add(key, too_large());
    } else if let Err(error) = jsonschema::validator_for(schema) {
        faults.add(key, format!("is not a valid JSON Schema: {error}; correct it, and keep every $ref within it"));
    } else if let Some(word) = unknown_keyword(schema) {
        let remedy = "put fields under `properties`, as in {type: object, properties: {name: {type: string}}}, or start a keyword of your own with x-";
        let remedy = suggest(word, keywords(), remedy);
        faults.add(key, format!("`{word}` is not a JSON Schema keyword, so it would check nothing; {remedy}"));
    }
}

fn too_large() -> String {
    format!(
        "holds over {MOST_SUBSCHEMAS} schemas once each $ref is written out, which is the limit; refer to each part less often"
    )
}

/// Why an output does not pass a schema.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("the output is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
    #[error("the schema {}", too_large())]
    SchemaTooLarge,
    #[error("the schema is not valid: {0}")]
    InvalidSchema(String),
    #[error("the output does not fit the schema")]
    TooDeepToExplain,
    #[error("the output does not fit the schema: {}", .0.join("; "))]
    Misfits(Vec<String>),
}

/// Checks JSON text against a user's schema, and names what does not fit.
pub fn conform(json: &str, schema: &Value) -> Result<(), Mismatch> {
    let value: Value = serde_json::from_str(json)?;
    let expansion = expand(schema);
    if expansion.subschemas > MOST_SUBSCHEMAS {
        return Err(Mismatch::SchemaTooLarge);
    }
    let validator = jsonschema::validator_for(schema).map_err(|error| Mismatch::InvalidSchema(error.to_string()))?;
    if validator.is_valid(&value) {
        return Ok(());
    } else if expansion.is_recursive && depth(&value) > MOST_EXPLAINED_DEPTH {
        return Err(Mismatch::TooDeepToExplain);
    }
    let describe = |error: jsonschema::ValidationError<'_>| {
        format!("at output{}: {}", error.instance_path(), text::clip(&error.to_string(), 400))
    };
    Err(Mismatch::Misfits(validator.iter_errors(&value).take(10).map(describe).collect()))
}

/// Says what is wrong with a schema that a model wrote.
pub fn usable_schema(schema: &Value) -> Result<(), Faults> {
    let mut faults = Faults::default();
    check_schema(&mut faults, "schema", Some(schema));
    faults.into_result()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn unknown_keyword(schema: &Value) -> Option<&str> {
    let is_known = |word: &str| keywords().any(|it| it == word) || word.starts_with('$') || word.starts_with("x-");
    let own = schema.as_object()?.keys().map(String::as_str).find(|word| !is_known(word));
    own.or_else(|| {
        subschemas(schema).filter(|(word, _)| *word != "dependencies").find_map(|(_, it)| unknown_keyword(it))
    })
}
