//! Checking a job's JSON Schemas. A validator ignores keywords that it does not know, so a slip would pass every answer.

use serde_json::Value;

use super::expansion::{MOST_SUBSCHEMAS, expand};
use crate::{
    fault::{Faults, suggest},
    limits, text,
};

/// Keywords that hold a schema or a list of them, schemas by name, and no schema.
const APPLYING: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf \
    prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
const NAMING: &str = "$defs definitions dependentSchemas patternProperties properties";
/// The last line has OpenAPI's, which generated schemas often carry.
const PLAIN: &str = "const contentEncoding contentMediaType default dependencies dependentRequired deprecated description \
    enum examples exclusiveMaximum exclusiveMinimum format id maxContains maxItems maxLength maxProperties maximum \
    minContains minItems minLength minProperties minimum multipleOf pattern readOnly required title type uniqueItems writeOnly \
    discriminator example externalDocs nullable xml";

/// The faults that a recursive schema finds can multiply with each level of an output, so a deeper one's are not listed.
const MOST_EXPLAINED_DEPTH: usize = 6;
pub(super) fn check_schema(faults: &mut Faults, key: &str, schema: Option<&Value>) {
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

/// Checks JSON text against a user's schema, and names what does not fit.
pub fn conform(json: &str, schema: &Value) -> Result<(), String> {
    let value: Value = serde_json::from_str(json).map_err(|error| format!("the output is not JSON: {error}"))?;
    let expansion = expand(schema);
    if expansion.subschemas > MOST_SUBSCHEMAS {
        return Err(format!("the schema {}", too_large()));
    }
    let validator = jsonschema::validator_for(schema).map_err(|error| format!("the schema is not valid: {error}"))?;
    if validator.is_valid(&value) {
        return Ok(());
    } else if expansion.is_recursive && depth(&value) > MOST_EXPLAINED_DEPTH {
        return Err("the output does not fit the schema".into());
    }
    let describe = |error: jsonschema::ValidationError<'_>| {
        format!("at output{}: {}", error.instance_path(), text::clip(&error.to_string(), 400))
    };
    let misfits: Vec<String> = validator.iter_errors(&value).take(10).map(describe).collect();
    Err(format!("the output does not fit the schema: {}", misfits.join("; ")))
}

/// Says what is wrong with a schema that a model wrote.
pub fn usable_schema(schema: &Value) -> Result<(), String> {
    let mut faults = Faults::default();
    check_schema(&mut faults, "schema", Some(schema));
    faults.into_result().map_err(|faults| faults.to_string())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn keywords() -> impl Iterator<Item = &'static str> {
    [APPLYING, NAMING, PLAIN].into_iter().flat_map(str::split_whitespace)
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|keyword| keyword == word)
}

/// The schemas right within `schema`, each with its keyword.
pub(super) fn subschemas(schema: &Value) -> impl Iterator<Item = (&str, &Value)> {
    schema.as_object().into_iter().flatten().flat_map(|(word, value)| {
        let inner: Vec<&Value> = match value {
            Value::Array(schemas) if is_in(APPLYING, word) => schemas.iter().collect(),
            Value::Object(named) if is_in(NAMING, word) || word == "dependencies" => named.values().collect(),
            _ if is_in(APPLYING, word) => vec![value],
            _ => vec![],
        };
        inner.into_iter().map(move |inner| (word.as_str(), inner))
    })
}

fn unknown_keyword(schema: &Value) -> Option<&str> {
    let is_known = |word: &str| keywords().any(|it| it == word) || word.starts_with('$') || word.starts_with("x-");
    let own = schema.as_object()?.keys().map(String::as_str).find(|word| !is_known(word));
    own.or_else(|| {
        subschemas(schema).filter(|(word, _)| *word != "dependencies").find_map(|(_, it)| unknown_keyword(it))
    })
}
