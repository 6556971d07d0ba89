//! Tool calls that wait for subagents. The agent's attempt ends meanwhile, and a later one takes their answers in.

use anyhow::Result;
use muster_llm::{ToolResult, Turn};
use muster_types::{
    blob, codec,
    failure::Failure,
    output::Output,
    text,
    tools::tool_capabilities,
    wire::{DelegatedTask, Delegation},
};
use serde_json::Value;

use super::{Conversation, Pending};
use crate::{context::AttemptContext, prompt::PromptBuilder};

/// What last became of the delegation with this key.
pub fn delegation_result<'a>(cx: &AttemptContext<'a>, key: &str) -> Option<&'a Result<Output, Failure>> {
    cx.assignment.delegation_results.iter().rfind(|delegated| delegated.key == key).map(|delegated| &delegated.result)
}

/// Completes the results that were pending, and returns whether it could. If not, the tools are to be used again.
pub async fn collect_subagent_answers(cx: &mut AttemptContext<'_>, conversation: &mut Conversation) -> Result<bool> {
    let mut keys = conversation.state.pending.iter().flat_map(|pending| &pending.awaits);
    if conversation.state.pending.is_empty() || keys.any(|(key, _)| delegation_result(cx, key).is_none()) {
        return Ok(false);
    }
    let mut results = vec![];
    for Pending { result, awaits } in &conversation.state.pending {
        let mut answers = PromptBuilder::default();
        for (key, units) in awaits {
            let about = [("about", units.join(" "))];
            let about: Vec<(&str, &str)> =
                about.iter().filter(|_| !units.is_empty()).map(|(name, it)| (*name, it.as_str())).collect();
            match delegation_result(cx, key) {
                Some(Ok(output)) => answers.tagged(
                    "answer",
                    &about,
                    &String::from_utf8_lossy(&cx.store.get_all([&output.blob]).await?.concat()),
                ),
                Some(Err(failure)) => answers.tagged("unavailable", &about, &failure.reason),
                None => {}
            }
        }
        cx.log.add("subagents' answers", &answers.text);
        results.push((
            ToolResult { text: format!("{}{}", result.text, answers.text.trim_end()), ..result.clone() },
            answers.text,
        ));
    }
    let pending = std::mem::take(&mut conversation.state.pending);
    let memory = &mut conversation.state.memory;
    memory.asked.extend(pending.into_iter().flat_map(|pending| pending.awaits).map(|(key, _)| key));
    memory.taken += results.iter().map(|(result, _)| result.text.len()).sum::<usize>();
    memory
        .notes
        .extend(results.iter().filter(|(_, answers)| !answers.is_empty()).map(|(result, _)| result.text.clone()));
    conversation.prompt.turns.push(Turn::Results(results.into_iter().map(|(result, _)| result).collect()));
    Ok(true)
}

/// `identity` is what makes it the same task as another.
pub fn new_delegation(
    cx: &mut AttemptContext<'_>,
    identity: &Value,
    task: &DelegatedTask,
    units: Vec<String>,
    spare: usize,
) -> Delegation {
    Delegation {
        key: blob::sha256(identity.to_string().as_bytes())[..24].into(),
        task: cx.store.keep(codec::encode(task), 0),
        units: units.iter().map(|unit| text::line(unit, 300)).collect(),
        spare: spare as u32,
        capabilities: tool_capabilities(&task.step.tools),
    }
}
