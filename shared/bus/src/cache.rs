//! The cache of results. It outlives runs, and nothing depends on it, so no outage is waited out for it.

use anyhow::{Context, Result};
use async_nats::jetstream::{
    ErrorCode,
    context::DeleteStreamErrorKind,
    stream::{Config, DiscardPolicy},
};
use bytes::Bytes;
use muster_types::{blob::sha256, codec};
use serde::{Deserialize, Serialize};

use crate::{Bus, CACHE, objects::CHUNK};

/// Each chunk names the whole, so a value that has lost a chunk, or that two workers wrote at once, is a miss.
#[derive(Serialize, Deserialize)]
struct Chunk {
    of: usize,
    sha256: String,
    bytes: Bytes,
}

fn subject(key: &str, chunk: impl std::fmt::Display) -> String {
    format!("muster.cache.{key}.{chunk}")
}

impl Bus {
    /// Makes the cache, or gives it this size. NATS sets that much aside, so only a job that uses it does this.
    pub async fn size_cache(&self, bytes: u64) -> Result<()> {
        let config = Config {
            discard: DiscardPolicy::Old,
            max_messages_per_subject: 1,
            max_bytes: bytes as i64,
            ..self.stream(CACHE, "muster.cache.>")
        };
        let stream = self.jetstream.get_or_create_stream(config).await?;
        let config = &stream.cached_info().config;
        if config.max_bytes != bytes as i64 {
            self.jetstream.update_stream(Config { max_bytes: bytes as i64, ..config.clone() }).await?;
        }
        Ok(())
    }

    /// `key` is a hash.
    pub async fn cached(&self, key: &str) -> Option<Bytes> {
        let read = |number: usize| async move {
            codec::decode::<Chunk>(&self.last_once(CACHE, &subject(key, number)).await.ok()??.payload).ok()
        };
        let first = read(0).await?;
        let mut whole = Vec::from(first.bytes);
        for number in 1..first.of {
            whole.extend(read(number).await?.bytes);
        }
        (sha256(&whole) == first.sha256).then(|| whole.into())
    }

    pub async fn cache(&self, key: &str, value: Bytes) -> Result<()> {
        let of = value.len().div_ceil(CHUNK);
        let sha256 = sha256(&value);
        for (number, bytes) in value.chunks(CHUNK).enumerate() {
            let chunk = Chunk { of, sha256: sha256.clone(), bytes: value.slice_ref(bytes) };
            self.jetstream.publish(subject(key, number), codec::encode(&chunk)).await?.await?;
        }
        Ok(())
    }

    pub async fn evict(&self, key: &str) -> Result<()> {
        self.jetstream.get_stream_no_info(CACHE).await?.purge().filter(subject(key, "*")).await?;
        Ok(())
    }

    /// Also frees the room that was set aside for it.
    pub async fn remove_cache(&self) -> Result<()> {
        let is_absent = |kind| matches!(kind, DeleteStreamErrorKind::JetStream(it) if it.error_code() == ErrorCode::STREAM_NOT_FOUND);
        match self.jetstream.delete_stream(CACHE).await {
            Err(error) if !is_absent(error.kind()) => Err(error).context("cannot empty the cache"),
            _ => Ok(()),
        }
    }
}
