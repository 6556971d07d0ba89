//! The encoding of everything stored or sent over NATS: MessagePack with named fields, in an
//! envelope that gives the format version.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The form of what this release stores. Each has a fixture in `tests/fixtures`.
pub const FORMAT: u32 = 2;
/// What most records are labelled with. Format 2 only adds fields to them, so a coordinator of format 1 can still take
/// a run over during an upgrade. Raise this when an older muster would misread one.
const READABLE_FROM: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    body: T,
}

pub fn encode<T: Serialize>(body: &T) -> Bytes {
    encode_as(READABLE_FROM, body)
}

/// For a record that a muster of an earlier `format` would misread.
pub fn encode_as<T: Serialize>(format: u32, body: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(1024);
    rmp_serde::encode::write_named(&mut bytes, &Envelope { format, body }).expect("muster's records are plain data");
    bytes.into()
}

/// For fields that are stored only when they say something.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_of_a_later_format_is_refused_by_name() {
        let later = rmp_serde::to_vec_named(&json!({"format": FORMAT + 1, "body": "anything"})).unwrap();
        assert!(decode::<u32>(&later).unwrap_err().to_string().ends_with("upgrade muster"));
    }
}
