//! Tickets on their way to the work queue, a few at a time.
//!
//! NATS answers none of a stream's waiting writes until it has synced them all. Tickets sent together would be claimed
//! together and reported together, and at each step every one would wait for the whole crowd.

use std::collections::VecDeque;

use anyhow::Result;
use muster_bus::Bus;
use muster_types::{
    blob, codec,
    ids::{AttemptId, Generation, Pool, RunId, Writer},
    wire::{Assignment, Ticket},
};

/// This many go at once, and one more for each as many that wait, so that a distant server does not cap the rate.
const AT_ONCE: usize = 8;

pub struct OutgoingTicket {
    pub run: RunId,
    pub generation: Generation,
    pub attempt: AttemptId,
    pub pool: Pool,
    pub assignment: Box<Assignment>,
}

impl OutgoingTicket {
    pub async fn publish(&self, bus: &Bus) -> Result<()> {
        let assignment =
            bus.put(&self.run, &Writer::coordinator(), codec::encode(&self.assignment), blob::PASSING).await?;
        let ticket = Ticket { run: self.run.clone(), generation: self.generation, attempt: self.attempt, assignment };
        bus.publish(&self.pool, &ticket).await
    }
}

#[derive(Default)]
pub struct Outbox {
    waiting: VecDeque<OutgoingTicket>,
    in_flight: usize,
}

impl Outbox {
    pub fn push(&mut self, outgoing: OutgoingTicket) {
        self.waiting.push_back(outgoing);
    }

    pub fn next(&mut self) -> Option<OutgoingTicket> {
        if self.in_flight >= AT_ONCE + self.waiting.len() / AT_ONCE {
            return None;
        }
        self.waiting.pop_front().inspect(|_| self.in_flight += 1)
    }

    pub fn sent(&mut self) {
        self.in_flight -= 1;
    }

    /// A run that is loaded again publishes all of its own again.
    pub fn forget(&mut self, run: &RunId) {
        self.waiting.retain(|outgoing| outgoing.run != *run);
    }
}
