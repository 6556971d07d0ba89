//! Pretend shells around real cores.

use muster_shared::{codec, ids::Millis};
use rand::RngExt;

use super::{Happening, Planted, World};
use crate::{
    leader::core::{Action, Core},
    run::{Event, Moment, Record, Run},
};

pub struct Leader {
    /// `None` once it has crashed or stepped down.
    core: Option<Core>,
    /// How many of the journal's inputs it has been sent.
    fed: usize,
    wake_at: Option<Millis>,
}

impl World {
    fn moment(&mut self) -> Moment {
        Moment { now: self.now, jitter: self.dice.random() }
    }

    /// A new leader takes over. The last may not know, and go on deciding.
    pub(super) fn elect(&mut self) {
        let leader = self.leaders.len();
        let core = Core::new(leader.to_string(), leader as u64);
        self.leaders.push(Leader { core: Some(core), fed: self.inputs.len(), wake_at: None });
        self.load(leader);
        self.soon(Happening::Wake { leader });
    }

    fn load(&mut self, leader: usize) {
        let (id, start, moment) = (self.id.clone(), self.start.clone(), self.moment());
        let mut run = if self.records.is_empty() { Run::start(id, start) } else { Run::new(id, start) };
        let (mut written, mut consumed, mut epoch) = (0, 0, 0);
        for (sequence, record) in &self.records {
            let record: Record = codec::decode(record).unwrap();
            record.decisions.iter().for_each(|decision| run.apply(decision));
            (written, consumed, epoch) = (*sequence, record.consumed, record.epoch);
        }
        self.leaders[leader].core.take_if(|_| epoch > leader as u64);
        let Some(core) = &mut self.leaders[leader].core else { return };
        core.host(run, written, consumed);
        for (sequence, event) in &self.inputs {
            core.consume(&self.id, *sequence, Some(event.clone()), moment);
        }
    }

    pub(super) fn tick_leaders(&mut self) -> Result<(), String> {
        let current = self.leaders.len() - 1;
        if self.strikes(0.02) || self.leaders[current].core.is_none() && self.dice.random_bool(0.3) {
            self.elect();
        }
        for leader in 0..=current {
            let (moment, steps_down) = (self.moment(), leader < current && self.dice.random_bool(0.1));
            self.leaders[leader].core.take_if(|_| steps_down);
            if self.leaders[leader].core.as_mut().is_some_and(|core| core.tick(moment) && !core.troubled().is_empty()) {
                self.load(leader);
            }
            self.lead(Happening::Wake { leader })?;
        }
        Ok(())
    }

    pub(super) fn lead(&mut self, happening: Happening) -> Result<(), String> {
        let (moment, id) = (self.moment(), self.id.clone());
        let leader = match happening {
            Happening::Store { leader, hosting, after, record } => return self.store(leader, hosting, after, &record),
            Happening::Wake { leader }
            | Happening::Feed { leader }
            | Happening::Stored { leader, .. }
            | Happening::Unreported { leader, .. } => leader,
            // For a while, a deposed leader hears questions too.
            _ => (self.leaders.len() - 1).saturating_sub(self.strikes(0.1).into()),
        };
        let Leader { core: Some(core), fed, .. } = &mut self.leaders[leader] else { return Ok(()) };
        match happening {
            Happening::Feed { .. } if *fed < self.inputs.len() => {
                let (sequence, event) = self.inputs[*fed].clone();
                *fed += 1;
                if core.run(&id).is_some() {
                    core.consume(&id, sequence, Some(event), moment);
                } else if core.troubled().is_empty() {
                    self.load(leader);
                }
            }
            Happening::Ask { ask, reply } => core.hear(ask, reply, moment.now),
            Happening::Stored { hosting, sequence, .. } if core.is_hosting(&id, hosting) => match sequence {
                Some(sequence) => drop(core.wrote(&id, sequence)),
                None => core.set_aside(id),
            },
            Happening::Unreported { attempt, .. } => core.unreported(&id, attempt, moment),
            _ => {}
        }
        self.act(leader, moment)
    }

    fn act(&mut self, leader: usize, moment: Moment) -> Result<(), String> {
        let Some(core) = &mut self.leaders[leader].core else { return Ok(()) };
        let (actions, wake_at) = core.act(moment);
        let last = self.records.last().map(|(sequence, _)| *sequence);
        if let Some(hosted) =
            core.runs.get(&self.id).filter(|hosted| hosted.recorded_at().is_some_and(|at| Some(at) == last))
        {
            self.audit.compare(hosted.run())?;
        }
        if let Some(at) = wake_at.filter(|at| self.leaders[leader].wake_at.replace(*at) != Some(*at)) {
            self.after(at - self.now, Happening::Wake { leader });
        }
        for action in actions {
            if self.strikes(0.003) {
                self.leaders[leader].core = None;
                break;
            }
            self.carry_out(leader, action);
        }
        Ok(())
    }

    fn carry_out(&mut self, leader: usize, action: Action) {
        match action {
            Action::Answer(reply, answer) => self.send(Happening::Answer { reply, answer }),
            Action::Release(_) => {}
            Action::Publish { attempt, assignment, .. } => self.send(Happening::Ticket { attempt, assignment }),
            Action::Write { hosting, after, record, .. } => {
                if self.planted == Some(Planted::ActBeforeRecord) {
                    self.after(0, Happening::Stored { leader, hosting, sequence: Some(self.sequence + 1) });
                }
                self.soon(Happening::Store { leader, hosting, after, record });
            }
            Action::Inquire { attempt, .. } => {
                let is_its_report = |(_, event): &(u64, Event)| matches!(event, Event::Reported(report, _) if report.attempt == attempt);
                if !self.inputs.iter().any(is_its_report) && self.planted != Some(Planted::NoLoss) {
                    self.send(Happening::Unreported { leader, attempt });
                }
            }
        }
    }

    fn store(&mut self, leader: usize, hosting: u64, after: u64, record: &Record) -> Result<(), String> {
        let is_next = after == self.records.last().map_or(0, |(sequence, _)| *sequence);
        let mut sequence = None;
        if (is_next || self.planted == Some(Planted::NoFence)) && !self.strikes(0.01) {
            self.sequence += 1;
            self.records.push((self.sequence, codec::encode(record)));
            self.audit.recorded(&codec::encode(record))?;
            // A write can succeed and be taken to have failed.
            sequence = Some(self.sequence).filter(|_| !self.strikes(0.01));
        }
        self.soon(Happening::Stored { leader, hosting, sequence });
        Ok(())
    }
}
