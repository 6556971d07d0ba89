//! Fitting a JSON Schema to what each vendor's structured output accepts. What is sent may be looser
//! than the schema: the answer is always checked against the original.

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

/// The deepest nesting that OpenAI takes. It also ends the unrolling of a schema that refers to itself.
const MOST_DEPTH: usize = 10;
/// The most properties that OpenAI takes.
const MOST_NODES: usize = 5000;
/// Anthropic's limits on optional and on union-typed properties.
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;
/// Anthropic compiles a schema to a grammar, and refuses one that is too large without saying where that starts.
const MOST_COMPILED_NODES: usize = 100;

/// How far unions and references at the top of a tool's schema are followed.
const MOST_BRANCH_DEPTH: usize = 4;

/// An object of these values themselves, where `json!` would copy them.
pub(crate) fn owning<const N: usize>(fields: [(&str, Value); N]) -> Value {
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
    let fitted = fitter.fit(schema, 0)?;
    let is_small = fitter.optional <= MOST_OPTIONAL && fitter.unions <= MOST_UNIONS;
    (is_small && fitter.nodes <= MOST_COMPILED_NODES).then_some(fitted)
}

/// A tool's parameters as one object, since vendors refuse a union or a reference at the top. The branches'
/// properties become optional ones, and the tool itself still checks its arguments.
pub fn tool_parameters(schema: &Value) -> Value {
    let mut flat = schema.as_object().cloned().unwrap_or_default();
    let mut properties = Map::new();
    let mut required = vec![];
    gather(schema, schema, 0, &mut properties, Some(&mut required));
    let keywords = flat.len();
    flat.retain(|keyword, _| !["anyOf", "oneOf", "allOf", "$ref", "not", "enum"].contains(&keyword.as_str()));
    if flat.len() < keywords {
        flat.insert("required".into(), required.into());
    }
    flat.insert("type".into(), "object".into());
    flat.insert("properties".into(), properties.into());
    flat.into()
}

/// `required` is `None` within a branch that need not apply.
fn gather(
    root: &Value,
    schema: &Value,
    depth: usize,
    properties: &mut Map<String, Value>,
    mut required: Option<&mut Vec<Value>>,
) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let known = properties.entry(name).or_insert_with(|| property.clone());
        if known != property {
            *known = json!({"anyOf": [known.take(), property]});
        }
    }
    if let Some(required) = &mut required {
        let names = schema["required"].as_array().into_iter().flatten();
        required.extend(names.filter(|name| !required.contains(name)).cloned().collect::<Vec<_>>());
    }
    if depth >= MOST_BRANCH_DEPTH {
        return;
    }
    let target = schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    for part in schema["allOf"].as_array().into_iter().flatten().chain(target) {
        gather(root, part, depth + 1, properties, required.as_deref_mut());
    }
    for branch in ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten() {
        gather(root, branch, depth + 1, properties, None);
    }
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
        if let Some(choices) =
            choices.as_ref().filter(|all| schema["type"].is_array() || !all.iter().all(Value::is_string))
        {
            return choices_by_type(choices);
        }
        let kind = match (schema.get("type"), &choices) {
            (Some(kind), _) => kind.clone(),
            (None, Some(_)) => "string".into(),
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
            fitted["required"] = required.into();
            fitted["additionalProperties"] = false.into();
        }
        Some(fitted)
    }
}

/// A branch for each type among `choices`, since Anthropic refuses an `enum` beside a list of types.
fn choices_by_type(choices: &[Value]) -> Option<Value> {
    let mut by_type = IndexMap::<&str, Vec<&Value>>::new();
    for choice in choices {
        let kind = match choice {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) | Value::Object(_) => return None,
        };
        by_type.entry(kind).or_default().push(choice);
    }
    let branch =
        |(kind, choices)| if kind == "null" { json!({"type": kind}) } else { json!({"type": kind, "enum": choices}) };
    let mut branches: Vec<Value> = by_type.into_iter().map(branch).collect();
    if branches.len() > 1 { Some(json!({"anyOf": branches})) } else { branches.pop() }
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
    fn a_nullable_choice_becomes_a_union() {
        let fitted = answer(json!({"anyOf": [{"type": "string", "enum": ["a", "b"]}, {"type": "null"}]}));
        for nullable in
            [json!({"type": ["string", "null"], "enum": ["a", "b", null]}), json!({"enum": ["a", "b", null]})]
        {
            assert_eq!(for_anthropic(&answer(nullable)).as_ref(), Some(&fitted));
        }
    }

    #[test]
    fn a_union_at_the_top_of_a_tool_becomes_one_object() {
        let by =
            |name: &str| json!({"properties": {"kind": {"const": name}, name: {"type": "string"}}, "required": [name]});
        let union =
            json!({"anyOf": [by("id"), {"$ref": "#/$defs/url"}], "required": ["kind"], "$defs": {"url": by("url")}});
        let flat = tool_parameters(&union);
        let kind = json!({"anyOf": [{"const": "id"}, {"const": "url"}]});
        assert_eq!(flat["properties"], json!({"kind": kind, "id": {"type": "string"}, "url": {"type": "string"}}));
        assert_eq!(
            [&flat["type"], &flat["required"], &flat["anyOf"]],
            [&json!("object"), &json!(["kind"]), &Value::Null]
        );
    }

    #[test]
    fn an_optional_property_stays_optional() {
        let schema = answer(json!({"type": "object", "properties": {"nickname": {"type": "string"}}}));
        assert_eq!(for_anthropic(&schema).unwrap()["properties"]["output"]["required"], json!([]));
        assert_eq!(for_openai(&schema)["strict"], false);
    }
}
