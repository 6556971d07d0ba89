//! The store of users' accounts, and the promise that their daily budgets hold.

use std::collections::BTreeMap;

use muster_types::{
    ids::{RunId, UserName},
    money::Usd,
    time::{DAY, Day, Millis},
};
use rand::{RngExt, rngs::StdRng};

use super::{Broken, World};
use crate::{
    daily_spend::DailySpend,
    leader::{AccountId, DailyLimits},
};

/// Every world starts this long before midnight, so that some of its faults fall on each side.
const BEFORE_MIDNIGHT: Millis = 90_000;
pub const START: Millis = DAY - BEFORE_MIDNIGHT;
const NEXT_DAY_DOLLARS: f64 = 1.0;

#[derive(Default)]
pub struct Accounts {
    /// For the first day. They allow a few calls, or a few dozen.
    limits: DailyLimits,
    stored: BTreeMap<AccountId, (u64, DailySpend)>,
    /// What the provider has charged each user before midnight.
    metered: BTreeMap<UserName, Usd>,
}

impl Accounts {
    pub fn any_user(&mut self, random: &mut StdRng) -> UserName {
        let user: UserName = if random.random_bool(0.8) { "search" } else { "ads" }.parse().unwrap();
        self.limits.entry(user.clone()).or_insert(Some(Usd::from_dollars(random.random_range(0.0003..0.003))));
        user
    }

    /// The next day's are ample, so that every run can end.
    pub fn limits(&self, now: Millis) -> DailyLimits {
        let mut limits = self.limits.clone();
        if Day::of(now) > Day::of(START) {
            limits.values_mut().for_each(|limit| *limit = Some(Usd::from_dollars(NEXT_DAY_DOLLARS)));
        }
        limits
    }

    pub fn read(&self, id: &AccountId) -> (u64, DailySpend) {
        self.stored.get(id).cloned().unwrap_or_default()
    }
}

impl World {
    /// Returns the record's sequence, as far as its writer learns it.
    pub(super) fn store_account(&mut self, id: &AccountId, after: u64, spend: &DailySpend) -> Option<u64> {
        if self.accounts.read(id).0 != after || self.strikes(0.02) {
            return None;
        }
        self.sequence += 1;
        self.accounts.stored.insert(id.clone(), (self.sequence, spend.clone()));
        Some(self.sequence).filter(|_| !self.strikes(0.02))
    }

    /// The provider charges `usd` for a call of `run`.
    pub(super) fn meter_user(&mut self, run: &RunId, usd: Usd) -> Result<(), Broken> {
        let Some(user) = self.runs[run].start.user.clone().filter(|_| self.now < DAY) else { return Ok(()) };
        let limit = self.accounts.limits[&user].unwrap();
        let spent = self.accounts.metered.entry(user.clone()).or_default();
        *spent = *spent + usd;
        if *spent <= limit { Ok(()) } else { Err(format!("{user} has passed a daily budget of {limit}")) }
    }
}
