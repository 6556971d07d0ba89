//! What the CLI writes. Results go to standard output and all else to standard error.

pub mod branches;
pub mod events;
pub mod folder;
mod hints;
pub mod listings;
pub mod pilot;
pub mod planned;
pub mod progress;
pub mod receipt;
pub mod streamed;
pub mod summary;
pub mod target;
pub mod users;

use std::{
    borrow::Cow,
    io,
    io::{IsTerminal, Write},
};

use anyhow::{Context, Result};
use indexmap::IndexMap;
pub use muster_export::as_text;
use muster_types::report::{Progress, Report};
use serde::Serialize;
use serde_json::value::RawValue;

use self::{events::Event, summary::Ending};
use crate::exit;

/// Writes `text` to standard output, ending in a newline. A pipe gets it exactly.
pub fn print(text: &str) -> Result<()> {
    print_part(text)?;
    if text.ends_with('\n') || text.is_empty() { Ok(()) } else { print_part("\n") }
}

/// The same, with nothing added.
pub fn print_part(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let text = if stdout.is_terminal() { inert(text) } else { text.into() };
    unless_closed(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

/// Writes a file to standard output. A terminal is given it as text.
pub fn print_file(mut file: std::fs::File) -> Result<()> {
    if io::stdout().is_terminal() {
        return print(&io::read_to_string(file)?);
    }
    unless_closed(io::copy(&mut file, &mut io::stdout().lock()).and_then(|_| io::stdout().flush()))
}

/// A reader that has had enough, such as `head`, is no fault.
fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn note(text: &str) {
    tell(&Event::Note { message: &inert(text.trim_end()) }, text);
}

pub fn warn(text: &str) {
    tell(&Event::Warning { message: &inert(text) }, &format!("Warning: {text}"));
}

pub fn error(error: &anyhow::Error) {
    let text = format!("{error:#}");
    tell(&Event::Error { message: &inert(&text), faults: exit::faults_of(error) }, &format!("error: {text}"));
}

/// Says where a run stands, and what to do next.
pub fn ending(progress: &Progress) {
    tell_ending(progress, &Ending::of(progress));
}

/// The same, after the remarks on the run.
pub fn conclusion(report: &Report) {
    tell_ending(&report.progress, &Ending::with_remarks(report));
}

fn tell_ending(progress: &Progress, ending: &Ending) {
    let event = Event::State { progress, summary: &inert(&ending.standing), next: &ending.next };
    tell(&event, &ending.to_string());
}

/// A program gets the event, and a person the text.
fn tell(event: &Event<'_>, text: &str) {
    if events::are_wanted() {
        event.send();
    } else {
        // With standard error gone, there is nowhere left to say so.
        let _ = writeln!(io::stderr(), "{}", inert(text.trim_end()));
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

pub fn result(result: &RawValue) -> Result<()> {
    print(&result_text(result)?)
}

/// Text as itself, and collected results as JSON with a line for each.
pub fn result_text(result: &RawValue) -> Result<String> {
    match serde_json::from_str::<IndexMap<String, &RawValue>>(result.get()) {
        Ok(collected) => Ok(serde_json::to_string_pretty(&collected)?),
        Err(_) => Ok(as_text(result)),
    }
}

/// Text from a model or a file must not be able to steer the terminal.
fn inert(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if text.contains(steers) { text.replace("\r\n", "\n").replace(steers, "\u{FFFD}").into() } else { text.into() }
}
