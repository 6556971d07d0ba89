//! The run's policy: what to retry, when to pause, and how to end.

use std::sync::Arc;

use muster_shared::{
    blob::Blob,
    ids::{AttemptId, Millis, RunId},
    job::Merge,
    outcome::{Cause, Failure, Outcome, Product},
    plan::Plan,
    report::{RunStatus, Status},
    retry,
    wire::{Claim, Report, Request, Restart},
};

use super::{Amendment, Decision, Ending, Kind, Loaded, NodeId, Run, Start, State};

/// A subtask that has lost this many workers is taken to be killing them.
const MOST_LOSSES: u32 = 3;

/// A fact for the run to answer. Any may come twice, or late.
#[derive(Clone, Debug)]
pub enum Event {
    Requested(Request),
    Claimed(Claim),
    /// With the plan itself, when the report is of a planner's success.
    Reported(Report, Option<Arc<Plan>>),
    Lost(AttemptId),
}

/// The clock and the dice, as the driver read them.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Millis,
    /// From 0 to 1.
    pub jitter: f64,
}

/// What a failure calls for.
enum Response {
    /// Only a person can mend it, and it would befall every subtask.
    Pause,
    /// The same request would fail the same way.
    GiveUp,
    /// It may pass with time.
    Wait,
    /// The next attempt is told what was wrong.
    Correct,
}

