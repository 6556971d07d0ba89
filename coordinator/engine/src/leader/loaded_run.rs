//! A run that the leader has loaded, with the decisions that it has made and the journal does not yet hold.
//!
//! One write is in flight at a time. Writes that guess at each other's sequences are unsafe: after
//! a deposed leader's first is refused, its second can still match.

use std::collections::{BTreeMap, VecDeque};

use muster_types::{codec, ids::AttemptId, report::Progress, wire::ReplyTo};

use crate::{
    decision::{Decision, Record},
    policy::{Decisions, Moment},
    report,
    run::{Event, Run},
    state::RunState,
};

/// A record ends after the step that takes it past this, so that few are too large to be a message of their own.
const RECORD_BYTES: usize = 256 << 10;

pub struct LoadedRun {
    run: Run,
    /// The sequence of the last record.
    written: u64,
    consumed: u64,
    is_fenced: bool,
    /// What waits on the write in flight.
    writing: Option<AfterCommit>,
    open: Pending,
    /// Full batches, each with the input and the state at which it ended.
    sealed: VecDeque<(Pending, u64, Progress)>,
    /// The newest attempt that has been recorded and published.
    published: Option<AttemptId>,
    /// The live attempts that have not been heard of since the last tick.
    pub silent: BTreeMap<AttemptId, Silence>,
}

#[derive(Clone, Copy, Default)]
pub struct Silence {
    pub ticks: u32,
    pub is_claimed: bool,
    /// Whether its worker fell silent with other attempts too.
    pub has_company: bool,
}

#[derive(Default)]
struct Pending {
    decisions: Vec<Decision>,
    bytes: usize,
    /// Whether anything waits on these. The rest ride along with the next write that is.
    urgent: bool,
    /// Whether the record would say anything new.
    changed: bool,
    after_commit: AfterCommit,
}

/// What a record brings to an end.
#[derive(Default)]
pub struct Completed {
    pub attempts: Vec<AttemptId>,
    pub active_periods: Vec<u32>,
}

/// What to do once a record is written.
#[derive(Default)]
pub struct AfterCommit {
    pub publish: Vec<AttemptId>,
    pub grant: Vec<ReplyTo>,
    pub completed: Completed,
}

impl LoadedRun {
    /// `run` is as the journal has it up to the record at `written`, or else has just started.
    pub fn new(run: Run, written: u64, consumed: u64) -> Self {
        // The first write fences the last leader, even when it is empty. That leader may have died
        // before publishing, so every live attempt is published again; a claim turns away the extra ticket.
        let mut after_commit =
            AfterCommit { publish: run.state().live().iter().copied().collect(), ..AfterCommit::default() };
        // A run that is only to be planned may stop as it starts.
        after_commit.completed.active_periods.extend((written == 0 && !run.state().is_active()).then_some(0));
        let open = Pending { urgent: true, after_commit, ..Pending::default() };
        let mut loaded = Self {
            run,
            written,
            consumed,
            is_fenced: false,
            writing: None,
            open,
            sealed: VecDeque::new(),
            published: None,
            silent: BTreeMap::new(),
        };
        loaded.step(|_| {});
        loaded
    }

    pub fn state(&self) -> &RunState {
        self.run.state()
    }

    pub fn decide(&mut self, moment: Moment, policy: impl FnOnce(&RunState) -> Decisions) {
        self.step(|run| run.decide(moment, policy));
    }

    /// Answers the input at `sequence`, unless that has been done.
    pub fn consume(&mut self, sequence: u64, event: Option<Event>, moment: Moment) {
        if sequence > self.consumed {
            // A user waits to see that a request was answered, even if it changed nothing.
            self.open.urgent |= matches!(event, Some(Event::Requested(..) | Event::Approved(..)));
            self.consumed = sequence;
            self.open.changed = true;
            self.step(|run| event.into_iter().for_each(|event| run.handle(event, moment)));
        }
    }

    /// Lets the run decide something. A record never ends within a step.
    pub fn step<T>(&mut self, change: impl FnOnce(&mut Run) -> T) -> T {
        let closed = self.run.state().closed().len();
        let was_active = self.run.state().is_active();
        let result = change(&mut self.run);
        let completed = &mut self.open.after_commit.completed;
        completed.attempts.extend(&self.run.state().closed()[closed..]);
        completed
            .active_periods
            .extend((was_active && !self.run.state().is_active()).then(|| self.run.state().active_period()));
        for decision in self.run.take_decisions() {
            if let Decision::Dispatched { attempt, .. } = decision {
                self.open.after_commit.publish.push(attempt);
            }
            self.open.changed = true;
            self.open.urgent |= !matches!(
                decision,
                Decision::Claimed { .. }
                    | Decision::Permitted { .. }
                    | Decision::Settled { .. }
                    | Decision::Saved { .. }
            );
            self.open.bytes += codec::encode(&decision).len();
            self.open.decisions.push(decision);
        }
        if self.open.bytes > RECORD_BYTES {
            self.seal();
        }
        result
    }

    fn seal(&mut self) {
        self.sealed.push_back((std::mem::take(&mut self.open), self.consumed, report::progress(self.run.state())));
    }

    /// Grants a claim or a permit once all that is decided so far is recorded.
    pub fn grant_when_recorded(&mut self, reply: ReplyTo) {
        self.open.urgent = true;
        self.open.after_commit.grant.push(reply);
    }

    /// Has the next write carry whatever has been riding along.
    pub fn flush(&mut self) {
        self.open.urgent |= self.open.changed;
    }

    /// The next record to write, if one is due and none is in flight, with the sequence that it must follow.
    pub fn next_write(&mut self, writer: &str, epoch: u64) -> Option<(u64, Record)> {
        if self.writing.is_some() {
            return None;
        } else if self.sealed.is_empty() && self.open.urgent {
            self.seal();
        }
        let (Pending { decisions, after_commit, .. }, consumed, progress) = self.sealed.pop_front()?;
        self.writing = Some(after_commit);
        Some((self.written, Record { writer: writer.into(), epoch, consumed, decisions, progress, deleted: false }))
    }

    pub fn wrote(&mut self, sequence: u64) -> AfterCommit {
        self.written = sequence;
        self.is_fenced = true;
        let after_commit = self.writing.take().unwrap_or_default();
        self.published = after_commit.publish.last().copied().or(self.published);
        after_commit
    }

    /// The decisions that no write has taken yet, in order.
    #[cfg(test)]
    pub(crate) fn unwritten(&self) -> impl Iterator<Item = &Decision> {
        self.sealed.iter().map(|(pending, ..)| pending).chain([&self.open]).flat_map(|pending| &pending.decisions)
    }

    /// Whether a write of this leader's has landed, so that no earlier leader's can.
    pub fn is_fenced(&self) -> bool {
        self.is_fenced
    }

    pub fn has_published(&self, attempt: AttemptId) -> bool {
        Some(attempt) <= self.published
    }

    /// The sequence of the last record, if the journal holds every decision made.
    pub fn recorded_at(&self) -> Option<u64> {
        (self.writing.is_none() && self.sealed.is_empty() && self.open.decisions.is_empty()).then_some(self.written)
    }

    /// Whether the journal holds all there is to know, and nothing will happen until an input comes.
    pub fn is_at_rest(&self) -> bool {
        !self.run.state().is_running()
            && self.run.state().live().is_empty()
            && self.recorded_at().is_some()
            && !self.open.urgent
    }
}
