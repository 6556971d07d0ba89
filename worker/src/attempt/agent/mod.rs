//! The agent's loop: the model works with tools, code judges the work, and the raw failure goes back.
//!
//! An iteration is one round of that. There is a checkpoint after each answer and after each use of its tools, so
//! a worker that is lost costs at most the call that it had in flight.

mod claim;
mod talk;
mod waiting;

use muster_shared::{
    code::Patch,
    outcome::{Cause, Failure},
    research::Delegation,
    text,
    wire::Checkpoint,
};

use self::waiting::Pending;
pub(super) use self::{
    claim::{Claim, give_up_tool, given_up, read_claim, with_raw},
    talk::{Memory, Talk},
};
use super::{Attempt, Halt, Made, prompt::Draft};
use crate::{
    model::{Prompt, Said, ToolCall, ToolResult, Turn},
    tools::Answer,
};

/// A model that has not stopped after this many calls has used an iteration all the same.
const CALLS_PER_ITERATION: u32 = 20;
/// The most that one tool's result takes of even a large window.
const RESULT_BYTES: usize = 48 << 10;

/// What an agent is sent to do.
pub(super) trait Errand {
    /// Whether work that is found wanting goes on in this attempt. If not, it uses one of `attempts`.
    const GOES_ON: bool;

