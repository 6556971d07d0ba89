//! The background process of local mode. It runs in `MUSTER_HOME/local`, and exits with
//! nats-server as soon as its last client's connection closes.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use muster_bus::{Bus, NatsOptions};
use muster_coordinator::{Coordinator, Options, Users, abandon};
use muster_types::{
    ids::{Pool, random_token},
    wire,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};

use super::{Address, DOOR_FILE, Door, nats::Server, proof_file};

/// How long the command that started the host has to connect.
const FIRST_CLIENT: Duration = Duration::from_secs(5);
/// Left by a host that had no run going as it stopped.
const TIDY_FILE: &str = "tidy";

pub async fn host() -> Result<()> {
    let program = PathBuf::from(std::env::args_os().nth(2).context("no nats-server was named")?);
    let token = random_token();
    let stop = muster_service::on_signal()?;
    let mut server = Server::start(&program, &token).await?;
    let nats = server.url.clone();
    let served = tokio::select! {
        served = serve(nats, token) => served,
        () = stop.cancelled() => Ok(None),
        why = server.ended() => Err(why),
    };
    let _ = fs::remove_file(DOOR_FILE);
    server.stop().await;
    if let Some(mut last) = served? {
        // Tells it that the host is going, and so is worth waiting for.
        let _ = last.write_all(b"-").await;
    }
    Ok(())
}

/// Returns the last client's connection.
async fn serve(nats: String, token: String) -> Result<Option<TcpStream>> {
    let bus = Bus::connect(&NatsOptions::at(&nats)).await?;
    let api = TcpListener::bind("127.0.0.1:0").await?;
    let door = TcpListener::bind("127.0.0.1:0").await?;
    let address = Address { api: format!("http://{}", api.local_addr()?), nats, token: token.clone() };
    let coordinator =
        Coordinator::new(bus.clone(), Options { users: Users::with_token(token), local: true, ..Options::default() });
    let mut leading = coordinator.leading();
    let mut coordinating = JoinSet::new();
    coordinating.spawn(coordinator.serve(api, Default::default()));
    let hosting = async {
        // A full store lets nobody lead, and `muster gc` must still get in.
        while timeout(Duration::from_millis(100), leading.wait_for(|leading| *leading)).await.is_err()
            && bus.full().is_none()
        {}
        let was_tidy = fs::remove_file(TIDY_FILE).is_ok();
        let has_room = bus.full().is_none();
        if has_room && !was_tidy {
            pause_runs(&bus).await?;
        }
        // Renaming makes the file appear whole.
        fs::write("host.new", serde_json::to_vec(&Door { port: door.local_addr()?.port() })?)
            .and_then(|()| fs::rename("host.new", DOOR_FILE))?;
        let last = count_clients(&door, &bus, &address).await?;
        // A client's pool is removed once its run has paused.
        if (has_room || was_tidy) && bus.pools().await.is_ok_and(|pools| pools.is_empty()) {
            // Without it, the next start only takes a little longer.
            let _ = fs::write(TIDY_FILE, "");
        }
        Ok(last)
    };
    tokio::select! {
        last = hosting => last,
        Some(ended) = coordinating.join_next() => bail!("the coordinator stopped: {ended:?}"),
    }
}

/// For the runs of a host that was killed, which have no workers.
async fn pause_runs(bus: &Bus) -> Result<()> {
    for run in bus.runs().await? {
        if let Err(error) = abandon(bus, &run, None).await {
            tracing::warn!(%run, "cannot pause the run: {error:#}");
        }
    }
    for (pool, wire) in bus.pools().await? {
        bus.remove_pool(&pool, wire).await?;
    }
    Ok(())
}

async fn count_clients(door: &TcpListener, bus: &Bus, address: &Address) -> Result<Option<TcpStream>> {
    let mut clients = JoinSet::new();
    let Ok(first) = timeout(FIRST_CLIENT, door.accept()).await else { return Ok(None) };
    clients.spawn(attend(first?.0, bus.clone(), address.clone()));
    loop {
        tokio::select! {
            accepted = door.accept() => drop(clients.spawn(attend(accepted?.0, bus.clone(), address.clone()))),
            Some(gone) = clients.join_next() => if clients.is_empty() {
                return Ok(Some(gone?));
            },
        }
    }
}

/// Waits for a client to go, then pauses any run that it left going.
async fn attend(mut connection: TcpStream, bus: Bus, address: Address) -> TcpStream {
    let (reader, mut writer) = connection.split();
    let mut lines = BufReader::new(reader.take(4096)).lines();
    let is_ours = matches!(timeout(FIRST_CLIENT, lines.next_line()).await, Ok(Ok(Some(secret))) if take_proof(&secret));
    let welcome = format!("{}\n", serde_json::json!(address));
    if is_ours && writer.write_all(welcome.as_bytes()).await.is_ok() {
        let mut entrusted = vec![];
        while let Ok(Some(line)) = lines.next_line().await {
            entrusted.push(line);
        }
        for line in entrusted {
            if let Err(error) = release(&bus, &line).await {
                tracing::warn!("cannot pause a run whose command has gone: {error:#}");
            }
        }
    }
    connection
}

/// Whether a client has made the file for its secret. That serves once.
fn take_proof(secret: &str) -> bool {
    fs::remove_file(proof_file(secret)).is_ok()
}

async fn release(bus: &Bus, line: &str) -> Result<()> {
    let (run, pool) = line.split_once(' ').context("the client named no run and pool")?;
    let pool: Pool = pool.parse()?;
    abandon(bus, &run.parse()?, Some(pool.clone())).await?;
    bus.remove_pool(&pool, wire::VERSION).await
}
