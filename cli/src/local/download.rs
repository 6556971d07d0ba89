//! Downloading a pinned official release of nats-server, checked against the release's `SHA256SUMS`.

use std::{fs, fs::Permissions, os::unix::fs::PermissionsExt, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use muster_types::blob::sha256;

use super::nats_program::{Program, cached, probe};

pub const VERSION: &str = "v2.15.1";
const RELEASES: &str = "https://github.com/nats-io/nats-server/releases/download";

pub async fn install() -> Result<Program> {
    let releases = muster_service::variable("MUSTER_NATS_MIRROR").unwrap_or_else(|| RELEASES.into());
    let name = format!("nats-server-{VERSION}-{}.tar.gz", platform()?);
    let http = muster_service::http_client(&releases).timeout(Duration::from_secs(600)).build()?;
    let fetch = async |file: &str| {
        let url = format!("{}/{VERSION}/{file}", releases.trim_end_matches('/'));
        let bytes = async { http.get(&url).send().await?.error_for_status()?.bytes().await };
        bytes.await.with_context(|| {
            format!("cannot download {url}; install nats-server another way, or set MUSTER_NATS_MIRROR")
        })
    };
    let sums = fetch("SHA256SUMS").await?;
    let archive = fetch(&name).await?;
    let expected = [sha256(&archive), name.clone()];
    let is_listed = String::from_utf8_lossy(&sums).lines().any(|line| line.split_whitespace().eq(&expected));
    ensure!(is_listed, "{name} does not match the release's SHA256SUMS, so it was not installed; try again");

    let path = cached()?;
    let folder = path.parent().context("MUSTER_HOME has no parent")?;
    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(&archive[..])).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with("nats-server") {
            let mut program =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempfile_in(folder)?;
            std::io::copy(&mut entry, &mut program)?;
            program.into_temp_path().persist(&path)?;
            return probe(&path).await.map_err(anyhow::Error::msg);
        }
    }
    bail!("{name} holds no nats-server")
}

fn platform() -> Result<&'static str> {
    Ok(match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => "linux-amd64",
        ("linux", "aarch64") => "linux-arm64",
        ("macos", "x86_64") => "darwin-amd64",
        ("macos", "aarch64") => "darwin-arm64",
        (os, arch) => {
            bail!("muster has no download of nats-server for {os} on {arch}; install one, and put it on PATH")
        }
    })
}
