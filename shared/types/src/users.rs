//! What a fleet's users may do, have done and have spent.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ids::UserName,
    money::{Budget, Usd},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UserRole {
    /// Reads every run, and changes nothing.
    Read,
    /// Starts runs, and sees and steers only their own.
    Run,
    /// Sees and steers every run.
    Admin,
}

/// Something that a user has done to a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserAction {
    pub action: ActionKind,
    pub by: UserName,
    pub at: String,
    /// The new totals, if it gave any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    Submit,
    Cancel,
    Resume,
    Retry,
    Approve,
    Review,
}

impl fmt::Display for ActionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserSpend {
    pub name: UserName,
    /// Since 00:00 UTC. A call in flight counts at its worst case.
    pub usd_today: Usd,
    pub usd_per_day: Option<Usd>,
    /// The attempts that their runs have live.
    pub running: usize,
    /// Their runs that wait for the next day.
    pub runs_waiting: usize,
}