    /// The system prompt and the tools.
    fn frame(&self, attempt: &Attempt<'_>) -> Prompt;
    /// The same as an earlier release had them. A conversation that it stored goes on under those.
    fn earlier_frame(&self, _: &Attempt<'_>) -> Option<Prompt> {
        None
    }
    /// A prompt with no tools, if one answer to the opening may do all of the work.
    fn single_answer(&self, _: &Attempt<'_>, _opening: &Prompt) -> Option<Prompt> {
        None
    }
    /// The start of a conversation, in about `room` bytes, with the work as it now stands.
    async fn opening(&mut self, attempt: &Attempt<'_>, memory: &mut Memory, room: usize) -> Result<Draft, Halt>;
    /// What ends the first message of a conversation that follows a failure.
    fn closing(&self) -> Option<String> {
        None
    }
    async fn use_tool(
        &mut self,
        attempt: &mut Attempt<'_>,
        call: &ToolCall,
        memory: &mut Memory,
        room: usize,
    ) -> Result<Used, Halt>;
    /// Decides whether the work is done, given what the model says of it. A failure with feedback is one to put right.
    async fn judge(&mut self, attempt: &mut Attempt<'_>, claim: &Claim, talk: &mut Talk) -> Result<Made, Halt>;
    /// Has an outside agent work on `prompt` until it stops.
    async fn hand_over(&mut self, _: &mut Attempt<'_>, agent: &str, _: &Prompt) -> Result<Said, Halt> {
        Err(Failure::new(Cause::BadRequest, format!("the agent `{agent}` works only in a repository")).into())
    }
    async fn patch(&mut self, _: &mut Attempt<'_>) -> Result<Option<Patch>, Halt> {
        Ok(None)
    }

    /// What it has said of that patch.
    fn account(&self) -> &str {
        ""
    }
}

pub(super) enum Used {
    Answered(Answer),
    Finished(Claim),
    /// The tool did its work, and the model says with it that this is the last.
    Last(String, Claim),
    /// The result is this text, followed by the subagents' answers.
    Deferred(String, Vec<Delegation>),
}

pub(super) fn no_such_tool(call: &ToolCall) -> Answer {
    Err(format!("there is no tool `{}`", text::line(&call.name, 100)))
}

impl Attempt<'_> {
    /// `failure` is what a new conversation is told went wrong before.
    pub(super) async fn converse<E: Errand>(&mut self, errand: &mut E, failure: Option<String>) -> Result<Made, Halt> {
        let mut talk = Talk::resume(self, errand, failure).await?;
        let result = self.iterate(errand, &mut talk).await;
        let mut checkpoint = self.checkpoint(errand, &mut talk).await?;
        checkpoint.conversation.take_if(|_| result.is_ok());
        self.seen = talk.state.memory.seen;
        self.kept.checkpoint = Some(checkpoint);
        result
    }

    async fn checkpoint(&mut self, errand: &mut impl Errand, talk: &mut Talk) -> Result<Checkpoint, Halt> {
        let patch = errand.patch(self).await?;
        let account = errand.account().into();
        Ok(Checkpoint {
            patch,
            account,
            iterations: talk.iterations,
            conversation: talk.record(self),
            readings: vec![],
        })
    }

    async fn iterate<E: Errand>(&mut self, errand: &mut E, talk: &mut Talk) -> Result<Made, Halt> {
        loop {
            match talk.unanswered() {
                None => self.ask_next(errand, talk).await?,
                Some(said) => match self.use_tools(errand, talk, said).await? {
                    Some(claim) => match errand.judge(self, &claim, talk).await {
                        Ok(made) => {
                            talk.iterations += 1;
                            return Ok(made);
                        }
                        Err(halt) => {
                            talk.state.memory.seen.note_failure(&halt);
                            self.feed_back(errand, talk, halt).await?
                        }
                    },
                    None if talk.state.calls >= CALLS_PER_ITERATION => talk.end_iteration(),
                    None => {}
                },
            }
            let checkpoint = self.checkpoint(errand, talk).await?;
            self.save(checkpoint).await;
        }
    }

    async fn ask_next(&mut self, errand: &mut impl Errand, talk: &mut Talk) -> Result<(), Halt> {
        if talk.iterations >= self.assignment.patience.iterations {
            return Err(self.out_of_iterations(talk, None));
        }
        let (room, outside) = (talk.room(self), self.assignment.step.agent.as_deref());
        // An outside agent starts afresh each time, from the work as it stands and what was wrong with it.
        if outside.is_some() {
            talk.prompt.turns.clear();
        }
        if outside.is_some() || talk.is_untried() || talk.is_spent(room) {
            let free = room.saturating_sub(talk.prompt.fixed_bytes());
            let opening = errand.opening(self, &mut talk.state.memory, free / 2).await?;
            talk.start_again(opening, free, self.assignment.sharing.is_some());
            if let Some(closing) = errand.closing().filter(|_| !talk.is_untried()) {
                talk.prompt.user += &format!("\n\n{closing}");
            }
        }
        let single = talk.is_untried().then(|| errand.single_answer(self, &talk.prompt)).flatten();
        let said = match (outside, single) {
            (Some(agent), _) => errand.hand_over(self, agent, &talk.prompt).await,
            (None, Some(prompt)) => {
                let said = self.call(&prompt).await;
                // Words that were given to another prompt cannot be sent back.
                said.map(|said| if said.calls.is_empty() { Said::outside(said.text, None) } else { said })
            }
            (None, None) => self.call(&talk.prompt).await,
        };
        match said {
            Ok(said) => {
                talk.state.calls += 1;
                talk.prompt.turns.push(Turn::Said(said));
                Ok(())
            }
            // The window is smaller than its settings say, or the text denser.
            Err(Halt::Failed { failure, .. })
                if failure.cause == Cause::ContextOverflow && outside.is_none() && talk.shrink() =>
            {
                Ok(())
            }
            Err(halt) => Err(halt),
        }
    }

    /// Answers every call of `said`, even those that a halt cuts off. Returns the model's claim, if it has made one.
    async fn use_tools(
        &mut self,
        errand: &mut impl Errand,
        talk: &mut Talk,
        said: Said,
    ) -> Result<Option<Claim>, Halt> {
        if said.calls.is_empty() {
            return Ok(Some(Claim { text: said.text, is_signal: false }));
        }
        if self.hear_subagents(talk).await? {
            return Ok(None);
        }
        let free = talk.room(self).saturating_sub(talk.prompt.fixed_bytes());
        let room = (free / 4 / said.calls.len()).clamp(200, RESULT_BYTES);
        let (mut results, mut claim, mut halted) = (vec![], None, None);
        let mut delegated = vec![];
        talk.state.memory.in_turn.clear();
        for call in &said.calls {
            let mut awaits = vec![];
            self.log(&format!("tool {}", text::line(&call.name, 100)), &call.arguments);
            let used = if halted.is_none() {
                errand.use_tool(self, call, &mut talk.state.memory, room).await
            } else {
                Err(Halt::Suspended)
            };
            if self.assignment.caching.is_some() {
                talk.state.memory.seen.note(call, self.kept.readings());
            }
            let answer = match used {
                Ok(Used::Answered(answer)) => answer,
                Ok(Used::Finished(made)) => {
                    claim = Some(made);
                    Ok("Handed in to be checked, unless another call of this turn failed.".into())
                }
                Ok(Used::Last(text, made)) => {
                    claim = Some(made);
                    Ok(text)
                }
                Ok(Used::Deferred(text, tasks)) => {
                    awaits = tasks.iter().map(|task| (task.key.clone(), task.units.clone())).collect();
                    delegated.extend(tasks);
                    Ok(text)
                }
                // The next attempt makes the same calls again, and the model need not hear of it.
                Err(Halt::Failed { failure, .. }) if failure.cause == Cause::ToolError => return Err(failure.into()),
                Err(halt) => {
                    let why =
                        if let Halt::Failed { failure, .. } = &halt { &failure.reason } else { "it was interrupted" };
                    let answer = Err(format!("it did not finish: {why}"));
                    halted.get_or_insert(halt);
                    answer
                }
            };
            let (is_error, text) = (answer.is_err(), answer.unwrap_or_else(|why| format!("Error: {why}")));
            // A tool may add a line to say that it has more.
            let text = text::clip(&text, room + 200).into_owned();
            self.log("tool result", &text);
            results.push(Pending { result: ToolResult { id: call.id.clone(), text, is_error }, awaits });
        }
        // It said that it was done before it knew that one of its calls would fail.
        claim.take_if(|_| results.iter().any(|pending| pending.result.is_error));
        talk.state.pending = results;
        // What was answered for an earlier attempt is not paid for again.
        delegated.retain(|task| self.helped(&task.key).is_none_or(|result| result.is_err()));
        if delegated.is_empty() {
            self.hear_subagents(talk).await?;
            return halted.map_or(Ok(claim), Err);
        }
        Err(halted.unwrap_or(Halt::Delegated(delegated)))
    }

    /// Tells the model what was found wanting, or ends the attempt.
    async fn feed_back<E: Errand>(&mut self, errand: &mut E, talk: &mut Talk, halt: Halt) -> Result<(), Halt> {
        let room = talk.room(self).saturating_sub(talk.prompt.fixed_bytes()) / 4;
        let (failure, feedback) = match halt {
            Halt::Failed { failure, feedback: Some(feedback) } if failure.cause != Cause::Blocked => {
                (failure, feedback)
            }
            // Unless the model hears of it, the next attempt would only wait for the same check again.
            Halt::Failed { failure, .. } if failure.cause == Cause::Timeout => {
                talk.object("The check was stopped, because the time ran out before it ended.".into(), room);
                return Err(failure.into());
            }
            halt => return Err(halt),
        };
        talk.object(feedback.clone(), room);
        let commit = errand.patch(self).await?.map(|patch| patch.commit);
        if !E::GOES_ON {
            Err(failure.into())
        } else if talk.iterations >= self.assignment.patience.iterations {
            Err(self.out_of_iterations(talk, Some(&failure)))
        } else if talk.state.trips(&self.assignment.patience.breaker, failure.signature(), commit) {
            let reason = format!("its agent kept failing in the same way: {}", failure.reason);
            Err(Halt::Failed { failure: Failure::new(Cause::CircuitBreaker, reason), feedback: Some(feedback) })
        } else {
            Ok(())
        }
    }

    fn out_of_iterations(&self, talk: &Talk, last: Option<&Failure>) -> Halt {
        let used = text::count(talk.iterations as usize, "iteration");
        let last = last.map(|failure| format!("; in the last, {}", failure.reason)).unwrap_or_default();
        Failure::new(Cause::MaxIterations, format!("its agent used all of its {used} (`max_iterations`){last}")).into()
    }
}
