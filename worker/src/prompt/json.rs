//! Reading a model's answer. JSON is found within prose or a fence, and never repaired.

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::BadAnswer;

/// Bounds the search in an answer that is mostly braces.
const MOST_FALSE_STARTS: usize = 1000;

/// Servers for reasoning models may leave the reasoning in, drafts and all.
pub fn without_thinking(text: &str) -> &str {
    let after = text.trim_start().strip_prefix("<think>").and_then(|rest| rest.split_once("</think>"));
    // Some chat templates write the opening tag themselves.
    let unopened = || text.split_once("</think>\n").filter(|(thought, _)| !thought.contains("<think>"));
    after.or_else(unopened).map_or(text, |(_, answer)| answer)
}

/// The one JSON object in `text` that reads as a `T`.
pub fn find<T: DeserializeOwned>(text: &str) -> Result<T, BadAnswer> {
    let text = without_thinking(text);
    let mut found: Option<(&str, T)> = None;
    let mut misfit = None;
    for object in objects(text) {
        match (serde_json::from_str::<T>(object), &found) {
            (Ok(_), Some((first, _))) if *first != object => {
                return Err(BadAnswer::TwoObjects);
            }
            (Ok(value), _) => found = Some((object, value)),
            (Err(error), _) => misfit = Some(error),
        }
    }
    found.map(|(_, value)| value).ok_or_else(|| misfit.map_or(BadAnswer::NoJson, BadAnswer::WrongShape))
}

/// The outermost whole JSON objects. What lies within a broken one is not an answer.
fn objects(mut text: &str) -> Vec<&str> {
    let mut objects = vec![];
    let mut false_starts = 0;
    while let Some(start) = text.find('{').filter(|_| false_starts < MOST_FALSE_STARTS) {
        text = &text[start..];
        let skip = match serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next() {
            Some(Ok(object)) => {
                objects.push(object.get());
                object.get().len()
            }
            Some(Err(error)) if !error.is_eof() => {
                false_starts += 1;
                let line_start: usize = text.split_inclusive('\n').take(error.line() - 1).map(str::len).sum();
                muster_types::text::floor_boundary(text, line_start + error.column().saturating_sub(1)).max(1)
            }
            _ => break,
        };
        text = &text[skip..];
    }
    objects
}

/// JSON on one line. Valid JSON has line breaks only between its tokens, so no value changes.
pub fn one_line(json: &str) -> String {
    json.split(['\n', '\r']).map(str::trim_ascii_start).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Deserialize)]
    struct Answer {
        output: Box<RawValue>,
    }

    #[test]
    fn json_is_read_exactly_from_prose_and_fences() {
        let output = r#"{"code": "if (a) { b(\"```\") }", "id": 123456789012345678901234567890, "price": 1.10}"#;
        let json = format!(r#"{{"output": {output}}}"#);
        for text in [
            json.clone(),
            format!("```json\n{json}\n```"),
            format!("Sure {{name}}, é {{ here: {json} Hope that helps :-}}"),
            format!("Given {{\"a\": 1}}, the answer is\n{json}\nAgain: {json}"),
            format!("{{\"output\": \"draft\"}}\n</think>\n{json}"),
            format!("<think>{{\"output\": \"draft\"}}</think>{json}"),
        ] {
            assert_eq!(find::<Answer>(&text).unwrap().output.get(), output, "{text}");
        }
    }

    #[test]
    fn broken_or_ambiguous_json_is_never_an_answer() {
        for text in [
            r#"{"output": "cut off in the mid"#,
            r#"{"output": {"output": "inner"}, "notes": "cut"#,
            "{\"output\": {\"output\": \"inner\"},\n oops}",
            r#"{"output": "one"} or {"output": "two"}"#,
            "no JSON at all",
        ] {
            assert!(find::<Answer>(text).is_err(), "{text}");
        }
    }
}
