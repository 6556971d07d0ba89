//! Pretend drivers around real leaders.

use std::collections::BTreeMap;

use muster_types::{ids::RunId, time::Millis};
use rand::RngExt;

use super::{Broken, Happening, Planted, World};
use crate::{
    decision::Record,
    leader::{Action, LeaderCore},
    policy::Moment,
    run::Run,
    scenario::replay,
    state::RunState,
};

pub struct Leader {
    /// `None` once it has crashed or stepped down.
    core: Option<LeaderCore>,
    /// How many of the journal's inputs it has been sent.
    fed: usize,
    wake_at: Option<Millis>,
    shadows: BTreeMap<RunId, Shadow>,
}

/// A loaded run as replay gives it: from the journal, and then from each decision that the leader has made since.
struct Shadow {
    state: RunState,
    /// How many of the leader's unwritten decisions it has had.
    ahead: usize,
}

impl Leader {
    fn check_replay(&mut self, actions: &[Action]) -> Result<(), Broken> {
        let Some(core) = &self.core else { return Ok(()) };
        for (id, shadow) in &mut self.shadows {
            let Some(loaded) = core.loaded_run(id) else { continue };
            let written = actions.iter().flat_map(|action| match action {
                Action::Write { run, record, .. } if run == id => &record.decisions[..],
                _ => &[],
            });
            written
                .chain(loaded.unwritten())
                .skip(shadow.ahead)
                .for_each(|decision| replay(&mut shadow.state, decision));
            shadow.ahead = loaded.unwritten().count();
            if shadow.state != *loaded.state() {
                return Err(format!("replay gives {id} another state"));
            }
        }
        Ok(())
    }
}

impl World {
    fn moment(&mut self) -> Moment {
        Moment { now: self.now, jitter: self.random.random() }
    }

    /// A new leader takes over. The last may not know, and go on deciding.
    pub(super) fn elect(&mut self) {
        let leader = self.leaders.len();
        let mut core = LeaderCore::new(leader.to_string(), leader as u64);
        core.set_daily_limits(self.accounts.limits(self.now));
        self.leaders.push(Leader { core: Some(core), fed: self.inputs.len(), wake_at: None, shadows: BTreeMap::new() });
        for run in self.runs.keys().cloned().collect::<Vec<_>>() {
            self.load(leader, &run);
        }
        self.soon(Happening::Wake { leader });
    }

    fn load(&mut self, leader: usize, id: &RunId) {
        let moment = self.moment();
        let stored = &self.runs[id];
        let replayed = || {
            let mut state = RunState::new(id.clone(), stored.start.clone());
            stored.records.iter().flat_map(|(_, record)| &record.decisions).for_each(|it| replay(&mut state, it));
            state
        };
        let (run, written, consumed, epoch) = match stored.records.last() {
            None => (Run::start(id.clone(), stored.start.clone()), 0, 0, 0),
            Some((sequence, last)) => (Run::from_replay(replayed()), *sequence, last.consumed, last.epoch),
        };
        let Leader { core, shadows, .. } = &mut self.leaders[leader];
        core.take_if(|_| epoch > leader as u64);
        let Some(core) = core else { return };
        shadows.insert(id.clone(), Shadow { state: replayed(), ahead: 0 });
        core.insert(run, written, consumed, moment);
        for input in self.inputs.iter().filter(|input| input.run == *id && input.sequence > consumed) {
            core.consume(id, input.sequence, Some(input.event.clone()), moment);
        }
    }

    pub(super) fn tick_leaders(&mut self) -> Result<(), Broken> {
        let current = self.leaders.len() - 1;
        if self.strikes(0.02) || self.leaders[current].core.is_none() && self.random.random_bool(0.3) {
            self.elect();
        }
        for leader in 0..=current {
            let moment = self.moment();
            let steps_down = leader < current && self.random.random_bool(0.1);
            self.leaders[leader].core.take_if(|_| steps_down);
            let Some(core) = &mut self.leaders[leader].core else { continue };
            core.set_daily_limits(self.accounts.limits(moment.now));
            if core.tick(moment) {
                core.unloaded().clone().iter().for_each(|run| self.load(leader, run));
            }
            self.act(leader, moment)?;
        }
        Ok(())
    }

