//! The run's policy: how to answer users and workers, and how to end.

use std::sync::Arc;

use muster_shared::{
    ids::{AttemptId, Generation, Millis, RunId},
    outcome::{Cause, Failure, Outcome, Product},
    plan::Plan,
    report::{RunStatus, Status},
    wire::{Checkpoint, Claim, Report, Request, Restart, Saved},
};

use super::{Amendment, Decision, Ending, Help, Kind, Loaded, NodeId, Run, Start, State};

pub(super) const CURTAILED: &str = "a user finished the run without it";

/// A fact for the run to answer. Any may come twice, or late.
#[derive(Clone, Debug)]
pub enum Event {
    Requested(Request),
    /// With the plan that is to run in place of the one that waits.
    Approved(Option<Loaded<Plan>>),
    Claimed(Claim),
    Saved(Saved),
    /// With the plan itself, when the result is one.
    Reported(Report, Option<Arc<Plan>>),
    /// `alone` if its worker held nothing else.
    Lost {
        attempt: AttemptId,
        alone: bool,
    },
}

impl Event {
    /// That of the run which a worker's event is about.
    pub fn generation(&self) -> Option<Generation> {
        match self {
            Self::Claimed(Claim { generation, .. })
            | Self::Saved(Saved { generation, .. })
            | Self::Reported(Report { generation, .. }, _) => Some(*generation),
            Self::Requested(_) | Self::Approved(_) | Self::Lost { .. } => None,
        }
    }
}

/// The clock and the dice, as the driver read them.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Millis,
    /// From 0 to 1.
    pub jitter: f64,
}

impl Run {
    pub fn start(id: RunId, start: Start) -> Self {
        let mut run = Self::new(id, start.clone());
        run.decide(Decision::Started(start));
        if run.setup().job.needs_planner() {
            run.decide(Decision::Amended(Amendment::Planning {}));
        } else {
            run.adopt_plan(Amendment::Prepared {});
        }
        run
    }

    pub fn handle(&mut self, event: Event, moment: Moment) {
        match event {
            Event::Requested(request) => self.heed(request, moment.now),
            Event::Approved(plan) => self.approve(plan, moment.now),
            Event::Claimed(Claim { attempt, worker, .. }) => self.claim(attempt, worker),
            Event::Saved(Saved { attempt, checkpoint, .. }) => self.save(attempt, checkpoint),
            Event::Reported(report, plan) => self.receive(report, plan, moment),
            Event::Lost { attempt, alone } if self.live.contains(&attempt) => self.lose(attempt, alone, moment.now),
            Event::Lost { .. } => {}
        }
        self.advance(moment.now);
    }

    /// A worker's first question can overtake its claim, and says as much.
    pub fn claim(&mut self, attempt: AttemptId, worker: String) {
        if self.attempt(attempt).is_some_and(|attempt| attempt.worker.is_none()) {
            self.decide(Decision::Claimed { attempt, worker });
        }
    }

    /// Takes one step with a node that `lanes` has offered: usually an attempt at it.
    pub fn dispatch(&mut self, node: NodeId, now: Millis) -> Option<AttemptId> {
        match self.shares(node) {
            Ok(None) if self.samples_wanted(node) > 0 => {
                let helpers = vec![Help::Sample {}; self.samples_wanted(node)];
                self.decide(Decision::Amended(Amendment::Helpers { node, helpers }));
            }
            Ok(None) if !self.starters(node).is_empty() => {
                self.decide(Decision::Amended(Amendment::Helpers { node, helpers: self.starters(node) }));
            }
            Ok(None) => {
                let (attempt, revision) = (self.attempts.len() as AttemptId, self.graph[node].revision);
                self.decide(Decision::Dispatched { attempt, node, revision, at: now });
                return Some(attempt);
            }
            Ok(Some(shares)) => self.decide(Decision::Amended(Amendment::Condensing { node, shares })),
            Err(failure) => {
                self.give_up(node, failure, now);
                self.advance(now);
            }
        }
        None
    }

    /// Says what the run lacks, or that it lacks nothing.
    pub fn set_waiting(&mut self, reason: Option<String>) {
        if self.is_running() && reason != self.waiting {
            self.decide(Decision::Waiting { reason });
        }
    }

