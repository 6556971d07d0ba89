//! Only Linux has what a strict sandbox needs.

use std::{io, path::PathBuf};

use nix::unistd::Pid;
use tokio::process::{Child, Command};

use super::policy::{Breach, Policy};

pub fn hidden_programs(_: &[PathBuf]) -> Vec<PathBuf> {
    vec![]
}

pub enum Sandbox {}

impl Sandbox {
    pub async fn start(_: Command, _: Policy, _: Pid) -> io::Result<(Child, Self)> {
        Err(io::Error::other("it is not Linux"))
    }

    pub async fn end(self) -> Option<Breach> {
        match self {}
    }
}
