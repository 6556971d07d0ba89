//! An agent's conversation. It is never edited, only added to. When it outgrows the model's window a new one starts,
//! from the work as it stands and the end of the old one.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_llm::{AssistantTurn, Prompt, ToolResult, Turn};
use muster_types::{
    blob,
    blob::Blob,
    breaker::{BreakerSettings, ErrorSignature},
    codec, text,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::AgentTask;
use crate::{
    context::{AttemptContext, FilesSeen},
    prompt::PromptBuilder,
};

/// Each checkpoint repeats the turns that are inline, and names the rest.
const INLINE_TURN: usize = 256;
/// A window that refuses less than this is too small to work in.
const LEAST_ROOM: usize = 4 << 10;

/// What is assumed of an outside agent whose model is its own affair.
const OUTSIDE_ROOM: usize = 256 << 10;

pub struct Conversation {
    /// Its `user` is empty until the conversation starts.
    pub prompt: Prompt,
    pub iterations: u32,
    pub state: State,
}

/// What a checkpoint holds of a conversation. This is a storage format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Of the model, the system prompt and the tools. A provider may refuse turns that were made under others.
    fingerprint: String,
    /// The opening, then each turn that is stored.
    pieces: Vec<Blob>,
    /// As the prompt has it.
    shared: Option<usize>,
    /// In this iteration.
    pub calls: u32,
    /// What was last found wanting.
    pub failure: Option<String>,
    errors: Vec<ErrorSignature>,
    /// The failures since the last that showed progress, and the patch at the latest.
    stalled: usize,
    commit: Option<String>,
    /// The bytes that the model has been found to take, where that is less than its settings say.
    room: Option<usize>,
    is_overflowing: bool,
    /// The results for the last turn's calls, while some wait for subagents.
    pub pending: Vec<Pending>,
    pub memory: Memory,
}

/// What outlasts a conversation that has outgrown its window.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The agent's own notes, and its subagents' answers.
    pub notes: Vec<String>,
    /// The key of each delegation that has been answered, and how often one was asked for again.
    pub asked: Vec<String>,
    pub repeats: u32,
    /// The delegation that each unit of each task last went to, by their keys.
    pub given: BTreeMap<String, String>,
    /// The units that the turn which is being answered has handed out.
    #[serde(skip)]
    pub in_turn: Vec<String>,
    /// The bytes of tool results that it has taken in.
    pub taken: usize,
    /// The patch that was last judged, and whether the agent has been told since that it has changed nothing.
    pub judged: Option<String>,
    pub is_told_idle: bool,
    pub seen: FilesSeen,
}

/// A tool's result so far.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub result: ToolResult,
    /// The key and the units of each subagent whose answer is to follow.
    pub awaits: Vec<(String, Vec<String>)>,
}

impl State {
    /// Counts a failed iteration. One that has a new patch and a new error is progress.
    pub fn trips(&mut self, breaker: &BreakerSettings, error: ErrorSignature, commit: Option<String>) -> bool {
        let is_progress = self.commit != commit && self.errors.last() != Some(&error);
        self.stalled = if is_progress { 1 } else { self.stalled + 1 };
        self.commit = commit;
        let trips = breaker.trips(self.stalled, self.errors.iter().copied(), error);
        self.errors.push(error);
        trips
    }
}

impl Conversation {
    /// Goes on from the attempt's checkpoint, or else starts after `failure`.
    pub async fn resume(cx: &mut AttemptContext<'_>, task: &impl AgentTask, failure: Option<String>) -> Result<Self> {
        let checkpoint = cx.assignment.checkpoint.clone().unwrap_or_default();
        let stored: Option<State> = match &checkpoint.conversation {
            Some(blob) => Some(cx.store.get_record(blob).await?),
            None => None,
        };
        let model = cx.assignment.model.as_ref().map(|model| &model.name);
        let fingerprint =
            |frame: &Prompt| blob::sha256(json!([model, frame.system, frame.tools]).to_string().as_bytes());
        let mut prompt = task.frame(cx);
        if let Some(stored) = stored.as_ref().filter(|stored| stored.fingerprint != fingerprint(&prompt)) {
            prompt = task.earlier_frame(cx).filter(|it| fingerprint(it) == stored.fingerprint).unwrap_or(prompt);
        }
        let fingerprint = fingerprint(&prompt);
        let state = stored.filter(|state| state.fingerprint == fingerprint);
        let is_new = state.is_none();
        let mut state = state.unwrap_or(State { fingerprint, failure, ..State::default() });
        if is_new && state.failure.is_some() {
            state.memory.judged = checkpoint.patch.as_ref().map(|patch| patch.commit.clone());
        }
        if is_new && checkpoint.patch.is_some() {
            // Nothing says what the conversation that made the patch had read.
            state.memory.seen.everything = true;
        }
        if let [opening, turns @ ..] = &cx.store.get_all(state.pieces.iter().collect::<Vec<_>>()).await?[..] {
            prompt.user = codec::decode(opening)?;
            prompt.shared = state.shared;
            prompt.turns = turns.iter().map(|turn| codec::decode(turn)).collect::<Result<_>>()?;
            cx.log.add("checkpoint", &format!("The conversation goes on after {}.", text::count(turns.len(), "turn")));
        }
        Ok(Self { prompt, iterations: checkpoint.iterations, state })
    }

