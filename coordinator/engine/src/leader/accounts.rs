//! The leader's copy of each user's `DailySpend`, and the one write of it that may be in flight.

use muster_types::{
    ids::{RunId, RunKey, UserName},
    money::Usd,
    time::Day,
};

use crate::daily_spend::DailySpend;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AccountId {
    pub user: UserName,
    pub day: Day,
}

pub struct Account {
    pub stored: DailySpend,
    pub sequence: u64,
    pub writing: Option<DailySpend>,
    /// The runs whose batches have their shares in `writing`.
    pub senders: Vec<RunId>,
    /// Whether a tick has passed since its budget was last divided.
    pub is_due: bool,
}

impl Account {
    pub fn new(stored: DailySpend, sequence: u64) -> Self {
        Self { stored, sequence, writing: None, senders: vec![], is_due: true }
    }

    /// What holds whether or not the write in flight lands. An earlier leader may yet replace a record of its own, so
    /// such a one allows nothing.
    pub fn allowance(&self, run: &RunKey, epoch: u64) -> Option<Usd> {
        let stored = self.stored.allowance(run).filter(|_| self.stored.epoch == epoch)?;
        match &self.writing {
            Some(writing) => Some(stored.min(writing.allowance(run)?)),
            None => Some(stored),
        }
    }
}
