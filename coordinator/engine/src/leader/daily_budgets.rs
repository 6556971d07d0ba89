//! Keeping users to their daily budgets: giving each run its allowance, and holding those that can have none.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    ids::{RunId, RunKey, UserName},
    money::Usd,
    time::{Day, Millis},
    users::UserSpend,
};

use super::{
    Action, LeaderCore, LoadedRun,
    accounts::{Account, AccountId},
};
use crate::{
    daily_spend::{DailySpend, Division, Need, RunSpend},
    policy::{
        Moment,
        budget::{Admission, Allowance},
        provider_batches,
    },
    state::RunState,
};

/// Each user's `usd_per_day`.
pub type DailyLimits = BTreeMap<UserName, Option<Usd>>;

#[derive(Default)]
pub(super) struct DailyBudgets {
    limits: DailyLimits,
    /// `None` for one that is being read.
    accounts: BTreeMap<AccountId, Option<Account>>,
    /// Those that could not be read or written. They are tried again at the next tick.
    failed: BTreeSet<AccountId>,
    /// The calls that are waiting for an allowance.
    pub asking: BTreeMap<RunId, Need>,
    /// The next call of each run that was refused one. Room is kept for it until the run has a permit.
    pub refused: BTreeMap<RunId, Usd>,
}

impl DailyBudgets {
    /// A user who has been taken out of the settings may spend nothing.
    fn limit(&self, user: &UserName) -> Option<Usd> {
        self.limits.get(user).copied().unwrap_or((!user.is_operator()).then_some(Usd::ZERO))
    }

    fn account(&self, id: &AccountId) -> Option<&Account> {
        self.accounts.get(id)?.as_ref()
    }

    fn account_of(&self, run: &RunState, now: Millis) -> Option<&Account> {
        self.account(&AccountId { user: run.user()?.clone(), day: Day::of(now) })
    }

    pub fn allowance(&self, run: &RunState, epoch: u64, now: Millis) -> Option<Allowance> {
        let usd = self.account_of(run, now)?.allowance(&run.key(), epoch)?;
        Some(Allowance { day: Day::of(now), usd, is_limited: self.limit(run.user()?).is_some() })
    }

    /// Takes note of what a call was told. One that lacks an allowance is stopped if its run `is_held`.
    pub fn note(&mut self, run: &RunId, admission: Admission, is_held: bool) -> Admission {
        match admission {
            Admission::NeedsAllowance(_) if is_held => return Admission::Stop,
            Admission::NeedsAllowance(usd) => {
                let need = Need { least: usd, all: usd };
                self.asking.entry(run.clone()).and_modify(|earlier| *earlier = earlier.and(need)).or_insert(need);
            }
            Admission::Permitted => drop(self.refused.remove(run)),
            Admission::Free | Admission::Wait | Admission::Stop => {}
        }
        admission
    }

    /// Whether the run's spend has yet to be closed in its user's account, which takes the run's own figure.
    pub fn needs(&self, run: &RunState, now: Millis) -> bool {
        let has_share = |spend: &DailySpend| spend.allowance(&run.key()).is_some();
        match self.account_of(run, now) {
            Some(account) => has_share(&account.stored) || account.writing.as_ref().is_some_and(has_share),
            None => run.user().is_some(),
        }
    }

    fn waiting_reason(&self, user: &UserName, total: Usd, next: Usd) -> String {
        let limit = self.limit(user).unwrap_or_default();
        if !self.limits.contains_key(user) {
            format!(
                "waiting for {user} to be put back among the coordinator's `users`; until then it may spend nothing"
            )
        } else if next > limit {
            format!(
                "waiting for the daily budget of {user} to be raised from {limit}, since the next call could take {next}; or cancel the run, and resume it with a lower --max-output-tokens"
            )
        } else {
            format!(
                "waiting for the next day, at 00:00 UTC: {user} has used {total} of a daily budget of {limit}, and the next call could take {next}"
            )
        }
    }
}

impl LeaderCore {
    pub fn set_daily_limits(&mut self, limits: DailyLimits) {
        self.daily.limits = limits;
    }

