//! Running nats-server for local mode.

use std::{
    fs,
    io::IsTerminal,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use muster_worker::process::Group;
use tokio::process::{Child, Command};

pub use super::download::install;
use super::{
    download,
    nats_program::{cached, find},
};
use crate::{args::Global, exit::Exit, output};

const LOG_FILE: &str = "nats.log";

pub const REMEDY: &str =
    "run `muster doctor --install-nats` to download the official release, or put nats-server on PATH";

/// Finds the server. Where there is none, `--install-nats` downloads it, and a person at a terminal is offered that.
pub async fn find_or_offer(global: &Global) -> Result<PathBuf> {
    let lack = match find(global.nats_server.as_deref()).await? {
        Ok(program) => return Ok(program.path),
        Err(lack) => lack,
    };
    if global.install_nats {
        output::warn(&format!(
            "local mode needs a NATS server, and {lack}. Downloading the official {} to {}.",
            download::VERSION,
            cached()?.display()
        ));
        return Ok(install().await.map_err(|error| Exit::Unreachable.error(format!("{error:#}")))?.path);
    }
    if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() {
        output::note(&format!(
            "Local mode needs a NATS server, and {lack}.\nDownload the official {} to {}? [Y/n]",
            download::VERSION,
            cached()?.display()
        ));
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
        if answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "" | "y" | "yes")) {
            return Ok(install().await?.path);
        }
    }
    Err(Exit::Unreachable.error(format!("local mode needs a NATS server, and {lack}; {REMEDY}")))
}

/// A server on loopback that stores under the current folder.
pub(super) struct Server {
    pub url: String,
    group: Group,
    child: Child,
}

impl Server {
    pub async fn start(program: &Path, token: &str) -> Result<Self> {
        // By default the server acknowledges writes up to two minutes before they reach the disk.
        let config = "listen: \"127.0.0.1:-1\"\nports_file_dir: ports\nauthorization { token: $TOKEN }\njetstream { store_dir: store, sync_interval: always }\n";
        fs::write("nats.conf", config)?;
        let _ = fs::remove_dir_all("ports");
        fs::create_dir("ports")?;
        let group = Group::new()?;
        let mut command = Command::new(program);
        // A confined command can read files, but not the variables of a process outside its confinement.
        command.env("TOKEN", format!("\"{token}\""));
        let child = group
            .spawn(command.args(["-c", "nats.conf"]).stdout(Stdio::null()).stderr(fs::File::create(LOG_FILE)?))
            .context("cannot start nats-server")?;
        let mut server = Self { url: String::new(), group, child };
        let port = async {
            loop {
                match announced_port() {
                    Some(port) => return port,
                    None => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        let port = tokio::select! {
            port = port => port,
            why = server.ended() => return Err(why),
        };
        server.url = format!("nats://{token}@127.0.0.1:{port}");
        Ok(server)
    }

    /// Returns only if the server exits.
    pub async fn ended(&mut self) -> anyhow::Error {
        let _ = self.child.wait().await;
        let log = fs::read_to_string(LOG_FILE).unwrap_or_default();
        anyhow!("nats-server stopped: {}", log.lines().last().unwrap_or("it gave no reason"))
    }

    pub async fn stop(mut self) {
        self.group.end(&mut self.child).await;
    }
}

fn announced_port() -> Option<u16> {
    let file = fs::read(fs::read_dir("ports").ok()?.next()?.ok()?.path()).ok()?;
    serde_json::from_slice::<serde_json::Value>(&file).ok()?["nats"][0].as_str()?.rsplit(':').next()?.parse().ok()
}
