//! How a run ends: early, when it is doomed, or through the steps that follow its subtasks.

use std::collections::BTreeSet;

use muster_shared::{
    ids::Millis,
    job::{Merge, Role},
    outcome::{Cause, Failure},
    report::{RunStatus, Status},
};

use super::{Amendment, Decision, Kind, Lane, NodeId, Run, decide::CURTAILED, graph::Feed};

impl Run {
    /// Takes whatever step the run as a whole is due.
    pub(super) fn advance(&mut self, now: Millis) {
        if self.has_ended() || self.plan.is_none() {
            return;
        }
        self.call_next_supervisor();
        let is_planned = self.advance_rounds();
        let counts = self.graph.counts();
        if is_planned && counts.finished() == counts.total && (!self.is_code() || self.advance_join(now)) {
            self.advance_merge(now);
        }
        self.pause_for_review();
        self.pause_after_pilot();
    }

    fn advance_merge(&mut self, now: Millis) {
        if let Some(&last) = self.tail.last().or(self.merge.as_ref()) {
            match self.graph[last].status {
                Status::Succeeded => {}
                // A code job's result is its branch, which a failed summary does not spoil.
                Status::Failed if self.is_code() => {}
                Status::Failed => {
                    return match self.unsettled_by(last) {
                        Some(requeued) => self.decide(requeued),
                        None => self.fail_with(last, now),
                    };
                }
                _ => return,
            }
        }
        let (job, counts) = (&self.setup().job, self.graph.counts());
        let lacks = |kind: Kind| self.merge.iter().chain(&self.tail).all(|&node| self.graph[node].kind != kind);
        // A synthesis is checked within its attempt, and a code job's tree within the join.
        let needs_check = job.check.is_some() && !self.is_code() && job.merge() != Merge::Synthesize;
        let next = match job.merge() {
            Merge::Synthesize if self.merge.is_none() => Amendment::Synthesis {},
            Merge::Vote | Merge::Fields | Merge::Judge if self.merge.is_none() => Amendment::Merge {},
            _ if needs_check && lacks(Kind::Check) => Amendment::Check {},
            _ if self.sources.are_cited && lacks(Kind::Cite) => Amendment::Cite {},
            _ if counts.succeeded == counts.total => return self.end(RunStatus::Succeeded, None, now),
            _ => {
                let (missing, first) = (counts.total - counts.succeeded, self.first_failure());
                let reason = format!("{missing} of {} subtasks failed or were skipped; {first}", counts.total);
                return self.end(RunStatus::Partial, Some(Failure::new(Cause::SubtasksFailed, reason)), now);
            }
        };
        self.decide(Decision::Amended(next));
    }

    pub(super) fn add_merge(&mut self, kind: Kind) {
        let job = &self.setup().job;
        let answer = self.merge.filter(|_| self.answer().is_some());
        let givers = if kind == Kind::Merge { self.voters() } else { self.graph.own().collect() };
        let succeeded =
            givers.into_iter().filter(|&node| answer.is_none() && self.graph[node].status == Status::Succeeded);
        let feeds = succeeded.chain(answer).map(|node| Feed { node, bytes: None }).collect();
        let role = match kind {
            Kind::Synthesis => Some(Role::Synthesizer),
            Kind::Merge => (job.merge() == Merge::Judge).then_some(Role::Judge),
            _ => None,
        };
        let commands = matches!(kind, Kind::Synthesis | Kind::Check) && job.check.is_some() && !self.is_code();
        let node = self.graph.add(kind, Lane { role, commands, ..Lane::default() }, None, feeds);
        match self.merge {
            Some(_) => self.tail.push(node),
            None => self.merge = Some(node),
        }
    }

    /// The subtasks that answer the job's question. One that others depend on only prepares their answers.
    pub(super) fn voters(&self) -> Vec<NodeId> {
        let subtasks = self.plan().map_or(&[][..], |plan| &plan.subtasks);
        let used: BTreeSet<u32> = subtasks.iter().flat_map(|subtask| subtask.depends_on.iter().copied()).collect();
        (0..subtasks.len() as u32).filter(|at| !used.contains(at)).map(|at| self.graph.own_at(at)).collect()
    }

    /// Forgets all that followed the subtasks, since one of them is to go again.
    pub(super) fn drop_merge(&mut self) {
        let first =
            [self.merge.take(), self.joining.join.take(), self.joining.repair.take()].into_iter().flatten().min();
        self.drop_from(first);
    }

    /// Forgets the checks of the merge, since that is to change.
    pub(super) fn drop_tail(&mut self) {
        self.drop_from(self.tail.first().copied());
    }

    fn drop_from(&mut self, first: Option<NodeId>) {
        self.tail.clear();
        let end = self.graph.all().end;
        for node in first.unwrap_or(end)..end {
            self.call_off(node, Status::Skipped, &Failure::new(Cause::Aborted, "a retry replaced it"));
        }
    }

    /// Ends the run as soon as no outcome of the rest could save it.
    pub(super) fn abort_if_doomed(&mut self, now: Millis) {
        let counts = self.graph.counts();
        let (mut missing, tolerated) = (counts.failed + counts.skipped, self.setup().job.tolerated(counts.total));
        if missing > tolerated {
            missing -= self.graph.own().filter(|&node| self.is_curtailed(node)).count();
        }
        if self.has_ended() || self.is_merging() || missing == 0 {
            return;
        }
        let any_required = self.plan().is_some_and(|plan| plan.steps.iter().any(|step| step.required));
        let is_required = |&node: &NodeId| self.graph[node].is_missing() && self.is_required(node);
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

    /// Ends the run for the failure of `node`.
    pub(super) fn fail_with(&mut self, node: NodeId, now: Millis) {
        let failure = self.graph[node].failure.as_ref().map(|failure| Failure::new(failure.cause, self.fate(node)));
        self.end(RunStatus::Failed, failure, now);
    }

    pub(super) fn is_merging(&self) -> bool {
        self.merge.or(self.joining.join).or(self.joining.repair).is_some()
    }

    pub(super) fn is_curtailed(&self, node: NodeId) -> bool {
        self.graph[node].failure.as_ref().is_some_and(|failure| failure.reason == CURTAILED)
    }

    fn first_failure(&self) -> String {
        let first = |status: Status| self.graph.own().find(|&node| self.graph[node].status == status);
        first(Status::Failed).or_else(|| first(Status::Skipped)).map(|node| self.fate(node)).unwrap_or_default()
    }
}