    fn runs_of<'a>(&'a self, user: &'a UserName) -> impl Iterator<Item = &'a LoadedRun> {
        self.runs.values().filter(move |loaded| loaded.state().user() == Some(user))
    }

    fn users_with_runs(&self) -> BTreeSet<UserName> {
        self.runs.values().filter_map(|loaded| loaded.state().user()).cloned().collect()
    }

    pub(super) fn tick_accounts(&mut self, now: Millis) {
        let today = Day::of(now);
        let DailyBudgets { accounts, failed, refused, .. } = &mut self.daily;
        failed.clear();
        accounts.retain(|id, _| id.day == today);
        accounts.values_mut().flatten().for_each(|account| account.is_due = true);
        let is_running = |run: &RunId| self.runs.get(run).is_some_and(|loaded| loaded.state().is_running());
        refused.retain(|run, _| is_running(run));
        self.scheduler.over_daily_budget.retain(|run, _| is_running(run));
        for user in self.users_with_runs().into_iter().chain(self.daily.limits.keys().cloned().collect::<Vec<_>>()) {
            self.open_account(AccountId { user, day: today });
        }
    }

    fn open_account(&mut self, id: AccountId) {
        if !self.daily.accounts.contains_key(&id) && !self.daily.failed.contains(&id) {
            self.daily.accounts.insert(id.clone(), None);
            self.actions.push(Action::ReadAccount(id));
        }
    }

    /// The answer to `Action::ReadAccount`, with the record's sequence.
    pub fn account_read(&mut self, id: AccountId, stored: DailySpend, sequence: u64) {
        if stored.epoch > self.epoch {
            return self.account_failed(id);
        }
        if let Some(unread @ None) = self.daily.accounts.get_mut(&id) {
            // The last leader may not have closed the shares of runs that have stopped.
            let missing = stored.runs().filter(|run| !self.runs.contains_key(&run.id));
            self.unloaded.extend(missing.map(|run| run.id.clone()));
            *unread = Some(Account::new(stored, sequence));
        }
    }

    /// The answer to `Action::WriteAccount`.
    pub fn account_written(&mut self, id: &AccountId, spend: DailySpend, sequence: u64, moment: Moment) {
        let account = self.daily.accounts.get_mut(id).and_then(Option::as_mut);
        let Some(account) = account.filter(|account| account.writing.as_ref() == Some(&spend)) else { return };
        account.stored = spend;
        account.sequence = sequence;
        account.writing = None;
        let senders = std::mem::take(&mut account.senders);
        self.send_batches(senders, moment);
    }

    /// Nothing of the user's is permitted until it has been read again.
    pub fn account_failed(&mut self, id: AccountId) {
        self.daily.accounts.remove(&id);
        self.daily.failed.insert(id);
    }

    /// Divides anew the budgets of the users for whom that is due, or whose calls wait. Returns whether it has refused any.
    pub(super) fn divide_daily_budgets(&mut self, moment: Moment) -> bool {
        let day = Day::of(moment.now);
        let asking = self.daily.asking.keys().filter_map(|run| self.run(run)?.user());
        let due = self.daily.accounts.iter().filter(|(_, account)| account.as_ref().is_some_and(|it| it.is_due));
        let users: BTreeSet<UserName> = asking.chain(due.map(|(id, _)| &id.user)).cloned().collect();
        for user in users {
            let id = AccountId { user, day };
            self.open_account(id.clone());
            self.divide(id, moment);
        }
        self.daily.asking.keys().any(|run| self.scheduler.over_daily_budget.contains_key(run))
    }

