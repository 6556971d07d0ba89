//! Large values, stored in chunks under their run, writer and hash.
//!
//! JetStream's own object store is not used: it has no write-once, each read leaves a consumer
//! behind, and a read can come from a replica that lags.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;

use super::{Bus, OBJECTS};
use crate::{
    blob::{Blob, Object, sha256},
    codec,
    ids::{RunId, Writer},
};

/// Half of the default `max_payload`, since a read returns the chunk in Base64.
pub(super) const CHUNK: usize = 512 << 10;
const IN_FLIGHT: usize = 4;

fn subject(run: &RunId, object: &Object, chunk: usize) -> String {
    format!("muster.object.{run}.{}.{}.{chunk}", object.writer, object.sha256)
}

impl Bus {
    /// Stores `bytes` unless they are small enough to go inline.
    pub async fn put(&self, run: &RunId, writer: &Writer, bytes: Bytes, inline_limit: usize) -> Result<Blob> {
        let blob = Blob::of(&bytes, writer, inline_limit);
        self.store(run, &blob, bytes).await?;
        Ok(blob)
    }

    /// Stores the bytes that `blob` was made from.
    pub async fn store(&self, run: &RunId, blob: &Blob, bytes: Bytes) -> Result<()> {
        let Blob::Object(object) = blob else { return Ok(()) };
        let writes = stream::iter(0..bytes.len().div_ceil(CHUNK)).map(|chunk| {
            let payload = bytes.slice(chunk * CHUNK..bytes.len().min((chunk + 1) * CHUNK));
            async move { self.write_after(OBJECTS, &subject(run, object, chunk), 0, payload).await.map(drop) }
        });
        writes.buffer_unordered(IN_FLIGHT).try_collect().await
    }

    pub async fn get(&self, run: &RunId, blob: &Blob) -> Result<Bytes> {
        let object = match blob {
            Blob::Inline(bytes) => return Ok(bytes.clone()),
            Blob::Object(object) => object,
        };
        let reads = stream::iter(0..(object.size as usize).div_ceil(CHUNK)).map(|chunk| async move {
            let subject = subject(run, object, chunk);
            anyhow::Ok(
                self.last(OBJECTS, &subject)
                    .await?
                    .with_context(|| format!("the stored object {subject} is missing"))?
                    .payload,
            )
        });
        let add = |mut whole: Vec<u8>, chunk: Bytes| {
            whole.extend_from_slice(&chunk);
            std::future::ready(Ok(whole))
        };
        let bytes = reads.buffered(IN_FLIGHT).try_fold(Vec::with_capacity(object.size as usize), add).await?;
        ensure!(sha256(&bytes) == object.sha256, "the stored object {} is damaged", subject(run, object, 0));
        Ok(bytes.into())
    }

    /// Reads a blob that holds an encoded record.
    pub async fn get_record<T: DeserializeOwned>(&self, run: &RunId, blob: &Blob) -> Result<T> {
        codec::decode(&self.get(run, blob).await?)
    }
}
