//! Sending a job's files. Small ones go within the submission. The rest go ahead of it in pieces, straight from the disk,
//! and the same command goes on from the last piece if it is cut off.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fs,
    io::{
        Seek, Write, {self},
    },
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexMap;
use indicatif::{HumanBytes, ProgressBar};
use muster_jobfile::submission::{Stored, Upload};
use muster_types::{blob, ids::RunId, limits, plan::BYTES_PER_WEIGHT};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use crate::{
    client::Client,
    exit::Exit,
    local,
    output::{
        progress, {self},
    },
};

/// Many proxies take no larger body.
const PIECE_BYTES: usize = 2 * limits::CHUNK_BYTES;
/// What goes within one submission, in all.
const MOST_INLINE_BYTES: u64 = 512 << 10;
const FILES_AT_ONCE: usize = 8;
/// How long a piece is sent again while the coordinator cannot be reached.
const OUTAGE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Outbox {
    /// Holds what has been downloaded or converted.
    scratch: Option<TempDir>,
    scratch_files: usize,
    inline_bytes: u64,
    /// The place and size of each file that goes in pieces, by its hash.
    pending: IndexMap<String, (PathBuf, u64)>,
}

/// The note of an upload that is under way. It holds the run's id, and is locked while a command sends it.
pub struct UploadNote {
    path: PathBuf,
    _lock: fs::File,
}

impl UploadNote {
    /// For an upload whose run has started.
    pub fn remove(self) {
        // One that stays is found to be of a run that exists, and is replaced.
        let _ = fs::remove_file(self.path);
    }
}

impl Outbox {
    /// A new place for a file, which lasts as long as this does.
    pub fn scratch_file(&mut self) -> Result<PathBuf> {
        let scratch = match &self.scratch {
            Some(scratch) => scratch,
            None => self
                .scratch
                .insert(TempDir::with_prefix("muster-").context("cannot make a scratch folder; check TMPDIR")?),
        };
        self.scratch_files += 1;
        Ok(scratch.path().join(self.scratch_files.to_string()))
    }

    pub fn add(
        &mut self,
        name: String,
        path: &Path,
        executable: bool,
        encoding: &'static Encoding,
    ) -> io::Result<Upload> {
        let size = path.metadata()?.len();
        if self.inline_bytes + size <= MOST_INLINE_BYTES {
            self.inline_bytes += size;
            return Ok(Upload::new(name, &fs::read(path)?, executable));
        }
        let stored = Stored::of(fs::File::open(path)?, encoding)?;
        self.pending.insert(stored.sha256.clone(), (path.into(), stored.size));
        Ok(Upload::stored(name, stored, executable))
    }

    /// Sends all that does not go within the submission. If an earlier command sent some of it, `run` becomes that one's id.
    pub async fn send(&self, client: &Client, run: &mut RunId) -> Result<Option<UploadNote>> {
        if self.pending.is_empty() {
            return Ok(None);
        }
        // Without a home to keep the note in, the upload only cannot be resumed.
        let note = self.open_note(client, run).await.ok();
        match self.send_pending(client, run).await {
            Err(error) if Exit::of(&error) != Exit::Unreachable => {
                note.into_iter().for_each(UploadNote::remove);
                Err(error)
            }
            outcome => outcome.map(|()| note),
        }
    }

