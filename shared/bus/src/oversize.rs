//! No journal entry outgrows a message. One that would is stored as an object, and the journal names that.

use anyhow::Result;
use bytes::Bytes;
use muster_types::{
    blob::Blob,
    codec,
    ids::{RunId, Writer},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Bus, objects::CHUNK};

/// Takes the place of an entry. This is a storage format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pointer {
    StoredAs(Blob),
}

/// Every pointer is shorter, so a longer payload need not be tried as one.
const MOST_POINTER_BYTES: usize = 256;

impl Bus {
    /// `payload` itself if it fits a message, or else a pointer to it.
    pub(crate) async fn fit(&self, run: &RunId, payload: Bytes) -> Result<Bytes> {
        if payload.len() <= CHUNK {
            return Ok(payload);
        }
        let blob = self.put(run, &Writer::coordinator(), payload, 0).await?;
        Ok(codec::encode(&Pointer::StoredAs(blob)))
    }

    /// Decodes the payload of one of the run's journal entries.
    pub async fn read_payload<T: DeserializeOwned>(&self, run: &RunId, payload: &[u8]) -> Result<T> {
        match (payload.len() <= MOST_POINTER_BYTES).then(|| codec::decode(payload)) {
            Some(Ok(Pointer::StoredAs(blob))) => self.get_record(run, &blob).await,
            _ => codec::decode(payload),
        }
    }
}
