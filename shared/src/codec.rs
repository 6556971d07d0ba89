//! The encoding of everything stored or sent over NATS: MessagePack with named fields, in an
//! envelope that gives the format version.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// Rises only when an older muster would misread a record. A new field with a default needs no rise.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    body: T,
}

pub fn encode<T: Serialize>(body: &T) -> Bytes {
    let envelope = Envelope { format: FORMAT, body };
    rmp_serde::to_vec_named(&envelope).expect("muster's records are plain data").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let head: Envelope<serde::de::IgnoredAny> = rmp_serde::from_slice(bytes).context("this is not a muster record")?;
    ensure!(
        head.format <= FORMAT,
        "this record has format {}, and this muster reads up to {FORMAT}; upgrade muster",
        head.format
    );
    let whole: Envelope<T> = rmp_serde::from_slice(bytes).context("this record is damaged")?;
    Ok(whole.body)
}
