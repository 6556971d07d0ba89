//! A run in the leader's hands, with the decisions that it has made and the journal does not yet hold.
//!
//! One write is in flight at a time. Writes that guess at each other's sequences are unsafe: after
//! a deposed leader's first is refused, its second can still match.

use std::collections::{BTreeMap, VecDeque};

use muster_shared::{bus::Reply, codec, ids::AttemptId, report::Progress};

use crate::{
    observe::Over,
    run::{Decision, Event, Moment, Record, Run},
};

/// A record ends after the step that takes it past this, so that few are too large to be a message of their own.
const RECORD_BYTES: usize = 256 << 10;

pub struct Hosted {
    run: Run,
    /// The sequence of the last record.
    written: u64,
    consumed: u64,
    /// What waits on the write in flight.
    writing: Option<Sequel>,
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
    sequel: Sequel,
}

/// What to do once a record is written.
#[derive(Default)]
pub struct Sequel {
    pub publish: Vec<AttemptId>,
    pub grant: Vec<Reply>,
    pub over: Over,
}

impl Hosted {
    /// `run` is as the journal has it up to the record at `written`, or else has just started.
    pub fn new(run: Run, written: u64, consumed: u64) -> Self {
        // The first write fences the last leader, even when it is empty. That leader may have died
        // before publishing, so every live attempt is published again; a claim turns away the extra ticket.
        let mut sequel = Sequel { publish: run.live().iter().copied().collect(), ..Sequel::default() };
        // A run that is only to be planned may stop as it starts.
        sequel.over.stints.extend((written == 0 && !run.is_going()).then_some(0));
        let open = Pending { urgent: true, sequel, ..Pending::default() };
        let mut hosted = Self {
            run,
            written,
            consumed,
            writing: None,
            open,
            sealed: VecDeque::new(),
            published: None,
            silent: BTreeMap::new(),
        };
        hosted.step(|_| {});
        hosted
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Answers the input at `sequence`, unless that has been done.
    pub fn consume(&mut self, sequence: u64, event: Option<Event>, moment: Moment) {
        if sequence > self.consumed {
            // A user waits to see that a request was answered, even if it changed nothing.
            self.open.urgent |= matches!(event, Some(Event::Requested(_) | Event::Approved(_)));
            (self.consumed, self.open.changed) = (sequence, true);
            self.step(|run| event.into_iter().for_each(|event| run.handle(event, moment)));
        }
    }

    /// Lets the run decide something. A record never ends within a step.
    pub fn step<T>(&mut self, change: impl FnOnce(&mut Run) -> T) -> T {
        let (closed, was_going) = (self.run.closed().len(), self.run.is_going());
        let result = change(&mut self.run);
        let over = &mut self.open.sequel.over;
        over.attempts.extend(&self.run.closed()[closed..]);
        over.stints.extend((was_going && !self.run.is_going()).then(|| self.run.stint()));
        for decision in self.run.take_decisions() {
            if let Decision::Dispatched { attempt, .. } = decision {
                self.open.sequel.publish.push(attempt);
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
        self.sealed.push_back((std::mem::take(&mut self.open), self.consumed, self.run.progress()));
    }

    /// Grants a permit once all that is decided so far is recorded.
    pub fn grant_when_recorded(&mut self, reply: Reply) {
        self.open.urgent = true;
        self.open.sequel.grant.push(reply);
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
        let (Pending { decisions, sequel, .. }, consumed, progress) = self.sealed.pop_front()?;
        self.writing = Some(sequel);
        Some((self.written, Record { writer: writer.into(), epoch, consumed, decisions, progress, deleted: false }))
    }

    pub fn wrote(&mut self, sequence: u64) -> Sequel {
        self.written = sequence;
        let sequel = self.writing.take().unwrap_or_default();
        self.published = sequel.publish.last().copied().or(self.published);
        sequel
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
        !self.run.is_running() && self.run.live().is_empty() && self.recorded_at().is_some() && !self.open.urgent
    }
}
