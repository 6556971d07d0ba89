//! Finding nats-server, and running it for local mode.

use std::{
    fs,
    io::IsTerminal,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use muster_shared::bus::{OLDEST_SERVER, is_supported};
use muster_worker::process::Group;
use tokio::process::{Child, Command};

pub use super::download::install;
use super::{download, home};
use crate::{exit::Exit, output};

const LOG_FILE: &str = "nats.log";

pub struct Program {
    pub path: PathBuf,
    pub version: String,
}

/// Where a downloaded server is kept.
pub(super) fn cached() -> Result<PathBuf> {
    Ok(home()?.join("bin/nats-server"))
}

/// The server at `explicit`, or else the first that will do of: beside muster, on PATH, in MUSTER_HOME.
/// The inner error says what was found instead.
pub async fn find(explicit: Option<&Path>) -> Result<Result<Program, String>> {
    if let Some(path) = explicit {
        let program = probe(&std::path::absolute(path)?).await;
        return Ok(Ok(program
            .map_err(|why| Exit::BadInput.error(format!("{why}; correct --nats-server or MUSTER_NATS_SERVER")))?));
    }
    let on_path: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let folders = std::env::current_exe()?.parent().map(Path::to_owned).into_iter().chain(on_path);
    let mut lack = "nats-server was not found".to_owned();
    for path in folders.map(|folder| folder.join("nats-server")).chain([cached()?]).filter(|path| path.is_file()) {
        match probe(&std::path::absolute(path)?).await {
            Ok(program) => return Ok(Ok(program)),
            Err(why) => lack = why,
        }
    }
    Ok(Err(lack))
}

pub(super) async fn probe(path: &Path) -> Result<Program, String> {
    let printed = Command::new(path).arg("--version").env_clear().stdin(Stdio::null()).output().await;
    let printed = printed.map_err(|error| format!("cannot run {}: {error}", path.display()))?.stdout;
    match String::from_utf8_lossy(&printed).trim().strip_prefix("nats-server: v") {
        Some(version) if is_supported(version) => Ok(Program { path: path.to_owned(), version: version.into() }),
        Some(version) => {
            Err(format!("{} is version {version}, and muster needs {OLDEST_SERVER} or later", path.display()))
        }
        None => Err(format!("{} is not nats-server", path.display())),
    }
}

pub const REMEDY: &str =
    "run `muster doctor --install-nats` to download the official release, or put nats-server on PATH";

/// Finds the server. Where there is none, a person at a terminal is offered the download.
pub async fn find_or_offer(explicit: Option<&Path>) -> Result<PathBuf> {
    let lack = match find(explicit).await? {
        Ok(program) => return Ok(program.path),
        Err(lack) => lack,
    };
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
