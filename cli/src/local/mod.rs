//! Local mode. One background host per `MUSTER_HOME` runs nats-server and the coordinator for as
//! long as any command is connected to it. Each command that starts work hosts its own worker.

mod download;
mod host;
pub mod nats;
pub mod nats_program;
mod needs;
mod session;
mod worker;

use std::path::PathBuf;

use anyhow::{Context, Result};
use muster_types::blob::sha256;
use serde::{Deserialize, Serialize};

pub use self::{
    host::host,
    needs::{default_models, settle_models},
    session::Session,
    worker::LocalWorker,
};

/// The first argument that makes `muster` the host.
pub const HOST_ARGUMENT: &str = "--host-local-mode";

/// In `MUSTER_HOME/local`: the host's `Door`. No file there holds a token, since a confined command may read them all.
const DOOR_FILE: &str = "host.json";

#[derive(Serialize, Deserialize)]
struct Door {
    /// The loopback port on which the host admits and counts its clients.
    port: u16,
}

/// What the host tells a client that it has admitted.
#[derive(Clone, Serialize, Deserialize)]
struct Address {
    api: String,
    nats: String,
    token: String,
}

/// A client shows that it may write in that folder, as no confined command may, by making this file and telling the host
/// its `secret`. A listing of the folder gives only the hash.
fn proof_file(secret: &str) -> String {
    format!("client-{}", sha256(secret.as_bytes()))
}

pub fn home() -> Result<PathBuf> {
    let given = std::env::var_os("MUSTER_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let home = given
        .or_else(|| Some(std::env::home_dir()?.join(".muster")))
        .context("there is no home folder; set MUSTER_HOME")?;
    Ok(std::path::absolute(home)?)
}
