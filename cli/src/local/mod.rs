//! Local mode. One background host per `MUSTER_HOME` runs nats-server and the coordinator for as
//! long as any command is connected to it. Each command that starts work hosts its own worker.

mod download;
mod host;
pub mod nats;
mod needs;
mod session;
mod worker;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::{
    host::host,
    needs::{default_models, settle_models},
    session::Session,
    worker::LocalWorker,
};

/// The first argument that makes `muster` the host.
pub const HOST_ARGUMENT: &str = "--host-local-mode";

/// In `MUSTER_HOME/local`: the host's address, which only this user can read.
const ADDRESS_FILE: &str = "host.json";

#[derive(Serialize, Deserialize)]
struct Address {
    /// The loopback port on which the host counts its clients.
    port: u16,
    api: String,
    nats: String,
    token: String,
}

pub fn home() -> Result<PathBuf> {
    let given = std::env::var_os("MUSTER_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = given
        .or_else(|| Some(std::env::home_dir()?.join(".muster")))
        .context("there is no home folder; set MUSTER_HOME")?;
    Ok(std::path::absolute(home)?)
}
