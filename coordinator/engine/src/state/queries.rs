//! Questions about a run's state that more than one policy or report asks.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    agents::{AgentSpec, Strategy, Team},
    blob::Blob,
    failure::Cause,
    ids::{AttemptId, ModelName, NodeId, Pool},
    model::{Model, Role},
    money::Usd,
    plan::{Action, Step, Subtask},
    result::{AttemptResult, ReviewFlag},
    spec::LABEL_BYTES,
    status::{RunStatus, Status},
    steps::JobStep,
};

use super::{Attempt, Hold, Node, NodeInput, NodeKind, Phase, QueuedCall, ReadyQueue, Requirements, RunState};
use crate::decision::ChildRole;

/// A result in the review queue.
pub struct ReviewEntry<'a> {
    pub node: NodeId,
    pub name: String,
    /// The attempt that gave it.
    pub attempt: AttemptId,
    pub result: &'a AttemptResult,
    pub flag: &'a ReviewFlag,
}

/// A team member's place.
pub struct TeamSeat<'a> {
    /// The subtask that the team does.
    pub parent: NodeId,
    pub team: &'a Team,
    pub position: usize,
}

// The run as a whole.
impl RunState {
    /// As users see it. A run is paused only once its last attempt has ended.
    pub fn status(&self) -> RunStatus {
        match &self.phase {
            Phase::Paused(_) if self.live.is_empty() => RunStatus::Paused,
            Phase::Running | Phase::Paused(_) => RunStatus::Running,
            Phase::Ended { status, .. } => *status,
        }
    }

    /// Why it has paused or ended, unless it succeeded.
    pub fn stop_reason(&self) -> Option<(Cause, &str)> {
        match &self.phase {
            Phase::Paused(pause) if self.live.is_empty() => Some((pause.cause, &pause.reason)),
            Phase::Ended { failure: Some(failure), .. } => Some((failure.cause, &failure.reason)),
            _ => None,
        }
    }

    pub fn stop_cause(&self) -> Option<Cause> {
        self.stop_reason().map(|(cause, _)| cause)
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether it is to end, once it has taken the answers that it has paid for.
    pub fn is_winding_down(&self) -> bool {
        self.ending.is_some()
    }

    /// Whether it is running, or a pause still waits for its attempts.
    pub fn is_active(&self) -> bool {
        self.is_running() || !self.live.is_empty()
    }

    /// Whether it is running with no attempt live and none to come.
    pub fn is_idle(&self) -> bool {
        self.is_running()
            && !self.is_winding_down()
            && self.live.is_empty()
            && self.graph.ready().next().is_none()
            && self.queued_calls().next().is_none()
    }

    /// The deferred calls that are in no batch yet, and are still wanted.
    pub fn queued_calls(&self) -> impl Iterator<Item = (NodeId, &QueuedCall)> + Clone {
        let all = self.provider_batches.queue.iter().map(|(node, queued)| (*node, queued));
        all.filter(|(node, _)| self[*node].status == Status::Waiting)
    }

    /// The worst case of the calls in flight, other than those in a provider's batch.
    pub fn usd_in_flight(&self) -> Usd {
        self.live.iter().map(|&attempt| self.ledger.held_usd(attempt)).sum()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Ended { .. })
    }

    pub fn is_code(&self) -> bool {
        self.spec().repository.is_some()
    }

    pub fn needs_approval(&self) -> bool {
        !self.is_approved && self.plan.is_some()
    }

    /// The number of the latest active period.
    pub fn active_period(&self) -> u32 {
        self.active_periods.len() as u32 - 1
    }

