//! Folding decisions into the state. Nothing here chooses anything: what a recorded decision
//! does must stay the same in every release.

use std::sync::Arc;

use muster_shared::{
    agents,
    ids::{AttemptId, Millis},
    job::{Role, powers},
    outcome::{Cause, Failure, Product},
    plan::{Action, Plan, Step, Subtask},
    report::{RunStatus, Status},
    setup::LABEL_BYTES,
    wire::{Checkpoint, Hearsay},
};

use super::{
    Amendment, Attempt, Decision, Ending, Kind, Lane, NodeId, Run, State,
    decision::{Share, Then},
    failing::is_transient,
    graph::{Feed, Node},
    prefix::Prefixes,
};

/// The input that is taken to last as long as a call's fixed part.
const BYTES_PER_WEIGHT: u64 = 4 << 10;
/// Keeps the longest possible chain within its type.
const MOST_WEIGHT: u64 = 10_000;

impl Run {
    pub fn apply(&mut self, decision: &Decision) {
        match decision {
            Decision::Started(_) => {}
            Decision::Amended(amendment) => self.amend(amendment),
            Decision::Dispatched { attempt, node, at, .. } => {
                let (lane, follows_a_fault) =
                    (self.graph[*node].lane(), self.graph[*node].failure.as_ref().is_some_and(is_transient));
                *self.live_by_lane.entry(lane.clone()).or_default() += 1;
                self.attempts.push(Attempt {
                    node: *node,
                    lane,
                    follows_a_fault,
                    stint: self.stint(),
                    started_at: *at,
                    ended_at: None,
                    worker: None,
                    ending: None,
                    patch: None,
                    counts: true,
                });
                self.live.insert(*attempt);
                self.graph.update(*node, |node| {
                    node.status = Status::Running;
                    node.attempts.push(*attempt);
                });
            }
            Decision::Claimed { attempt, worker } => self.attempts[*attempt as usize].worker = Some(worker.clone()),
            Decision::Permitted { attempt, call, most } => {
                self.ledger.hold(&self.charged(*attempt), (*attempt, *call), *most)
            }
            Decision::Settled { attempt, call, charge, metered, hearsay, request } => {
                let nodes = self.charged(*attempt);
                self.ledger.settle(&nodes, (*attempt, *call), *charge, *metered);
                request
                    .iter()
                    .filter(|_| charge.tokens.total() > 0)
                    .for_each(|request| self.ledger.note_request(*request));
                hearsay.iter().for_each(|hearsay| self.ledger.hear(&nodes, *hearsay));
            }
            Decision::Saved { attempt, checkpoint, current } => {
                self.sources.note(&checkpoint.readings);
                let attempt = &mut self.attempts[*attempt as usize];
                attempt.patch = checkpoint.patch.clone().map(Box::new).or(attempt.patch.take());
                if *current {
                    self.graph.update(attempt.node, |node| note_progress(node, checkpoint));
                }
            }
            Decision::Accepted { attempt, product, at } => {
                let node = self.close(*attempt, Ending::Succeeded {}, Some(*at));
                self.succeed(node, product);
            }
            Decision::Proposed { attempt, product, at } => {
                let node = self.close(*attempt, Ending::Succeeded {}, Some(*at));
                self.hold_for_review(node, product);
            }
            Decision::Adopted { node, product } => self.adopt_result(*node, product),
            Decision::Returned { node, failure, feedback, counts, redirect } => {
                self.return_result(*node, failure, feedback.clone(), *counts, redirect)
            }
            Decision::Released { node } => self.graph.update(*node, |node| node.family().hold = None),
            Decision::Requeued { node, product } => self.requeue(*node, product),
            Decision::Won { node, entrant, is_final } => self.crown(*node, *entrant, *is_final),
            Decision::Gated { node } => self.graph.update(*node, |node| node.is_gated = true),
            Decision::Round { last } => self.start_round(*last),
            Decision::Approved {} => self.is_approved = true,
            Decision::Piloting { nodes } => self.reserve_all_but(nodes),
            Decision::Staffed { slots } => self.pilot.slots = *slots,
            Decision::Closed { attempt, ending, feedback, at, retry_at, then } => {
                let node = self.close(*attempt, ending.clone(), Some(*at));
                self.attempts[*attempt as usize].counts &= then.uses_an_attempt();
                let refused_bytes = (*then == Then::Condense).then(|| self.feeds_bytes(node));
                self.graph.update(node, |node| {
                    note_ending(node, ending, *then);
                    node.tries.refused_bytes = refused_bytes.or(node.tries.refused_bytes);
                    // A 500 between two tries must not erase what a failed check said.
                    node.tries.feedback = feedback.clone().or(node.tries.feedback.take());
                    if feedback.is_some() || *then == Then::Fallback {
                        node.forget_conversation();
                    }
                });
                self.graph.wait(node, *retry_at);
            }
            Decision::GaveUp { node, failure } => {
                self.graph.stop(*node, Status::Failed, failure);
                self.dismiss(*node);
                let skipped = Failure::new(
                    Cause::DependencyFailed,
                    format!("it depends on `{}`, which failed", self.name(*node)),
                );
                self.graph.skip_around(*node, &skipped);
            }
            Decision::Reopened { node, failure, feedback, rivals, resolver } => {
                self.send_back(*node, failure, feedback.clone(), rivals, *resolver)
            }
            Decision::Waiting { reason } => self.waiting = reason.clone(),
            Decision::Paused { failure, abandoned } => {
                (self.state, self.waiting) = (State::Paused(failure.clone()), None);
                if failure.cause == Cause::Piloted {
                    self.end_pilot();
                }
                for attempt in self.live.clone() {
                    if *abandoned || self.attempts[attempt as usize].worker.is_none() {
                        let node = self.close(attempt, Ending::Suspended {}, None);
                        self.graph.wait(node, 0);
                    }
                }
            }
            Decision::Resumed { pool, budget, retry, forgive, at, timeout, max_output_tokens, tolerate } => {
                self.timeout = timeout.or(self.timeout);
                if let Some((cap, setup)) = max_output_tokens.zip(self.start.setup.value.as_mut()) {
                    Arc::make_mut(setup).models.values_mut().for_each(|model| model.cap_output(cap));
                }
                if let Some(setup) = self.start.setup.value.as_mut().filter(|_| tolerate.is_some()) {
                    Arc::make_mut(setup).job.tolerate = *tolerate;
                }

                if !self.is_going() {
                    self.stints.push(*at);
                }
                (self.state, self.pool, self.budget) = (State::Running, pool.clone(), *budget);
                self.start.plan_only = false;
                self.reopen(*retry);
                for node in self.graph.all().filter(|_| *forgive) {
                    self.graph.update(node, forgive_faults);
                }
            }
            Decision::Curtailed { failure } => {
                if self.plan.is_some() {
                    self.start_round(true);
                }
                for node in self.graph.all() {
                    if self.graph[node].status == Status::Waiting {
                        self.graph.stop(node, Status::Skipped, failure);
                    }
                }
            }
            Decision::Ended { status, failure, at } => {
                (self.state, self.waiting) =
                    (State::Ended { status: *status, failure: failure.clone(), at: *at }, None);
                self.stop_the_rest(*status, *at);
            }
        }
    }