fn response(cause: Cause) -> Response {
    match cause {
        Cause::BadKey | Cause::UnknownModel | Cause::OutOfCredit | Cause::Unavailable => Response::Pause,
        Cause::BadRequest | Cause::ContextOverflow | Cause::CostCeiling => Response::GiveUp,
        Cause::ProviderError | Cause::RateLimit | Cause::Timeout | Cause::CommandFailed | Cause::WorkerError => {
            Response::Wait
        }
        _ => Response::Correct,
    }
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
            Event::Requested(request) => self.answer(request, moment.now),
            Event::Claimed(Claim { attempt, worker, .. }) => {
                if self.attempt(attempt).is_some_and(|attempt| attempt.worker.is_none()) {
                    self.decide(Decision::Claimed { attempt, worker });
                }
            }
            Event::Reported(report, plan) => self.receive(report, plan, moment),
            Event::Lost(attempt) if self.live.contains(&attempt) => self.lose(attempt, moment.now),
            Event::Lost(_) => {}
        }
        self.advance(moment.now);
    }

    pub fn has_ready(&self, now: Millis) -> bool {
        self.is_running() && self.graph.next(now).is_some()
    }

    /// When a backoff next ends.
    pub fn wake_at(&self, now: Millis) -> Option<Millis> {
        self.graph.wake_at(now).filter(|_| self.is_running())
    }

    /// Takes one step with the node that should go next: usually an attempt at it.
    pub fn dispatch(&mut self, now: Millis) {
        let Some(node) = self.graph.next(now).filter(|_| self.is_running()) else { return };
        match self.shares(node) {
            Ok(None) => {
                let (attempt, revision) = (self.attempts.len() as AttemptId, self.graph[node].revision);
                self.decide(Decision::Dispatched { attempt, node, revision, at: now });
            }
            Ok(Some(shares)) => self.decide(Decision::Amended(Amendment::Condensing { node, shares })),
            Err(failure) => {
                self.give_up(node, failure, now);
                self.advance(now);
            }
        }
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

    fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended { .. })
    }

    fn answer(&mut self, request: Request, now: Millis) {
        match request {
            Request::Cancel {} if !self.has_ended() => {
                self.end(RunStatus::Cancelled, Some(Failure::new(Cause::Cancelled, "a user cancelled the run")), now)
            }
            Request::Abandon { pool }
                if pool.as_ref().is_none_or(|pool| *pool == self.pool)
                    && (self.is_running() || !self.live.is_empty()) =>
            {
                let failure = match &self.state {
                    State::Paused(failure) => failure.clone(),
                    _ => Failure::new(Cause::Interrupted, "the command that hosted the run's worker was interrupted"),
                };
                self.decide(Decision::Paused { failure, abandoned: true });
            }
            Request::Resume(restart) => match self.progress().status {
                RunStatus::Paused | RunStatus::Cancelled => self.resume(restart, false),
                RunStatus::Running if !restart.budget.is_unlimited() => {
                    self.resume(Restart { pool: None, ..restart }, false)
                }
                _ => {}
            },
            Request::Retry(restart) if !matches!(self.progress().status, RunStatus::Running | RunStatus::Succeeded) => {
                self.resume(restart, true)
            }
            Request::Cancel {} | Request::Abandon { .. } | Request::Retry(_) => {}
        }
    }

    fn resume(&mut self, restart: Restart, retry: bool) {
        let pool = restart.pool.unwrap_or_else(|| self.pool.clone());
        self.decide(Decision::Resumed { pool, budget: restart.budget.or(self.budget), retry });
    }

    fn receive(&mut self, report: Report, plan: Option<Arc<Plan>>, moment: Moment) {
        let attempt = report.attempt;
        report.calls.iter().for_each(|settlement| self.settle(attempt, *settlement));
        // A worker that we gave up on may still answer. That counts for its cost alone.
        if !self.live.contains(&attempt) {
            return;
        }
        match report.outcome {
            Outcome::Succeeded(product) => self.accept(attempt, product, plan, moment.now),
            Outcome::Failed { failure, feedback } => self.fail(attempt, failure, feedback, moment),
            Outcome::Suspended {} => self.close_with(attempt, Ending::Suspended {}, moment.now),
        }
    }

    fn accept(&mut self, attempt: AttemptId, product: Product, plan: Option<Arc<Plan>>, at: Millis) {
        let blob = product.output.blob.clone();
        self.decide(Decision::Accepted { attempt, product, at });
        if plan.is_some() {
            self.adopt_plan(Amendment::Planned { plan: Loaded { blob, value: plan } });
        }
    }

    fn adopt_plan(&mut self, amendment: Amendment) {
        self.decide(Decision::Amended(amendment));
        if self.start.plan_only {
            self.pause(Failure::new(Cause::Planned, "the plan is ready, and none of it has been run"));
        }
    }

    pub(super) fn fail(&mut self, attempt: AttemptId, failure: Failure, feedback: Option<Blob>, moment: Moment) {
        let node = self.attempts[attempt as usize].node;
        let failures = self.graph[node].tries.failed + 1;
        let retry_at = match response(failure.cause) {
            Response::Pause => {
                self.close_with(attempt, Ending::Suspended {}, moment.now);
                return self.pause(failure);
            }
            // The collected results would be the same, and so would the verdict.
            Response::Correct if self.graph[node].kind == Kind::Check => None,
            Response::GiveUp => None,
            Response::Wait => Some(moment.now + retry::delay_after(failures, moment.jitter).as_millis() as Millis),
            Response::Correct => Some(moment.now),
        };
        let ending = Ending::Failed { failure: failure.clone() };
        self.decide(Decision::Closed { attempt, ending, feedback, at: moment.now, retry_at: retry_at.unwrap_or(0) });
        if retry_at.is_none() || failures >= self.setup().job.attempts() || !self.is_wanted(node) {
            self.give_up(node, failure, moment.now);
        }
    }

    fn lose(&mut self, attempt: AttemptId, now: Millis) {
        let node = self.attempts[attempt as usize].node;
        self.close_with(attempt, Ending::Lost {}, now);
        if self.graph[node].tries.lost >= MOST_LOSSES {
            let reason = format!(
                "{MOST_LOSSES} workers stopped answering while they held it; check their logs and their memory"
            );
            self.give_up(node, Failure::new(Cause::WorkerLost, reason), now);
        }
    }

    fn close_with(&mut self, attempt: AttemptId, ending: Ending, at: Millis) {
        self.decide(Decision::Closed { attempt, ending, feedback: None, at, retry_at: 0 });
    }

    fn give_up(&mut self, node: NodeId, failure: Failure, now: Millis) {
        if let Some(parent) = self.graph[node].parent.filter(|_| self.is_wanted(node)) {
            let reason = format!("its dependencies' results could not be condensed: {}", failure.reason);
            self.give_up(parent, Failure::new(failure.cause, reason), now);
        }
        self.decide(Decision::GaveUp { node, failure: failure.clone() });
        if self.graph[node].kind == Kind::Plan {
            match self.start.prepared {
                Some(_) => self.adopt_plan(Amendment::Prepared {}),
                None => self.end(
                    RunStatus::Failed,
                    Some(Failure::new(failure.cause, format!("planning failed: {}", failure.reason))),
                    now,
                ),
            }
        } else {
            self.abort_if_doomed(now);
        }
    }

    /// Ends the run as soon as no outcome of the rest could save it.
    fn abort_if_doomed(&mut self, now: Millis) {
        let counts = self.graph.counts();
        let (missing, tolerated) = (counts.failed + counts.skipped, self.setup().job.tolerated(counts.total));
        if self.has_ended() || missing == 0 {
            return;
        }
        let any_required = self.plan().is_some_and(|plan| plan.steps.iter().any(|step| step.required));
        let is_required =
            |&node: &NodeId| self.graph[node].is_missing() && self.subtask(node).is_some_and(|(_, step)| step.required);
        let failure = if let Some(node) = any_required.then(|| self.graph.own().find(is_required)).flatten() {
            Failure::new(Cause::RequiredFailed, format!("the required subtask {}", self.fate(node)))
        } else if missing > tolerated || missing == counts.total {
            let allowed =
                if missing > tolerated { format!(", and `tolerate` allows {tolerated}") } else { String::new() };
            Failure::new(
                Cause::TooManyFailures,
                format!(
                    "{missing} of {} subtasks failed or were skipped{allowed}; {}",
                    counts.total,
                    self.first_failure()
                ),
            )
        } else {
            return;
        };
        self.end(RunStatus::Failed, Some(failure), now);
    }

    /// Once every subtask is settled, starts the merge; once that is, ends the run.
    pub(super) fn advance(&mut self, now: Millis) {
        let counts = self.graph.counts();
        if self.has_ended() || self.plan.is_none() || counts.finished() < counts.total {
            return;
        }
        let job = &self.setup().job;
        match self.merge.map(|merge| (merge, self.graph[merge].status)) {
            None if job.merge() == Merge::Synthesize => self.decide(Decision::Amended(Amendment::Synthesis {})),
            None if job.check.is_some() => self.decide(Decision::Amended(Amendment::Check {})),
            None | Some((_, Status::Succeeded)) if counts.succeeded == counts.total => {
                self.end(RunStatus::Succeeded, None, now)
            }
            None | Some((_, Status::Succeeded)) => {
                let reason = format!(
                    "{} of {} subtasks failed or were skipped; {}",
                    counts.total - counts.succeeded,
                    counts.total,
                    self.first_failure()
                );
                self.end(RunStatus::Partial, Some(Failure::new(Cause::SubtasksFailed, reason)), now);
            }
            Some((merge, Status::Failed)) => {
                let failure =
                    self.graph[merge].failure.as_ref().map(|failure| Failure::new(failure.cause, self.fate(merge)));
                self.end(RunStatus::Failed, failure, now);
            }
            Some(_) => {}
        }
    }

    fn first_failure(&self) -> String {
        self.graph
            .own()
            .find(|&node| self.graph[node].status == Status::Failed)
            .map(|node| self.fate(node))
            .unwrap_or_default()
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

    fn end(&mut self, status: RunStatus, failure: Option<Failure>, at: Millis) {
        self.decide(Decision::Ended { status, failure, at });
    }
}
