//! Calls are queued, put into a provider's batch, and answered.

use muster_types::{
    blob::Blob,
    ids::{AttemptId, NodeId},
    status::Status,
    time::Millis,
    wire::{BatchAnswer, DeferredCall},
};

use crate::{
    decision::{AttemptEnd, BatchVerdict},
    state::{Deferral, NodeKind, Prepaid, ProviderBatch, QueuedCall, Requirements, RunState},
};

impl RunState {
    fn set_deferral(&mut self, id: NodeId, deferral: Deferral) {
        self.graph.update(id, |node| node.deferral = deferral);
    }

    pub(super) fn batch_mut(&mut self, node: NodeId) -> &mut ProviderBatch {
        self.provider_batches.all.get_mut(&node).expect("only a batch's node has news of one")
    }

    pub(super) fn queue_call(&mut self, attempt: AttemptId, call: &DeferredCall) {
        let node = self[attempt].node;
        self.provider_batches.answers.remove(&node);
        self.provider_batches.queue.insert(node, QueuedCall { attempt, call: call.clone() });
        self.set_deferral(node, Deferral::Queued);
    }

    pub(super) fn send_live(&mut self, nodes: &[NodeId]) {
        for &id in nodes {
            self.provider_batches.queue.remove(&id);
            self.set_deferral(id, Deferral::None);
            self.graph.update(id, |node| node.batch_rounds = u8::MAX);
        }
    }

    /// Has the queued calls prepared again, since a resume may change their cap.
    pub(super) fn clear_batch_queue(&mut self) {
        self.provider_batches.finished_early = None;
        self.provider_batches.refusals_in_a_row = 0;
        for id in std::mem::take(&mut self.provider_batches.queue).into_keys() {
            self.set_deferral(id, Deferral::None);
        }
    }

    pub(super) fn add_batch(&mut self, members: &[NodeId], since: Millis) {
        let Requirements { pool, role, .. } = self[members[0]].requirements();
        let requirements = Requirements { pool, role, prepaid: Some(Prepaid::Batch), ..Requirements::default() };
        let node = self.graph.add(NodeKind::ProviderBatch, requirements, None, vec![]);
        members.iter().for_each(|&member| self.set_deferral(member, Deferral::Sent));
        let batches = &mut self.provider_batches;
        let members: Vec<_> = members.iter().filter_map(|member| batches.queue.remove_entry(member)).collect();
        batches.all.insert(node, ProviderBatch { requests: members.len(), members, since, id: None, answered: None });
        batches.open.insert(node);
    }

    pub(super) fn collect_batch(&mut self, node: NodeId, responses: &[Option<Blob>], verdict: BatchVerdict) {
        let batch = self.batch_mut(node);
        batch.answered = Some(responses.iter().flatten().count());
        for ((member, queued), response) in std::mem::take(&mut batch.members).into_iter().zip(responses) {
            let answer = response.clone().map(|response| BatchAnswer { call: queued.call, response });
            self.graph.update(member, |node| {
                node.deferral = if answer.is_some() { Deferral::Answered } else { Deferral::None };
                node.batch_rounds = node.batch_rounds.saturating_add(u8::from(verdict == BatchVerdict::Taken));
            });
            if let Some(failure) =
                self.provider_batches.finished_early.clone().filter(|_| answer.is_none() && !self[member].has_ended())
            {
                self.graph.stop(member, Status::Skipped, failure);
            }
            self.provider_batches.answers.extend(answer.map(|answer| (member, answer)));
        }
        self.graph.update(node, |node| node.tries.errors.clear());
        let batches = &mut self.provider_batches;
        match verdict {
            BatchVerdict::Taken => batches.refusals_in_a_row = 0,
            BatchVerdict::Refused => batches.refusals_in_a_row += 1,
            BatchVerdict::TooLarge { most_requests } => batches.most_requests = Some(most_requests),
        }
    }

    /// An answer outlives an attempt that was cut short, since it is paid for.
    pub(super) fn drop_used_answer(&mut self, node: NodeId, end: &AttemptEnd) {
        let is_used = matches!(end, AttemptEnd::Succeeded {} | AttemptEnd::Failed { .. });
        if is_used && self.provider_batches.answers.remove(&node).is_some() {
            self.set_deferral(node, Deferral::None);
        }
    }
}
