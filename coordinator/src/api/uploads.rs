//! Files that are sent in pieces, ahead of the submission that names them. A piece goes straight to the store, and sending
//! one twice changes nothing.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{
        Read, {self},
    },
};

use axum::{
    Extension, Json,
    extract::{Path, Query, State},
    http::StatusCode,
    response::NoContent,
};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use muster_bus::Bus;
use muster_jobfile::{
    compile::ObjectStore,
    submission::{Stored, Submission},
};
use muster_types::{
    blob::{Blob, Object},
    fault::Faults,
    ids::{RunId, Writer},
    limits,
    limits::CHUNK_BYTES,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{io::AsyncReadExt, runtime::Handle};

use super::Shared;
use crate::{
    api::{body::RunPath, problem::ApiError},
    users::Caller,
};

const WRITES_IN_FLIGHT: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct UploadPath {
    run: RunId,
    /// That of the whole file, in lower-case hex.
    sha256: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Place {
    /// The size of the whole file.
    size: u64,
    /// Where the piece starts. This, and the length of any piece but the last, is a multiple of 524288.
    #[serde(default)]
    offset: u64,
}

pub async fn put(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(UploadPath { run, sha256 }): Path<UploadPath>,
    Query(Place { size, offset }): Query<Place>,
    piece: Bytes,
) -> Result<NoContent, ApiError> {
    let end = offset.saturating_add(piece.len() as u64);
    let is_at_a_chunk = |place: u64| place.is_multiple_of(CHUNK_BYTES as u64);
    let fault = if !is_sha256(&sha256) {
        Some("its name is no SHA-256 in lower-case hex".into())
    } else if size > limits::TABLE_BYTES {
        Some(format!("its file passes the limit of {}", limits::size(limits::TABLE_BYTES)))
    } else if end > size || !is_at_a_chunk(offset) || end < size && !is_at_a_chunk(end) {
        Some(format!("it must start and end at a multiple of {CHUNK_BYTES} bytes, or end with its file"))
    } else {
        None
    };
    if let Some(fault) = fault {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, format!("the piece cannot be stored: {fault}")));
    }
    check_not_started(&api.bus, &run).await?;
    let object = Object { writer: Writer::of_uploads(caller.name.as_ref()), sha256, size };
    api.bus.store_chunks(&run, &object, offset as usize / CHUNK_BYTES, piece).await?;
    Ok(NoContent)
}

pub(super) async fn check_not_started(bus: &Bus, run: &RunId) -> Result<(), ApiError> {
    let why = || format!("the run {run} has started, and takes no more files; choose another id");
    bus.last_input(run).await?.map_or(Ok(()), |_| Err(ApiError::new(StatusCode::CONFLICT, why())))
}

/// Stores a file of the coordinator's own disk as if `caller` had sent its pieces.
pub(super) async fn store_file(
    bus: &Bus,
    run: &RunId,
    caller: &Caller,
    stored: &Stored,
    file: File,
) -> anyhow::Result<()> {
    let object = stored.object(Writer::of_uploads(caller.name.as_ref()));
    let mut file = tokio::fs::File::from_std(file);
    for chunk in 0..(stored.size as usize).div_ceil(CHUNK_BYTES) {
        let mut piece = vec![0; CHUNK_BYTES.min(stored.size as usize - chunk * CHUNK_BYTES)];
        file.read_exact(&mut piece).await?;
        bus.store_chunks(run, &object, chunk, piece.into()).await?;
    }
    Ok(())
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// For each file, by its SHA-256: the `offset` of its next piece. That of a whole file is its size or more.
pub async fn offsets(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(RunPath { run }): Path<RunPath>,
) -> Result<Json<BTreeMap<String, u64>>, ApiError> {
    Ok(Json(stored_bytes(&api.bus, &run, &caller).await?))
}

async fn stored_bytes(bus: &Bus, run: &RunId, caller: &Caller) -> anyhow::Result<BTreeMap<String, u64>> {
    let chunks = bus.stored_chunks(run, &Writer::of_uploads(caller.name.as_ref())).await?;
    Ok(chunks.into_iter().map(|(sha256, chunks)| (sha256, (chunks * CHUNK_BYTES) as u64)).collect())
}

pub(super) async fn check_complete(
    bus: &Bus,
    run: &RunId,
    submission: &Submission,
    caller: &Caller,
) -> Result<(), ApiError> {
    if *run == RunId::repositories() {
        return Err(Faults::one("run", format!("the id {run} is muster's own; choose another")).into());
    }
    if let Some(pack) = submission.repository.as_ref().and_then(|snapshot| snapshot.pack.as_ref()) {
        hold_pack(bus, run, pack, caller).await?;
    }
    if submission.stored().next().is_none() {
        return Ok(());
    }
    let stored = stored_bytes(bus, run, caller).await?;
    let mut faults = Faults::default();
    for (name, file) in submission.stored() {
        if !is_sha256(&file.sha256) || stored.get(&file.sha256).copied().unwrap_or(0) < file.size {
            faults.add("files", format!("`{name}` has not been sent in full for the run {run}; send its pieces first"));
        }
    }
    Ok(faults.into_result()?)
}

/// The hold comes first, so that a pack which is found is not deleted before the run starts.
async fn hold_pack(bus: &Bus, run: &RunId, pack: &Stored, caller: &Caller) -> Result<(), ApiError> {
    if is_sha256(&pack.sha256) {
        bus.hold_pack(run, &pack.sha256).await?;
        if stored_bytes(bus, &RunId::repositories(), caller)
            .await?
            .get(&pack.sha256)
            .is_some_and(|bytes| *bytes >= pack.size)
        {
            return Ok(());
        }
    }
    Err(Faults::one("repo", "its `pack` has not been sent in full, or has been deleted since; run the command again")
        .into())
}

/// A run's objects, for a compiler on a thread that may block.
pub(super) struct RunObjects {
    bus: Bus,
    run: RunId,
    runtime: Handle,
}

impl RunObjects {
    pub fn new(bus: &Bus, run: &RunId) -> Self {
        Self { bus: bus.clone(), run: run.clone(), runtime: Handle::current() }
    }
}

impl ObjectStore for RunObjects {
    fn write(&self, objects: Vec<(Blob, Bytes)>) -> anyhow::Result<()> {
        let writes = stream::iter(&objects).map(|(blob, bytes)| self.bus.store(&self.run, blob, bytes.clone()));
        self.runtime.block_on(writes.buffer_unordered(WRITES_IN_FLIGHT).try_collect())
    }

    fn open(&self, blob: &Blob) -> Box<dyn Read> {
        match blob {
            Blob::Inline(bytes) => Box::new(bytes.clone().reader()),
            Blob::Object(object) => Box::new(ChunkReader {
                chunks: self.bus.get_chunks(&self.run, object),
                chunk: Bytes::new(),
                runtime: self.runtime.clone(),
            }),
        }
    }
}

struct ChunkReader {
    chunks: BoxStream<'static, anyhow::Result<Bytes>>,
    chunk: Bytes,
    runtime: Handle,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = self.runtime.block_on(self.chunks.try_next()).map_err(io::Error::other)?.unwrap_or_default();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
