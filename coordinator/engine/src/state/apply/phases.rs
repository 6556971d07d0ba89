//! The run pauses, resumes, winds down and ends.

use std::collections::BTreeSet;

use muster_types::{
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    status::{RunStatus, Status},
    time::Millis,
};

use crate::{
    decision::{AttemptEnd, Ending, Pause},
    state::{Deferral, Node, NodeFailure, Phase, RunState},
};

impl RunState {
    pub(super) fn pause(&mut self, pause: &Pause, takes_back_claimed: bool) {
        self.phase = Phase::Paused(pause.clone());
        self.waiting_reason = None;
        if pause.cause == Cause::Piloted {
            self.end_pilot();
        }
        for attempt in self.live.clone() {
            if takes_back_claimed || self[attempt].worker.is_none() {
                self.take_back_attempt(attempt);
            }
        }
    }

    pub(super) fn cap_output(&mut self, cap: u64) {
        self.spec_mut().models.values_mut().for_each(|model| model.cap_output(cap));
    }

    fn set_running(&mut self, at: Millis) {
        if !self.is_active() {
            self.active_periods.push(at);
        }
        self.phase = Phase::Running;
    }

    pub(super) fn resume(&mut self, retries_failures: bool, forgives_faults: bool, at: Millis) {
        self.set_running(at);
        self.start.plan_only = false;
        self.clear_batch_queue();

        let goes_again = |node: &Node| node.status == Status::Cancelled || retries_failures && node.lacks_result();
        // A merge that lacked a subtask's result is out of date once that subtask goes again.
        let reopened: Vec<NodeId> = self.graph.subtasks().filter(|&node| goes_again(&self[node])).collect();
        if !reopened.is_empty() {
            self.drop_closing_nodes();
            self.rewind_steps(&reopened);
        }
        for node in self.graph.all() {
            if goes_again(&self[node]) && self.is_wanted(node) {
                self.graph.reopen(node);
            }
        }
        if forgives_faults {
            self.graph.all().for_each(|node| self.graph.update(node, forgive_faults));
        }
    }

    pub(super) fn skip_unstarted(&mut self, failure: &Failure) {
        // Before there is a plan, only a failed planner skips anything.
        let failure = if self.plan.is_some() {
            self.start_round(true);
            NodeFailure::FinishedEarly(failure.clone())
        } else {
            NodeFailure::Recorded(failure.clone())
        };
        self.provider_batches.finished_early = Some(failure.clone()).filter(|_| !self.provider_batches.open.is_empty());
        for node in self.graph.all() {
            // What a provider has been sent has started.
            let is_at_provider = self[node].requirements().prepaid.is_some() || self[node].deferral == Deferral::Sent;
            if self[node].status == Status::Waiting && !is_at_provider {
                self.graph.stop(node, Status::Skipped, failure.clone());
            }
        }
    }

    pub(super) fn wind_down(&mut self, ending: &Ending, resumes: bool, awaits_calls: bool) {
        self.ending = Some(ending.clone());
        if resumes {
            self.set_running(ending.at);
        }
        let awaited: BTreeSet<AttemptId> = self.calling_attempts().filter(|_| awaits_calls).collect();
        for attempt in self.live.clone() {
            if self[attempt].requirements.prepaid.is_none() && !awaited.contains(&attempt) {
                self.take_back_attempt(attempt);
            }
        }
        for node in self.provider_batches.open.clone() {
            if self[node].status == Status::Waiting {
                self.graph.wait(node, 0);
            }
        }
    }

    pub(super) fn end(&mut self, status: RunStatus, failure: Option<Failure>, at: Millis) {
        self.phase = Phase::Ended { status, failure, at };
        self.ending = None;
        self.waiting_reason = None;
        for attempt in self.live.clone() {
            self.close_attempt(attempt, AttemptEnd::Cancelled {}, Some(at));
        }
        for node in self.graph.all() {
            match (self[node].status, status) {
                (Status::Waiting | Status::Running, RunStatus::Cancelled) => {
                    self.graph.stop(node, Status::Cancelled, NodeFailure::RunCancelled)
                }
                (Status::Running, _) => self.graph.stop(node, Status::Cancelled, NodeFailure::RunFailed),
                (Status::Waiting, _) => self.graph.stop(node, Status::Skipped, NodeFailure::RunFailed),
                _ => {}
            }
        }
    }

    pub(super) fn start_pilot(&mut self, chosen: &[NodeId]) {
        let chosen: BTreeSet<&NodeId> = chosen.iter().collect();
        self.graph.update_subtasks(|id, node| node.waits_for_pilot = !chosen.contains(&id));
        self.pilot.is_under_way = true;
    }

    fn end_pilot(&mut self) {
        self.graph.all().for_each(|id| self.graph.update(id, |node| node.waits_for_pilot = false));
        self.pilot.is_under_way = false;
    }
}

fn forgive_faults(node: &mut Node) {
    if node.status == Status::Waiting && node.cause().is_some_and(Cause::is_transient) {
        node.failure = None;
        node.tries.errors = vec![];
        node.tries.last_try = false;
    }
}
