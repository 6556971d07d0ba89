//! Permits: no call starts unless the budget covers the worst case of it and of every call still open.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    failure::{Cause, Failure},
    ids::{AttemptId, NodeId},
    model::{Model, Role},
    money::{Amount, Budget, BudgetUnit, Tokens, Usd},
    time::{Day, Millis},
    wire::{CallBounds, SelfReportedUsage, Settlement},
};

use super::{Decisions, FollowUp, Moment, retry, stop, teams};
use crate::{
    assignment::synthesis,
    decision::{AttemptEnd, Charge, Decision, Pause},
    state::{CallId, QueuedCall, RunState},
};

/// muster's wording and schema in a synthesis request, and what the provider adds.
const SYNTHESIS_FRAME: u64 = 2000;

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// No budget applies, so the call need not wait for its permit to be recorded.
    Free,
    /// The call may go once the run's decisions are recorded.
    Permitted,
    /// Calls in flight may yet leave enough.
    Wait,
    /// The run needs this much more of its user's daily budget than it has committed.
    NeedsAllowance(Usd),
    Stop,
}

/// The part of its user's daily budget that a run has been given. A user's run spends nothing without one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub day: Day,
    /// For all of the run's calls that day.
    pub usd: Usd,
    /// False for a user with no daily budget, whose spend is only counted.
    pub is_limited: bool,
}

/// Whether `allowance` has room for `more`, or else the run needs none.
fn is_allowed(state: &RunState, allowance: Option<Allowance>, more: Usd) -> bool {
    let has_room = |it: Allowance| more == Usd::ZERO || state.ledger().committed_on(it.day) + more <= it.usd;
    state.user().is_none() || allowance.is_some_and(has_room)
}

/// Why a daily budget cannot be kept for a call of `attempt`. The user may have been given one since the run started.
fn unknown_cost(state: &RunState, attempt: AttemptId, bounds: CallBounds) -> Option<Failure> {
    let user = state.user()?;
    let why = match (bounds, state.attempt_model(attempt)) {
        (CallBounds::Tokens(_), Some(Model { price: None, name, .. })) => format!("the price of {name} is unknown"),
        (CallBounds::Tokens(_), _) => return None,
        (CallBounds::SelfReported, _) => "its agent makes its own calls".into(),
    };
    Some(Failure::new(Cause::CostCeiling, format!("{why}, so it could pass the daily budget of {user}")))
}

/// A call that asks for a permit.
pub struct PermitRequest {
    pub call: CallId,
    pub bounds: CallBounds,
    pub allowance: Option<Allowance>,
    /// The size of the plan's outline in a synthesis prompt, which is too slow to work out for each call.
    pub outline_bytes: u64,
}

/// A budget that does not cover the next call.
struct Shortfall {
    whose: &'static str,
    budget: Budget,
    spent: Amount,
    next: Amount,
    kept_back: Amount,
    bounds: CallBounds,
}

