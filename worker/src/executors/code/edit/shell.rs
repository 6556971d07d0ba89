//! The `shell` tool, with which an agent runs commands of its own. They are confined as the job's are.

use muster_llm::{Tool, ToolCall};
use muster_types::{text, tools::SHELL};
use serde::Deserialize;

use crate::{
    context::AttemptContext,
    executors::code::workspace::Workspace,
    outcome::Halt,
    tools::{ToolError, ToolOutput},
};

/// One command may take this share of the attempt's `timeout`, so that one which hangs does not end the attempt.
const TIME_SHARE: u32 = 4;
const MOST_SHOWN_BYTES: usize = 16 << 10;
/// Linux takes no longer argument.
const MOST_COMMAND_BYTES: usize = 120 << 10;

#[derive(Deserialize)]
struct Arguments {
    command: String,
}

pub fn tool() -> Tool {
    let description =
        "Run a command with sh in the project's folder, and see what it prints. What it changes is part of your work.";
    Tool::new(SHELL, description, &[("command", "string")])
}

pub async fn run(
    cx: &mut AttemptContext<'_>,
    workspace: &mut Workspace<'_>,
    call: &ToolCall,
    room: usize,
) -> Result<ToolOutput, Halt> {
    let command = match call.read::<Arguments>() {
        Ok(Arguments { command }) if command.len() <= MOST_COMMAND_BYTES && !command.contains('\0') => command,
        Ok(_) => return Ok(Err(ToolError::refused("the command is too long, or holds a NUL; write it to a file"))),
        Err(why) => return Ok(Err(why.into())),
    };
    let limit = cx.assignment.timeout / TIME_SHARE;
    let finished = cx.commands.execute_for_agent(&command, workspace.worktree().expose(), limit).await;
    let taken_in = workspace.take_in(cx).await;
    let finished = finished?;
    let mut said = format!("The command {}.\n", finished.failure().unwrap_or("exited with 0".into()));
    match taken_in {
        // The agent can put right what it has left, such as a nested repository.
        Err(Halt::Failed { failure, .. }) => {
            workspace.is_changed = true;
            said += &format!("But {}.\n", failure.reason);
        }
        other => drop(other?),
    }
    Ok(Ok(said + &text::clip(&finished.printed(), room.min(MOST_SHOWN_BYTES))))
}
