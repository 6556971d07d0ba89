//! All that an attempt needs of the fleet. NATS gives it to a real worker, and a test can give it from memory.

use anyhow::Result;
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture, stream::BoxStream};
use muster_bus::Bus;
use muster_types::{
    blob::{Blob, Object},
    ids::RunId,
    wire::{LeaderRequest, Permission, Saved},
};

pub trait Backend: Send + Sync {
    fn get<'a>(&'a self, run: &'a RunId, blob: &'a Blob) -> BoxFuture<'a, Result<Bytes>>;

    /// For an object that is too large for memory.
    fn get_chunks(&self, run: &RunId, object: &Object) -> BoxStream<'static, Result<Bytes>>;

    /// Stores the bytes that `blob` was made from.
    fn store<'a>(&'a self, run: &'a RunId, blob: &'a Blob, bytes: Bytes) -> BoxFuture<'a, Result<()>>;

    fn save_checkpoint<'a>(&'a self, run: &'a RunId, saved: Saved) -> BoxFuture<'a, Result<()>>;

    fn ask_permission<'a>(&'a self, request: &'a LeaderRequest) -> BoxFuture<'a, Result<Permission>>;

    /// The message may be lost.
    fn tell<'a>(&'a self, request: &'a LeaderRequest) -> BoxFuture<'a, ()>;
}

impl Backend for Bus {
    fn get<'a>(&'a self, run: &'a RunId, blob: &'a Blob) -> BoxFuture<'a, Result<Bytes>> {
        Bus::get(self, run, blob).boxed()
    }

    fn get_chunks(&self, run: &RunId, object: &Object) -> BoxStream<'static, Result<Bytes>> {
        Bus::get_chunks(self, run, object)
    }

    fn store<'a>(&'a self, run: &'a RunId, blob: &'a Blob, bytes: Bytes) -> BoxFuture<'a, Result<()>> {
        Bus::store(self, run, blob, bytes).boxed()
    }

    fn save_checkpoint<'a>(&'a self, run: &'a RunId, saved: Saved) -> BoxFuture<'a, Result<()>> {
        self.save(run, saved).boxed()
    }

    fn ask_permission<'a>(&'a self, request: &'a LeaderRequest) -> BoxFuture<'a, Result<Permission>> {
        self.ask(request).boxed()
    }

    fn tell<'a>(&'a self, request: &'a LeaderRequest) -> BoxFuture<'a, ()> {
        Bus::tell(self, request).boxed()
    }
}
