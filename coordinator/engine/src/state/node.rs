//! One piece of a run's work: a subtask, a planner, a merge, or a child that serves another node.

use std::{collections::BTreeSet, sync::Arc};

use muster_types::{
    blob::Blob,
    breaker::ErrorSignature,
    code::Patch,
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    model::Role,
    money::Amount,
    result::{AttemptResult, CacheOutcome},
    status::Status,
    time::Millis,
    wire::Checkpoint,
};

use super::{Deferral, Prepaid, Requirements, ready::QueueEntry};
use crate::decision::ChildRole;

#[derive(Clone, Debug, PartialEq)]
pub enum NodeKind {
    Plan,
    Replan,
    /// One of the plan's own, by its position there.
    Subtask(u32),
    /// A subtask that a revision took out of the plan, by the id that it had.
    Dropped(String),
    Child(Arc<ChildRole>),
    Condense,
    Join,
    Repair,
    Synthesis,
    /// A vote, a merge of fields or a judgement.
    Merge,
    Check,
    Cite,
    /// It sends, polls, collects and deletes one of a provider's batches.
    ProviderBatch,
}

/// A result that a node is given, or a range of its bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeInput {
    pub node: NodeId,
    pub bytes: Option<(u64, u64)>,
}

impl NodeInput {
    pub(super) fn whole(node: NodeId) -> Self {
        Self { node, bytes: None }
    }
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub kind: NodeKind,
    /// The node that this one was added to serve.
    pub parent: Option<NodeId>,
    pub revision: u32,
    pub status: Status,
    pub inputs: Vec<NodeInput>,
    pub attempts: Vec<AttemptId>,
    /// This revision's accepted result.
    pub result: Option<AttemptResult>,
    /// Why it did not succeed, or why its last attempt did not.
    pub failure: Option<NodeFailure>,
    /// Where its next attempt starts. Once it has succeeded, this holds the result's patch.
    pub checkpoint: Option<Box<Checkpoint>>,
    pub tries: Tries,
    pub rework: Option<Box<Rework>>,
    pub waits_for_round: bool,
    pub waits_for_pilot: bool,
    pub(super) waits_for_originals: bool,
    pub(super) waits_for_cascade: bool,
    pub deferral: Deferral,
    /// How many of a provider's batches it has been in. `u8::MAX` once it has been sent live.
    pub batch_rounds: u8,
    pub(super) tally: Tally,
    /// The end of its backoff, or 0.
    pub not_before: Millis,
    pub(super) oversight: Option<Box<Oversight>>,
    /// Before any failure changes them.
    pub(super) base_requirements: Requirements,
    pub(super) dependents: Vec<NodeId>,
    pub(super) unmet_dependencies: usize,
    /// The weight of the heaviest chain that starts with it.
    pub(super) height: u32,
}

/// What a subtask counts toward.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tally {
    pub job_step: u32,
    /// How many of the job's inputs would lack a result without it.
    pub inputs: u32,
}

/// `wording::failure` gives the sentence for each.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeFailure {
    /// As a worker or a policy gave it.
    Recorded(Failure),
    /// A user had the run end with the results that it had. This does not count against `tolerate`.
    FinishedEarly(Failure),
    DependencyFailed(NodeId),
    DependencyHasNoResult,
    RunCancelled,
    RunFailed,
    ReplacedByRetry,
    InputsReplaced,
    ParentMovedOn,
    AnotherAgentWon,
}

impl NodeFailure {
    pub fn cause(&self) -> Cause {
        match self {
            Self::Recorded(failure) | Self::FinishedEarly(failure) => failure.cause,
            Self::DependencyFailed(_) | Self::DependencyHasNoResult => Cause::DependencyFailed,
            Self::RunCancelled => Cause::Cancelled,
            Self::RunFailed
            | Self::ReplacedByRetry
            | Self::InputsReplaced
            | Self::ParentMovedOn
            | Self::AnotherAgentWon => Cause::Aborted,
        }
    }
}

/// What this revision's attempts have come to.
#[derive(Debug, Default, PartialEq)]
pub struct Tries {
    /// The error of each failure that counts toward `attempts`.
    pub errors: Vec<ErrorSignature>,
    pub lost: u32,
    /// Those of `lost` in which its worker held nothing else.
    pub lost_alone: u32,
    pub repaired: bool,
    pub fell_back: bool,
    /// Its breaker has tripped.
    pub last_try: bool,
    pub isolated: bool,
    /// Its command goes again on top of the patch that it conflicted with.
    pub is_replay: bool,
    pub feedback: Option<Feedback>,
    /// The size of the inputs that its model last refused.
    pub refused_bytes: Option<u64>,
}

/// What a node's next attempt is told of what went wrong. `wording::feedback` gives the text.
#[derive(Clone, Debug, PartialEq)]
pub enum Feedback {
    Recorded(Blob),
    EarlierStageFailed(NodeId),
}

/// How a subtask's work differs once its patch, or one that it depends on, has been rejected.
#[derive(Debug, Default, PartialEq)]
pub struct Rework {
    /// Subtasks that it does not depend on, but whose patches it now starts from.
    pub rivals: BTreeSet<NodeId>,
    pub conflicts: u32,
    /// It starts from all the other patches, and the job's check judges its work.
    pub is_at_fault: bool,
    /// The errors that it was last blamed for.
    pub evidence: Option<Vec<u64>>,
    /// Its result from before a dependency was sent back.
    pub carried: Option<AttemptResult>,
}