    pub(super) fn decide(&mut self, decision: Decision) {
        self.apply(&decision);
        self.fresh.push(decision);
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended { .. })
    }

    fn heed(&mut self, request: Request, now: Millis) {
        match request {
            Request::Cancel {} if !self.has_ended() => {
                self.end(RunStatus::Cancelled, Some(Failure::new(Cause::Cancelled, "a user cancelled the run")), now)
            }
            Request::Abandon { pool } if pool.as_ref().is_none_or(|pool| *pool == self.pool) && self.is_going() => {
                let failure = match &self.state {
                    State::Paused(failure) => failure.clone(),
                    _ => Failure::new(Cause::Interrupted, "the command that hosted the run's worker was interrupted"),
                };
                self.decide(Decision::Paused { failure, abandoned: true });
            }
            Request::Resume(restart) => match self.progress().status {
                RunStatus::Paused | RunStatus::Cancelled if restart.finish => self.finish(restart, now),
                RunStatus::Paused | RunStatus::Cancelled => self.resume(restart, false, now),
                RunStatus::Running if !restart.budget.is_unlimited() => {
                    self.resume(Restart { budget: restart.budget, ..Restart::default() }, false, now)
                }
                _ => {}
            },
            Request::Retry(restart) if !matches!(self.progress().status, RunStatus::Running | RunStatus::Succeeded) => {
                self.resume(restart, true, now)
            }
            Request::Review { item, attempt, choice } => self.review(&item, attempt, choice, now),
            Request::Cancel {} | Request::Abandon { .. } | Request::Retry(_) | Request::Approve { .. } => {}
        }
    }

    pub(super) fn resume(&mut self, restart: Restart, retry: bool, at: Millis) {
        let pool = restart.pool.clone().unwrap_or_else(|| self.pool.clone());
        let forgive = self.progress().cause == Some(Cause::CircuitBreaker);
        let budget = restart.budget.or(self.budget);
        let Restart { timeout, max_output_tokens, tolerate, .. } = restart;
        self.decide(Decision::Resumed { pool, budget, retry, forgive, at, timeout, max_output_tokens, tolerate });
        self.pause_for_approval();
        for node in self.graph.all() {
            self.gather(node, at);
        }
    }

    pub fn pause_as_restored(&mut self) {
        let reason = "it was restored from a backup, and its usage lacks any call made after that was taken";
        self.decide(Decision::Paused { failure: Failure::new(Cause::Interrupted, reason), abandoned: true });
    }

    /// Says why the run cannot end with the results that it has, if it cannot.
    pub fn check_finish(&self) -> Result<(), String> {
        let has_result = |node: NodeId| self.graph[node].product.is_some() || self.best_so_far(node).is_some();
        match self.graph.own().find(|&node| !has_result(node) && self.is_required(node)) {
            _ if !self.graph.own().any(has_result) => Err("no subtask has a result yet".into()),
            Some(node) => Err(format!("the required subtask `{}` has no result yet", self.name(node))),
            None => Ok(()),
        }
    }

    fn finish(&mut self, restart: Restart, now: Millis) {
        if self.check_finish().is_ok() {
            let cause = self.progress().cause.filter(|cause| *cause == Cause::CostCeiling).unwrap_or(Cause::Cancelled);
            self.resume(restart, false, now);
            for node in self.graph.own().collect::<Vec<_>>() {
                self.best_so_far(node).into_iter().for_each(|best| self.declare(node, best));
            }
            if !self.is_merging() {
                self.decide(Decision::Curtailed { failure: Failure::new(cause, CURTAILED) });
            }
        }
    }

    pub(super) fn is_required(&self, node: NodeId) -> bool {
        self.subtask(node).is_some_and(|(_, step)| step.required)
    }

    fn receive(&mut self, report: Report, plan: Option<Arc<Plan>>, moment: Moment) {
        let attempt = report.attempt;
        self.settle_all(attempt, &report.calls);
        if let Some(checkpoint) = report.checkpoint {
            self.save(attempt, *checkpoint);
        }
        // A worker that we gave up on may still answer. Its cost counts and its patch is kept, but it gives no result.
        if !self.live.contains(&attempt) {
            return;
        }
        match report.outcome {
            Outcome::Succeeded(product) => match plan {
                Some(plan) if self.is_planning(attempt) => self.accept_plan(attempt, product, plan, moment),
                revised => self.accept(attempt, product, revised, moment.now),
            },
            Outcome::Delegated { tasks } => {
                self.suspend(attempt, moment.now);
                let (node, helpers) =
                    (self.attempts[attempt as usize].node, tasks.into_iter().map(Help::Subagent).collect());
                self.decide(Decision::Amended(Amendment::Helpers { node, helpers }));
                self.gather(node, moment.now);
            }
            Outcome::Blamed { blames } => {
                self.suspend(attempt, moment.now);
                blames.into_iter().for_each(|blame| self.blame(blame, moment.now));
            }
            Outcome::Failed { failure, feedback } => self.fail(attempt, failure, feedback, moment),
            Outcome::Suspended {} => self.suspend(attempt, moment.now),
        }
    }

    fn accept(&mut self, attempt: AttemptId, product: Product, revised: Option<Arc<Plan>>, at: Millis) {
        let node = self.attempts[attempt as usize].node;
        let is_disputed = product.doubt.as_ref().is_some_and(|doubt| !doubt.choices.is_empty());
        if is_disputed || self.subtask(node).is_some_and(|(_, step)| step.critic) {
            self.decide(Decision::Proposed { attempt, product, at });
            if !is_disputed {
                self.decide(Decision::Amended(Amendment::Helpers { node, helpers: vec![Help::Critic {}] }));
            }
            return;
        }
        let plan = Loaded { blob: product.output.blob.clone(), value: revised };
        self.decide(Decision::Accepted { attempt, product, at });
        if plan.value.is_some() {
            self.decide(Decision::Amended(Amendment::Revised { plan }));
            self.abort_if_doomed(at);
        }
        self.report_to_parent(node, at);
    }

    fn save(&mut self, id: AttemptId, checkpoint: Checkpoint) {
        let Some(attempt) = self.attempt(id) else { return };
        let node = &self.graph[attempt.node];
        // One that was called off is still the best place to go on from, until another starts.
        let current = node.attempts.last() == Some(&id)
            && matches!(attempt.ending, None | Some(Ending::Suspended {} | Ending::Cancelled {}));
        let is_new = current && node.checkpoint.as_deref() != Some(&checkpoint)
            || checkpoint.patch.is_some() && attempt.patch.as_deref() != checkpoint.patch.as_ref()
            || !self.sources.knows(&checkpoint.readings);
        if is_new {
            self.decide(Decision::Saved { attempt: id, checkpoint, current });
        }
    }

    pub(super) fn adopt_plan(&mut self, amendment: Amendment) {
        self.decide(Decision::Amended(amendment));
        if self.start.plan_only {
            self.pause(Failure::new(Cause::Planned, "the plan is ready, and none of it has been run"));
        }
        self.pause_for_approval();
        self.begin_pilot();
    }

    /// Fails `node`, unless the supervisor is to look at it first.
    pub(super) fn give_up(&mut self, node: NodeId, failure: Failure, now: Millis) {
        if self.can_supervise(node, failure.cause) {
            self.decide(Decision::Amended(Amendment::Helpers { node, helpers: vec![Help::Supervisor { failure }] }));
        } else {
            self.give_up_for_good(node, failure, now);
        }
    }

    pub(super) fn give_up_for_good(&mut self, node: NodeId, failure: Failure, now: Millis) {
        let is_condensing = self.graph[node].kind == Kind::Condense && self.is_wanted(node);
        if let Some(parent) = self.graph[node].parent.filter(|_| is_condensing) {
            let reason = format!("its dependencies' results could not be condensed: {}", failure.reason);
            self.give_up_for_good(parent, Failure::new(failure.cause, reason), now);
        }
        self.decide(Decision::GaveUp { node, failure: failure.clone() });
        if self.graph[node].kind != Kind::Plan {
            self.report_to_parent(node, now);
            self.abort_if_doomed(now);
        } else if self.is_wanted(node) {
            self.give_up_planning(node, failure, now);
        }
    }

    /// "`a` failed: the check exited with 1".
    pub(super) fn fate(&self, id: NodeId) -> String {
        let node = &self.graph[id];
        let verb = if node.status == Status::Failed { "failed".into() } else { format!("was {}", node.status) };
        format!("`{}` {verb}: {}", self.name(id), node.failure.as_ref().map_or("", |failure| &failure.reason))
    }

    pub(super) fn pause(&mut self, failure: Failure) {
        if self.is_running() {
            self.decide(Decision::Paused { failure, abandoned: false });
        }
    }

    pub(super) fn end(&mut self, status: RunStatus, failure: Option<Failure>, at: Millis) {
        self.decide(Decision::Ended { status, failure, at });
    }
}