    pub fn review_queue(&self) -> impl Iterator<Item = ReviewEntry<'_>> {
        self.graph.subtasks().chain(self.closing.merge).filter_map(|id| {
            let node = &self[id];
            let proposal = node.proposal().filter(|_| node.hold() == Some(Hold::Review));
            let result = node.result.as_ref().or(proposal)?;
            let flag = result.review_flag.as_deref()?;
            let attempt = *node.attempts.last().or_else(|| self[node.winner()?].attempts.last())?;
            Some(ReviewEntry { node: id, name: self.name(id), attempt, result, flag })
        })
    }

    /// The subtasks that answer the job's question. One that others depend on only prepares their answers.
    pub fn final_subtasks(&self) -> Vec<NodeId> {
        let subtasks = self.plan_subtasks();
        let depended_on: BTreeSet<u32> = subtasks.iter().flat_map(|subtask| &subtask.depends_on).copied().collect();
        let positions = (0..subtasks.len() as u32).filter(|position| !depended_on.contains(position));
        positions.map(|position| self.graph.subtask_at(position as usize)).collect()
    }

    /// The inputs that no model can read and no command was given, with the reason.
    pub fn unreadable_inputs(&self) -> BTreeMap<u32, &str> {
        let inputs = (0..).zip(&self.spec().files).filter(|(_, file)| file.input);
        let mut unreadable: BTreeMap<u32, &str> =
            inputs.filter_map(|(position, file)| Some((position, file.unreadable()?))).collect();
        if !unreadable.is_empty() {
            self.plan_subtasks().iter().flat_map(|subtask| &subtask.files).for_each(|file| {
                unreadable.remove(file);
            });
        }
        unreadable
    }

    /// The job's inputs that `nodes` work on.
    pub fn inputs_of(&self, nodes: impl Iterator<Item = NodeId>) -> BTreeSet<u32> {
        self.inputs_behind(
            nodes.filter_map(|node| self.subtask(node)).flat_map(|subtask| subtask.files.iter().copied()),
        )
    }

    /// The one result that the merge made of the subtasks', if it makes one.
    pub fn answer(&self) -> Option<&AttemptResult> {
        let merge = &self[self.closing.merge?];
        merge.result.as_ref().filter(|_| matches!(merge.kind, NodeKind::Synthesis | NodeKind::Merge))
    }

    /// A code job's join, once it has passed.
    pub fn passed_join(&self) -> Option<&Node> {
        self.closing.join.map(|join| &self[join]).filter(|join| join.status == Status::Succeeded)
    }

    /// What a code job's branch changes.
    pub fn joined_diff(&self) -> Option<&Blob> {
        self.passed_join()?.result.as_ref()?.diff.as_deref()
    }
}

// Scheduling.
impl RunState {
    /// The work that waits for nothing but a slot or a backoff.
    pub fn ready(&self) -> impl Iterator<Item = (&Requirements, &ReadyQueue)> {
        let may_go = |requirements: &Requirements| !self.is_winding_down() || requirements.prepaid.is_some();
        self.graph.ready().filter(move |(requirements, _)| self.is_running() && may_go(requirements))
    }

    /// Whether any work that `is_counted` picks is live, or waits for nothing but a slot or a backoff.
    pub fn has_work(&self, is_counted: impl Fn(&Requirements) -> bool) -> bool {
        self.live_by_requirements.keys().chain(self.ready().map(|(requirements, _)| requirements)).any(is_counted)
    }

    pub fn live_by_requirements(&self) -> impl Iterator<Item = (&Requirements, usize)> {
        self.live_by_requirements.iter().map(|(requirements, live)| (requirements, *live))
    }

    /// A local run has one worker, whatever pools its job names.
    pub fn pool_for<'a>(&'a self, requirements: &'a Requirements) -> &'a Pool {
        requirements.pool.as_ref().filter(|_| !self.pool.is_private()).unwrap_or(&self.pool)
    }

    /// `None` also for work that a provider's batch has paid for.
    pub fn model_to_call(&self, requirements: &Requirements) -> Option<&Model> {
        self.model_for(requirements).filter(|_| requirements.prepaid.is_none())
    }

    pub fn model_for(&self, requirements: &Requirements) -> Option<&Model> {
        self.spec().models.get(&requirements.role?)
    }
}

// Attempts.
impl RunState {
    /// `None` for a number that the run has not given out.
    pub fn attempt(&self, attempt: AttemptId) -> Option<&Attempt> {
        self.attempts.get(attempt.index())
    }

    pub fn attempts(&self) -> impl DoubleEndedIterator<Item = (AttemptId, &Attempt)> + Clone {
        self.attempts.iter().enumerate().map(|(index, attempt)| (AttemptId::from_index(index), attempt))
    }

    /// The live attempts that have a call in flight, other than in a provider's batch.
    pub fn calling_attempts(&self) -> impl Iterator<Item = AttemptId> {
        let is_calling =
            |attempt: &AttemptId| self.live.contains(attempt) && self[*attempt].requirements.prepaid.is_none();
        self.ledger().outstanding().filter(is_calling)
    }

