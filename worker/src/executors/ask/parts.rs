//! Answering in parts. muster only estimates a prompt's tokens, so a model may refuse one as too long. Its inputs are
//! then halved, and a lone file is cut in two, until each share is taken. There is a checkpoint after each answer.
//! With `combine`, the answers for one file then go back to the model, as many at a time as fit, until one is left.

use std::ops::Range;

use anyhow::Result;
use muster_types::{
    codec,
    model::Model,
    spec::{File, LABEL_BYTES},
    text,
    wire::{Assignment, Checkpoint, Purpose},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    context::AttemptContext,
    outcome::WorkResult,
    prompt::{
        form,
        form::{Input, Kind},
    },
};

/// If a prompt with less of a file than this is refused, the rest of the prompt is what is too long.
const LEAST_PART: usize = 1 << 10;

/// What one call is given: the inputs from `first` to before `end`, or a range of one's bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Share {
    first: usize,
    end: usize,
    bytes: Option<(usize, usize)>,
}

#[derive(Serialize, Deserialize)]
pub struct Answered {
    pub share: Share,
    /// As JSON: one for each of the share's inputs, or one for them all.
    pub outputs: Vec<String>,
    pub summary: String,
    pub notes: String,
    pub conflicts: Vec<String>,
    /// Of a cascade's cheap model, for each of `outputs`.
    #[serde(default)]
    pub confidences: Vec<f64>,
}

/// Checkpoints hold this, so it is a storage format.
#[derive(Serialize, Deserialize)]
pub struct Parts {
    answered: Vec<Answered>,
    /// The next is the last.
    waiting: Vec<Share>,
    /// Where only some of a batch's inputs are asked about: their places among its files.
    #[serde(default)]
    only: Option<Vec<usize>>,
}

impl Share {
    fn length(&self) -> usize {
        self.bytes.map_or(0, |(start, end)| end - start)
    }
    pub fn of(&self, inputs: &[Input]) -> Vec<Input> {
        let Some((start, end)) = self.bytes else { return inputs[self.first..self.end].to_vec() };
        let whole = &inputs[self.first];
        let part = format!("bytes {start} to {end}");
        let part = whole.part.as_ref().map_or(part.clone(), |larger| format!("{larger}, {part}"));
        vec![Input {
            kind: whole.kind,
            name: whole.name.clone(),
            text: whole.text[start..end].into(),
            part: Some(part),
        }]
    }

    fn halves(self, inputs: &[Input]) -> Option<[Self; 2]> {
        let [only] = &inputs[self.first..self.end] else {
            let middle = self.first.midpoint(self.end);
            return (middle > self.first).then_some([Self { end: middle, ..self }, Self { first: middle, ..self }]);
        };
        let (start, end) = self.bytes.unwrap_or((0, only.text.len()));
        if only.kind == Kind::Row || end - start < LEAST_PART {
            return None;
        }
        let middle = start + text::cut(&only.text[start..end], (end - start) / 16 * 9)[0].len();
        Some([Self { bytes: Some((start, middle)), ..self }, Self { bytes: Some((middle, end)), ..self }])
    }
}

/// The bytes of input that one call can take.
fn room(Assignment { model, step, reads, .. }: &Assignment) -> usize {
    let shared = step.prompt_bytes() + reads.iter().map(File::prompt_bytes).sum::<u64>() + 4 * LABEL_BYTES;
    (model.as_ref().map_or(0, Model::max_input_bytes).saturating_sub(shared) as usize).max(LEAST_PART)
}

/// Last first. Without `combine`, the coordinator has already cut a file that it knew to be too long.
fn first_shares(assignment: &Assignment, inputs: &[Input]) -> Vec<Share> {
    let whole = Share { first: 0, end: inputs.len(), bytes: None };
    let [only] = inputs else { return vec![whole] };
    let room = room(assignment);
    if !assignment.step.combine || only.text.len() <= room {
        return vec![whole];
    }
    let mut shares = vec![];
    let mut start = 0;
    for piece in text::cut(&only.text, room) {
        shares.push(Share { bytes: Some((start, start + piece.len())), ..whole });
        start += piece.len();
    }
    shares.reverse();
    shares
}

impl Parts {
    pub async fn resume(cx: &AttemptContext<'_>, inputs: &[Input], only: Option<Vec<usize>>) -> Result<Self> {
        let earlier: Option<Self> =
            match cx.assignment.checkpoint.as_ref().and_then(|checkpoint| checkpoint.conversation.as_ref()) {
                Some(stored) => Some(cx.store.get_record(stored).await?),
                None => None,
            };
        let earlier = earlier.filter(|earlier| earlier.only == only);
        Ok(earlier.unwrap_or_else(|| Self { answered: vec![], waiting: first_shares(cx.assignment, inputs), only }))
    }

