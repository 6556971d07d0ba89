//! Pretend workers, and the provider that they call.

use std::{collections::BTreeMap, time::Duration};

use muster_shared::{
    breaker::Signature,
    bus::Reply,
    codec,
    ids::{AttemptId, Generation, Millis, Pool, RunKey},
    money::Tokens,
    outcome::{Cause, Failure, Outcome},
    wire::{self, Ask, Call, Claim, Holding, Reception, Report, Settlement, Verdict},
};
use rand::RngExt;

use super::{Happening, Planted, World};
use crate::run::{Event, tests::success};

const SLOTS: usize = 3;
const BOUNDS: Tokens = Tokens { input: 100, output: 100, cache_read: 0, cache_write: 0 };

pub struct Worker {
    name: String,
    frozen_until: Millis,
    holding: BTreeMap<AttemptId, Held>,
}

#[derive(Default)]
struct Held {
    calls: Vec<Settlement>,
    /// What the call in flight costs, and how it fails. With none in flight, it waits for a permit.
    calling: Option<(Tokens, Option<Cause>)>,
}

impl Worker {
    pub fn new(number: u64) -> Self {
        Self { name: format!("w{number}"), frozen_until: 0, holding: BTreeMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.holding.is_empty()
    }
}

impl World {
    pub(super) fn pull(&mut self) {
        while let Some(worker) =
            self.workers.iter().position(|worker| worker.holding.len() < SLOTS && worker.frozen_until <= self.now)
            && let Some((attempt, _)) = self.tickets.pop_front()
        {
            let is_its_claim =
                |(_, event): &(u64, Event)| matches!(event, Event::Claimed(claim) if claim.attempt == attempt);
            if !self.inputs.iter().any(is_its_claim) || self.planted == Some(Planted::NoClaim) {
                self.append(Event::Claimed(Claim {
                    generation: Generation::UNKNOWN,
                    attempt,
                    worker: self.workers[worker].name.clone(),
                    nonce: 0,
                }));
                self.workers[worker].holding.insert(attempt, Held::default());
                self.ask_permit(worker, attempt);
            }
        }
    }

    fn ask_permit(&mut self, worker: usize, attempt: AttemptId) {
        let Worker { name, holding, .. } = &self.workers[worker];
        let call = Call {
            run: self.id.clone(),
            generation: Generation::UNKNOWN,
            attempt,
            number: holding[&attempt].calls.len() as u32,
        };
        let reply = Reply(Some(format!("{name}.{attempt}.{}", call.number).into()));
        let (worker, previous) = (name.clone(), holding[&attempt].calls.last().copied());
        self.send(Happening::Ask { ask: Ask::Permit { call, bounds: BOUNDS, worker, previous }, reply });
    }

    pub(super) fn tick_workers(&mut self) {
        for index in 0..self.workers.len() {
            if self.strikes(0.02) {
                self.workers[index] = Worker::new(self.dice.random());
            } else if self.strikes(0.01) {
                self.workers[index].frozen_until = self.now + self.dice.random_range(0..40_000);
            }
            let Worker { name, holding, frozen_until } = &self.workers[index];
            if *frozen_until > self.now {
                continue;
            }
            let worker = wire::Worker {
                powers: vec![],
                name: name.clone(),
                pool: Pool::default(),
                slots: SLOTS,
                draining: false,
                providers: vec!["local".into()],
                commands: false,
                wire: wire::VERSION,
                trouble: None,
                set_aside: None,
            };
            let asking: Vec<AttemptId> =
                holding.iter().filter(|(_, held)| held.calling.is_none()).map(|(attempt, _)| *attempt).collect();
            let (reply, holding) = (
                Reply(Some(name.clone().into())),
                [(RunKey { id: self.id.clone(), generation: Generation::UNKNOWN }, holding.keys().copied().collect())]
                    .into(),
            );
            self.send(Happening::Ask { ask: Ask::Heartbeat { worker, holding }, reply });
            asking.into_iter().for_each(|attempt| self.ask_permit(index, attempt));
        }
    }

