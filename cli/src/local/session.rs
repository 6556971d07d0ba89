//! A command's connection to the host, which it starts if there is none.

use std::{
    fs,
    fs::{File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use muster_bus::{Bus, NatsOptions};
use muster_service::traces;
use muster_types::ids::{Pool, RunId, random_token};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use super::{Address, DOOR_FILE, Door, HOST_ARGUMENT, home, nats, proof_file};
use crate::{args::Global, client::Client, exit::Exit};

const LOG_FILE: &str = "host.log";
/// Long enough for nats-server to recover a large store.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Session {
    connection: TcpStream,
    address: Address,
    /// The host, if this command started it.
    child: Option<Child>,
}

impl Session {
    pub async fn open(global: &Global) -> Result<Self> {
        let folder = home()?.join("local");
        let unusable = |error: std::io::Error| {
            Exit::BadInput.error(format!(
                "cannot use {}: {error}; set MUSTER_HOME to a folder that you can write",
                folder.display()
            ))
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;
        let mut deadline = Instant::now() + PATIENCE;
        let mut child = None::<Child>;
        while Instant::now() < deadline {
            if child
                .as_mut()
                .and_then(|child| child.try_wait().transpose())
                .transpose()?
                .is_some_and(|status| !status.success())
            {
                let log = fs::read_to_string(folder.join(LOG_FILE)).unwrap_or_default();
                return Err(Exit::Unreachable.error(format!("local mode did not start:\n{}", log.trim_end())));
            }
            let lock = File::options().create(true).append(true).open(folder.join("lock")).map_err(unusable)?;
            match lock.try_lock() {
                Ok(()) => {
                    let is_first = child.replace(start_host(&folder, lock, global).await?).is_none();
                    // A download of nats-server may have used up the time.
                    if is_first {
                        deadline = Instant::now() + PATIENCE;
                    }
                }
                Err(TryLockError::WouldBlock) => {
                    if let Ok(Ok((connection, address))) = timeout(Duration::from_secs(5), join(&folder)).await {
                        return Ok(Self { connection, address, child });
                    }
                }
                Err(TryLockError::Error(error)) => return Err(unusable(error)),
            }
            sleep(Duration::from_millis(4)).await;
        }
        Err(Exit::Unreachable
            .error(format!("local mode did not start in time; see {}", folder.join(LOG_FILE).display())))
    }

    pub fn client(&self) -> Result<Client> {
        Client::new(&self.address.api, Some(self.address.token.clone()))
    }

    pub async fn bus(&self) -> Result<Bus> {
        Bus::connect(&NatsOptions::at(&self.address.nats)).await
    }

    /// Has the host pause `run` if this command goes without doing so, as it does when it is killed.
    pub async fn entrust(&mut self, run: &RunId, pool: &Pool) -> Result<()> {
        Ok(self.connection.write_all(format!("{run} {pool}\n").as_bytes()).await?)
    }

    /// If this is the last client, waits for the host to stop, so that no process is left behind.
    pub async fn close(mut self) {
        let closing = async {
            self.connection.shutdown().await?;
            let mut farewell = String::new();
            self.connection.read_to_string(&mut farewell).await?;
            match &mut self.child {
                Some(child) if !farewell.is_empty() => child.wait().await.map(drop),
                _ => Ok(()),
            }
        };
        // A host that does not answer has gone already, or ends by itself when the connection drops.
        let _ = timeout(Duration::from_secs(10), closing).await;
    }
}

/// The host and nats-server both inherit `lock`, so the store stays locked until the last of them has gone.
async fn start_host(folder: &Path, lock: File, global: &Global) -> Result<Child> {
    // Nobody may take the address of a host that was killed for this one's.
    let _ = fs::remove_file(folder.join(DOOR_FILE));
    let nats_server = nats::find_or_offer(global).await?;
    let mut command = Command::new(std::env::current_exe()?);
    // The coordinator holds no model key, and Ctrl-C in this terminal must not reach other commands' host.
    let is_kept = |name: &str| ["PATH", "MUSTER_LOG", "MUSTER_LOG_FORMAT"].contains(&name) || traces::is_setting(name);
    let kept = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_kept));
    command.arg(HOST_ARGUMENT).arg(nats_server).env_clear().envs(kept).current_dir(folder).process_group(0);
    command
        .stdin(lock)
        .stdout(Stdio::null())
        .stderr(File::create(folder.join(LOG_FILE))?)
        .spawn()
        .context("cannot start local mode")
}

async fn join(folder: &Path) -> Result<(TcpStream, Address)> {
    let door: Door = serde_json::from_slice(&fs::read(folder.join(DOOR_FILE))?)?;
    let mut connection = TcpStream::connect(("127.0.0.1", door.port)).await?;
    let secret = random_token();
    let proof = tempfile::TempPath::try_from_path(folder.join(proof_file(&secret)))?;
    File::create(&proof)?;
    connection.write_all(format!("{secret}\n").as_bytes()).await?;
    // The host says no more until this client has gone, so the buffer takes nothing past the line.
    let mut welcome = String::new();
    BufReader::new((&mut connection).take(4096)).read_line(&mut welcome).await?;
    Ok((connection, serde_json::from_str(&welcome)?))
}
