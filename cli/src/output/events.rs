//! `--events`: standard error as a JSON object a line, for a program that drives the command.

use std::{
    io,
    io::Write,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use muster_types::{fault::Faults, ids::RunId, report::Progress};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::hints::Hint;

static ARE_WANTED: AtomicBool = AtomicBool::new(false);

/// Cancelled once an event finds no reader. A program that was killed must not leave its run spending.
pub static READER_GONE: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    /// The run exists, and this command has set it going.
    Started {
        run: &'a RunId,
    },
    Progress {
        run: &'a RunId,
        line: &'a str,
        finished: usize,
        total: usize,
    },
    /// Where the command leaves the run.
    State {
        #[serde(flatten)]
        progress: &'a Progress,
        summary: &'a str,
        next: &'a [Hint],
    },
    Note {
        message: &'a str,
    },
    Warning {
        message: &'a str,
    },
    Error {
        message: &'a str,
        faults: Option<&'a Faults>,
    },
}

pub fn turn_on() {
    ARE_WANTED.store(true, Ordering::Relaxed);
}

pub fn are_wanted() -> bool {
    ARE_WANTED.load(Ordering::Relaxed)
}

impl Event<'_> {
    /// Does nothing without `--events`.
    pub fn send(&self) {
        if !are_wanted() {
            return;
        }
        let line = serde_json::to_string(self).expect("an event's keys are all text") + "\n";
        if io::stderr().write_all(line.as_bytes()).is_err() {
            READER_GONE.cancel();
        }
    }
}
