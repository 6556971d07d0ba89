//! Attempts start, save their progress and end.

use muster_types::{
    blob::Blob,
    failure::Cause,
    ids::{AttemptId, NodeId},
    status::Status,
    time::Millis,
    wire::{Checkpoint, SelfReportedUsage},
};

use crate::{
    decision::{AttemptEnd, NextAttempt},
    state::{Attempt, Feedback, Node, NodeFailure, RunState},
};

impl RunState {
    pub(super) fn open_attempt(&mut self, attempt: AttemptId, node: NodeId, at: Millis) {
        let requirements = self[node].requirements();
        *self.live_by_requirements.entry(requirements.clone()).or_default() += 1;
        self.attempts.push(Attempt {
            node,
            requirements,
            follows_a_fault: self[node].cause().is_some_and(Cause::is_transient),
            active_period: self.active_period(),
            started_at: at,
            ended_at: None,
            worker: None,
            nonce: 0,
            end: None,
            patch: None,
            counts: true,
        });
        self.live.insert(attempt);
        self.graph.update(node, |node| {
            node.status = Status::Running;
            node.attempts.push(attempt);
        });
    }

    pub(super) fn save_checkpoint(&mut self, attempt: AttemptId, checkpoint: &Checkpoint, is_current: bool) {
        self.sources.note(&checkpoint.readings);
        let attempt = &mut self.attempts[attempt.index()];
        if let Some(patch) = &checkpoint.patch {
            attempt.patch = Some(Box::new(patch.clone()));
        }
        if is_current {
            self.graph.update(attempt.node, |node| note_progress(node, checkpoint));
        }
    }

    /// Returns the attempt's node.
    pub(super) fn close_attempt(&mut self, id: AttemptId, end: AttemptEnd, at: Option<Millis>) -> NodeId {
        self.closed.push(id);
        self.live.remove(&id);
        if self.ledger.awaits_self_report(id) {
            self.ledger.note_self_reported(&self.charged_nodes(id), SelfReportedUsage::Unknown {});
        }
        self.ledger.write_off(&self.charged_nodes(id), id);
        self.drop_used_answer(self[id].node, &end);
        let attempt = &mut self.attempts[id.index()];
        match self.live_by_requirements.get_mut(&attempt.requirements) {
            Some(live) if *live > 1 => *live -= 1,
            _ => drop(self.live_by_requirements.remove(&attempt.requirements)),
        }
        attempt.counts = end != AttemptEnd::Suspended {};
        attempt.end = Some(end);
        attempt.ended_at = at;
        attempt.node
    }

    /// Ends a live attempt through no fault of its own, so that its node goes again.
    pub(super) fn take_back_attempt(&mut self, attempt: AttemptId) {
        let node = self.close_attempt(attempt, AttemptEnd::Suspended {}, None);
        self.graph.wait(node, 0);
    }

    /// For an attempt that has just closed with no result.
    pub(super) fn prepare_next_attempt(&mut self, closed: AttemptId, feedback: Option<Blob>, next: NextAttempt) {
        let id = self[closed].node;
        let refused_bytes = (next == NextAttempt::Condense).then(|| self.total_input_bytes(id));
        let attempt = &mut self.attempts[closed.index()];
        attempt.counts &= next.uses_an_attempt();
        self.graph.update(id, |node| {
            match &attempt.end {
                Some(AttemptEnd::Failed { failure }) => {
                    node.tries.errors.extend(next.uses_an_attempt().then(|| failure.signature()));
                    node.failure = Some(NodeFailure::Recorded(failure.clone()));
                }
                Some(AttemptEnd::Lost { alone }) => {
                    node.tries.lost += 1;
                    node.tries.lost_alone += u32::from(*alone);
                }
                _ => {}
            }
            match next {
                NextAttempt::Retry => {}
                NextAttempt::Condense => node.tries.refused_bytes = refused_bytes,
                NextAttempt::Repair => node.tries.repaired = true,
                NextAttempt::Fallback => node.tries.fell_back = true,
                NextAttempt::LastTry => node.tries.last_try = true,
                NextAttempt::Isolate => node.tries.isolated = true,
            }
            if feedback.is_some() || next == NextAttempt::Fallback {
                node.forget_conversation();
            }
            // A 500 between two tries must not erase what a failed check said.
            if let Some(feedback) = feedback {
                node.tries.feedback = Some(Feedback::Recorded(feedback));
            }
        });
    }
}

fn note_progress(node: &mut Node, checkpoint: &Checkpoint) {
    // Over an agent's many calls, faults with answers between them must not add up to a failure.
    let last = node.checkpoint.as_ref().and_then(|last| last.conversation.as_ref());
    let has_gone_on = checkpoint.conversation.as_ref().is_some_and(|now| last.is_none_or(|last| !last.is_same(now)));
    if has_gone_on && node.cause() == Some(Cause::ProviderError) {
        node.failure = None;
        node.tries.errors.pop();
    }
    if let Some(rework) = node.rework.as_mut().filter(|_| checkpoint.conversation.is_some()) {
        rework.carried = None;
    }
    node.checkpoint = Some(Box::new(Checkpoint { readings: vec![], ..checkpoint.clone() }));
}