    /// The conversation as a blob. Each turn is stored once, however many checkpoints hold it.
    pub fn record(&mut self, cx: &mut AttemptContext<'_>) -> Option<Blob> {
        if self.prompt.user.is_empty() {
            return None;
        }
        let pieces = &mut self.state.pieces;
        if pieces.is_empty() {
            pieces.push(cx.store.keep(codec::encode(&self.prompt.user), INLINE_TURN));
        }
        for turn in &self.prompt.turns[pieces.len() - 1..] {
            pieces.push(cx.store.keep(codec::encode(turn), INLINE_TURN));
        }
        Some(cx.store.keep(codec::encode(&self.state), 0))
    }

    /// The model's last turn, if nothing has been done about it.
    pub fn unanswered(&self) -> Option<AssistantTurn> {
        if let Some(Turn::Assistant(said)) = self.prompt.turns.last() { Some(said.clone()) } else { None }
    }

    pub fn room(&self, cx: &AttemptContext<'_>) -> usize {
        self.state
            .room
            .or(cx.assignment.model.as_ref().map(|model| model.max_input_bytes() as usize))
            .unwrap_or(OUTSIDE_ROOM)
    }

    /// Whether the next call needs a new conversation.
    pub fn is_spent(&self, room: usize) -> bool {
        self.prompt.user.is_empty()
            || self.state.is_overflowing
            || self.had_single_answer()
            || !self.prompt.turns.is_empty() && self.prompt.bytes() > room
    }

    /// Whether no model has had a go at the work yet.
    pub fn is_untried(&self) -> bool {
        self.iterations == 0 && self.state.calls == 0 && self.state.failure.is_none()
    }

    /// Whether it began with an answer that no conversation can go on from.
    pub fn had_single_answer(&self) -> bool {
        matches!(self.prompt.turns.first(), Some(Turn::Assistant(said)) if !said.can_be_replayed())
    }

    /// Takes note that the provider refused this much. Returns whether less is worth trying.
    pub fn shrink(&mut self) -> bool {
        let room = self.state.room.unwrap_or(usize::MAX).min(self.prompt.bytes()) / 4 * 3;
        let is_worth_it = room >= LEAST_ROOM;
        if is_worth_it {
            self.state.room = Some(room);
            self.state.is_overflowing = true;
        }
        is_worth_it
    }

    pub fn end_iteration(&mut self) {
        self.iterations += 1;
        self.state.calls = 0;
    }

    /// Ends the iteration with what was found wanting, in up to `room` bytes.
    pub fn reject(&mut self, failure: String, room: usize) {
        let failure = text::clip(&failure, room.max(600)).into_owned();
        self.prompt.turns.push(Turn::Note(format!("{}\n\nThat is not done yet. Put it right.", failure.trim_end())));
        self.state.failure = Some(failure);
        self.end_iteration();
    }

    /// Starts a new conversation. With `opening` in half of `free`, it leaves room for more turns.
    pub fn start_again(&mut self, mut opening: PromptBuilder, free: usize, is_shared: bool) {
        self.state.shared = is_shared.then_some(opening.shared);
        self.prompt.shared = self.state.shared;
        if self.had_single_answer() {
            self.prompt.turns.clear();
        }
        let turns = std::mem::take(&mut self.prompt.turns);
        let latest = if let Some(Turn::Results(results)) = turns.last() { &results[..] } else { &[] };
        if let Some(failure) = &self.state.failure {
            opening.paragraph("When the work was last judged, it failed. Put right what went wrong.");
            opening.paragraph(&text::clip(failure, (free / if latest.is_empty() { 4 } else { 16 }).max(600)));
        }
        if !self.state.memory.notes.is_empty() {
            let room = (free / 4 * 3).saturating_sub(opening.text.len()).max(free / 8);
            opening.tagged("notes", &[], &text::clip(&self.state.memory.notes.join("\n"), room));
        }
        let said = turns.iter().filter_map(|turn| if let Turn::Assistant(said) = turn { Some(said) } else { None });
        let steps = said.flat_map(|said| {
            let calls = said.calls.iter().map(|call| text::line(&format!("{} {}", call.name, call.arguments), 120));
            (!said.text.trim().is_empty()).then(|| text::line(&said.text, 400)).into_iter().chain(calls)
        });
        let steps = steps.collect::<Vec<_>>().join("\n");
        if !steps.is_empty() {
            opening.paragraph(
                "Your conversation so far outgrew your context. These were its last steps; go on from them.",
            );
            opening.tagged("steps", &[], &steps[text::floor_boundary(&steps, steps.len().saturating_sub(free / 16))..]);
            latest.iter().for_each(|result| {
                opening.tagged("tool_result", &[], &text::clip(&result.text, free / 4 / latest.len()))
            });
        }
        self.prompt.user = opening.text.trim_end().to_owned();
        self.state.pieces = vec![];
        self.state.is_overflowing = false;
    }
}
