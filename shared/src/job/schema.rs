//! Checking a job's JSON Schemas. A validator ignores keywords that it does not know, so a slip would pass every answer.

use serde_json::Value;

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

pub(super) fn check_schema(faults: &mut Faults, key: &str, schema: Option<&Value>) {
    let Some(schema) = schema else { return };
    if depth(schema) > limits::NESTING {
        faults.add(key, format!("nests deeper than {} levels; flatten it", limits::NESTING));
    } else if !schema.is_object() {
        faults.add(
            key,
            "is not a JSON Schema; write one in place, such as {type: object, properties: {name: {type: string}}}",
        );
    } else if let Err(error) = jsonschema::validator_for(schema) {
        faults.add(key, format!("is not a valid JSON Schema: {error}; correct it, and keep every $ref within it"));
    } else if let Some(word) = unknown_keyword(schema) {
        let remedy = "put fields under `properties`, as in {type: object, properties: {name: {type: string}}}, or start a keyword of your own with x-";
        let remedy = suggest(word, keywords(), remedy);
        faults.add(key, format!("`{word}` is not a JSON Schema keyword, so it would check nothing; {remedy}"));
    }
}

/// Checks JSON text against a user's schema, and names what does not fit.
pub fn conform(json: &str, schema: &Value) -> Result<(), String> {
    let value: Value = serde_json::from_str(json).map_err(|error| format!("the output is not JSON: {error}"))?;
    let validator = jsonschema::validator_for(schema).map_err(|error| format!("the schema is not valid: {error}"))?;
    let describe = |error: jsonschema::ValidationError<'_>| {
        format!("at output{}: {}", error.instance_path(), text::clip(&error.to_string(), 400))
    };
    let misfits: Vec<String> = validator.iter_errors(&value).take(10).map(describe).collect();
    if misfits.is_empty() { Ok(()) } else { Err(format!("the output does not fit the schema: {}", misfits.join("; "))) }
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

fn unknown_keyword(schema: &Value) -> Option<&str> {
    if let Value::Array(schemas) = schema {
        return schemas.iter().find_map(unknown_keyword);
    }
    schema.as_object()?.iter().find_map(|(word, value)| {
        let is_in = |list: &str| list.split_whitespace().any(|keyword| keyword == word);
        if is_in(APPLYING) {
            unknown_keyword(value)
        } else if is_in(NAMING) {
            value.as_object()?.values().find_map(unknown_keyword)
        } else {
            (!is_in(PLAIN) && !word.starts_with('$') && !word.starts_with("x-")).then_some(word.as_str())
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_slip_is_found_at_any_depth_and_names_and_values_are_no_keywords() {
        for (schema, slip) in [
            (json!({"sentiment": "string"}), Some("sentiment")),
            (json!({"properties": {"a": {"anyOf": [{"items": {"requierd": []}}]}}}), Some("requierd")),
            (json!({"$id": "urn:a", "x-own": 1, "const": {"any": 1}, "properties": {"any": true}}), None),
        ] {
            assert_eq!(super::unknown_keyword(&schema), slip);
        }
    }
}
