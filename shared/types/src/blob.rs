//! Values of any size. A small one travels inside its record; a large one is an object of its run.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::ids::Writer;

/// The inline limit for values that stay in the coordinator's memory for the whole run.
pub const HELD: usize = 2 << 10;
/// The inline limit for values that only pass through.
pub const PASSING: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blob {
    Inline(Bytes),
    Object(Object),
}

/// Names an object within a run. The name fixes the contents, so storing it twice is harmless.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub writer: Writer,
    pub sha256: String,
    pub size: u64,
}

impl Blob {
    /// Two attempts store the same bytes under two names.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Object(one), Self::Object(other)) if one.sha256 == other.sha256)
    }

    /// The blob for `bytes`. An object must be stored before any record refers to it.
    pub fn of(bytes: &Bytes, writer: &Writer, inline_limit: usize) -> Self {
        if bytes.len() <= inline_limit {
            return Self::Inline(bytes.clone());
        }
        Self::Object(Object { writer: writer.clone(), sha256: sha256(bytes), size: bytes.len() as u64 })
    }

    /// The same for the same bytes, in any run.
    pub fn sha256(&self) -> String {
        match self {
            Self::Inline(bytes) => sha256(bytes),
            Self::Object(object) => object.sha256.clone(),
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Object(object) => object.size,
        }
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A short hash that is the same in every release.
pub fn hash64(bytes: &[u8]) -> u64 {
    Sha256::digest(bytes).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}
