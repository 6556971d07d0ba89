//! What one user has spent on one day, and how the rest of their budget is shared among their runs.
//!
//! A run spends only within its share, a share is stored before it is used, and the shares never come to more than the
//! budget. So the budget holds whichever leader records a run's permits, and after the run is deleted.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{ids::RunKey, money::Usd};
use serde::{Deserialize, Serialize};

/// A run is given this fraction of the budget beyond what it asks for, so that few of its calls wait for a write.
const SPARE_PARTS: u64 = 100;
/// Stands in for the budget of a user who has none.
const NO_LIMIT_DOLLARS: f64 = 1e12;
const MOST_SPARE_DOLLARS: f64 = 1.0;

/// This is a storage format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DailySpend {
    /// That of the leader which wrote it.
    pub epoch: u64,
    /// What runs that no longer have a share have spent.
    closed: Usd,
    shares: BTreeMap<RunKey, Share>,
}

/// The run's spend for the day may go up to `to`. What it had spent up to `from` is in `closed`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Share {
    from: Usd,
    to: Usd,
}

/// The worst cases of the calls that a run has waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    pub least: Usd,
    pub all: Usd,
}

/// Where a run stands. Only the leader that has fenced it can know.
#[derive(Clone, Debug)]
pub struct RunSpend {
    pub run: RunKey,
    /// That day, with its calls in flight at their worst case.
    pub committed: Usd,
    pub need: Option<Need>,
    pub is_running: bool,
    pub is_at_rest: bool,
}

pub struct Division {
    pub spend: DailySpend,
    /// The runs for whose next call there is not enough.
    pub short: BTreeSet<RunKey>,
}

impl Share {
    /// What it adds to the day's spend if its run has spent `usd`. That is negative once a batch that was closed at its
    /// worst case has cost less.
    fn at(self, usd: Usd) -> Usd {
        usd - self.from
    }
}

impl Need {
    pub fn of(calls: impl IntoIterator<Item = Usd>) -> Option<Self> {
        calls.into_iter().map(|usd| Self { least: usd, all: usd }).reduce(Self::and)
    }

    pub fn and(self, other: Self) -> Self {
        Self { least: self.least.min(other.least), all: self.all + other.all }
    }
}

impl DailySpend {
    /// How far the run's spend for the day may go.
    pub fn allowance(&self, run: &RunKey) -> Option<Usd> {
        self.shares.get(run).map(|share| share.to)
    }

    pub fn runs(&self) -> impl Iterator<Item = &RunKey> {
        self.shares.keys()
    }

    /// All that is spent or in flight. A run that is not among `known` may have used its whole share.
    pub fn total(&self, known: &[RunSpend]) -> Usd {
        let committed: BTreeMap<&RunKey, Usd> = known.iter().map(|it| (&it.run, it.committed)).collect();
        let open = self.shares.iter().map(|(run, share)| share.at(committed.get(run).copied().unwrap_or(share.to)));
        (self.closed + open.sum()).max(Usd::ZERO)
    }

    /// Takes back what the `known` runs have not used, and shares out what is left of `limit`. The run that has spent
    /// least is served first. `is_gone` says whether a run has been deleted.
    pub fn divide(&self, limit: Option<Usd>, known: &[RunSpend], is_gone: impl Fn(&RunKey) -> bool) -> Division {
        let limit = limit.unwrap_or(Usd::from_dollars(NO_LIMIT_DOLLARS));
        let mut spend = self.clone();
        let mut free = (limit - self.total(known)).max(Usd::ZERO);
        for (_, share) in spend.shares.extract_if(.., |run, _| is_gone(run)) {
            spend.closed = spend.closed + share.at(share.to);
        }

        let mut in_turn: Vec<&RunSpend> = known.iter().collect();
        in_turn.sort_by_key(|it| it.committed);
        let mut short = BTreeSet::new();
        let mut given = vec![];
        for it in &in_turn {
            let usd = match it.need {
                Some(need) if need.least <= free => need.all.min(free),
                Some(_) => {
                    short.insert(it.run.clone());
                    Usd::ZERO
                }
                None => Usd::ZERO,
            };
            free = free - usd;
            given.push(usd);
        }

        let running = known.iter().filter(|it| it.is_running).count().max(1) as u64;
        let spare = (limit / SPARE_PARTS).min(Usd::from_dollars(MOST_SPARE_DOLLARS)).min(free / running);
        for (it, given) in in_turn.into_iter().zip(given) {
            let takes_spare = it.is_running && short.is_empty();
            spend.set_share(it, given + if takes_spare { spare } else { Usd::ZERO });
        }
        Division { spend, short }
    }

