//! Pretend workers, and the provider that they call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_types::{
    breaker::ErrorSignature,
    codec,
    failure::{Cause, Failure},
    ids::{AttemptId, Generation, Pool, RunKey},
    money::{Price, Tokens},
    plan::Plan,
    time::Millis,
    wire::{
        Assignment, AttemptReport, Call, CallOutcome, Claim, HeldAttempts, LeaderRequest, Outcome, Permission, Purpose,
        ReplyTo, Settlement, WorkerInfo,
    },
};
use rand::{RngExt, seq::IndexedRandom};

use super::{Broken, Happening, Planted, World};
use crate::{run::Event, scenario::checkpoint_with_patch, scheduler::AttemptKey};

const SLOTS: usize = 3;
pub(super) const BOUNDS: Tokens = Tokens { input: 100, output: 100, cache_read: 0, cache_write: 0 };
const FAULTS: [Cause; 12] = {
    use Cause::*;
    [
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
        NeedsReplan,
    ]
};

pub struct Worker {
    name: String,
    frozen_until: Millis,
    held: BTreeMap<AttemptKey, HeldAttempt>,
}

struct HeldAttempt {
    assignment: Box<Assignment>,
    calls: Vec<Settlement>,
    activity: Activity,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Claiming {
        nonce: u64,
        with_permit: bool,
    },
    AwaitingPermit,
    /// What the call costs, and how it fails.
    Calling(Tokens, Option<Cause>),
    /// It has no model.
    Computing,
}

impl HeldAttempt {
    /// Names what it waits for the leader to answer.
    fn question(&self) -> Option<String> {
        match self.activity {
            Activity::Claiming { nonce, with_permit } => Some(format!("claim{nonce}{with_permit}")),
            Activity::AwaitingPermit => Some(format!("call{}", self.calls.len())),
            Activity::Calling(..) | Activity::Computing => None,
        }
    }

    fn is_claimed(&self) -> bool {
        !matches!(self.activity, Activity::Claiming { .. })
    }
}