pub fn admit(state: &RunState, request: &PermitRequest, moment: Moment) -> (Admission, Decisions) {
    let PermitRequest { call, bounds, allowance, outline_bytes } = *request;
    let ledger = state.ledger();
    if !state.live().contains(&call.attempt) || ledger.is_settled(call) {
        return (Admission::Stop, Decisions::none());
    }
    let payer = state.payer(call.attempt);
    let own_budget = state.step(payer).map(|step| step.budget).unwrap_or_default();
    let budget = state.budget();
    let is_free = budget.is_unlimited() && own_budget.is_unlimited() && state.user().is_none();
    let granted = if is_free { Admission::Free } else { Admission::Permitted };
    if ledger.is_held(call) {
        return (granted, Decisions::none());
    } else if !state.is_running() {
        return (Admission::Stop, Decisions::none());
    } else if state.is_winding_down() {
        let failure = Failure::new(Cause::Cancelled, "it needed another call, and the run was ending");
        let closed = Decision::closed(call.attempt, AttemptEnd::Failed { failure }, moment.now, 0);
        return (Admission::Stop, Decisions::of(closed).then(FollowUp::Advance));
    }

    let most = worst_case(state.attempt_model(call.attempt), bounds.into());
    let next = match bounds {
        CallBounds::Tokens(_) => most.amount(),
        // An agent's own calls have no bound, so it may go while anything is left.
        CallBounds::SelfReported => Amount { tokens: 1, usd: Usd::from_dollars(1e-6) },
    };
    let fail_attempt =
        |failure: Failure| retry::after_failure(state, call.attempt, failure, None, moment).then(FollowUp::Advance);

    let spent = ledger.committed_by(payer);
    if !own_budget.covers(spent + next) {
        if ledger.outstanding().any(|other| state.payer(other) == payer) {
            return wait_for_money(state, call.attempt, moment.now);
        }
        let shortfall =
            Shortfall { whose: "subtask", budget: own_budget, spent, next, kept_back: Amount::default(), bounds };
        return (Admission::Stop, fail_attempt(shortfall.failure()));
    }

    let spent = ledger.committed();
    let kept_back = if state[payer].is_subtask() { synthesis_reserve(state, outline_bytes) } else { Amount::default() };
    if !budget.covers(spent + next + kept_back) {
        if ledger.outstanding().next().is_some() {
            return wait_for_money(state, call.attempt, moment.now);
        }
        // Calls take far less than their worst case, so one at a time may draw on what is kept back.
        if !budget.covers(spent + next) || !budget.covers(spent + ledger.metered.mean() + kept_back) {
            let shortfall = Shortfall { whose: "run", budget, spent, next, kept_back, bounds };
            if teams::has_lost_race(state, state[call.attempt].node) {
                return (Admission::Stop, fail_attempt(shortfall.failure()));
            }
            return (Admission::Stop, shortfall.pause(state));
        }
    }

    if let Some(failure) = allowance.filter(|it| it.is_limited).and_then(|_| unknown_cost(state, call.attempt, bounds))
    {
        return (Admission::Stop, fail_attempt(failure));
    } else if !is_allowed(state, allowance, most.usd) {
        return (Admission::NeedsAllowance(most.usd), Decisions::none());
    }
    let day = allowance.map(|allowance| allowance.day);
    (granted, Decisions::of(Decision::Permitted { attempt: call.attempt, call: call.number, most, day }))
}

/// A live call soon settles. A provider's batch may take a day, and needs a slot to be collected, so no attempt waits for one.
fn wait_for_money(state: &RunState, attempt: AttemptId, now: Millis) -> (Admission, Decisions) {
    let has_live_call = || state.live().iter().any(|&other| !state.ledger().held_by(other).is_empty());
    match state.provider_batches().waiting().next().filter(|_| !has_live_call()) {
        Some((node, _)) => {
            let retry_at = state.next_visit(node, now);
            (Admission::Stop, Decisions::of(Decision::closed(attempt, AttemptEnd::Suspended {}, now, retry_at)))
        }
        None => (Admission::Wait, Decisions::none()),
    }
}

/// Permits for as many of `calls`, in order, as the budget covers at the batch price. With none, what is to be done instead.
pub(super) fn admit_batch<'a>(
    state: &RunState,
    calls: impl Iterator<Item = (NodeId, &'a QueuedCall)>,
    allowance: Option<Allowance>,
) -> Result<Vec<(NodeId, Decision)>, Decisions> {
    let ledger = state.ledger();
    let budget = state.budget();
    let synthesizer = state.spec().models.get(&Role::Synthesizer).filter(|_| !budget.is_unlimited());
    let outline_bytes = synthesizer.map_or(0, |model| synthesis::plan_outline(state, model).len() as u64);
    let kept_back = synthesis_reserve(state, outline_bytes);
    let mut spent = ledger.committed();
    let mut spent_by: BTreeMap<NodeId, Amount> = BTreeMap::new();
    let mut permits = vec![];
    for (node, queued) in calls {
        let most = batch_worst_case(state, queued);
        let next = most.amount();
        let payer = state.payer(queued.attempt);
        let own_spent = spent_by.entry(payer).or_insert_with(|| ledger.committed_by(payer));
        let has_own_room = state.step(payer).is_none_or(|step| step.budget.covers(*own_spent + next));
        let is_in_budget = has_own_room && budget.covers(spent + next + kept_back);
        let is_unpriced = allowance.is_some_and(|it| it.is_limited)
            && unknown_cost(state, queued.attempt, CallBounds::Tokens(most.tokens)).is_some();
        if is_in_budget && !is_unpriced && is_allowed(state, allowance, spent.usd + next.usd - ledger.committed().usd) {
            spent += next;
            *own_spent += next;
            let day = allowance.map(|allowance| allowance.day);
            permits.push((node, Decision::Permitted { attempt: queued.attempt, call: queued.id().number, most, day }));
            continue;
        } else if !permits.is_empty() {
            break;
        } else if is_unpriced {
            return Err(Decisions::of(Decision::SentLive { nodes: vec![node] }));
        } else if is_in_budget || ledger.outstanding().next().is_some() || !state.provider_batches().open.is_empty() {
            return Err(Decisions::none());
        } else if !has_own_room {
            // Its live call is then refused, with the usual reason.
            return Err(Decisions::of(Decision::SentLive { nodes: vec![node] }));
        }
        let shortfall =
            Shortfall { whose: "run", budget, spent, next, kept_back, bounds: CallBounds::Tokens(most.tokens) };
        return Err(shortfall.pause(state));
    }
    Ok(permits)
}