    fn set_share(&mut self, it: &RunSpend, more: Usd) {
        let share = self.shares.remove(&it.run).unwrap_or(Share { from: it.committed, to: it.committed });
        if it.is_at_rest {
            self.closed = self.closed + share.at(it.committed);
            return;
        }
        // A run has committed more than its share when its last leader knew a call's cost and did not record it. The
        // difference may have been given to another run since.
        let to = if more > Usd::ZERO { it.committed + more } else { it.committed.min(share.to) };
        self.shares.insert(it.run.clone(), Share { to, ..share });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(dollars: f64) -> Usd {
        Usd::from_dollars(dollars)
    }

    fn running(name: &str, committed: f64, calls: &[f64]) -> RunSpend {
        RunSpend {
            run: name.to_owned().try_into().unwrap(),
            committed: usd(committed),
            need: Need::of(calls.iter().copied().map(usd)),
            is_running: true,
            is_at_rest: false,
        }
    }

    fn divide(spend: &DailySpend, known: &[RunSpend]) -> Division {
        spend.divide(Some(usd(10.0)), known, |_| false)
    }

    #[test]
    fn what_one_run_has_not_used_goes_to_another_and_what_it_has_used_does_not() {
        let spend = divide(&DailySpend::default(), &[running("a", 0.0, &[4.0, 4.0])]).spend;
        let known = [running("a", 3.0, &[]), running("b", 0.0, &[5.0, 5.0])];
        let Division { spend, short } = divide(&spend, &known);
        assert_eq!(known.clone().map(|it| spend.allowance(&it.run)), [Some(usd(3.0)), Some(usd(7.0))]);
        assert!(short.is_empty());

        let short = divide(&spend, &[running("a", 3.0, &[]), running("b", 5.0, &[5.0])]).short;
        assert_eq!(short, BTreeSet::from([known[1].run.clone()]));
    }

    #[test]
    fn a_deleted_run_counts_at_its_whole_share() {
        let spend = divide(&DailySpend::default(), &[running("a", 0.0, &[4.0])]).spend;
        let spend = spend.divide(Some(usd(10.0)), &[], |_| true).spend;
        assert_eq!((spend.total(&[]), spend.runs().count()), (usd(4.1), 0));
    }

    #[test]
    fn a_run_that_stops_and_goes_on_the_same_day_is_counted_once() {
        let spend = divide(&DailySpend::default(), &[running("a", 0.0, &[4.0])]).spend;
        let spend = divide(&spend, &[RunSpend { is_at_rest: true, is_running: false, ..running("a", 3.0, &[]) }]).spend;
        let spend = divide(&spend, &[running("a", 3.0, &[2.0])]).spend;
        assert_eq!(spend.total(&[running("a", 5.0, &[])]), usd(5.0));
    }

    #[test]
    fn a_cost_that_a_lost_leader_knew_is_not_given_out_twice() {
        let spend = divide(&DailySpend::default(), &[running("a", 0.0, &[9.0])]).spend;
        let spend = divide(&spend, &[running("a", 1.0, &[]), running("b", 0.0, &[9.0])]).spend;

        let as_recorded = [running("a", 9.0, &[]), running("b", 9.0, &[])];
        assert_eq!(divide(&spend, &as_recorded).spend.allowance(&as_recorded[0].run), Some(usd(1.0)));
    }
}
