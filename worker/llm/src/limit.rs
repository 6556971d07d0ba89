//! Reading no more of a response than a limit, so that a server which never stops cannot fill a worker's memory.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::{Stream, StreamExt, future::ready};

pub struct Limit {
    pub bytes: u64,
    received: AtomicU64,
}

impl Limit {
    pub fn new(bytes: u64) -> Self {
        Self { bytes, received: AtomicU64::new(0) }
    }

    pub fn is_passed(&self) -> bool {
        self.received.load(Ordering::Relaxed) > self.bytes
    }

    /// The body, which ends early with the piece that passes the limit.
    pub fn read(&self, response: reqwest::Response) -> impl Stream<Item = reqwest::Result<Bytes>> + Send {
        response.bytes_stream().take_while(|piece| {
            let has_room = !self.is_passed();
            self.received.fetch_add(piece.as_ref().map_or(0, |bytes| bytes.len() as u64), Ordering::Relaxed);
            ready(has_room)
        })
    }

    /// As much of the body as comes within the limit, and before any break.
    pub async fn read_whole(&self, response: reqwest::Response) -> Vec<u8> {
        let mut pieces = Box::pin(self.read(response));
        let mut whole = vec![];
        while let Some(Ok(piece)) = pieces.next().await {
            whole.extend_from_slice(&piece);
        }
        whole
    }
}
