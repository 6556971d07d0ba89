//! What an agent says when it stops.

use muster_llm::{Tool, ToolCall};
use muster_types::{
    failure::{Cause, Failure},
    output::Form,
    text,
    wire::Assignment,
};

use crate::{
    outcome::{Halt, WorkResult},
    prompt::{
        BadAnswer, failure_alone, find,
        form::{Answer, shape},
        with_feedback, without_thinking,
    },
};

/// The model's word that it has finished.
pub struct Completion {
    pub text: String,
    /// Whether it said so by writing the done file, or by handing in a plan.
    pub is_signal: bool,
}

pub fn give_up_tool() -> Tool {
    Tool::new("give_up", "Say why the subtask cannot be done.", &[("reason", "string")])
}

pub fn given_up(call: &ToolCall) -> Halt {
    blocked(call.read::<serde_json::Value>().unwrap_or_default()["reason"].as_str().unwrap_or_default())
}

fn blocked(reason: &str) -> Halt {
    let why = format!("its agent gave up: {}", if reason.trim().is_empty() { "it gave no reason" } else { reason });
    Halt::Failed { feedback: failure_alone(&why), failure: Failure::new(Cause::Blocked, why) }
}

/// The result that a model's last words stand for. They may be prose, or the JSON of a subtask without tools.
pub fn read_completion(assignment: &Assignment, text: &str) -> Result<WorkResult, Halt> {
    let bad = |why: BadAnswer| with_feedback((Failure::new(Cause::BadOutput, why.to_string()), why.to_string()));
    let text = without_thinking(text);
    // An agent's result may have a field named `output` of its own, so only `ok` marks the JSON as a wrapping.
    let (output, summary, notes) = match find::<Answer>(text).ok().filter(|it| it.ok.is_some() && it.has_output()) {
        Some(answer) => match answer.refusal(assignment) {
            Some(reason) => return Err(blocked(&reason)),
            None => (answer.output().to_owned(), answer.summary, answer.notes),
        },
        _ if assignment.step.schema.is_some() => {
            let whole = serde_json::from_str::<Box<serde_json::value::RawValue>>(text).or_else(|_| find(text));
            (whole.map_err(bad)?.get().to_owned(), None, None)
        }
        _ => {
            return Ok(WorkResult {
                summary: text::line(text, 790),
                ..WorkResult::plain(text.trim().to_owned().into(), Form::Text)
            });
        }
    };
    let made = match shape(assignment, &output) {
        Ok(made) => made,
        Err(_) if assignment.step.schema.is_none() => WorkResult::plain(Default::default(), Form::Text),
        Err(why) => return Err(bad(why)),
    };
    Ok(WorkResult { summary: summary.unwrap_or_default(), notes: notes.unwrap_or_default(), ..made })
}
