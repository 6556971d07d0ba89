//! Subtasks that a command does.

use anyhow::Result;
use muster_jobfile::schema::conform;
use muster_types::{
    failure::{Cause, Failure},
    output::Form,
    wire::{Assignment, Purpose},
};

use crate::{
    checks::{check_output, scratch_folder},
    context::{AttemptContext, CommandSite},
    outcome::{Halt, WorkResult},
};

pub async fn execute(cx: &mut AttemptContext<'_>, command: &str) -> Result<WorkResult, Halt> {
    let folder = scratch_folder(cx).await?;
    let text = run_for_output(cx, command, &CommandSite::new(&folder, &cx.assignment.files)?).await?;
    check_output(cx, Some(&folder), None, &text).await?;
    Ok(WorkResult::plain(text.into(), Form::Text))
}

/// Runs the step's command on its dependencies' results, and gives its output.
pub async fn run_for_output(
    cx: &mut AttemptContext<'_>,
    command: &str,
    site: &CommandSite<'_>,
) -> Result<String, Halt> {
    let Assignment { results, step, purpose, code, .. } = cx.assignment;
    let contents = cx.store.get_all(results.iter().map(|source| &source.output.blob).collect::<Vec<_>>()).await?;
    let stdin = muster_types::output::collect(
        results.iter().zip(&contents).map(|(source, bytes)| (source.subtask.as_str(), source.output.form, &bytes[..])),
    )?;
    let (what, cause) = if let Purpose::Check { .. } = purpose {
        ("check", Cause::CheckFailed)
    } else {
        ("command", Cause::CommandFailed)
    };
    let stdin =
        if *purpose == (Purpose::Check { of_answer: true }) { &contents.concat() } else { stdin.get().as_bytes() };
    let finished = cx.commands.execute(what, command, site, stdin).await?;
    site.verdict(cause, what, command, &finished).map_err(|(failure, _)| failure)?;
    let bad = |why: String| Halt::from(Failure::new(Cause::BadOutput, why));
    let text = match String::from_utf8(finished.stdout) {
        _ if cause == Cause::CheckFailed => String::new(),
        Ok(text) => text,
        // A codemod's result is its patch, and what it prints is incidental.
        Err(error) if code.is_some() => String::from_utf8_lossy(error.as_bytes()).into_owned(),
        Err(_) => {
            return Err(bad(
                "the command's output is not UTF-8 text; convert it, with iconv or base64 for example".into()
            ));
        }
    };
    step.schema.iter().try_for_each(|schema| conform(&text, schema)).map_err(|error| bad(error.to_string()))?;
    Ok(text)
}
