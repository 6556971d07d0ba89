//! What a policy returns.

use std::sync::Arc;

use muster_types::{
    blob::Blob,
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    plan::Plan,
    time::Millis,
    wire::{Outcome, PatchRejection},
};

use crate::decision::{Decision, Ending, GraphChange};

/// The clock and a random number, as the driver read them.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now: Millis,
    /// From 0 to 1.
    pub jitter: f64,
}

/// Decisions and follow-ups, which take effect in order.
#[derive(Debug, Default, PartialEq)]
#[must_use = "nothing is decided until `Run` applies these"]
pub struct Decisions(pub Vec<Next>);

#[derive(Debug, PartialEq)]
pub enum Next {
    Decide(Decision),
    Ask(FollowUp),
}

/// A question for a policy, to be asked once all that comes before it has been applied.
#[derive(Debug, PartialEq)]
pub enum FollowUp {
    /// A live attempt has reported this. `plan` is its result, where that is one.
    Outcome {
        attempt: AttemptId,
        outcome: Box<Outcome>,
        plan: Option<Arc<Plan>>,
    },
    /// The subtask at this position of the plan has taken an input that failed within its batch.
    InputFailed {
        position: usize,
        failure: Failure,
        feedback: Option<Blob>,
    },
    /// The node has no attempt left, though splitting it or a supervisor may save it.
    GiveUp {
        node: NodeId,
        failure: Failure,
    },
    /// Nothing can save the node.
    Fail {
        node: NodeId,
        failure: Failure,
    },
    ChildEnded {
        parent: NodeId,
    },
    CollectAllChildren,
    RejectPatch(Box<PatchRejection>),
    EndIfDoomed,

    LevelPlanned,
    PlanAdopted,
    PlannerFailed {
        node: NodeId,
        failure: Failure,
    },
    PauseForApproval,
    StartPilot,

    /// A person has settled an item of the review queue.
    Reviewed,
    /// What the run waited for from a person has come.
    Continue,
    TakeBestSoFar,
    SkipUnstarted(Cause),

    /// The run is to end, once it has nothing left at a provider.
    End(Ending),
    /// Follows every event, and asks those below in turn.
    Advance,
    FinishWindingDown,
    ReleaseSupervisor,
    PassOn,
    AdvanceCascade,
    SendBatch,
    ReleaseRepeats,
    StartRound,
    NextStage,
    PauseForReview,
    PauseAfterPilot,
}

impl Decisions {
    pub fn none() -> Self {
        Self::default()
    }

    pub fn of(first: impl Into<Next>) -> Self {
        Self(vec![first.into()])
    }

    pub fn then(mut self, next: impl Into<Next>) -> Self {
        self.0.push(next.into());
        self
    }

    pub fn then_all(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    /// These if the condition holds, and else none.
    pub fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::none() }
    }
}

impl<T: Into<Next>> FromIterator<T> for Decisions {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        Self(all.into_iter().map(Into::into).collect())
    }
}

impl From<Decision> for Next {
    fn from(decision: Decision) -> Self {
        Self::Decide(decision)
    }
}

impl From<GraphChange> for Next {
    fn from(change: GraphChange) -> Self {
        Self::Decide(Decision::GraphChanged(change))
    }
}

impl From<FollowUp> for Next {
    fn from(follow_up: FollowUp) -> Self {
        Self::Ask(follow_up)
    }
}