pub fn batch_worst_case(state: &RunState, queued: &QueuedCall) -> Charge {
    let most = worst_case(state.attempt_model(queued.attempt), queued.call.bounds);
    Charge { usd: most.usd.discounted_if(true), ..most }
}

/// With no `tokens`, the call counts at its worst case.
pub(super) fn settle_batched(state: &RunState, queued: &QueuedCall, tokens: Option<Tokens>) -> Decisions {
    let settlement = Settlement {
        call: queued.id().number,
        tokens: tokens.unwrap_or(queued.call.bounds),
        metered: tokens.is_some(),
        self_reported: None,
        request: None,
        is_discounted: true,
    };
    settle(state, queued.attempt, settlement)
}

/// At most how many more calls to `model` the budget has room for at once.
pub fn affordable_calls(state: &RunState, model: &Model) -> usize {
    let least = worst_case(Some(model), Tokens { output: model.max_output_tokens, ..Tokens::default() }).amount();
    let spent = state.ledger().committed();
    let Budget { usd, tokens } = state.budget();
    let by_tokens = tokens.map(|most| (most.saturating_sub(spent.tokens) / least.tokens.max(1)) as usize);
    let by_usd = usd.and_then(|most| (most - spent.usd).times_covering(least.usd));
    by_tokens.into_iter().chain(by_usd).min().unwrap_or(usize::MAX)
}

/// The worst case of a synthesis of the results so far.
fn synthesis_reserve(state: &RunState, outline_bytes: u64) -> Amount {
    let Some(model) = state.spec().models.get(&Role::Synthesizer) else { return Amount::default() };
    let diff_bytes = if state.is_code() { model.max_diff_bytes() } else { 0 };
    let bytes = state.job().task.len() as u64 + outline_bytes + state.result_bytes() + diff_bytes;
    // A request is bounded by its bytes as JSON, in which quotes and newlines take two.
    let input = SYNTHESIS_FRAME + bytes + bytes / 6;
    worst_case(Some(model), Tokens { input, output: model.max_output_tokens, ..Tokens::default() }).amount()
}

fn worst_case(model: Option<&Model>, bounds: Tokens) -> Charge {
    let price = model.and_then(|model| model.price.as_ref());
    Charge { tokens: bounds, usd: price.map_or(Usd::ZERO, |price| price.most_usd(&bounds)) }
}

/// Counts a call's cost, once however often it is told.
pub fn settle(state: &RunState, attempt: AttemptId, settlement: Settlement) -> Decisions {
    let Settlement { call, tokens, metered, self_reported, request, is_discounted } = settlement;
    if state.attempt(attempt).is_none() || state.ledger().is_settled(CallId { attempt, number: call }) {
        return Decisions::none();
    }
    let model = state.attempt_model(attempt);
    let usd = match self_reported {
        Some(SelfReportedUsage::Reported { usd }) => usd,
        _ => model.and_then(|model| model.price.as_ref()).map(|price| price.usd(&tokens)),
    };
    let charge = if metered { Charge { tokens, usd: usd.unwrap_or_default() } } else { worst_case(model, tokens) };
    let charge = Charge { usd: charge.usd.discounted_if(is_discounted), ..charge };
    Decisions::of(Decision::Settled { attempt, call, charge, metered, self_reported, request, is_discounted })
}

