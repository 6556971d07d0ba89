//! Finding a nats-server that is new enough.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Result;
use muster_bus::{OLDEST_SERVER, is_supported};
use tokio::process::Command;

use super::home;
use crate::exit::Exit;

pub struct Program {
    pub path: PathBuf,
    pub version: String,
}

#[derive(Debug, thiserror::Error)]
pub enum NoServer {
    #[error("nats-server was not found")]
    NotFound,
    #[error("cannot run {}: {error}", path.display())]
    CannotRun { path: PathBuf, error: std::io::Error },
    #[error("{} is version {version}, and muster needs {OLDEST_SERVER} or later", path.display())]
    TooOld { path: PathBuf, version: String },
    #[error("{} is not nats-server", .0.display())]
    OtherProgram(PathBuf),
}

/// Where a downloaded server is kept.
pub(super) fn cached() -> Result<PathBuf> {
    Ok(home()?.join("bin/nats-server"))
}

/// The server at `explicit`, or else the first that will do of: beside muster, on PATH, in MUSTER_HOME.
/// The inner error says what was found instead.
pub async fn find(explicit: Option<&Path>) -> Result<Result<Program, NoServer>> {
    if let Some(path) = explicit {
        let program = probe(&std::path::absolute(path)?).await;
        return Ok(Ok(program
            .map_err(|why| Exit::BadInput.error(format!("{why}; correct --nats-server or MUSTER_NATS_SERVER")))?));
    }
    let on_path: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let folders = std::env::current_exe()?.parent().map(Path::to_owned).into_iter().chain(on_path);
    let mut lack = NoServer::NotFound;
    for path in folders.map(|folder| folder.join("nats-server")).chain([cached()?]).filter(|path| path.is_file()) {
        match probe(&std::path::absolute(path)?).await {
            Ok(program) => return Ok(Ok(program)),
            Err(why) => lack = why,
        }
    }
    Ok(Err(lack))
}

pub(super) async fn probe(path: &Path) -> Result<Program, NoServer> {
    let printed = Command::new(path).arg("--version").env_clear().stdin(Stdio::null()).output().await;
    let printed = printed.map_err(|error| NoServer::CannotRun { path: path.into(), error })?.stdout;
    match String::from_utf8_lossy(&printed).trim().strip_prefix("nats-server: v") {
        Some(version) if is_supported(version) => Ok(Program { path: path.to_owned(), version: version.into() }),
        Some(version) => Err(NoServer::TooOld { path: path.into(), version: version.into() }),
        None => Err(NoServer::OtherProgram(path.into())),
    }
}
