//! Reading what an outside agent printed: its last words, an error, and its own account of what it used.

use muster_jobfile::settings::agents::{Agent, Usage};
use muster_types::{
    money::{Tokens, Usd},
    text,
    wire::SelfReportedUsage,
};
use regex::RegexSet;
use serde_json::Value;

/// How API errors read in the output of agents that have no `errors` of their own.
const USUAL_ERRORS: [&str; 3] = [
    r"(?i)^\W*(api ?error|(authentication|rate ?limit|connection) ?error)\b",
    r"(?i)^\W*error\b.{0,40}\b(40[1-3]|429|5\d\d|api key|rate limit|quota|overloaded)\b",
    r#"^\{\s*("type":\s*"error"|"error":\s*\{)"#,
];

/// The whole text as JSON, or else each line of it that is.
fn values(text: &str) -> Vec<Value> {
    let lines = || text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    serde_json::from_str(text).map_or_else(|_| lines(), |whole| vec![whole])
}

fn select<'a>(values: &'a [Value], pointer: &str) -> Vec<&'a Value> {
    pointer.split('/').skip(1).fold(values.iter().collect(), |found, key| {
        let within = |value: &'a Value| match value.as_object() {
            Some(fields) if key == "*" => fields.values().collect(),
            _ => Vec::from_iter(value.get(key)),
        };
        found.into_iter().flat_map(within).collect()
    })
}

pub fn answer(agent: &Agent, stdout: &str) -> String {
    let last =
        |pointer: &String| select(&values(stdout), pointer).into_iter().rev().find_map(Value::as_str).map(String::from);
    agent
        .answer
        .as_ref()
        .map_or_else(|| text::clip(stdout.trim(), 8000).into_owned(), |it| last(it).unwrap_or_default())
}

/// The last line which shows that it failed.
pub fn error<'a>(agent: &Agent, printed: &'a str) -> Option<&'a str> {
    let patterns =
        if agent.errors.is_empty() { RegexSet::new(USUAL_ERRORS) } else { RegexSet::new(&agent.errors) }.ok()?;
    printed.lines().rfind(|line| patterns.is_match(line))
}

pub fn usage(Usage { input, output, usd, .. }: &Usage, text: &str) -> (Tokens, SelfReportedUsage) {
    let values = values(text);
    let sum = |pointers: &[String]| {
        let figures = pointers.iter().flat_map(|pointer| select(&values, pointer)).filter_map(Value::as_f64);
        figures.filter(|figure| *figure >= 0.0).reduce(|sum, figure| sum + figure)
    };
    let input = sum(input);
    let output = sum(output);
    let tokens =
        Tokens { input: input.unwrap_or(0.0) as u64, output: output.unwrap_or(0.0) as u64, ..Tokens::default() };
    // Agents give 0 for a model whose price they lack.
    match sum(usd).filter(|usd| usd.is_finite() && *usd > 0.0) {
        None if input.or(output).is_none() => (tokens, SelfReportedUsage::Unknown {}),
        usd => (tokens, SelfReportedUsage::Reported { usd: usd.map(Usd::from_dollars) }),
    }
}

#[cfg(test)]
mod tests {
    use muster_jobfile::settings::Settings;
    use muster_types::money::Usd;

    use super::*;

    #[test]
    fn each_presets_own_figures_errors_and_last_words_are_read() {
        let agents = Settings::default().all_agents();
        let step = r#"{"type":"step_finish","part":{"cost":0.25,"tokens":{"input":40,"output":3,"reasoning":2,"cache":{"read":10}}}}"#;
        for (name, printed, usd) in [
            ("claude", r#"{"is_error":false,"result":"Done","total_cost_usd":0.5,"modelUsage":{"a":{"inputTokens":60,"outputTokens":10},"b":{"cacheReadInputTokens":40}}}"#.into(), Some(0.5)),
            ("opencode", format!("{step}\nnoise\n{{\"part\":{{\"text\":\"Done\"}}}}\n{step}"), Some(0.5)),
            ("codex", "{\"item\":{\"type\":\"error\",\"text\":\"Done\"}}\n{\"usage\":{\"input_tokens\":100,\"cached_input_tokens\":50,\"output_tokens\":10}}".into(), None),
            ("gemini", "{\n  \"response\": \"Done\",\n  \"stats\": {\"models\": {\"m\": {\"tokens\": {\"prompt\": 100, \"candidates\": 4, \"thoughts\": 6}}}}\n}".into(), None),
        ] {
            let agent = &agents[name];
let tokens = Tokens { input: 100, output: 10, ..Tokens::default() };
            assert_eq!(usage(agent.usage.as_ref().unwrap(), &printed), (tokens, SelfReportedUsage::Reported { usd: usd.map(Usd::from_dollars) }), "{name}");
            assert_eq!((answer(agent, &printed).as_str(), error(agent, &printed)), ("Done", None), "{name}");
        }
        assert!(error(&agents["aider"], "litellm.AuthenticationError: no\nCheck your key").is_some());
        assert!(error(&agents["claude"], r#"{"type":"result","is_error":true}"#).is_some());
        assert_eq!(error(&Agent::default(), "Fixed the API error handling.\nerror: line 12 is long"), None);
    }
}
