//! What a command in a strict sandbox is allowed.

use std::{net::SocketAddr, path::PathBuf};

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub struct Policy {
    /// Beyond the system's own.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Where every connection leads. Without it, none can be made.
    pub proxy: Option<SocketAddr>,
    pub max_memory_mib: u64,
    pub max_processes: u64,
}

/// The cap that a command was ended for.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Breach {
    #[error("was ended for using more than {0} MiB, the worker's `commands.max_memory_mib`")]
    Memory(u64),
    #[error("was ended for having more than {0} processes and threads, the worker's `commands.max_processes`")]
    Processes(u64),
}
