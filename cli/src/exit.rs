//! Exit codes, and the errors that choose them.

use std::fmt;

use muster_jobfile::document::Rejected;
use muster_types::{fault::Faults, status::RunStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Succeeded = 0,
    Failed = 1,
    BadInput = 2,
    Partial = 3,
    Paused = 4,
    Unreachable = 5,
    Interrupted = 130,
}

/// An error that ends the program with a code other than 1.
#[derive(Debug)]
struct Coded(Exit, String);

impl fmt::Display for Coded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Coded {}

impl Exit {
    pub fn error(self, message: impl Into<String>) -> anyhow::Error {
        Coded(self, message.into()).into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<Coded>() {
            Some(coded) => coded.0,
            None if error.is::<Rejected>() || error.is::<Refused>() || error.is::<Faults>() => Self::BadInput,
            None => Self::Failed,
        }
    }
}

/// The faults in a job, if that is what `error` is about.
pub fn faults_of(error: &anyhow::Error) -> Option<&Faults> {
    error.downcast_ref::<Refused>().map(|refused| &refused.faults).or(error.downcast_ref())
}

impl From<RunStatus> for Exit {
    fn from(status: RunStatus) -> Self {
        match status {
            RunStatus::Succeeded => Self::Succeeded,
            RunStatus::Failed | RunStatus::Cancelled => Self::Failed,
            RunStatus::Partial => Self::Partial,
            RunStatus::Paused => Self::Paused,
            RunStatus::Running => Self::Interrupted,
        }
    }
}

/// A job's faults, each shown at its place.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub faults: Faults,
    pub message: String,
}
