//! Giving each attempt to one worker, however many were sent its ticket.
//!
//! A claim is granted once a record holds it, so the next leader knows of it too. One record carries many claims.

use muster_types::{
    ids::{AttemptId, RunId, RunKey},
    wire::{Claim, Permission, ReplyTo},
};

use super::{LeaderCore, find};
use crate::policy::{Moment, reports};

/// Who asks about an attempt.
pub struct Asker {
    pub worker: String,
    /// Set if the question is also a claim.
    pub nonce: Option<u64>,
}

impl LeaderCore {
    /// A worker that asks again with the same claim gets the same answer.
    pub(super) fn claim(&mut self, id: RunId, claim: Claim, reply: ReplyTo, moment: Moment) {
        let run = RunKey { id, generation: claim.generation };
        let asker = Asker { worker: claim.worker, nonce: Some(claim.nonce) };
        let has_won = self.is_holder(&run, claim.attempt, asker, moment);
        match self.runs.get_mut(&run.id) {
            Some(loaded) if has_won => loaded.grant_when_recorded(reply),
            _ => self.refuse(&run.id, reply),
        }
    }

    /// Says whether an attempt may go on to something that cannot be undone.
    pub(super) fn begin(&mut self, run: &RunKey, attempt: AttemptId, worker: String, reply: ReplyTo, moment: Moment) {
        let is_holder = self.is_holder(run, attempt, Asker { worker, nonce: None }, moment);
        if is_holder && self.run(&run.id).is_some_and(|run| run.is_running()) {
            self.answer(reply, &Permission::Granted);
        } else {
            self.refuse(&run.id, reply);
        }
    }

    /// Nothing is said about a run that is being loaded. Its worker asks again, by when the run may be back.
    pub(super) fn refuse(&mut self, run: &RunId, reply: ReplyTo) {
        if !self.unloaded.contains(run) {
            self.answer(reply, &Permission::Stop);
        }
    }

    /// Whether the attempt is live and the asker's. One that nobody has claimed becomes theirs, even with no nonce:
    /// a worker of the first release claims in the journal, and its question can overtake that.
    pub(super) fn is_holder(&mut self, run: &RunKey, attempt: AttemptId, asker: Asker, moment: Moment) -> bool {
        let Some(loaded) = find(&mut self.runs, &run.id, run.generation) else { return false };
        let claim =
            Claim { generation: run.generation, attempt, worker: asker.worker, nonce: asker.nonce.unwrap_or(0) };
        loaded.decide(moment, |state| reports::claim(state, &claim));
        loaded.state().attempt(attempt).is_some_and(|held| {
            let is_same_delivery = asker.nonce.is_none_or(|nonce| nonce == held.nonce);
            held.end.is_none() && held.worker == Some(claim.worker) && is_same_delivery
        })
    }
}
