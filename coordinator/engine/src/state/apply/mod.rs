//! Folding decisions into the state. Nothing here chooses anything: what a recorded decision does must stay the same
//! in every release.

mod attempts;
mod cascade;
mod children;
mod closing;
mod inputs;
mod phases;
mod plans;
mod provider_batches;
mod results;

use std::sync::Arc;

use muster_types::status::Status;

use super::{CallId, NodeFailure, NodeKind, RunState};
use crate::decision::{AttemptEnd, Decision, GraphChange};

impl RunState {
    pub fn apply(&mut self, decision: &Decision) {
        match decision {
            Decision::Started(_) => {}
            Decision::GraphChanged(change) => self.change_graph(change),

            Decision::Dispatched { attempt, node, at, .. } => self.open_attempt(*attempt, *node, *at),
            Decision::Claimed { attempt, worker, nonce } => {
                let attempt = &mut self.attempts[attempt.index()];
                attempt.worker = Some(worker.clone());
                attempt.nonce = *nonce;
            }
            Decision::Saved { attempt, checkpoint, current } => self.save_checkpoint(*attempt, checkpoint, *current),
            Decision::Closed { attempt, ending, feedback, at, retry_at, next } => {
                let node = self.close_attempt(*attempt, ending.clone(), Some(*at));
                self.prepare_next_attempt(*attempt, feedback.clone(), *next);
                self.graph.wait(node, *retry_at);
            }
            Decision::BackoffsDropped { nodes } => nodes.iter().for_each(|&node| self.graph.wait(node, 0)),

            Decision::Permitted { attempt, call, most, day } => {
                let call = CallId { attempt: *attempt, number: *call };
                self.ledger.hold(&self.charged_nodes(*attempt), call, *most, *day);
            }
            Decision::Settled { attempt, call, charge, metered, self_reported, request, is_discounted } => {
                let nodes = self.charged_nodes(*attempt);
                self.ledger.settle(&nodes, CallId { attempt: *attempt, number: *call }, *charge, *metered);
                if let Some(request) = request.filter(|_| charge.tokens.total() > 0) {
                    self.ledger.note_request(request);
                }
                if *is_discounted {
                    self.ledger.note_discount(*charge);
                }
                if let Some(usage) = self_reported {
                    self.ledger.note_self_reported(&nodes, *usage);
                }
            }

            Decision::Accepted { attempt, result, at } => {
                let node = self.close_attempt(*attempt, AttemptEnd::Succeeded {}, Some(*at));
                self.succeed(node, result);
            }
            Decision::Proposed { attempt, result, at } => {
                let node = self.close_attempt(*attempt, AttemptEnd::Succeeded {}, Some(*at));
                self.hold_for_review(node, result);
            }
            Decision::Adopted { node, result } => self.adopt_result(*node, result),
            Decision::Requeued { node, result } => {
                self.withdraw_result(*node);
                self.hold_for_review(*node, result);
            }
            Decision::SentBack { node, failure, feedback, counts, redirect } => {
                self.send_back(*node, failure, feedback.clone(), *counts);
                self.redirect(*node, redirect);
            }
            Decision::PatchRejected { node, failure, feedback, rivals, resolver, evidence } => {
                self.reject_patch(*node, failure, feedback.clone(), rivals, *resolver, evidence.clone())
            }
            Decision::GaveUp { node, failure } => {
                self.graph.stop(*node, Status::Failed, NodeFailure::Recorded(failure.clone()));
                self.cancel_children(*node);
                self.provider_batches.open.remove(node);
                self.graph.skip_dependents(*node);
            }

            Decision::Released { node } => self.graph.update(*node, |node| node.oversight_mut().hold = None),
            Decision::Won { node, member, is_final } => self.take_winners_work(*node, *member, *is_final),

            Decision::HeldForRound { node } => self.graph.update(*node, |node| node.waits_for_round = true),
            Decision::RoundStarted { is_last } => self.start_round(*is_last),
            Decision::Approved {} => self.is_approved = true,
            Decision::UserActed(action) => self.actions.push(action.clone()),
            Decision::RepeatsReleased {} => self.release_repeats(),
            Decision::PilotStarted { nodes } => self.start_pilot(nodes),
            Decision::PilotSlotsSeen { slots } => self.pilot.slots = *slots,

            Decision::Waiting { reason } => self.waiting_reason = reason.clone(),
            Decision::Paused { pause, abandoned } => self.pause(pause, *abandoned),
            Decision::Resumed { pool, budget, retry, forgive, at, timeout, max_output_tokens, tolerate } => {
                self.pool = pool.clone();
                self.budget = *budget;
                self.timeout = timeout.or(self.timeout);
                self.tolerate = tolerate.unwrap_or(self.tolerate);
                if let Some(cap) = max_output_tokens {
                    self.cap_output(*cap);
                }
                self.resume(*retry, *forgive, *at);
            }
            Decision::SkippedUnstarted { failure } => self.skip_unstarted(failure),
            Decision::Sampled { is_cheap: true, answers } => self.cascade.cheap_answers.extend(answers.iter().copied()),
            Decision::Sampled { is_cheap: false, answers } => self.cascade.own_answers.extend(answers.iter().copied()),
            Decision::Calibrated(calibration) => self.calibrate(*calibration),
            Decision::Escalated { node } => self.escalate(*node),
            Decision::GatheredReleased {} => self.release_gathered(),
            Decision::Deferred { attempt, call } => self.queue_call(*attempt, call),
            Decision::SentLive { nodes } => self.send_live(nodes),
            Decision::BatchMade { node, id } => self.batch_mut(*node).id = Some(id.clone()),
            Decision::BatchCollected { node, responses, verdict } => self.collect_batch(*node, responses, *verdict),
            Decision::WindingDown { ending, resumes, awaits_calls } => self.wind_down(ending, *resumes, *awaits_calls),
            Decision::Ended { status, failure, at } => self.end(*status, failure.clone(), *at),
        }
    }

    fn change_graph(&mut self, change: &GraphChange) {
        match change {
            GraphChange::Planning {} => self.add_planner(None),
            GraphChange::Prepared {} => {
                if let Some(plan) = &self.start.prepared {
                    self.adopt_plan(plan.get().clone());
                }
            }
            GraphChange::Planned { plan } | GraphChange::Revised { plan } => self.adopt_plan(plan.get().clone()),
            GraphChange::Outlined { node, plan } => self.add_level(*node, plan.get()),
            GraphChange::Assembled {} => self.adopt_plan(Arc::new(self.levels.assemble(None))),
            GraphChange::Split { node, stays, parts, is_answered } => {
                self.split_batch(*node, stays, parts, *is_answered)
            }
            GraphChange::PassedOn { subtasks } => self.pass_on(subtasks),
            GraphChange::Gathered { subtasks } => self.gather(subtasks),
            GraphChange::Batch { members, at } => self.add_batch(members, *at),
            GraphChange::Replanning {} => self.add_replanner(),
            GraphChange::Children { node, roles } => self.add_children(*node, roles),
            GraphChange::Condensing { node, shares } => self.add_condensers(*node, shares),
            GraphChange::Join {} => self.add_join(),
            GraphChange::Repair { feedback } => self.add_repair(feedback.clone()),
            GraphChange::Synthesis {} => self.add_merge_node(NodeKind::Synthesis),
            GraphChange::Merge {} => self.add_merge_node(NodeKind::Merge),
            GraphChange::Check {} => self.add_merge_node(NodeKind::Check),
            GraphChange::Cite {} => self.add_merge_node(NodeKind::Cite),
        }
    }
}
