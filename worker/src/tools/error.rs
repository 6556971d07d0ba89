//! Why a tool refused a call. The model is told the message, so that it can try again.

use std::io;

use muster_llm::BadArguments;
use thiserror::Error;

#[derive(Debug, Error)]
pub enum ToolError {
    #[error(transparent)]
    Arguments(#[from] BadArguments),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Splice(#[from] SpliceError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
    /// In the words of an MCP server, of git, or of the executor that offers the tool.
    #[error("{0}")]
    Refused(String),
}

impl ToolError {
    pub fn refused(why: impl Into<String>) -> Self {
        Self::Refused(why.into())
    }
}

#[derive(Debug, Error)]
pub enum FileError {
    #[error("`{0}` is outside the project; give a path from its top folder, such as src/main.py")]
    Outside(String),
    #[error("there is no file `{0}`")]
    NoFile(String),
    #[error("there is no `{0}`")]
    NoPath(String),
    #[error("`{0}` matches no file")]
    NoMatch(String),
    #[error("`{0}` is not a file; list a folder with `tree`")]
    NotAFile(String),
    #[error("`{0}` is a folder; name a file")]
    Folder(String),
    #[error("`{0}` is a binary file")]
    Binary(String),
    #[error("`{0}` exists; delete it first")]
    Exists(String),
    #[error("`{0}` is a link; change the file that it leads to")]
    Link(String),
    #[error("`{0}` is a link that leads outside the project")]
    LinkToOutside(String),
    #[error("`{0}` is behind a link; use the file's own path")]
    BehindLink(String),
    #[error("`{name}` is not this subtask's to change; it may write only {allowed}")]
    NotOwned { name: String, allowed: String },
    #[error("cannot delete `{name}`: {error}")]
    Undeletable { name: String, error: std::io::Error },
    #[error("`content` stands in for a part of the file; give all of it, or use `edit`")]
    Elided,
}

#[derive(Debug, PartialEq, Error)]
pub enum SpliceError {
    #[error("it is a binary file")]
    Binary,
    #[error("`old` is empty; give the text to replace")]
    Empty,
    #[error("`old` is too long; use `write`")]
    TooLong,
    #[error("`old` is not in the file; read it again, and copy the text exactly")]
    NotFound,
    #[error("`old` is in the file {0} times; give more of its surroundings, or set `all`")]
    FoundOften(usize),
    #[error("the file is in {0}, which lacks a character that you wrote")]
    LacksCharacter(&'static str),
    #[error("the file is not {0} text, so `old` and `new` may hold only ASCII")]
    NeedsAscii(&'static str),
    #[error("the file is not {0} text, so writing it whole would lose bytes; use `edit`")]
    WouldLoseBytes(&'static str),
}
