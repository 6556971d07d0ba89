//! Fitting a JSON Schema to what each vendor's structured output accepts. What is sent may be looser
//! than the schema: the answer is always checked against the original.

use serde_json::{Map, Value, json};

/// The deepest nesting that OpenAI takes. It also ends the unrolling of a schema that refers to itself.
const MOST_DEPTH: usize = 10;
/// The most properties that OpenAI takes.
const MOST_NODES: usize = 5000;
/// Anthropic's limits on optional and on union-typed properties.
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;

/// An object of these values themselves, where `json!` would copy them.
pub(super) fn owning<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}

/// A closed object whose properties are all required, which every vendor takes.
pub fn object(properties: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Value {
    let properties: Map<String, Value> = properties.into_iter().map(|(name, schema)| (name.into(), schema)).collect();
    let required = properties.keys().map(String::as_str).collect();
    owning([
        ("type", "object".into()),
        ("required", required),
        ("properties", properties.into()),
        ("additionalProperties", false.into()),
    ])
}

/// A copy of `schema` whose references still hold once it is placed at the JSON pointer `at`.
pub fn embed(schema: &Value, at: &str) -> Value {
    let moved = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("$schema" | "$id", Some(_)) => None,
        ("$ref", Some(target)) if target.starts_with('#') => {
            Some((key.clone(), format!("#{at}{}", &target[1..]).into()))
        }
        _ => Some((key.clone(), embed(value, at))),
    };
    match schema {
        Value::Object(fields) => Value::Object(fields.iter().filter_map(moved).collect()),
        Value::Array(items) => items.iter().map(|item| embed(item, at)).collect(),
        other => other.clone(),
    }
}

/// The `name`, `strict` and `schema` fields. A schema that strict mode cannot express goes as it is, unenforced.
pub fn for_openai(schema: &Value) -> Value {
    let mut fitter = Fitter::new(schema, &["minimum", "maximum", "minItems", "maxItems"]);
    let strict = fitter.fit(schema, 0).filter(|_| fitter.optional == 0);
    owning([
        ("name", "answer".into()),
        ("strict", strict.is_some().into()),
        ("schema", strict.unwrap_or_else(|| schema.clone())),
    ])
}

/// `None` for a schema that Anthropic cannot enforce. The prompt states it in any case.
pub fn for_anthropic(schema: &Value) -> Option<Value> {
    let mut fitter = Fitter::new(schema, &[]);
    fitter.fit(schema, 0).filter(|_| fitter.optional <= MOST_OPTIONAL && fitter.unions <= MOST_UNIONS)
}

struct Fitter<'a> {
    root: &'a Value,
    /// The bounds that this vendor accepts.
    bounds: &'a [&'a str],
    nodes: usize,
    optional: usize,
    unions: usize,
}

impl<'a> Fitter<'a> {
    fn new(root: &'a Value, bounds: &'a [&'a str]) -> Self {
        Self { root, bounds, nodes: 0, optional: 0, unions: 0 }
    }

    /// `None` where any fitted form would forbid answers that the schema is there to allow.
    fn fit(&mut self, schema: &'a Value, depth: usize) -> Option<Value> {
        self.nodes += 1;
        let has = |key: &str| schema.get(key).is_some();
        if depth >= MOST_DEPTH
            || self.nodes > MOST_NODES
            || ["allOf", "if", "patternProperties", "prefixItems", "dependentSchemas"].into_iter().any(has)
        {
            return None;
        }
        if let Some(target) = schema["$ref"].as_str() {
            return self.fit(self.root.pointer(target.strip_prefix('#')?)?, depth + 1).filter(|_| !has("properties"));
        }
        let mut fitted = match schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            Some(_) if has("properties") => return None,
            Some(options) => {
                json!({"anyOf": options.iter().map(|option| self.fit(option, depth + 1)).collect::<Option<Vec<_>>>()?})
            }
            None => self.fit_typed(schema, depth)?,
        };
        self.unions += usize::from(fitted.get("anyOf").is_some() || fitted["type"].is_array());
        for key in ["description"].iter().chain(self.bounds).filter(|key| has(key)) {
            fitted[key] = schema[key].clone();
        }
        Some(fitted)
    }

    fn fit_typed(&mut self, schema: &'a Value, depth: usize) -> Option<Value> {
        let choices = schema.get("const").map(|only| vec![only.clone()]).or(schema["enum"].as_array().cloned());
        let kind = match (schema.get("type"), &choices) {
            (Some(kind), _) => kind.clone(),
            (None, Some(choices)) if choices.iter().all(Value::is_string) => "string".into(),
            (None, None) if schema.get("properties").is_some() => "object".into(),
            (None, _) => return None,
        };
        let is = |name: &str| kind == name || kind.as_array().is_some_and(|kinds| kinds.contains(&name.into()));
        let mut fitted = json!({"type": kind});
        if let Some(choices) = choices {
            fitted["enum"] = Some(choices).filter(|_| !is("object") && !is("array"))?.into();
        }
        if is("array") {
            fitted["items"] = self.fit(schema.get("items")?, depth + 1)?;
        }
        if is("object") {
            let properties = schema["properties"]
                .as_object()
                .filter(|_| schema.get("additionalProperties").is_none_or(|open| open == false))?;
            let required = schema["required"].as_array().cloned().unwrap_or_default();
            if !required.iter().all(|name| name.as_str().is_some_and(|name| properties.contains_key(name))) {
                return None;
            }
            self.optional += properties.len().saturating_sub(required.len());
            let properties =
                properties.iter().map(|(name, property)| Some((name.clone(), self.fit(property, depth + 1)?)));
            fitted["properties"] = Value::Object(properties.collect::<Option<_>>()?);
            (fitted["required"], fitted["additionalProperties"]) = (required.into(), false.into());
        }
        Some(fitted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(output: Value) -> Value {
        object([("output", embed(&output, "/properties/output"))])
    }

    #[test]
    fn references_are_unrolled_and_refused_keywords_dropped() {
        let schema = answer(json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$defs": {"score": {"type": "integer", "minimum": 1}},
            "properties": {"score": {"$ref": "#/$defs/score"}, "tag": {"oneOf": [{"const": "a"}, {"type": "null"}]}},
            "required": ["score", "tag"],
        }));
        let tag = json!({"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "null"}]});
        let with = |score: Value| object([("output", object([("score", score), ("tag", tag.clone())]))]);
        assert_eq!(for_anthropic(&schema), Some(with(json!({"type": "integer"}))));
        assert_eq!(
            for_openai(&schema),
            json!({"name": "answer", "strict": true, "schema": with(json!({"type": "integer", "minimum": 1}))})
        );
    }

    #[test]
    fn a_schema_that_closing_would_change_is_not_enforced_by_the_provider() {
        let tree = json!({"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#"}}}, "required": ["children"]});
        for open in [json!({"type": "object"}), json!({"type": "array"}), json!({}), tree] {
            let schema = answer(open);
            assert_eq!(for_anthropic(&schema), None);
            assert_eq!(for_openai(&schema), json!({"name": "answer", "strict": false, "schema": schema}));
        }
    }

    #[test]
    fn an_optional_property_stays_optional() {
        let schema = answer(json!({"type": "object", "properties": {"nickname": {"type": "string"}}}));
        assert_eq!(for_anthropic(&schema).unwrap()["properties"]["output"]["required"], json!([]));
        assert_eq!(for_openai(&schema)["strict"], false);
    }
}