    pub fn next_attempt_id(&self) -> AttemptId {
        AttemptId::from_index(self.attempts.len())
    }

    /// Whether `attempt` is the planner's, so that its result is a plan.
    pub fn is_planning(&self, attempt: AttemptId) -> bool {
        self.attempt(attempt).is_some_and(|attempt| self[attempt.node].kind == NodeKind::Plan)
    }

    pub fn attempt_model(&self, attempt: AttemptId) -> Option<&Model> {
        self.model_for(&self.attempt(attempt)?.requirements)
    }

    /// The node whose budget an attempt spends.
    pub fn payer(&self, attempt: AttemptId) -> NodeId {
        self.root_of(self[attempt].node)
    }

    /// The nodes whose cost an attempt's is part of.
    pub fn charged_nodes(&self, attempt: AttemptId) -> Vec<NodeId> {
        let node = self[attempt].node;
        self.ancestors(node).chain([node]).collect()
    }
}

// Nodes.
impl RunState {
    /// Those of the plan, of which there are none before it is made.
    pub fn plan_subtasks(&self) -> &[Subtask] {
        self.plan().map_or(&[], |plan| &plan.subtasks)
    }

    /// The plan's entry for `node`, if it is one of the plan's own.
    pub fn subtask(&self, node: NodeId) -> Option<&Subtask> {
        Some(&self.plan()?.subtasks[self[node].position()?])
    }

    pub fn step(&self, node: NodeId) -> Option<&Step> {
        Some(self.plan()?.step(self.subtask(node)?))
    }

    pub fn is_command(&self, node: NodeId) -> bool {
        self.step(node).is_some_and(|step| matches!(step.action, Action::Run(_)))
    }

    /// The job's step that `node` is a subtask of.
    pub fn job_step(&self, node: NodeId) -> Option<&JobStep> {
        self.plan()?.job_step(self.subtask(node)?)
    }

    /// What an earlier run gave for the subtask's inputs, unless its work has since been judged or shared out.
    pub fn kept(&self, node: NodeId) -> Option<&Blob> {
        let is_untouched = self[node].all_children().is_empty() && self[node].rework.is_none();
        self.subtask(node)?.kept.as_deref().filter(|_| is_untouched)
    }

    pub fn is_required(&self, node: NodeId) -> bool {
        self.step(node).is_some_and(|step| step.required)
    }

    /// A subtask's instruction as it now stands, or for any other node the job's task.
    pub fn instruction(&self, node: NodeId) -> &str {
        let planned = self.step(node).map(|step| step.action.text());
        self[node].reworded_instruction().or(planned).unwrap_or(&self.job().task)
    }

    pub fn node_model(&self, node: NodeId) -> Option<&Model> {
        self.spec().models.get(&self[node].role()?)
    }

    /// In a job with a cascade, the model that gave the node's result.
    pub fn cascade_model(&self, node: NodeId) -> Option<ModelName> {
        // The result that `--keep` offers may be any model's.
        self.spec().models.get(&Role::Cheap).and(self[node].result.as_ref().filter(|result| result.kept == 0))?;
        Some(self.node_model(node)?.name.clone())
    }

    /// The name by which users ask for `node`, such as `@merge` or `survey@subagent-2`.
    pub fn name(&self, node: NodeId) -> String {
        match &self[node].kind {
            NodeKind::Subtask(_) => self.subtask(node).map(|subtask| subtask.id.clone()).unwrap_or_default(),
            NodeKind::Dropped(id) => id.clone(),
            NodeKind::Child(role) => self.child_name(node, role),
            NodeKind::Plan => {
                self.levels.parts_above(node).fold("@plan".into(), |name, (_, part)| format!("{name}/{}", part.id))
            }
            NodeKind::Replan => "@replan".into(),
            NodeKind::Condense => format!("@condense-{node}"),
            NodeKind::Join => "@join".into(),
            NodeKind::Repair => "@repair".into(),
            NodeKind::Merge => "@merge".into(),
            NodeKind::Synthesis => "@synthesis".into(),
            NodeKind::Check => "@check".into(),
            NodeKind::Cite => "@citations".into(),
            NodeKind::ProviderBatch => format!("@batch-{}", self.provider_batches.all.range(..=node).count()),
        }
    }