    fn amend(&mut self, amendment: &Amendment) {
        match amendment {
            Amendment::Planning {} => drop(self.add_planner(None)),
            Amendment::Prepared {} => {
                if let Some(plan) = &self.start.prepared {
                    self.adopt(plan.get().clone());
                }
            }
            Amendment::Planned { plan } => self.adopt(plan.get().clone()),
            Amendment::Outlined { node, plan } => self.outline(*node, plan.get().clone()),
            Amendment::Assembled {} => self.adopt(Arc::new(self.assemble(None))),
            Amendment::Condensing { node, shares } => {
                let children: Vec<NodeId> = shares.iter().map(|share| self.add_condenser(*node, share)).collect();
                self.graph.refeed(*node, &children);
            }
            Amendment::Synthesis {} => self.add_merge(Kind::Synthesis),
            Amendment::Check {} => self.add_merge(Kind::Check),
            Amendment::Merge {} => self.add_merge(Kind::Merge),
            Amendment::Cite {} => self.add_merge(Kind::Cite),
            Amendment::Helpers { node, helpers } => self.add_helpers(*node, helpers),
            Amendment::Replanning {} => self.add_replanner(),
            Amendment::Revised { plan } => self.adopt(plan.get().clone()),
            Amendment::Join {} => self.add_join(),
            Amendment::Repair { feedback } => self.add_repair(feedback.clone()),
        }
    }

