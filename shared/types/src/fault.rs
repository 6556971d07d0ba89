//! Faults in a job, a plan or settings. Each has a place, and says the cause and the remedy.

use std::{fmt, ops::RangeInclusive};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{failure::PlanLimit, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// The key at fault, such as `plan.subtasks[2].id`. Empty for the document as a whole.
    pub key: String,
    pub message: String,
    /// The limit that a plan passes, if that is its fault.
    #[serde(skip)]
    pub limit: Option<PlanLimit>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => f.write_str(&self.message),
            key => write!(f, "{key}: {}", self.message),
        }
    }
}

/// The faults found in one pass, so that a person or a planner can mend them all at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Faults(pub Vec<Fault>);

impl Faults {
    /// More than this would bury the first ones.
    pub const MOST: usize = 20;

    pub fn one(key: impl Into<String>, message: impl fmt::Display) -> Self {
        let mut faults = Self::default();
        faults.add(key, message);
        faults
    }

    pub fn add(&mut self, key: impl Into<String>, message: impl fmt::Display) {
        self.add_past(None, key, message);
    }

    pub fn add_past(&mut self, limit: Option<PlanLimit>, key: impl Into<String>, message: impl fmt::Display) {
        if !self.is_full() {
            self.0.push(Fault { key: key.into(), message: text::clip(&message.to_string(), 1500).into_owned(), limit });
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::MOST
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }

    /// Moves the faults of a part to their place in the whole.
    pub fn under(mut self, key: &str) -> Self {
        for fault in &mut self.0 {
            fault.key = if fault.key.is_empty() { key.into() } else { format!("{key}.{}", fault.key) };
        }
        self
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Fault::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Faults {}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = text::clip(word, 200).to_lowercase();
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&word, &text::clip(other, 200).to_lowercase());
    let scored = known.into_iter().take(5000).map(|other| (likeness(other), other));
    scored.filter(|(score, _)| *score >= 0.65).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// "; did you mean `x`?", or else `remedy`.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>, remedy: &str) -> String {
    nearest(word, known).map_or_else(|| remedy.to_owned(), |near| format!("did you mean `{near}`?"))
}

pub fn within<T: PartialOrd + fmt::Display>(
    faults: &mut Faults,
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) {
    if let Some(value) = value.filter(|value| !range.contains(value)) {
        faults.add(key, format!("{value} is out of range; use a number from {} to {}", range.start(), range.end()));
    }
}

pub fn filled(faults: &mut Faults, key: &str, text: Option<&String>) {
    if text.is_some_and(|text| text.trim().is_empty()) {
        faults.add(key, "is empty; fill it in");
    }
}