    pub(super) fn receive(&mut self, reply: &Reply, answer: &[u8]) -> Result<(), String> {
        let address: Vec<&str> = reply.0.as_ref().unwrap().split('.').collect();
        let Some(worker) =
            self.workers.iter().position(|worker| worker.name == address[0] && worker.frozen_until <= self.now)
        else {
            return Ok(());
        };
        let [_, attempt, call] = address[..] else {
            for attempt in codec::decode::<Holding>(answer).unwrap().into_values().flatten() {
                self.report(worker, attempt, Outcome::Suspended {});
            }
            return Ok(());
        };
        let attempt: AttemptId = attempt.parse().unwrap();
        let is_awaited = |held: &Held| held.calling.is_none() && held.calls.len().to_string() == call;
        match codec::decode(answer).unwrap() {
            _ if !self.workers[worker].holding.get(&attempt).is_some_and(is_awaited) => {}
            Verdict::Stop => self.report(worker, attempt, Outcome::Suspended {}),
            Verdict::Granted => self.start_call(worker, attempt)?,
        }
        Ok(())
    }

    fn start_call(&mut self, worker: usize, attempt: AttemptId) -> Result<(), String> {
        use Cause::*;
        let causes = [
            ProviderError,
            ProviderError,
            ProviderError,
            RateLimit,
            RateLimit,
            BadOutput,
            BadOutput,
            CheckFailed,
            Truncated,
            BadRequest,
            BadKey,
        ];
        let cause = self.strikes(0.3).then(|| causes[self.dice.random_range(0..causes.len())]);
        let tokens = match cause {
            Some(RateLimit | BadRequest | BadKey) => Tokens::default(),
            _ => Tokens { output: self.dice.random_range(50..=BOUNDS.output), ..BOUNDS },
        };
        self.workers[worker].holding.entry(attempt).or_default().calling = Some((tokens, cause));
        let time = self.dice.random_range(1..4000);
        self.after(time, Happening::CallEnds { worker, attempt });
        self.audit.meter(tokens.total())
    }

    pub(super) fn end_call(&mut self, worker: usize, attempt: AttemptId) {
        let Worker { holding, frozen_until, .. } = &mut self.workers[worker];
        if let Some(frozen) = frozen_until.checked_sub(self.now).filter(|frozen| *frozen > 0) {
            return self.after(frozen, Happening::CallEnds { worker, attempt });
        }
        let Some(held) = holding.get_mut(&attempt) else { return };
        let Some((tokens, cause)) = held.calling.take() else { return };
        let metered = cause != Some(Cause::ProviderError);
        let settlement = Settlement {
            call: held.calls.len() as u32,
            tokens: if metered { tokens } else { BOUNDS },
            metered,
            hearsay: None,
            request: None,
        };
        held.calls.push(settlement);
        let reception = match cause {
            Some(Cause::RateLimit) => Reception::Throttled { wait: Duration::from_secs(2) },
            Some(Cause::ProviderError) => Reception::Faulted { error: Signature::of("down") },
            _ => Reception::Answered {},
        };
        let call = Call { run: self.id.clone(), generation: Generation::UNKNOWN, attempt, number: settlement.call };
        self.send(Happening::Ask {
            ask: Ask::Settle { call, settlement, reception, allowances: vec![] },
            reply: Reply(None),
        });
        match cause {
            Some(Cause::RateLimit) => {}
            Some(cause) => self.report(
                worker,
                attempt,
                Outcome::Failed { failure: Failure::new(cause, "it failed"), feedback: None },
            ),
            None => self.report(worker, attempt, success(&format!("the result of attempt {attempt}"))),
        }
    }

    fn report(&mut self, worker: usize, attempt: AttemptId, outcome: Outcome) {
        let Some(Held { mut calls, calling }) = self.workers[worker].holding.remove(&attempt) else { return };
        let called_off =
            Settlement { call: calls.len() as u32, tokens: BOUNDS, metered: false, hearsay: None, request: None };
        calls.extend(calling.map(|_| called_off));
        self.send(Happening::Input(Event::Reported(
            Report { generation: Generation::UNKNOWN, attempt, outcome, calls, transcript: None, checkpoint: None },
            None,
        )));
    }
}
