//! The agent's loop: the model works with tools, code judges the work, and the raw failure goes back.
//!
//! An iteration is one round of that. There is a checkpoint after each answer and after each use of its tools, so
//! a worker that is lost costs at most the call that it had in flight.

mod completion;
mod conversation;
mod subagents;

use muster_llm::{AssistantTurn, Prompt, ToolCall, ToolResult, Turn};
use muster_types::{
    code::Patch,
    failure::{Cause, Failure},
    text,
    wire::{Checkpoint, Delegation},
};

pub use self::{completion::*, conversation::*, subagents::*};
use crate::{
    context::AttemptContext,
    outcome::{Halt, WorkResult},
    prompt::PromptBuilder,
    tools::{ToolError, ToolOutput},
};

/// A model that has not stopped after this many calls has used an iteration all the same.
const CALLS_PER_ITERATION: u32 = 20;
/// The most that one tool's result takes of even a large window.
const RESULT_BYTES: usize = 48 << 10;

/// What an agent is sent to do.
pub trait AgentTask {
    /// Whether work that is found wanting goes on in this attempt. If not, it uses one of `attempts`.
    const RETRIES_WITHIN_ATTEMPT: bool;

    /// The system prompt and the tools.
    fn frame(&self, cx: &AttemptContext<'_>) -> Prompt;
    /// The same as an earlier release had them. A conversation that it stored goes on under those.
    fn earlier_frame(&self, _: &AttemptContext<'_>) -> Option<Prompt> {
        None
    }
    /// A prompt with no tools, if one answer to the opening may do all of the work.
    fn single_answer(&self, _: &AttemptContext<'_>, _opening: &Prompt) -> Option<Prompt> {
        None
    }
    /// The start of a conversation, in about `room` bytes, with the work as it now stands.
    async fn opening(
        &mut self,
        cx: &AttemptContext<'_>,
        memory: &mut Memory,
        room: usize,
    ) -> Result<PromptBuilder, Halt>;
    /// What ends the first message of a conversation that follows a failure.
    fn closing(&self) -> Option<String> {
        None
    }
    async fn use_tool(
        &mut self,
        cx: &mut AttemptContext<'_>,
        call: &ToolCall,
        memory: &mut Memory,
        room: usize,
    ) -> Result<ToolOutcome, Halt>;
    /// Decides whether the work is done, given what the model says of it. A failure with feedback is one to put right.
    async fn judge(
        &mut self,
        cx: &mut AttemptContext<'_>,
        completion: &Completion,
        conversation: &mut Conversation,
    ) -> Result<WorkResult, Halt>;
    /// Has an outside agent work on `prompt` until it stops.
    async fn hand_over(&mut self, _: &mut AttemptContext<'_>, agent: &str, _: &Prompt) -> Result<AssistantTurn, Halt> {
        Err(Failure::new(Cause::BadRequest, format!("the agent `{agent}` works only in a repository")).into())
    }
    async fn patch(&mut self, _: &mut AttemptContext<'_>) -> Result<Option<Patch>, Halt> {
        Ok(None)
    }

    /// What it has said of that patch.
    fn account(&self) -> &str {
        ""
    }
}

pub enum ToolOutcome {
    Answered(ToolOutput),
    Finished(Completion),
    /// The tool did its work, and the model says with it that this is the last.
    Last(String, Completion),
    /// The result is this text, followed by the subagents' answers.
    Deferred(String, Vec<Delegation>),
}

pub fn no_such_tool(call: &ToolCall) -> ToolOutput {
    Err(ToolError::refused(format!("there is no tool `{}`", text::line(&call.name, 100))))
}

/// `failure` is what a new conversation is told went wrong before.
pub async fn run<E: AgentTask>(
    cx: &mut AttemptContext<'_>,
    task: &mut E,
    failure: Option<String>,
) -> Result<WorkResult, Halt> {
    let mut conversation = Conversation::resume(cx, task, failure).await?;
    let result = iterate(cx, task, &mut conversation).await;
    let mut checkpoint = make_checkpoint(cx, task, &mut conversation).await?;
    checkpoint.conversation.take_if(|_| result.is_ok());
    cx.files_seen = conversation.state.memory.seen;
    cx.store.checkpoint = Some(checkpoint);
    result
}

async fn make_checkpoint(
    cx: &mut AttemptContext<'_>,
    task: &mut impl AgentTask,
    conversation: &mut Conversation,
) -> Result<Checkpoint, Halt> {
    let patch = task.patch(cx).await?;
    let account = task.account().into();
    Ok(Checkpoint {
        patch,
        account,
        iterations: conversation.iterations,
        conversation: conversation.record(cx),
        readings: vec![],
    })
}

async fn iterate<E: AgentTask>(
    cx: &mut AttemptContext<'_>,
    task: &mut E,
    conversation: &mut Conversation,
) -> Result<WorkResult, Halt> {
    loop {
        match conversation.unanswered() {
            None => ask_next(cx, task, conversation).await?,
            Some(said) => match use_tools(cx, task, conversation, said).await? {
                Some(completion) => match task.judge(cx, &completion, conversation).await {
                    Ok(made) => {
                        conversation.iterations += 1;
                        return Ok(made);
                    }
                    Err(halt) => {
                        conversation.state.memory.seen.note_failure(&halt);
                        send_feedback(cx, task, conversation, halt).await?
                    }
                },
                None if conversation.state.calls >= CALLS_PER_ITERATION => conversation.end_iteration(),
                None => {}
            },
        }
        let checkpoint = make_checkpoint(cx, task, conversation).await?;
        cx.store.save_checkpoint(checkpoint).await;
    }
}

async fn ask_next(
    cx: &mut AttemptContext<'_>,
    task: &mut impl AgentTask,
    conversation: &mut Conversation,
) -> Result<(), Halt> {
    if conversation.iterations >= cx.assignment.limits.iterations {
        return Err(out_of_iterations(conversation, None));
    }
    let room = conversation.room(cx);
    let outside = cx.assignment.step.agent.as_deref();
    // An outside agent starts afresh each time, from the work as it stands and what was wrong with it.
    if outside.is_some() {
        conversation.prompt.turns.clear();
    }
    if outside.is_some() || conversation.is_untried() || conversation.is_spent(room) {
        let free = room.saturating_sub(conversation.prompt.fixed_bytes());
        let opening = task.opening(cx, &mut conversation.state.memory, free / 2).await?;
        conversation.start_again(opening, free, cx.assignment.shared_prefix.is_some());
        if let Some(closing) = task.closing().filter(|_| !conversation.is_untried()) {
            conversation.prompt.user += &format!("\n\n{closing}");
        }
    }
    let single = conversation.is_untried().then(|| task.single_answer(cx, &conversation.prompt)).flatten();
    let said = match (outside, single) {
        (Some(agent), _) => task.hand_over(cx, agent, &conversation.prompt).await,
        (None, Some(prompt)) => {
            let said = cx.gateway.call(&prompt).await;
            // Words that were given to another prompt cannot be sent back.
            said.map(|said| if said.calls.is_empty() { AssistantTurn::outside(said.text, None) } else { said })
        }
        (None, None) => cx.gateway.call(&conversation.prompt).await,
    };
    match said {
        Ok(said) => {
            conversation.state.calls += 1;
            conversation.prompt.turns.push(Turn::Assistant(said));
            Ok(())
        }
        // The window is smaller than its settings say, or the text denser.
        Err(Halt::Failed { failure, .. })
            if failure.cause == Cause::ContextOverflow && outside.is_none() && conversation.shrink() =>
        {
            Ok(())
        }
        // The next attempt starts a new conversation, and still has to put right what this one was told of.
        Err(Halt::Failed { failure, feedback: Some(advice) }) if outside.is_none() => {
            let unmended = conversation.state.failure.as_deref().unwrap_or_default().trim_end_matches(&advice);
            let feedback = format!("{}\n\n{advice}", unmended.trim_end()).trim_start().into();
            Err(Halt::Failed { failure, feedback: Some(feedback) })
        }
        Err(halt) => Err(halt),
    }
}

/// Answers every call of `said`, even those that a halt cuts off. Returns the model's claim, if it has made one.
async fn use_tools(
    cx: &mut AttemptContext<'_>,
    task: &mut impl AgentTask,
    conversation: &mut Conversation,
    said: AssistantTurn,
) -> Result<Option<Completion>, Halt> {
    if said.calls.is_empty() {
        return Ok(Some(Completion { text: said.text, is_signal: false }));
    }
    if collect_subagent_answers(cx, conversation).await? {
        return Ok(None);
    }
    let free = conversation.room(cx).saturating_sub(conversation.prompt.fixed_bytes());
    let room = (free / 4 / said.calls.len()).clamp(200, RESULT_BYTES);
    let mut results = vec![];
    let mut completion = None;
    let mut halted = None;
    let mut delegated = vec![];
    conversation.state.memory.in_turn.clear();
    for call in &said.calls {
        let mut awaits = vec![];
        cx.log.add(&format!("tool {}", text::line(&call.name, 100)), &call.arguments);
        let used = if halted.is_none() {
            task.use_tool(cx, call, &mut conversation.state.memory, room).await
        } else {
            Err(Halt::Suspended)
        };
        if cx.assignment.caching.is_some() {
            conversation.state.memory.seen.note(call, cx.store.sources_read());
        }
        let answer = match used {
            Ok(ToolOutcome::Answered(answer)) => answer,
            Ok(ToolOutcome::Finished(made)) => {
                completion = Some(made);
                Ok("Handed in to be checked, unless another call of this turn failed.".into())
            }
            Ok(ToolOutcome::Last(text, made)) => {
                completion = Some(made);
                Ok(text)
            }
            Ok(ToolOutcome::Deferred(text, tasks)) => {
                awaits = tasks.iter().map(|task| (task.key.clone(), task.units.clone())).collect();
                delegated.extend(tasks);
                Ok(text)
            }
            // The next attempt makes the same calls again, and the model need not hear of it.
            Err(Halt::Failed { failure, .. }) if failure.cause == Cause::ToolError => return Err(failure.into()),
            Err(halt) => {
                let why = if let Halt::Failed { failure, .. } = &halt { &failure.reason } else { "it was interrupted" };
                let answer = Err(ToolError::refused(format!("it did not finish: {why}")));
                halted.get_or_insert(halt);
                answer
            }
        };
        let is_error = answer.is_err();
        let text = answer.unwrap_or_else(|why| format!("Error: {why}"));
        // A tool may add a line to say that it has more.
        let text = text::clip(&text, room + 200).into_owned();
        cx.log.add("tool result", &text);
        results.push(Pending { result: ToolResult { id: call.id.clone(), text, is_error }, awaits });
    }
    // It said that it was done before it knew that one of its calls would fail.
    completion.take_if(|_| results.iter().any(|pending| pending.result.is_error));
    conversation.state.pending = results;
    // What was answered for an earlier attempt is not paid for again.
    delegated.retain(|task| delegation_result(cx, &task.key).is_none_or(|result| result.is_err()));
    if delegated.is_empty() {
        collect_subagent_answers(cx, conversation).await?;
        return halted.map_or(Ok(completion), Err);
    }
    Err(halted.unwrap_or(Halt::Delegated(delegated)))
}

/// Tells the model what was found wanting, or ends the attempt.
async fn send_feedback<E: AgentTask>(
    cx: &mut AttemptContext<'_>,
    task: &mut E,
    conversation: &mut Conversation,
    halt: Halt,
) -> Result<(), Halt> {
    let room = conversation.room(cx).saturating_sub(conversation.prompt.fixed_bytes()) / 4;
    let (failure, feedback) = match halt {
        Halt::Failed { failure, feedback: Some(feedback) } if failure.cause != Cause::Blocked => (failure, feedback),
        // Unless the model hears of it, the next attempt would only wait for the same check again.
        Halt::Failed { failure, .. } if failure.cause == Cause::Timeout => {
            conversation.reject("The check was stopped, because the time ran out before it ended.".into(), room);
            return Err(failure.into());
        }
        halt => return Err(halt),
    };
    conversation.reject(feedback.clone(), room);
    let commit = task.patch(cx).await?.map(|patch| patch.commit);
    if !E::RETRIES_WITHIN_ATTEMPT {
        Err(failure.into())
    } else if conversation.iterations >= cx.assignment.limits.iterations {
        Err(out_of_iterations(conversation, Some(&failure)))
    } else if conversation.state.trips(&cx.assignment.limits.breaker, failure.signature(), commit) {
        let reason = format!("its agent kept failing in the same way: {}", failure.reason);
        Err(Halt::Failed { failure: Failure::new(Cause::CircuitBreaker, reason), feedback: Some(feedback) })
    } else {
        Ok(())
    }
}

fn out_of_iterations(conversation: &Conversation, last: Option<&Failure>) -> Halt {
    let used = text::count(conversation.iterations as usize, "iteration");
    let last = last.map(|failure| format!("; in the last, {}", failure.reason)).unwrap_or_default();
    Failure::new(Cause::MaxIterations, format!("its agent used all of its {used} (`max_iterations`){last}")).into()
}