    fn child_name(&self, node: NodeId, role: &ChildRole) -> String {
        let Some(parent) = self[node].parent else { return String::new() };
        let is_alike = |other: NodeId| self[other].child_role().map(ChildRole::word) == Some(role.word());
        let number = self[parent].all_children().iter().filter(|&&other| other <= node && is_alike(other)).count();
        format!("{}@{}-{number}", self.name(parent), role.word())
    }

    /// The node's parent, that one's parent, and so on.
    pub fn ancestors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self[node].parent, |&node| self[node].parent)
    }

    /// The last of its ancestors, or else itself.
    pub fn root_of(&self, node: NodeId) -> NodeId {
        self.ancestors(node).last().unwrap_or(node)
    }

    /// The nodes that a subtask's plan has it wait for.
    pub fn dependencies(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let positions = self.subtask(node).into_iter().flat_map(|subtask| &subtask.depends_on);
        positions.map(|&position| self.graph.subtask_at(position as usize))
    }

    /// A subtask's place in the order in which patches are joined.
    pub fn join_rank(&self, node: NodeId) -> u32 {
        self[node].position().map_or(0, |position| self.join_ranks[position])
    }

    /// Whether anything would use this node's result.
    pub fn is_wanted(&self, id: NodeId) -> bool {
        let node = &self[id];
        let is_waiting_parent = |parent: NodeId| !self[parent].lacks_result() && self.is_wanted(parent);
        match node.kind {
            NodeKind::Subtask(_) => true,
            NodeKind::Dropped(_) => false,
            NodeKind::Plan => self.plan.is_none(),
            NodeKind::Replan => self.rounds.replanner == Some(id),
            NodeKind::Condense => node.has_dependents() && node.parent.is_some_and(is_waiting_parent),
            NodeKind::Child(_) => node.parent.is_some_and(|parent| {
                self[parent].hold().is_some()
                    && self[parent].current_children().contains(&id)
                    && is_waiting_parent(parent)
            }),
            NodeKind::Join => self.closing.join == Some(id),
            NodeKind::ProviderBatch => self.provider_batches.open.contains(&id),
            NodeKind::Repair => self.closing.repair == Some(id),
            NodeKind::Synthesis | NodeKind::Check | NodeKind::Merge | NodeKind::Cite => {
                self.closing.merge_and_checks().any(|other| other == id)
            }
        }
    }

    /// Whether the node's latest children are samples of it.
    pub fn has_samples(&self, node: NodeId) -> bool {
        let first = self[node].current_children().first();
        first.is_some_and(|&first| self[first].child_role() == Some(&ChildRole::Sample {}))
    }

    /// The size of an input's text alone.
    pub fn input_bytes(&self, input: &NodeInput) -> u64 {
        let whole = self[input.node].result.as_ref().map_or(0, |result| result.output.blob.size());
        input.bytes.map_or(whole, |(start, end)| end - start)
    }

    /// Its size in a prompt.
    pub fn labelled_input_bytes(&self, input: &NodeInput) -> u64 {
        self.input_bytes(input) + self.name(input.node).len() as u64 + LABEL_BYTES
    }

    pub fn total_input_bytes(&self, node: NodeId) -> u64 {
        self[node].inputs.iter().map(|input| self.labelled_input_bytes(input)).sum()
    }
}

// Teams.
impl RunState {
    pub fn team(&self, node: NodeId) -> Option<&Team> {
        self.step(node)?.team.as_deref()
    }

    /// `None` for a node that is no team member.
    pub fn team_seat(&self, node: NodeId) -> Option<TeamSeat<'_>> {
        let ChildRole::TeamMember { position } = self[node].child_role()? else { return None };
        let parent = self[node].parent?;
        Some(TeamSeat { parent, team: self.team(parent)?, position: *position as usize })
    }

    pub fn member_agent(&self, node: NodeId) -> Option<&AgentSpec> {
        let seat = self.team_seat(node)?;
        seat.team.members.get(seat.position)
    }

    /// The stages of a pipeline that came before `node`, in order.
    pub fn earlier_stages(&self, node: NodeId) -> Vec<NodeId> {
        let Some(seat) = self.team_seat(node).filter(|seat| seat.team.strategy == Strategy::Pipeline) else {
            return vec![];
        };
        let siblings = self[seat.parent].all_children().iter().copied();
        let before = siblings.filter(|&other| other < node && self.team_seat(other).is_some());
        let mut stages: Vec<NodeId> = before.rev().take(seat.position).collect();
        stages.reverse();
        stages
    }
}
