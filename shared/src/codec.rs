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
    let mut bytes = Vec::with_capacity(1024);
    rmp_serde::encode::write_named(&mut bytes, &Envelope { format: FORMAT, body })
        .expect("muster's records are plain data");
    bytes.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let whole = rmp_serde::from_slice::<Envelope<T>>(bytes);
    let format = match &whole {
        Ok(whole) => whole.format,
        Err(_) => {
            rmp_serde::from_slice::<Envelope<serde::de::IgnoredAny>>(bytes)
                .context("this is not a muster record")?
                .format
        }
    };
    ensure!(format <= FORMAT, "this record has format {format}, and this muster reads up to {FORMAT}; upgrade muster");
    Ok(whole.context("this record is damaged")?.body)
}
