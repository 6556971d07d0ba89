//! Not paying twice: results that earlier runs made, and prompts that start alike.

use serde::{Deserialize, Serialize};

use crate::money::Amount;

/// Given to an attempt whose result may come from the cache, and go into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caching {
    /// A hash of the job's task.
    pub task: String,
    /// What its subtask is known to have cost so far, which a later run saves too.
    pub spent: Amount,
    /// For a critic: the key of the result that it judges.
    pub judged: Option<String>,
}

/// What the cache had to do with a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cached {
    Stored {
        key: String,
    },
    /// `saved` is what it cost when it was made.
    Reused {
        key: String,
        saved: Amount,
    },
    NotStored {
        reason: String,
    },
}

impl Cached {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Stored { key } | Self::Reused { key, .. } => Some(key),
            Self::NotStored { .. } => None,
        }
    }
}

/// The last part of its prompt that a subtask has in common with others.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sharing {
    System,
    References,
    /// It comes before the subtask's own files.
    Instruction,
    Results,
}