/// A report lists every call that was made, so a permit that it leaves out was never used.
pub(super) fn settle_all(state: &RunState, attempt: AttemptId, calls: &[Settlement]) -> Decisions {
    let unused = |call: CallId| Settlement {
        call: call.number,
        tokens: Tokens::default(),
        metered: true,
        self_reported: None,
        request: None,
        is_discounted: false,
    };
    let settlements = calls.iter().copied().chain(state.ledger().held_by(attempt).into_iter().map(unused));
    let mut seen = BTreeSet::new();
    let distinct = settlements.filter(|settlement| seen.insert(settlement.call));
    distinct.flat_map(|settlement| settle(state, attempt, settlement).0).collect()
}

impl Shortfall {
    fn pause(&self, state: &RunState) -> Decisions {
        stop::pause(state, Pause { budget_reached: Some(self.unit()), ..self.failure().into() })
    }

    fn unit(&self) -> BudgetUnit {
        let needed = self.spent + self.next + self.kept_back;
        if self.budget.usd.is_some_and(|usd| needed.usd > usd) { BudgetUnit::Usd } else { BudgetUnit::Tokens }
    }

    fn failure(&self) -> Failure {
        let Self { whose, budget, spent, next, kept_back, bounds } = *self;
        let is_in_dollars = self.unit() == BudgetUnit::Usd;
        let show =
            |amount: Amount| if is_in_dollars { amount.usd.to_string() } else { format!("{} tokens", amount.tokens) };
        let limit = show(Amount { tokens: budget.tokens.unwrap_or(0), usd: budget.usd.unwrap_or_default() });
        let used = format!("the {whose} has used {} of its budget of {limit}", show(spent));
        if bounds == CallBounds::SelfReported {
            return Failure::new(Cause::CostCeiling, format!("with what its agents report, {used}; raise the budget"));
        }
        let kept = if kept_back.tokens == 0 {
            String::new()
        } else {
            format!(", with {} kept back for the synthesis", show(kept_back))
        };
        let unit = if is_in_dollars { "dollars" } else { "tokens" };
        let remedy = format!("raise the budget in {unit}, or lower max_output_tokens");
        Failure::new(Cause::CostCeiling, format!("{used}, and the next call could take {}{kept}; {remedy}", show(next)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn a_lost_call_counts_at_its_worst_until_a_late_report_says_what_it_cost() {
        let mut run = Scenario::planned([subtask("a")], json!({}));
        let first = run.expect_dispatch("a");
        assert_eq!(run.admit(first, 100), Admission::Free);
        run.lose(first);
        let usage = run.usage();
        assert_eq!((usage.input_tokens, usage.unmetered_tokens, usage.calls), (100, 100, 1));
        assert_eq!(usage.usd, Some(Usd::from_dollars(0.0001)));

        run.finish(first, "late");
        let usage = run.usage();
        assert_eq!((usage.input_tokens, usage.unmetered_calls, usage.calls), (10, 0, 1));
        assert_eq!(usage.usd, Some(Usd::from_dollars(0.00001)));
    }

    #[test]
    fn a_run_pauses_for_money_only_when_no_permit_is_outstanding_and_a_lost_call_counts_as_spent() {
        let mut run = Scenario::planned([subtask("a"), subtask("b")], json!({"budget": {"tokens": 150}}));
        let a = run.expect_dispatch("a");
        let b = run.expect_dispatch("b");
        assert_eq!(
            [run.admit(a, 100), run.admit(a, 100), run.admit(b, 100)],
            [Admission::Permitted, Admission::Permitted, Admission::Wait]
        );

        run.lose(a);
        assert_eq!(run.admit(b, 100), Admission::Stop);
        assert_eq!(run.stop_cause(), Some(Cause::CostCeiling));
    }

    #[test]
    fn a_subtasks_own_budget_fails_only_that_subtask() {
        let subtasks = [with("a", json!({"budget": {"tokens": 50}})), subtask("b")];
        let mut run = Scenario::planned(subtasks, json!({"tolerate": 0.5}));
        let a = run.expect_dispatch("a");
        assert_eq!(run.admit(a, 100), Admission::Stop);
        assert_eq!(run.subtask_report(0).cause, Some(Cause::CostCeiling));
        run.expect_dispatch("b");
    }
}