    pub(super) fn lead(&mut self, happening: Happening) -> Result<(), Broken> {
        let moment = self.moment();
        let leader = match happening {
            Happening::Store { leader, run, load, after, record } => {
                let sequence = self.store(&run, after, *record)?;
                self.soon(Happening::Stored { leader, run, load, sequence });
                return Ok(());
            }
            Happening::StoreAccount { leader, id, after, spend } => {
                let sequence = self.store_account(&id, after, &spend);
                self.soon(Happening::AccountStored { leader, id, spend, sequence });
                return Ok(());
            }
            Happening::Wake { leader }
            | Happening::AccountRead { leader, .. }
            | Happening::AccountStored { leader, .. }
            | Happening::Feed { leader }
            | Happening::Stored { leader, .. }
            | Happening::Unreported { leader, .. } => leader,
            // For a while, a deposed leader hears requests too.
            _ => (self.leaders.len() - 1).saturating_sub(self.strikes(0.1).into()),
        };
        let Leader { core: Some(core), fed, .. } = &mut self.leaders[leader] else { return Ok(()) };
        match happening {
            Happening::Feed { .. } if *fed < self.inputs.len() => {
                let input = &self.inputs[*fed];
                *fed += 1;
                if core.run(&input.run).is_some() {
                    core.consume(&input.run, input.sequence, Some(input.event.clone()), moment);
                } else if !core.unloaded().contains(&input.run) {
                    self.load(leader, &input.run.clone());
                }
            }
            Happening::Request { request, reply } => core.receive(request, reply, moment),
            Happening::Stored { run, load, sequence, .. } if core.is_current_load(&run, load) => match sequence {
                Some(sequence) => drop(core.wrote(&run, sequence)),
                None => core.set_aside(run),
            },
            Happening::AccountRead { id, sequence, stored, .. } => core.account_read(id, stored, sequence),
            Happening::AccountStored { id, spend, sequence, .. } => match sequence {
                Some(sequence) => core.account_written(&id, spend, sequence, moment),
                None => core.account_failed(id),
            },
            Happening::Unreported { attempt: (run, attempt), .. } => core.unreported(&run, attempt, moment),
            _ => {}
        }
        self.act(leader, moment)
    }

    fn act(&mut self, leader: usize, moment: Moment) -> Result<(), Broken> {
        let Some(core) = &mut self.leaders[leader].core else { return Ok(()) };
        let (actions, wake_at) = core.act(moment);
        self.leaders[leader].check_replay(&actions)?;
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
            Action::ReadAccount(id) => {
                let (sequence, stored) = self.accounts.read(&id);
                let stored = if self.planted == Some(Planted::NoAccounts) { Default::default() } else { stored };
                self.soon(Happening::AccountRead { leader, id, sequence, stored });
            }
            Action::WriteAccount { id, after, spend } => {
                self.soon(Happening::StoreAccount { leader, id, after, spend })
            }
            Action::Publish { run, attempt, assignment, .. } => {
                self.send(Happening::Ticket { attempt: (run, attempt), assignment })
            }
            Action::Write { run, load, after, record } => {
                if self.planted == Some(Planted::ActBeforeRecord) {
                    self.after(
                        0,
                        Happening::Stored { leader, run: run.clone(), load, sequence: Some(self.sequence + 1) },
                    );
                }
                self.soon(Happening::Store { leader, run, load, after, record });
            }
            Action::Inquire { run, attempt, .. } => {
                let attempt = (run, attempt);
                if !self.reported.contains(&attempt) && self.planted != Some(Planted::NoLoss) {
                    self.send(Happening::Unreported { leader, attempt });
                }
            }
        }
    }

    /// Returns the record's sequence, as far as its writer learns it.
    fn store(&mut self, run: &RunId, after: u64, record: Record) -> Result<Option<u64>, Broken> {
        let is_next = after == self.runs[run].records.last().map_or(0, |(sequence, _)| *sequence);
        if !is_next && self.planted != Some(Planted::NoFence) || self.strikes(0.01) {
            return Ok(None);
        }
        self.sequence += 1;
        let stored = self.runs.get_mut(run).unwrap();
        stored.audit.recorded(&record)?;
        stored.records.push((self.sequence, record));
        // A write can succeed and be taken to have failed.
        Ok(Some(self.sequence).filter(|_| !self.strikes(0.01)))
    }
}