    pub fn next(&self) -> Option<Share> {
        self.waiting.last().copied()
    }

    pub fn accept(&mut self, answered: Answered) {
        self.waiting.pop();
        self.answered.push(answered);
    }

    /// Halves the next share, and returns whether it could.
    pub fn divide(&mut self, assignment: &Assignment, inputs: &[Input]) -> bool {
        let own: u64 = inputs.iter().map(|input| input.text.len() as u64).sum();
        let results: u64 = assignment.results.iter().map(|source| source.output.blob.size()).sum();
        // Where its dependencies' results are the larger part, the coordinator has those condensed.
        let is_worth_it = assignment.purpose == Purpose::Condense {} || own > results;
        let halves = self.next().filter(|_| assignment.may_split && is_worth_it).and_then(|share| share.halves(inputs));
        let Some([first, second]) = halves else { return false };
        self.waiting.pop();
        self.waiting.extend([second, first]);
        true
    }

    /// The next answers for one file that are to be made one: their positions, and the input that holds them.
    pub fn next_to_combine(&self, assignment: &Assignment, inputs: &[Input]) -> Option<(Range<usize>, Share, Input)> {
        let are_of_one_file =
            |pair: &[Answered]| pair[0].share.bytes.is_some() && pair[0].share.first == pair[1].share.first;
        // The answers for the least of the file go first, so that no part is shortened much more often than another.
        let pairs =
            self.answered.windows(2).enumerate().filter(|(_, pair)| assignment.step.combine && are_of_one_file(pair));
        let (start, _) = pairs.min_by_key(|(_, pair)| pair[0].share.length().div_ceil(room(assignment)))?;
        let first = self.answered[start].share;
        let mut shown = String::new();
        let mut share = first;
        let mut end = start;
        for answered in self.answered[start..].iter().take_while(|it| it.share.first == first.first) {
            let answer = format!("Part {}:\n{}\n\n", end - start + 1, form::as_text(&answered.outputs[0]));
            if end - start >= 2 && shown.len() + answer.len() > room(assignment) {
                break;
            }
            shown += &answer;
            share.bytes = first.bytes.zip(answered.share.bytes).map(|((from, _), (_, to))| (from, to));
            end += 1;
        }
        let input = Input { kind: Kind::Answers, name: inputs[first.first].name.clone(), text: shown, part: None };
        Some((start..end, share, input))
    }

    pub fn replace(&mut self, positions: Range<usize>, combined: Answered) {
        self.answered.splice(positions, [combined]);
    }

    /// Keeps the answers so far for a later attempt, if more calls are to come.
    pub async fn save(&self, cx: &mut AttemptContext<'_>) {
        let is_to_combine = cx.assignment.step.combine && self.answered.len() > 1;
        if !self.answered.is_empty() && !self.waiting.is_empty() || is_to_combine {
            let conversation = Some(cx.store.keep(codec::encode(self), 0));
            cx.store.save_checkpoint(Checkpoint { conversation, ..Checkpoint::default() }).await;
        }
    }

    /// For each of `count` results, the JSON of each of its parts.
    pub fn results(&self, count: usize, per_input: bool) -> Vec<Vec<&str>> {
        let mut results = vec![vec![]; count];
        for Answered { share, outputs, .. } in &self.answered {
            for (json, position) in outputs.iter().zip(if per_input { share.first } else { 0 }..) {
                results[position].push(json.as_str());
            }
        }
        results
    }

    /// `made`, with all that the answers said beside their outputs.
    pub fn with_remarks(&self, made: WorkResult) -> WorkResult {
        let all = |field: fn(&Answered) -> &str| {
            self.answered.iter().map(field).collect::<Vec<_>>().join(" ").trim().to_owned()
        };
        WorkResult {
            summary: all(|answered| &answered.summary),
            notes: all(|answered| &answered.notes),
            conflicts: self.answered.iter().flat_map(|answered| answered.conflicts.clone()).collect(),
            confidences: self.answered.iter().flat_map(|answered| answered.confidences.clone()).collect(),
            ..made
        }
    }
}

/// As JSON. Parts are joined as exports join them: text with line ends, and anything else as an array.
pub fn joined(parts: &[&str]) -> String {
    if let [whole] = parts {
        return (*whole).to_owned();
    }
    match parts.iter().map(|json| serde_json::from_str::<String>(json).ok()).collect::<Option<Vec<String>>>() {
        Some(texts) => Value::from(text::join_parts(texts)).to_string(),
        None => format!("[{}]", parts.join(",")),
    }
}
