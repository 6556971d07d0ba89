//! Large values, stored in chunks under their run, writer and hash.
//!
//! JetStream's own object store is not used: it has no write-once, each read leaves a consumer
//! behind, and a read can come from a replica that lags.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use muster_service::compute;
use muster_types::{
    blob::{Blob, Object},
    codec,
    ids::{RunId, Writer},
    limits,
};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Bus, OBJECTS};

pub(crate) const CHUNK: usize = limits::CHUNK_BYTES;
pub(crate) const IN_FLIGHT: usize = 4;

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
        self.store_chunks(run, object, 0, bytes).await
    }

    /// Stores a piece of `object` that starts at the chunk `first`.
    pub async fn store_chunks(&self, run: &RunId, object: &Object, first: usize, bytes: Bytes) -> Result<()> {
        let writes = stream::iter(0..bytes.len().div_ceil(CHUNK)).map(|chunk| {
            let payload = bytes.slice(chunk * CHUNK..bytes.len().min((chunk + 1) * CHUNK));
            async move { self.write_after(OBJECTS, &subject(run, object, first + chunk), 0, payload).await.map(drop) }
        });
        writes.buffer_unordered(IN_FLIGHT).try_collect().await
    }

    pub async fn get(&self, run: &RunId, blob: &Blob) -> Result<Bytes> {
        let object = match blob {
            Blob::Inline(bytes) => return Ok(bytes.clone()),
            Blob::Object(object) => object,
        };
        let add = |mut whole: Vec<u8>, chunk: Bytes| {
            whole.extend_from_slice(&chunk);
            std::future::ready(Ok(whole))
        };
        Ok(self.get_chunks(run, object).try_fold(Vec::with_capacity(object.size as usize), add).await?.into())
    }

    /// An object in order, of which only a few chunks are in memory at once. If it is damaged, the last is an error.
    pub fn get_chunks(&self, run: &RunId, object: &Object) -> BoxStream<'static, Result<Bytes>> {
        let count = (object.size as usize).div_ceil(CHUNK);
        let subjects: Vec<String> = (0..count).map(|chunk| subject(run, object, chunk)).collect();
        let bus = self.clone();
        let reads = stream::iter(subjects).map(move |subject| {
            let bus = bus.clone();
            async move {
                let chunk = bus.last(OBJECTS, &subject).await?;
                anyhow::Ok((chunk.with_context(|| format!("the stored object {subject} is missing"))?.payload, subject))
            }
        });
        let expected = object.sha256.clone();
        let mut hash = Sha256::new();
        let verified = reads.buffered(IN_FLIGHT).enumerate().map(move |(position, read)| {
            let (chunk, subject) = read?;
            hash.update(&chunk);
            let is_damaged = position + 1 == count && hex::encode(hash.finalize_reset()) != expected;
            ensure!(!is_damaged, "the stored object {subject} is damaged");
            Ok(chunk)
        });
        verified.boxed()
    }

    /// For each object that `writer` has begun, by its hash: how many of its chunks are there from the first on.
    pub async fn stored_chunks(&self, run: &RunId, writer: &Writer) -> Result<BTreeMap<String, usize>> {
        let prefix = format!("muster.object.{run}.{writer}.");
        let subjects = self.subjects(OBJECTS, &format!("{prefix}*.*")).await?;
        let chunks = subjects.iter().filter_map(|subject| {
            let (sha256, chunk) = subject.strip_prefix(&prefix)?.split_once('.')?;
            Some((sha256, chunk.parse::<usize>().ok()?))
        });
        let mut counts = BTreeMap::new();
        for (sha256, chunk) in BTreeSet::from_iter(chunks) {
            let count = counts.entry(sha256.to_owned()).or_insert(0);
            *count += usize::from(*count == chunk);
        }
        Ok(counts)
    }

    /// Reads a blob that holds an encoded record.
    pub async fn get_record<T: DeserializeOwned>(&self, run: &RunId, blob: &Blob) -> Result<T> {
        let bytes = self.get(run, blob).await?;
        compute(bytes.len() > CHUNK, || codec::decode(&bytes))
    }
}
