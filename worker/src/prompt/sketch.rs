//! A plain JSON Schema in a fraction of its tokens: `{"team": "cards"|"loans", "urgent": boolean}`.

use serde_json::Value;

/// A schema with any other keyword says more than a sketch can.
const PLAIN: [&str; 7] = ["$schema", "additionalProperties", "enum", "items", "properties", "required", "type"];

/// `None` for a schema that has to be shown whole. Choices that `instruction` lists are not listed again.
pub fn sketch(schema: &Value, instruction: &str) -> Option<String> {
    let keywords = schema.as_object()?;
    if keywords.keys().any(|keyword| !PLAIN.contains(&keyword.as_str())) || schema["additionalProperties"].is_object() {
        return None;
    }
    if let Some(choices) = schema["enum"].as_array() {
        // Two or three words cost little, and may well be in the instruction for another reason.
        let is_listed =
            choices.len() > 3 && choices.iter().all(|it| it.as_str().is_some_and(|it| lists(instruction, it)));
        let choices: Vec<String> = choices.iter().map(Value::to_string).collect();
        return Some(if is_listed { "string".into() } else { choices.join("|") });
    }
    let kinds: Vec<&str> = match &schema["type"] {
        Value::Array(kinds) => kinds.iter().map(Value::as_str).collect::<Option<_>>()?,
        Value::Null if keywords.contains_key("properties") => vec!["object"],
        kind => vec![kind.as_str()?],
    };
    let sketches = kinds.into_iter().map(|kind| match kind {
        "object" => sketch_object(schema, instruction),
        "array" => Some(format!("[{}]", sketch(&schema["items"], instruction)?)),
        scalar => Some(scalar.into()),
    });
    Some(sketches.collect::<Option<Vec<String>>>()?.join("|"))
}

fn sketch_object(schema: &Value, instruction: &str) -> Option<String> {
    let properties = schema["properties"].as_object()?;
    let required: Vec<&str> = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    if !required.iter().all(|name| properties.contains_key(*name)) {
        return None;
    }
    let field = |(name, property): (&String, &Value)| {
        let mark = if required.contains(&name.as_str()) { "" } else { "?" };
        Some(format!("{}{mark}: {}", Value::from(name.as_str()), sketch(property, instruction)?))
    };
    Some(format!("{{{}}}", properties.iter().map(field).collect::<Option<Vec<String>>>()?.join(", ")))
}

/// Whether `choice` is in `text`, and not merely within a longer word.
fn lists(text: &str, choice: &str) -> bool {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let stands_alone = |(at, _): (usize, &str)| {
        !text[..at].ends_with(is_in_word) && !text[at + choice.len()..].starts_with(is_in_word)
    };
    !choice.is_empty() && text.match_indices(choice).any(stands_alone)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sketch_says_all_that_its_schema_does_or_is_not_made() {
        let team = json!({"enum": ["cards", "loans", "fraud", "other"]});
        let tags = json!({"type": ["array", "null"], "items": {"type": "string"}});
        let schema = json!({"type": "object", "properties": {"team": team, "tags": tags}, "required": ["team"]});
        let listed = r#"{"team": "cards"|"loans"|"fraud"|"other", "tags"?: [string]|null}"#;
        assert_eq!(sketch(&schema, "Is it cards, loans, fraud or another?").unwrap(), listed);
        let unlisted = r#"{"team": string, "tags"?: [string]|null}"#;
        assert_eq!(sketch(&schema, "Is it cards, loans, fraud or other?").unwrap(), unlisted);
        for more in
            [json!({"type": "integer", "minimum": 1}), json!({"type": "string", "description": "why"}), json!({})]
        {
            assert_eq!(sketch(&json!({"properties": {"a": more}}), ""), None);
        }
    }
}
