//! Tool calls that wait for subagents. The agent's attempt ends meanwhile, and a later one takes their answers in.

use anyhow::Result;
use muster_shared::outcome::{Failure, Output};
use serde::{Deserialize, Serialize};

use super::talk::Talk;
use crate::{
    attempt::{Attempt, prompt::Draft},
    model::{ToolResult, Turn},
};

/// A tool's result so far.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub result: ToolResult,
    /// The key and the units of each subagent whose answer is to follow.
    pub awaits: Vec<(String, Vec<String>)>,
}

impl<'a> Attempt<'a> {
    /// What last became of the delegation with this key.
    pub(in crate::attempt) fn helped(&self, key: &str) -> Option<&'a Result<Output, Failure>> {
        self.assignment.helped.iter().rfind(|helped| helped.key == key).map(|helped| &helped.result)
    }

    /// Completes the results that were pending, and returns whether it could. If not, the tools are to be used again.
    pub(super) async fn hear_subagents(&mut self, talk: &mut Talk) -> Result<bool> {
        let mut keys = talk.state.pending.iter().flat_map(|pending| &pending.awaits);
        if talk.state.pending.is_empty() || keys.any(|(key, _)| self.helped(key).is_none()) {
            return Ok(false);
        }
        let mut results = vec![];
        for Pending { result, awaits } in &talk.state.pending {
            let mut answers = Draft::default();
            for (key, units) in awaits {
                let about = [("about", units.join(" "))];
                let about: Vec<(&str, &str)> =
                    about.iter().filter(|_| !units.is_empty()).map(|(name, it)| (*name, it.as_str())).collect();
                match self.helped(key) {
                    Some(Ok(output)) => answers.tagged(
                        "answer",
                        &about,
                        &String::from_utf8_lossy(&self.fetch([&output.blob]).await?.concat()),
                    ),
                    Some(Err(failure)) => answers.tagged("unavailable", &about, &failure.reason),
                    None => {}
                }
            }
            self.log("subagents' answers", &answers.text);
            results.push((
                ToolResult { text: format!("{}{}", result.text, answers.text.trim_end()), ..result.clone() },
                answers.text,
            ));
        }
        let (pending, memory) = (std::mem::take(&mut talk.state.pending), &mut talk.state.memory);
        memory.asked.extend(pending.into_iter().flat_map(|pending| pending.awaits).map(|(key, _)| key));
        memory.taken += results.iter().map(|(result, _)| result.text.len()).sum::<usize>();
        memory
            .notes
            .extend(results.iter().filter(|(_, answers)| !answers.is_empty()).map(|(result, _)| result.text.clone()));
        talk.prompt.turns.push(Turn::Results(results.into_iter().map(|(result, _)| result).collect()));
        Ok(true)
    }
}
