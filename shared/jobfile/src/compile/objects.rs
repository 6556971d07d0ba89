//! The values that a submission refers to. They are written as they pile up, so that none of its size is in memory at once.

use std::{collections::HashMap, io, io::Read};

use bytes::Bytes;
use muster_types::{
    blob,
    blob::Blob,
    ids::{UserName, Writer},
};

/// How much waits in memory before it is written.
const MOST_PENDING_BYTES: usize = 16 << 20;

/// A run's objects. Both methods may block.
pub trait ObjectStore {
    fn write(&self, objects: Vec<(Blob, Bytes)>) -> anyhow::Result<()>;
    fn open(&self, blob: &Blob) -> Box<dyn Read>;
}

/// Without a store, everything stays in memory.
#[derive(Default)]
pub struct Objects {
    store: Option<Box<dyn ObjectStore>>,
    /// Whose submission it is.
    pub(super) user: Option<UserName>,
    /// By their hashes.
    pending: HashMap<String, (Blob, Bytes)>,
    pending_bytes: usize,
    /// The first from the store. `finish` returns it.
    error: Option<anyhow::Error>,
}

impl Objects {
    pub fn new(store: impl ObjectStore + 'static, user: Option<UserName>) -> Self {
        Self { store: Some(Box::new(store)), user, ..Self::default() }
    }

    /// The writer of the files that were sent ahead.
    pub(super) fn uploader(&self) -> Writer {
        Writer::of_uploads(self.user.as_ref())
    }

    pub(super) fn add(&mut self, bytes: Bytes) -> Blob {
        let blob = Blob::of(&bytes, &Writer::coordinator(), blob::HELD);
        if let Blob::Object(object) = &blob {
            self.pending_bytes += bytes.len();
            self.pending.insert(object.sha256.clone(), (blob.clone(), bytes));
        }
        if self.pending_bytes > MOST_PENDING_BYTES {
            self.write_pending();
        }
        blob
    }

    pub(super) fn open(&self, blob: &Blob) -> Box<dyn Read> {
        let held = match blob {
            Blob::Inline(bytes) => Some(bytes),
            Blob::Object(object) => self.pending.get(&object.sha256).map(|(_, bytes)| bytes),
        };
        match (held, &self.store) {
            (None, Some(store)) => store.open(blob),
            _ => Box::new(io::Cursor::new(held.cloned().unwrap_or_default())),
        }
    }

    pub(super) fn read(&self, blob: &Blob) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(blob.size() as usize);
        self.open(blob).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write_pending(&mut self) {
        let Some(store) = &self.store else { return };
        let objects = self.pending.drain().map(|(_, object)| object).collect();
        self.pending_bytes = 0;
        if self.error.is_none() {
            self.error = store.write(objects).err();
        }
    }

    /// Writes the rest. No record may refer to any of them unless this succeeds.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.write_pending();
        self.error.map_or(Ok(()), Err)
    }
}