    fn adopt(&mut self, plan: Arc<Plan>) {
        let (setup, old) = (self.start.setup.get().clone(), self.plan.take());
        let job = &setup.job;
        let agents_run_commands =
            self.is_code() && (job.setup.is_some() || job.check.is_some() || !job.checks.is_empty());
        let needs = |step: &Step| Lane {
            pool: step.pool.clone(),
            role: setup.role_for(step),
            commands: matches!(step.action, Action::Run(_))
                || step.check.is_some()
                || agents_run_commands
                || step.agent.is_some(),
            powers: powers(&step.tools).into_iter().chain(step.agent.as_deref().map(agents::power)).collect(),
            isolated: false,
        };
        let first_new = self.graph.all().end;
        // Larger files take longer. Nothing else says how long a subtask will take.
        let weight = |subtask: &Subtask| 1 + (setup.own_bytes(subtask) / BYTES_PER_WEIGHT).min(MOST_WEIGHT) as u32;
        self.prefixes = Prefixes::new(&plan, &setup);
        self.graph.lay_out(&plan, old.as_deref(), needs, weight).into_iter().for_each(|dropped| self.dismiss(dropped));
        if self.is_code() {
            self.joining.rank(&plan);
        }
        self.plan = Some(plan);
        self.gate_from(first_new);
        if old.is_none() {
            let briefing = setup.models.get(&Role::Synthesizer).map_or(0, |model| self.briefing(model).0.len());
            self.synthesis_bytes = (job.task.len() + briefing) as u64;
        }
    }

    fn add_condenser(&mut self, parent: NodeId, share: &Share) -> NodeId {
        let feeds = self.graph[parent].feeds[share.feeds.clone()]
            .iter()
            .map(|feed| Feed { node: feed.node, bytes: share.bytes });
        let needs = Lane { commands: false, powers: vec![], isolated: false, ..self.graph[parent].lane() };
        self.graph.add(Kind::Condense, needs, Some(parent), feeds.collect())
    }

    pub(super) fn close(&mut self, id: AttemptId, ending: Ending, at: Option<Millis>) -> NodeId {
        self.closed.push(id);
        self.live.remove(&id);
        if self.ledger.is_owed_a_word(id) {
            self.ledger.hear(&self.charged(id), Hearsay::Unknown {});
        }
        self.ledger.write_off(id);
        let attempt = &mut self.attempts[id as usize];
        match self.live_by_lane.get_mut(&attempt.lane) {
            Some(live) if *live > 1 => *live -= 1,
            _ => drop(self.live_by_lane.remove(&attempt.lane)),
        }
        attempt.counts = ending != Ending::Suspended {};
        (attempt.ending, attempt.ended_at) = (Some(ending), at);
        attempt.node
    }

    /// The node whose budget an attempt spends.
    pub(super) fn payer(&self, attempt: AttemptId) -> NodeId {
        let node = self.attempts[attempt as usize].node;
        self.ancestors(node).last().unwrap_or(node)
    }

    /// The nodes whose cost an attempt's is part of.
    pub(super) fn charged(&self, attempt: AttemptId) -> Vec<NodeId> {
        let node = self.attempts[attempt as usize].node;
        self.ancestors(node).chain([node]).collect()
    }