    fn divide(&mut self, id: AccountId, moment: Moment) {
        let Some(account) = self.daily.account(&id).filter(|account| account.writing.is_none()) else { return };
        // A batch's need takes long to sum, and can wait for a tick.
        let batches: BTreeMap<RunId, Need> = self
            .runs_of(&id.user)
            .filter(|_| account.is_due)
            .filter_map(|it| Some((it.state().id().clone(), Need::of(provider_batches::due_costs(it.state()))?)))
            .collect();
        let known = self.spend_of_runs(&id, &batches);
        let is_gone = |run: &RunKey| {
            !self.unloaded.contains(&run.id) && self.run(&run.id).is_none_or(|it| it.generation() != run.generation)
        };
        let Division { mut spend, short } = account.stored.divide(self.daily.limit(&id.user), &known, is_gone);
        if spend.runs().chain(account.stored.runs()).next().is_some() {
            spend.epoch = self.epoch;
        }
        self.hold_short_runs(&id.user, spend.total(&known), &known, &short);

        let Some(Some(account)) = self.daily.accounts.get_mut(&id) else { return };
        let senders = batches.into_keys().collect();
        account.is_due = false;
        if spend == account.stored {
            return self.send_batches(senders, moment);
        }
        account.writing = Some(spend.clone());
        account.senders = senders;
        self.actions.push(Action::WriteAccount { id, after: account.sequence, spend });
    }

    /// Until this leader has written to a run, the last one may still record permits for it.
    fn spend_of_runs(&self, id: &AccountId, batches: &BTreeMap<RunId, Need>) -> Vec<RunSpend> {
        let describe = |loaded: &LoadedRun| {
            let run = loaded.state();
            let waiting = self.daily.asking.get(run.id()).into_iter().chain(batches.get(run.id())).copied();
            let refused = || Need::of(self.daily.refused.get(run.id()).copied());
            RunSpend {
                run: run.key(),
                committed: run.ledger().committed_on(id.day),
                need: waiting.reduce(Need::and).or_else(refused).filter(|_| run.is_running()),
                is_running: run.is_running(),
                is_at_rest: loaded.is_at_rest(),
            }
        };
        self.runs_of(&id.user).filter(|loaded| loaded.is_fenced()).map(describe).collect()
    }

    /// A run that is short keeps its slots only while the user's calls in flight could yet leave enough.
    fn hold_short_runs(&mut self, user: &UserName, total: Usd, known: &[RunSpend], short: &BTreeSet<RunKey>) {
        let in_flight: Usd = self.runs_of(user).map(|loaded| loaded.state().usd_in_flight()).sum();
        let most_left = self.daily.limit(user).unwrap_or_default() - total + in_flight;
        for RunSpend { run, need, .. } in known {
            let held = &mut self.scheduler.over_daily_budget;
            match need.filter(|_| short.contains(run)) {
                Some(need) if need.least <= most_left => {}
                Some(need) => {
                    held.insert(run.id.clone(), self.daily.waiting_reason(user, total, need.least));
                    self.daily.refused.insert(run.id.clone(), need.least);
                }
                None => drop(held.remove(&run.id)),
            }
        }
    }

    fn send_batches(&mut self, runs: Vec<RunId>, moment: Moment) {
        for run in runs {
            let Some(loaded) = self.runs.get_mut(&run) else { continue };
            let allowance = self.daily.allowance(loaded.state(), self.epoch, moment.now);
            let sent = loaded.state().provider_batches().all.len();
            loaded.decide(moment, |state| provider_batches::send(state, allowance, moment.now));
            if loaded.state().provider_batches().all.len() > sent {
                self.daily.refused.remove(&run);
            }
        }
    }

    /// For those whose accounts have been read.
    pub fn user_spend(&self, now: Millis) -> Vec<UserSpend> {
        let describe = |(id, account): (&AccountId, &Option<Account>)| {
            let runs = || self.runs_of(&id.user).map(LoadedRun::state);
            Some(UserSpend {
                name: id.user.clone(),
                usd_today: account.as_ref()?.stored.total(&self.spend_of_runs(id, &BTreeMap::new())),
                usd_per_day: self.daily.limit(&id.user),
                running: runs().map(|run| run.live().len()).sum(),
                runs_waiting: runs().filter(|run| self.scheduler.over_daily_budget.contains_key(run.id())).count(),
            })
        };
        self.daily.accounts.iter().filter(|(id, _)| id.day == Day::of(now)).filter_map(describe).collect()
    }
}