impl Worker {
    pub fn new(number: u64) -> Self {
        Self { name: format!("w{number}"), frozen_until: 0, held: BTreeMap::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    fn heartbeat(&self) -> LeaderRequest {
        let worker = WorkerInfo {
            name: self.name.clone(),
            pool: Pool::default(),
            slots: SLOTS,
            draining: false,
            providers: vec!["local".into()],
            commands: true,
            strict_sandbox: false,
            capabilities: vec![],
            wire: muster_types::wire::VERSION,
            format: muster_types::codec::FORMAT,
            trouble: None,
            set_aside: None,
        };
        let mut holding = HeldAttempts::new();
        for (run, attempt) in self.held.keys() {
            holding.entry(RunKey { id: run.clone(), generation: Generation::UNKNOWN }).or_default().push(*attempt);
        }
        LeaderRequest::Heartbeat { worker, holding }
    }
}

pub(super) fn price_of(assignment: &Assignment) -> &Price {
    assignment.model.as_ref().unwrap().price.as_ref().unwrap()
}

fn call_of((run, attempt): &AttemptKey, number: usize) -> Call {
    Call { run: run.clone(), generation: Generation::UNKNOWN, attempt: *attempt, number: number as u32 }
}

/// With no `tokens`, the call's cost is not known.
fn settlement(number: usize, tokens: Option<Tokens>) -> Settlement {
    Settlement {
        call: number as u32,
        tokens: tokens.unwrap_or(BOUNDS),
        metered: tokens.is_some(),
        self_reported: None,
        request: None,
        is_discounted: false,
    }
}

impl World {
    pub(super) fn pull(&mut self) {
        while let Some(worker) = self.workers.iter().position(|it| it.held.len() < SLOTS && it.frozen_until <= self.now)
            && let Some((attempt, assignment)) = self.tickets.pop_front()
        {
            // A second delivery to the holder is a claim of its own, which the leader turns away.
            if !self.workers[worker].held.contains_key(&attempt) {
                let with_permit = assignment.starts_with_a_call() && !assignment.defers;
                let activity = Activity::Claiming { nonce: self.random.random(), with_permit };
                self.workers[worker].held.insert(attempt.clone(), HeldAttempt { assignment, calls: vec![], activity });
                self.ask_leader(worker, &attempt);
            }
        }
    }

    fn note_claim(&mut self, attempt: &AttemptKey) -> Result<(), Broken> {
        if self.begun.insert(attempt.clone()) { Ok(()) } else { Err(format!("attempt {} is begun twice", attempt.1)) }
    }

    fn begin(&mut self, worker: usize, attempt: AttemptKey) -> Result<(), Broken> {
        self.note_claim(&attempt)?;
        let held = self.workers[worker].held.get_mut(&attempt).unwrap();
        let assignment = held.assignment.clone();
        let is_prepaid =
            assignment.defers || assignment.batch_answer.is_some() || matches!(assignment.purpose, Purpose::Batch(_));
        let calls_model = assignment.model.is_some() && !is_prepaid;
        held.activity = if calls_model { Activity::AwaitingPermit } else { Activity::Computing };
        if let Purpose::Batch(task) = &assignment.purpose {
            self.make_batch(&attempt, task);
        }
        if calls_model {
            self.ask_leader(worker, &attempt);
        } else {
            self.soon(Happening::WorkEnds { worker, attempt });
        }
        Ok(())
    }

    /// Asks for the claim or the permit that the attempt waits for, if any.
    fn ask_leader(&mut self, worker: usize, key: &AttemptKey) {
        let Worker { name, held, .. } = &self.workers[worker];
        let Some(question) = held[key].question() else { return };
        let HeldAttempt { calls, activity, .. } = &held[key];
        let (run, attempt) = key.clone();
        let reply = ReplyTo(Some(format!("{name}.{run}.{attempt}.{question}")));
        let worker = name.clone();
        let request = match *activity {
            Activity::Claiming { nonce, with_permit: false } => {
                LeaderRequest::Claim { run, claim: Claim { generation: Generation::UNKNOWN, attempt, worker, nonce } }
            }
            _ => LeaderRequest::Permit {
                call: call_of(key, calls.len()),
                bounds: BOUNDS.into(),
                worker,
                previous: calls.last().copied(),
                nonce: if let Activity::Claiming { nonce, .. } = *activity { Some(nonce) } else { None },
            },
        };
        self.send(Happening::Request { request, reply });
    }

    pub(super) fn tick_workers(&mut self) {
        for index in 0..self.workers.len() {
            if self.strikes(0.02) {
                self.workers[index] = Worker::new(self.random.random());
            } else if self.strikes(0.01) {
                self.workers[index].frozen_until = self.now + self.random.random_range(0..40_000);
            }
            let worker = &self.workers[index];
            if worker.frozen_until > self.now {
                continue;
            }
            let held: Vec<AttemptKey> = worker.held.keys().cloned().collect();
            self.send(Happening::Request { request: worker.heartbeat(), reply: ReplyTo(Some(worker.name.clone())) });
            held.iter().for_each(|attempt| self.ask_leader(index, attempt));
        }
    }

    /// Takes the answer to a heartbeat, a claim or a request for a permit.
    pub(super) fn receive(&mut self, reply: &ReplyTo, answer: &[u8]) -> Result<(), Broken> {
        let address: Vec<&str> = reply.0.as_ref().unwrap().split('.').collect();
        let Some(worker) = self.workers.iter().position(|it| it.name == address[0] && it.frozen_until <= self.now)
        else {
            return Ok(());
        };
        let [_, run, attempt, question] = address[..] else {
            for (run, unwanted) in codec::decode::<HeldAttempts>(answer).unwrap() {
                unwanted
                    .into_iter()
                    .for_each(|it| self.report(worker, (run.id.clone(), it), Outcome::Suspended {}, None));
            }
            return Ok(());
        };
        let attempt = (run.parse().unwrap(), AttemptId(attempt.parse().unwrap()));
        let held = self.workers[worker].held.get_mut(&attempt);
        let Some(held) = held.filter(|held| held.question().as_deref() == Some(question)) else { return Ok(()) };
        let ignores_refusal = self.planted == Some(Planted::NoClaim) && !held.is_claimed();
        let permission = if ignores_refusal { Permission::Granted } else { codec::decode(answer).unwrap() };
        match (permission, held.activity) {
            (Permission::Granted, Activity::Claiming { with_permit: true, .. }) => {
                self.note_claim(&attempt)?;
                self.start_call(worker, attempt)?;
            }
            (Permission::Stop, Activity::Claiming { nonce, with_permit: true }) => {
                // It has yet to learn whether the attempt is its own to hand back.
                held.activity = Activity::Claiming { nonce, with_permit: false };
                self.ask_leader(worker, &attempt);
            }
            (Permission::Granted, Activity::Claiming { .. }) => self.begin(worker, attempt)?,
            (Permission::Stop, Activity::Claiming { .. }) => drop(self.workers[worker].held.remove(&attempt)),
            (Permission::Granted, _) => self.start_call(worker, attempt)?,
            (Permission::Stop, _) => self.report(worker, attempt, Outcome::Suspended {}, None),
        }
        Ok(())
    }

    fn start_call(&mut self, worker: usize, attempt: AttemptKey) -> Result<(), Broken> {
        let fault = self.strikes(0.25).then(|| *FAULTS.choose(&mut self.random).unwrap());
        let tokens = match fault {
            Some(Cause::RateLimit | Cause::BadRequest | Cause::BadKey) => Tokens::default(),
            _ => Tokens { output: self.random.random_range(50..=BOUNDS.output), ..BOUNDS },
        };
        let held = self.workers[worker].held.get_mut(&attempt).unwrap();
        held.activity = Activity::Calling(tokens, fault);
        let usd = price_of(&held.assignment).usd(&tokens);
        self.meter_user(&attempt.0, usd)?;
        self.audit(&attempt.0).meter(tokens.total())?;
        let time = self.random.random_range(1..4000);
        self.after(time, Happening::WorkEnds { worker, attempt });
        Ok(())
    }

    pub(super) fn end_work(&mut self, worker: usize, attempt: AttemptKey) {
        let Worker { held, frozen_until, .. } = &mut self.workers[worker];
        if let Some(frozen) = frozen_until.checked_sub(self.now).filter(|frozen| *frozen > 0) {
            return self.after(frozen, Happening::WorkEnds { worker, attempt });
        }
        let Some(held) = held.get_mut(&attempt).filter(|held| held.is_claimed()) else { return };
        let assignment = held.assignment.clone();
        let fault = match std::mem::replace(&mut held.activity, Activity::AwaitingPermit) {
            Activity::Claiming { .. } | Activity::AwaitingPermit => return,
            Activity::Computing => None,
            Activity::Calling(tokens, fault) => {
                let call = call_of(&attempt, held.calls.len());
                let settlement =
                    settlement(held.calls.len(), Some(tokens).filter(|_| fault != Some(Cause::ProviderError)));
                held.calls.push(settlement);
                self.settle(call, settlement, fault);
                fault
            }
        };
        let (outcome, plan) = match fault {
            Some(Cause::RateLimit) => return,
            Some(cause) => (Outcome::Failed { failure: Failure::new(cause, "it failed"), feedback: None }, None),
            None => self.outcome(&attempt, &assignment),
        };
        self.report(worker, attempt, outcome, plan);
    }

    fn settle(&mut self, call: Call, settlement: Settlement, fault: Option<Cause>) {
        let outcome = match fault {
            Some(Cause::RateLimit) => CallOutcome::Throttled { wait: Duration::from_secs(2) },
            Some(Cause::ProviderError) => CallOutcome::Faulted { error: ErrorSignature::of("down") },
            _ => CallOutcome::Answered {},
        };
        let request = LeaderRequest::Settle { call, settlement, outcome, announced_limits: vec![] };
        self.send(Happening::Request { request, reply: ReplyTo(None) });
    }

    fn report(&mut self, worker: usize, key: AttemptKey, outcome: Outcome, plan: Option<Arc<Plan>>) {
        let held = self.workers[worker].held.extract_if(&key..=&key, |_, held| held.is_claimed()).next();
        let Some((_, HeldAttempt { assignment, mut calls, activity })) = held else { return };
        if let Activity::Calling(..) = activity {
            calls.push(settlement(calls.len(), None));
        }
        let (run, attempt) = key;
        let has_patch = assignment.code.is_some() && plan.is_none() && matches!(outcome, Outcome::Succeeded(_));
        let checkpoint = has_patch.then(|| checkpoint_with_patch(&attempt.to_string()));
        let report =
            AttemptReport { generation: Generation::UNKNOWN, attempt, outcome, calls, transcript: None, checkpoint };
        self.send(Happening::Input { run, event: Box::new(Event::Reported(report, plan)) });
    }
}