    /// The node that `node` serves, the one that that serves, and so on.
    pub(super) fn ancestors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.graph[node].parent, |&node| self.graph[node].parent)
    }

    pub(super) fn succeed(&mut self, node: NodeId, product: &Product) {
        if self.subtask(node).is_some() {
            self.synthesis_bytes += product.output.blob.size() + self.name(node).len() as u64 + LABEL_BYTES;
        }
        self.graph.succeed(node, product.clone());
    }

    /// Stops a node that nothing wants any more, and all that serves it.
    pub(super) fn call_off(&mut self, node: NodeId, status: Status, failure: &Failure) {
        if let Some(&attempt) = self.graph[node].attempts.last().filter(|attempt| self.live.contains(attempt)) {
            self.close(attempt, Ending::Cancelled {}, None);
        }
        if matches!(self.graph[node].status, Status::Waiting | Status::Running) {
            self.graph.stop(node, status, failure);
        }
        self.dismiss(node);
    }

    fn stop_the_rest(&mut self, status: RunStatus, at: Millis) {
        for attempt in self.live.clone() {
            self.close(attempt, Ending::Cancelled {}, Some(at));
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
        if self.graph.own().any(|node| again(self, node)) {
            self.drop_merge();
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
                let parent = self.graph[node].parent.filter(|_| self.graph[node].is_awaited());
                parent.is_some_and(|parent| self.is_wanted(parent) && !self.graph[parent].is_missing())
            }
            Kind::Synthesis | Kind::Check | Kind::Merge | Kind::Cite => {
                self.merge == Some(node) || self.tail.contains(&node)
            }
            Kind::Replan => self.rounds.replanner == Some(node),
            Kind::Dropped(_) => false,
            Kind::Helper(_) => self.graph[node].parent.is_some_and(|parent| {
                let waiting = &self.graph[parent];
                waiting.hold().is_some()
                    && waiting.brood().contains(&node)
                    && !waiting.is_missing()
                    && self.is_wanted(parent)
            }),
            Kind::Join => self.joining.join == Some(node),
            Kind::Repair => self.joining.repair == Some(node),
        }
    }
}

fn note_ending(node: &mut Node, ending: &Ending, then: Then) {
    let tries = &mut node.tries;
    match ending {
        Ending::Failed { failure } => {
            tries.errors.extend(then.uses_an_attempt().then(|| failure.signature()));
            node.failure = Some(failure.clone());
        }
        Ending::Lost { alone } => {
            (tries.lost, tries.lost_alone) = (tries.lost + 1, tries.lost_alone + u32::from(*alone))
        }
        _ => {}
    }
    match then {
        Then::Retry | Then::Condense => {}
        Then::Repair => tries.repaired = true,
        Then::Fallback => tries.fell_back = true,
        Then::LastTry => tries.last_try = true,
        Then::Isolate => tries.isolated = true,
    }
}

fn note_progress(node: &mut Node, checkpoint: &Checkpoint) {
    // Over an agent's many calls, faults with answers between them must not add up to a failure.
    let last = node.checkpoint.as_ref().and_then(|last| last.conversation.as_ref());
    let has_gone_on = checkpoint.conversation.as_ref().is_some_and(|now| last.is_none_or(|last| !last.is_same(now)));
    if has_gone_on && node.failure.take_if(|failure| failure.cause == Cause::ProviderError).is_some() {
        node.tries.errors.pop();
    }
    if let Some(rework) = node.rework.as_mut().filter(|_| checkpoint.conversation.is_some()) {
        rework.carried = None;
    }
    node.checkpoint = Some(Box::new(Checkpoint { readings: vec![], ..checkpoint.clone() }));
}

fn forgive_faults(node: &mut Node) {
    if node.status == Status::Waiting && node.failure.take_if(|failure| is_transient(failure)).is_some() {
        (node.tries.errors, node.tries.last_try) = (vec![], false);
    }
}
