//! What commands, checks and outside agents may see, write and use.

use std::path::PathBuf;

use muster_types::fault::Faults;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "keys such as `sandbox` and `env`")]
pub struct CommandSettings {
    /// Environment variables that commands and checks inherit, beyond the usual ones such as PATH and HOME.
    pub env: Vec<String>,
    /// Absolute paths that a code job's commands, or any under `strict`, may write under, beyond their folder and scratch space.
    pub writable: Vec<PathBuf>,
    /// `basic` limits only what a code job's commands write. `strict` limits what every command reads, writes and uses, and gives it no network. Default: basic.
    pub sandbox: Sandbox,
    /// Under `strict`: absolute paths that commands may read and run, beyond their folder and the system's.
    pub readable: Vec<PathBuf>,
    /// Under `strict`: the memory of one command with all that it starts. Default: 2048.
    max_memory_mib: Option<u32>,
    /// Under `strict`: how many processes and threads one command may have at once. Default: 512.
    max_processes: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sandbox {
    #[default]
    Basic,
    Strict,
}

impl CommandSettings {
    pub fn is_strict(&self) -> bool {
        self.sandbox == Sandbox::Strict
    }

    pub fn max_memory_mib(&self) -> u64 {
        self.max_memory_mib.unwrap_or(2048).into()
    }

    pub fn max_processes(&self) -> u64 {
        self.max_processes.unwrap_or(512).into()
    }

    pub(super) fn check(&self, faults: &mut Faults) {
        for (key, paths) in [("writable", &self.writable), ("readable", &self.readable)] {
            for (index, _) in paths.iter().enumerate().filter(|(_, path)| !path.is_absolute()) {
                faults.add(format!("commands.{key}[{index}]"), "is not an absolute path; start it with /");
            }
        }
        for (key, cap) in [("max_memory_mib", self.max_memory_mib), ("max_processes", self.max_processes)] {
            if cap == Some(0) {
                faults.add(format!("commands.{key}"), "is out of range; use 1 or more");
            } else if cap.is_some() && !self.is_strict() {
                faults.add(format!("commands.{key}"), "holds only in a strict sandbox; add `sandbox: strict`");
            }
        }
    }
}
