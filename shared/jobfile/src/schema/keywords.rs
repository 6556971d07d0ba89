//! The keywords of JSON Schema, and which of them hold schemas.

use serde_json::Value;

/// Keywords that hold a schema or a list of them, schemas by name, and no schema.
const APPLYING: &str = "additionalItems additionalProperties allOf anyOf contains contentSchema else if items not oneOf \
    prefixItems propertyNames then unevaluatedItems unevaluatedProperties";

const NAMING: &str = "$defs definitions dependentSchemas patternProperties properties";

/// The last line has OpenAPI's, which generated schemas often carry.
const PLAIN: &str = "const contentEncoding contentMediaType default dependencies dependentRequired deprecated description \
    enum examples exclusiveMaximum exclusiveMinimum format id maxContains maxItems maxLength maxProperties maximum \
    minContains minItems minLength minProperties minimum multipleOf pattern readOnly required title type uniqueItems writeOnly \
    discriminator example externalDocs nullable xml";

pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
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
