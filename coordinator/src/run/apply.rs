//! Folding decisions into the state. Nothing here chooses anything: what a recorded decision
//! does must stay the same in every release.

use std::sync::Arc;

use muster_shared::{
    ids::AttemptId,
    outcome::{Cause, Failure},
    plan::Plan,
    report::{RunStatus, Status},
};

use super::{Amendment, Attempt, Decision, Ending, Kind, NodeId, Run, State, decision::Share, graph::Feed};

impl Run {
    pub fn apply(&mut self, decision: &Decision) {
        match decision {
            Decision::Started(_) => {}
            Decision::Amended(amendment) => self.amend(amendment),
            Decision::Dispatched { attempt, node, at, .. } => {
                self.attempts.push(Attempt { node: *node, started_at: *at, worker: None, ending: None });
                self.live.insert(*attempt);
                self.graph.update(*node, |node| {
                    node.status = Status::Running;
                    node.attempts.push(*attempt);
                });
            }
            Decision::Claimed { attempt, worker } => self.attempts[*attempt as usize].worker = Some(worker.clone()),
            Decision::Permitted { attempt, call, most } => {
                self.ledger.hold(self.payer(*attempt), (*attempt, *call), *most)
            }
            Decision::Settled { attempt, call, tokens, usd } => {
                self.ledger.settle(self.payer(*attempt), (*attempt, *call), *tokens, *usd)
            }
            Decision::Accepted { attempt, product, .. } => {
                let node = self.close(*attempt, Ending::Succeeded {});
                self.graph.succeed(node, product.clone());
            }
            Decision::Closed { attempt, ending, feedback, retry_at, .. } => {
                let node = self.close(*attempt, ending.clone());
                self.graph.update(node, |node| {
                    if let Ending::Failed { failure } = ending {
                        node.tries.failed += 1;
                        node.failure = Some(failure.clone());
                    }
                    node.tries.lost += u32::from(*ending == Ending::Lost {});
                    // A 500 between two tries must not erase what a failed check said.
                    node.tries.feedback = feedback.clone().or(node.tries.feedback.take());
                });
                self.graph.wait(node, *retry_at);
            }
            Decision::GaveUp { node, failure } => {
                self.graph.stop(*node, Status::Failed, failure);
                let skipped = Failure::new(
                    Cause::DependencyFailed,
                    format!("it depends on `{}`, which failed", self.name(*node)),
                );
                self.graph.skip_around(*node, &skipped);
            }
            Decision::Waiting { reason } => self.waiting = reason.clone(),
            Decision::Paused { failure, abandoned } => {
                (self.state, self.waiting) = (State::Paused(failure.clone()), None);
                for attempt in self.live.clone() {
                    if *abandoned || self.attempts[attempt as usize].worker.is_none() {
                        let node = self.close(attempt, Ending::Suspended {});
                        self.graph.wait(node, 0);
                    }
                }
            }
            Decision::Resumed { pool, budget, retry } => {
                (self.state, self.pool, self.budget) = (State::Running, pool.clone(), *budget);
                self.start.plan_only = false;
                self.reopen(*retry);
            }
            Decision::Ended { status, failure, at } => {
                (self.state, self.waiting) =
                    (State::Ended { status: *status, failure: failure.clone(), at: *at }, None);
                self.stop_the_rest(*status);
            }
        }
    }

    fn amend(&mut self, amendment: &Amendment) {
        match amendment {
            Amendment::Planning {} => {
                self.graph.add(Kind::Plan, None, vec![]);
            }
            Amendment::Prepared {} => {
                if let Some(plan) = &self.start.prepared {
                    self.adopt(plan.get().clone());
                }
            }
            Amendment::Planned { plan } => self.adopt(plan.get().clone()),
            Amendment::Condensing { node, shares } => {
                let children: Vec<NodeId> = shares.iter().map(|share| self.add_condenser(*node, share)).collect();
                self.graph.refeed(*node, &children);
            }
            Amendment::Synthesis {} => self.add_merge(Kind::Synthesis),
            Amendment::Check {} => self.add_merge(Kind::Check),
        }
    }

    fn adopt(&mut self, plan: Arc<Plan>) {
        self.graph.add_plan(&plan);
        self.plan = Some(plan);
    }

    fn add_condenser(&mut self, parent: NodeId, share: &Share) -> NodeId {
        let feeds = self.graph[parent].feeds[share.feeds.clone()]
            .iter()
            .map(|feed| Feed { node: feed.node, bytes: share.bytes });
        self.graph.add(Kind::Condense, Some(parent), feeds.collect())
    }

    fn add_merge(&mut self, kind: Kind) {
        let succeeded = self.graph.own().filter(|&node| self.graph[node].status == Status::Succeeded);
        let feeds = succeeded.map(|node| Feed { node, bytes: None }).collect();
        self.merge = Some(self.graph.add(kind, None, feeds));
    }

    fn close(&mut self, id: AttemptId, ending: Ending) -> NodeId {
        self.live.remove(&id);
        self.ledger.write_off(id);
        let attempt = &mut self.attempts[id as usize];
        attempt.ending = Some(ending);
        attempt.node
    }

    /// The node whose budget an attempt spends.
    pub(super) fn payer(&self, attempt: AttemptId) -> NodeId {
        let node = self.attempts[attempt as usize].node;
        self.graph[node].parent.unwrap_or(node)
    }

    fn stop_the_rest(&mut self, status: RunStatus) {
        for attempt in self.live.clone() {
            self.close(attempt, Ending::Cancelled {});
        }
        let cancelled = Failure::new(Cause::Cancelled, "the run was cancelled");
        let aborted = Failure::new(Cause::Aborted, "the run had already failed");
        for node in self.graph.all() {
            match (self.graph[node].status, status) {
                (Status::Waiting | Status::Running, RunStatus::Cancelled) => {
                    self.graph.stop(node, Status::Cancelled, &cancelled)
                }
                (Status::Running, _) => self.graph.stop(node, Status::Cancelled, &aborted),
                (Status::Waiting, _) => self.graph.stop(node, Status::Skipped, &aborted),
                _ => {}
            }
        }
    }

    fn reopen(&mut self, retry: bool) {
        let again = |run: &Self, node: NodeId| {
            run.graph[node].status == Status::Cancelled || retry && run.graph[node].is_missing()
        };
        // A merge that lacked a subtask's result is out of date once that subtask goes again.
        if self.graph.own().any(|node| again(self, node))
            && let Some(merge) = self.merge.take()
        {
            for node in merge..self.graph.all().end {
                if self.graph[node].status == Status::Waiting {
                    self.graph.stop(node, Status::Skipped, &Failure::new(Cause::Aborted, "a retry replaced it"));
                }
            }
        }
        for node in self.graph.all() {
            if again(self, node) && self.is_wanted(node) {
                self.graph.reopen(node);
            }
        }
    }

    /// Whether anything would use this node's result.
    pub(super) fn is_wanted(&self, node: NodeId) -> bool {
        match self.graph[node].kind {
            Kind::Plan => self.plan.is_none(),
            Kind::Subtask(_) => true,
            Kind::Condense => {
                self.graph[node].parent.is_some_and(|parent| self.is_wanted(parent) && !self.graph[parent].is_missing())
            }
            Kind::Synthesis | Kind::Check => self.merge == Some(node),
        }
    }
}