/// A node's dealings with its children and with reviewers. Most nodes have none.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Oversight {
    /// All that it has had.
    pub children: Vec<NodeId>,
    /// Where those start that were added last, together.
    pub first_current: usize,
    pub hold: Option<Hold>,
    /// A result that does not count yet.
    pub proposal: Option<AttemptResult>,
    /// The conflict that a person last settled.
    pub settled_conflict: Option<AttemptResult>,
    /// The team member whose work it has taken.
    pub winner: Option<NodeId>,
    /// The supervisor's wording, in place of the plan's.
    pub instruction: Option<String>,
}

/// What a node waits for, beyond its dependencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Children,
    Review,
    /// Supervisors go one at a time, since each may revise the plan.
    Turn,
}

impl Node {
    pub(super) fn new(kind: NodeKind, requirements: Requirements, inputs: Vec<NodeInput>) -> Self {
        Self {
            kind,
            parent: None,
            revision: 0,
            status: Status::Waiting,
            inputs,
            attempts: vec![],
            result: None,
            failure: None,
            checkpoint: None,
            tries: Tries::default(),
            rework: None,
            waits_for_round: false,
            waits_for_pilot: false,
            waits_for_originals: false,
            waits_for_cascade: false,
            deferral: Deferral::None,
            batch_rounds: 0,
            tally: Tally::default(),
            not_before: 0,
            oversight: None,
            base_requirements: requirements,
            dependents: vec![],
            unmet_dependencies: 0,
            height: 0,
        }
    }

    /// Its position in the plan, if it is one of the plan's own.
    pub fn position(&self) -> Option<usize> {
        if let NodeKind::Subtask(position) = self.kind { Some(position as usize) } else { None }
    }

    pub fn is_subtask(&self) -> bool {
        self.position().is_some()
    }

    pub fn child_role(&self) -> Option<&ChildRole> {
        if let NodeKind::Child(role) = &self.kind { Some(role) } else { None }
    }

    /// Whose model its next attempt calls.
    pub fn role(&self) -> Option<Role> {
        if self.tries.fell_back { Some(Role::Fallback) } else { self.base_requirements.role }
    }

    pub fn requirements(&self) -> Requirements {
        let prepaid =
            self.base_requirements.prepaid.or((self.deferral == Deferral::Answered).then_some(Prepaid::Answer));
        Requirements { role: self.role(), isolated: self.tries.isolated, prepaid, ..self.base_requirements.clone() }
    }

    pub fn has_ended(&self) -> bool {
        !matches!(self.status, Status::Waiting | Status::Running)
    }

    /// Whether it has ended without a result.
    pub fn lacks_result(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Skipped | Status::Cancelled)
    }

    pub fn cause(&self) -> Option<Cause> {
        self.failure.as_ref().map(NodeFailure::cause)
    }

    pub fn was_finished_early(&self) -> bool {
        matches!(self.failure, Some(NodeFailure::FinishedEarly(_)))
    }

    /// Whether the fallback model gave its result.
    pub fn is_degraded(&self) -> bool {
        self.result.is_some() && self.tries.fell_back
    }

    pub fn has_dependents(&self) -> bool {
        !self.dependents.is_empty()
    }

    pub fn patch(&self) -> Option<&Patch> {
        self.checkpoint.as_ref()?.patch.as_ref()
    }

    pub fn iterations(&self) -> u32 {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.iterations)
    }

    pub fn hold(&self) -> Option<Hold> {
        self.oversight.as_ref()?.hold
    }

    pub fn all_children(&self) -> &[NodeId] {
        self.oversight.as_ref().map_or(&[], |oversight| &oversight.children)
    }

    pub fn current_children(&self) -> &[NodeId] {
        self.oversight.as_ref().map_or(&[], |oversight| &oversight.children[oversight.first_current..])
    }

    pub fn proposal(&self) -> Option<&AttemptResult> {
        self.oversight.as_ref()?.proposal.as_ref()
    }

    pub fn result_or_proposal(&self) -> Option<&AttemptResult> {
        self.result.as_ref().or(self.proposal())
    }

    pub fn settled_conflict(&self) -> Option<&AttemptResult> {
        self.oversight.as_ref()?.settled_conflict.as_ref()
    }

    pub fn winner(&self) -> Option<NodeId> {
        self.oversight.as_ref()?.winner
    }

    pub fn reworded_instruction(&self) -> Option<&str> {
        self.oversight.as_ref()?.instruction.as_deref()
    }

    pub fn cache_outcome(&self) -> Option<&CacheOutcome> {
        self.result_or_proposal()?.cached.as_deref()
    }

    /// What its result cost an earlier run, if it is that run's.
    pub fn saved_by_cache(&self) -> Option<Amount> {
        if let CacheOutcome::Reused { saved, .. } = self.cache_outcome()? { Some(*saved) } else { None }
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.unmet_dependencies > 0
    }

    /// Its entry in the ready queues, if it waits for nothing but a slot or a backoff.
    pub(super) fn queue_entry(&self, node: NodeId) -> Option<QueueEntry> {
        let waits_its_turn = self.waits_for_round || self.waits_for_pilot || self.waits_for_originals;
        let waits_to_save = self.waits_for_cascade || matches!(self.deferral, Deferral::Queued | Deferral::Sent);
        let is_held = self.is_blocked() || waits_its_turn || waits_to_save || self.hold().is_some();
        (self.status == Status::Waiting && !is_held).then(|| QueueEntry {
            requirements: self.requirements(),
            node,
            height: self.height,
            not_before: self.not_before,
        })
    }

    pub(super) fn oversight_mut(&mut self) -> &mut Oversight {
        self.oversight.get_or_insert_default()
    }

    /// Has its next attempt start a new conversation, from the same patch.
    pub(super) fn forget_conversation(&mut self) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.conversation = None;
        }
    }

    pub(super) fn reset_iterations(&mut self) {
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.iterations = 0;
        }
    }
}
