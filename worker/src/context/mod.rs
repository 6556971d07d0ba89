//! What an executor is given: its assignment, a gateway to its model, a store, a log, a timer and a way to run commands.

mod commands;
mod files_seen;
mod gateway;
mod log;
mod store;
mod timer;

use bytes::Bytes;
use muster_types::wire::{Assignment, Ticket};

pub use self::{
    commands::*,
    files_seen::*,
    gateway::{DeferredRequest, ModelGateway},
    log::Log,
    store::Store,
    timer::Timer,
};
use crate::host::Host;

pub struct AttemptContext<'a> {
    pub host: &'a Host,
    pub ticket: &'a Ticket,
    pub assignment: &'a Assignment,
    pub gateway: ModelGateway<'a>,
    pub store: Store<'a>,
    pub commands: Commands<'a>,
    pub log: &'a Log,
    pub timer: &'a Timer,
    /// What its agent's tools looked at, and its edit as a diff. Both are for the cache.
    pub files_seen: FilesSeen,
    pub edit_diff: Option<Bytes>,
}

impl<'a> AttemptContext<'a> {
    pub fn new(host: &'a Host, ticket: &'a Ticket, assignment: &'a Assignment, log: &'a Log, timer: &'a Timer) -> Self {
        Self {
            host,
            ticket,
            assignment,
            gateway: ModelGateway::new(host, ticket, assignment, log, timer),
            store: Store::new(&*host.backend, ticket, assignment, &timer.cancel),
            commands: Commands { host, ticket, assignment, log, timer },
            log,
            timer,
            files_seen: FilesSeen::default(),
            edit_diff: None,
        }
    }
}
