//! Which answers say the same thing.

use indexmap::IndexMap;
use muster_types::{
    output::Form,
    result::{Choice, ReviewFlag},
    text,
    wire::DependencyResult,
};
use serde_json::value::RawValue;

use crate::outcome::WorkResult;

/// Fields that back an answer up, and are no part of what it says.
pub const BACKING: [&str; 3] = ["confidence", "evidence", "sources"];

pub type Fields<'a> = IndexMap<String, &'a RawValue>;

pub struct Answer<'a> {
    pub source: &'a DependencyResult,
    pub text: &'a str,
    /// A command's output counts as JSON if it is an object or a list.
    pub json: Option<&'a RawValue>,
}

/// Answers that agree, in the plan's order.
pub struct Position<'a> {
    pub holders: Vec<&'a Answer<'a>>,
}

impl<'a> Answer<'a> {
    pub fn new(source: &'a DependencyResult, text: &'a str) -> Self {
        let may_be_json = source.output.form != Form::Text || text.trim_start().starts_with(['{', '[']);
        Self { source, text, json: serde_json::from_str(text).ok().filter(|_| may_be_json) }
    }
}

pub fn fields(json: &RawValue) -> Option<Fields<'_>> {
    serde_json::from_str(json.get()).ok()
}

fn essence_of_text(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").trim_end_matches('.').to_lowercase()
}

/// Equal for values that differ only in spacing, case, a last full stop, the order of keys, their backing, or the
/// way that a number is written. No digit is lost.
pub fn essence(json: &RawValue) -> String {
    if let Some(fields) = fields(json) {
        let claims = fields.iter().filter(|(key, _)| !BACKING.contains(&key.as_str()));
        let mut claims: Vec<String> = claims.map(|(key, value)| format!("{key:?}:{}", essence(value))).collect();
        claims.sort();
        format!("{{{}}}", claims.join(","))
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json.get()) {
        format!("[{}]", items.into_iter().map(essence).collect::<Vec<_>>().join(","))
    } else if let Ok(text) = serde_json::from_str::<String>(json.get()) {
        format!("{:?}", essence_of_text(&text))
    } else if json.get().contains('.') && !json.get().contains(['e', 'E']) {
        json.get().trim_end_matches('0').trim_end_matches('.').into()
    } else {
        json.get().into()
    }
}

/// The most widely held first, and those that are level in the plan's order.
pub fn of<'a>(answers: &'a [Answer<'a>]) -> Vec<Position<'a>> {
    let mut alike: IndexMap<String, Vec<&Answer<'_>>> = IndexMap::new();
    for answer in answers {
        alike.entry(answer.json.map_or_else(|| essence_of_text(answer.text), essence)).or_default().push(answer);
    }
    let mut positions: Vec<Position<'_>> = alike.into_values().map(|holders| Position { holders }).collect();
    positions.sort_by_key(|position| std::cmp::Reverse(position.holders.len()));
    positions
}

/// "2 for `Paris` (`a`, `b`); 1 for `Lyon` (`c`)".
pub fn tally(positions: &[Position<'_>]) -> String {
    let side = |it: &Position<'_>| {
        format!("{} for `{}` ({})", it.holders.len(), text::line(it.holders[0].text, 80), it.names())
    };
    positions.iter().take(8).map(side).collect::<Vec<_>>().join("; ")
}

impl Position<'_> {
    pub fn names(&self) -> String {
        text::some_of(self.holders.iter().map(|answer| answer.source.subtask.as_str()), 5)
    }

    /// Its first holder's output, exactly.
    pub fn made(&self) -> WorkResult {
        WorkResult::plain(self.holders[0].text.to_owned().into(), self.holders[0].source.output.form)
    }
}

/// A person picks among this many at most, and the coordinator holds each in memory.
pub const MOST_CHOICES: usize = 20;

pub fn disputed<'a>(reason: &str, sides: impl Iterator<Item = &'a Position<'a>>) -> Option<Box<ReviewFlag>> {
    let choice = |side: &Position<'_>| Choice { from: side.names(), output: side.holders[0].source.output.clone() };
    Some(Box::new(ReviewFlag {
        reason: text::line(reason, 1000),
        choices: sides.take(MOST_CHOICES).map(choice).collect(),
    }))
}
