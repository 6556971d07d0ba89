//! Giving each attempt to one worker, however many were sent its ticket.
//!
//! A claim is granted once a record holds it, so the next leader knows of it too. One record carries many claims.

use muster_types::{
    ids::{AttemptId, RunId, RunKey},
    wire::{Claim, Permission, ReplyTo},
};

use super::{LeaderCore, find};
use crate::policy::{Moment, reports};

impl LeaderCore {
    /// A worker that asks again with the same claim gets the same answer.
    pub(super) fn claim(&mut self, run: &RunId, claim: Claim, reply: ReplyTo, moment: Moment) {
        // Its worker asks again, by when the run may be back.
        if self.unloaded.contains(run) {
            return;
        }
        let Some(loaded) = find(&mut self.runs, run, claim.generation) else {
            return self.answer(reply, &Permission::Stop);
        };
        loaded.decide(moment, |state| reports::claim(state, &claim));
        let has_won = loaded.state().attempt(claim.attempt).is_some_and(|attempt| {
            attempt.end.is_none() && attempt.worker.as_ref() == Some(&claim.worker) && attempt.nonce == claim.nonce
        });
        if has_won {
            loaded.silent.remove(&claim.attempt);
            loaded.grant_when_recorded(reply);
        } else {
            self.answer(reply, &Permission::Stop);
        }
    }

    /// Whether the attempt is `worker`'s. A worker of the first release claims in the journal, which its request can overtake.
    pub(super) fn is_holder(&mut self, run: &RunKey, attempt: AttemptId, worker: String, moment: Moment) -> bool {
        let Some(loaded) = find(&mut self.runs, &run.id, run.generation) else { return false };
        let claim = Claim { generation: run.generation, attempt, worker, nonce: 0 };
        loaded.decide(moment, |state| reports::claim(state, &claim));
        loaded.state().attempt(attempt).is_some_and(|attempt| attempt.worker == Some(claim.worker))
    }

    /// Says whether a command may start.
    pub(super) fn begin(&mut self, run: &RunKey, attempt: AttemptId, worker: String, reply: ReplyTo, moment: Moment) {
        let is_wanted = self.is_holder(run, attempt, worker, moment)
            && self.run(&run.id).is_some_and(|run| run.is_running() && run.live().contains(&attempt));
        if !self.unloaded.contains(&run.id) {
            self.answer(reply, &if is_wanted { Permission::Granted } else { Permission::Stop });
        }
    }
}
