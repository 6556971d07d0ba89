//! Answering in parts. muster only estimates a prompt's tokens, so a model may refuse one as too long. Its inputs are
//! then halved, and a lone file is cut in two, until each share is taken. There is a checkpoint after each answer.

use anyhow::Result;
use muster_shared::{
    codec,
    outcome::Form,
    text,
    wire::{Assignment, Checkpoint, Purpose},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Piece, form,
    material::{Input, Kind},
};
use crate::attempt::{Attempt, Made, answer::one_line};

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
}

/// Checkpoints hold this, so it is a storage format.
#[derive(Serialize, Deserialize)]
pub struct Parts {
    answered: Vec<Answered>,
    /// The next is the last.
    waiting: Vec<Share>,
}

impl Share {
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

impl Parts {
    pub async fn resume(attempt: &Attempt<'_>, inputs: &[Input]) -> Result<Self> {
        let Assignment { checkpoint, .. } = attempt.assignment;
        match checkpoint.as_ref().and_then(|checkpoint| checkpoint.conversation.as_ref()) {
            Some(stored) => attempt.worker.bus.get_record(&attempt.ticket.run, stored).await,
            None => Ok(Self { answered: vec![], waiting: vec![Share { first: 0, end: inputs.len(), bytes: None }] }),
        }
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

    /// Keeps the answers so far for a later attempt, if more calls are to come.
    pub async fn save(&self, attempt: &mut Attempt<'_>) {
        if !self.answered.is_empty() && !self.waiting.is_empty() {
            let conversation = Some(attempt.keep(codec::encode(self), 0));
            attempt.save(Checkpoint { conversation, ..Checkpoint::default() }).await;
        }
    }

    /// The result, and the pieces of it that a check sees.
    pub fn join(self, assignment: &Assignment) -> (Made, Vec<Piece>) {
        let per_input = assignment.step.per_input;
        let mut results = vec![vec![]; if per_input { assignment.files.len() } else { 1 }];
        let mut pieces = vec![];
        for Answered { share, outputs, .. } in &self.answered {
            for (json, position) in outputs.iter().zip(if per_input { share.first } else { 0 }..) {
                results[position].push(json.as_str());
                pieces.push(Piece { input: per_input.then_some(position), text: form::as_text(json) });
            }
        }
        let made = if per_input {
            let named = assignment.files.iter().zip(&results);
            let named =
                named.map(|(file, parts)| format!("{}:{}", Value::from(file.name.as_str()), one_line(&joined(parts))));
            Made::plain(format!("{{{}}}", named.collect::<Vec<_>>().join(",")).into(), Form::PerInput)
        } else {
            form::stored(assignment, &joined(&results[0]))
        };
        let all = |field: fn(&Answered) -> &str| {
            self.answered.iter().map(field).collect::<Vec<_>>().join(" ").trim().to_owned()
        };
        let made = Made {
            summary: all(|answered| &answered.summary),
            notes: all(|answered| &answered.notes),
            conflicts: self.answered.iter().flat_map(|answered| answered.conflicts.clone()).collect(),
            in_parts: results.iter().any(|parts| parts.len() > 1),
            ..made
        };
        (made, pieces)
    }
}

/// As JSON. Parts are joined as exports join them: text with line ends, and anything else as an array.
fn joined(parts: &[&str]) -> String {
    if let [whole] = parts {
        return (*whole).to_owned();
    }
    match parts.iter().map(|json| serde_json::from_str::<String>(json).ok()).collect::<Option<Vec<String>>>() {
        Some(texts) => Value::from(text::join_parts(texts)).to_string(),
        None => format!("[{}]", parts.join(",")),
    }
}