    async fn send_pending(&self, client: &Client, run: &RunId) -> Result<()> {
        let offsets = offsets(client, run).await?;
        let sent = |sha256: &String, size: u64| offsets.get(sha256).map_or(0, |offset| size.min(*offset));
        let total = self.pending.values().map(|(_, size)| size).sum();
        let already: u64 = self.pending.iter().map(|(sha256, (_, size))| sent(sha256, *size)).sum();
        if already > 0 {
            output::note(&format!(
                "Going on with an earlier upload, which has sent {} of {}.",
                HumanBytes(already),
                HumanBytes(total)
            ));
        }
        let bar = progress::bar("Sending {bar:20} {bytes} of {total_bytes}, {eta} left", total).with_position(already);
        let mut unsent = Vec::from_iter(self.pending.iter().filter(|(sha256, (_, size))| sent(sha256, *size) < *size));
        // NATS loads 8 MiB around each message that is read. So files are stored in the order in which a run takes them.
        unsent.sort_by_key(|(_, (_, size))| Reverse(size / BYTES_PER_WEIGHT));
        let sending = stream::iter(unsent).map(|(sha256, (path, size))| {
            let address = format!("runs/{run}/uploads/{sha256}?size={size}");
            send_file(client, address, sha256, path, sent(sha256, *size)..*size, &bar)
        });
        let outcome: Result<()> = sending.buffer_unordered(FILES_AT_ONCE).try_collect().await;
        match outcome {
            Err(error) if Exit::of(&error) == Exit::Unreachable => {
                Err(error.context("the upload stopped, and the same command goes on with it"))
            }
            outcome => outcome,
        }
    }

    async fn open_note(&self, client: &Client, run: &mut RunId) -> Result<UploadNote> {
        let folder = local::home()?.join("uploads");
        fs::create_dir_all(&folder)?;
        let path = folder.join(blob::sha256(String::from_iter(self.pending.keys().map(String::as_str)).as_bytes()));
        let mut file = fs::File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
        file.try_lock()?;
        if let Ok(earlier) = io::read_to_string(&file)?.parse::<RunId>()
            && client.progress(&earlier).await.is_err()
        {
            *run = earlier;
        }
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(run.as_str().as_bytes())?;
        Ok(UploadNote { path, _lock: file })
    }
}

/// For each file of `run`, by its hash: how much of it the server has.
async fn offsets(client: &Client, run: &RunId) -> Result<HashMap<String, u64>> {
    client.get(&format!("runs/{run}/uploads"), &[]).await
}

/// Sends a repository's pack, which belongs to no one run.
pub async fn send_pack(client: &Client, path: &Path) -> Result<Stored> {
    let pack = Stored::of(fs::File::open(path)?, encoding_rs::UTF_8)?;
    let pending = IndexMap::from([(pack.sha256.clone(), (path.into(), pack.size))]);
    Outbox { pending, ..Outbox::default() }.send_pending(client, &RunId::repositories()).await?;
    Ok(pack)
}

pub async fn has_pack(client: &Client, pack: &Stored) -> Result<bool> {
    Ok(offsets(client, &RunId::repositories()).await?.get(&pack.sha256).is_some_and(|offset| *offset >= pack.size))
}

/// The whole file is read, to be sure that it is still the one that `sha256` names.
async fn send_file(
    client: &Client,
    address: String,
    sha256: &str,
    path: &Path,
    unsent: Range<u64>,
    bar: &ProgressBar,
) -> Result<()> {
    let mut file = tokio::fs::File::open(path).await.with_context(|| format!("cannot read {}", path.display()))?;
    let mut hash = Sha256::new();
    for offset in (0..unsent.end).step_by(PIECE_BYTES) {
        let length = (PIECE_BYTES as u64).min(unsent.end - offset);
        let mut piece = vec![0; length as usize];
        let is_read = file.read_exact(&mut piece).await.is_ok();
        hash.update(&piece);
        let is_same = is_read && (offset + length < unsent.end || hex::encode(hash.finalize_reset()) == sha256);
        ensure!(is_same, "{} changed while it was being sent; run the command again", path.display());
        if offset + length > unsent.start {
            send_piece(client, &format!("{address}&offset={offset}"), piece.into()).await?;
            bar.inc(offset + length - offset.max(unsent.start));
        }
    }
    Ok(())
}

async fn send_piece(client: &Client, address: &str, piece: Bytes) -> Result<()> {
    let started = Instant::now();
    loop {
        match client.put(address, piece.clone()).await {
            Err(error) if Exit::of(&error) == Exit::Unreachable && started.elapsed() < OUTAGE => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            sent => return sent,
        }
    }
}
