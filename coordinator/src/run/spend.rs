//! Permits: no call starts unless the budget covers the worst case of it and of every call still open.

use muster_shared::{
    ids::AttemptId,
    job::Role,
    money::{Amount, Budget, Tokens, dollars},
    outcome::{Cause, Failure},
    setup::Model,
    wire::{Hearsay, Settlement},
};

use super::{Decision, Kind, Moment, NodeId, Run, decision::Charge};

/// muster's wording and schema in a synthesis request, and what the provider adds.
const SYNTHESIS_FRAME: u64 = 2000;

/// What must be left for an agent to make its own calls, whose cost has no bound.
const ANYTHING: Amount = Amount { tokens: 1, usd: 1e-6 };

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// No budget applies, so the call need not wait for its permit to be recorded.
    Free,
    /// The call may go once the run's decisions are recorded.
    Permitted,
    /// Calls in flight may yet leave enough.
    Wait,
    Stop,
}

impl Run {
    /// Answers a request to make a call within `bounds`.
    pub fn admit(&mut self, attempt: AttemptId, call: u32, bounds: &Tokens, moment: Moment) -> Admission {
        if !self.live.contains(&attempt) || self.ledger.is_settled((attempt, call)) {
            return Admission::Stop;
        }
        let payer = self.payer(attempt);
        let own_budget = self.subtask(payer).map(|(_, step)| step.budget).unwrap_or_default();
        let granted = if self.budget.is_unlimited() && own_budget.is_unlimited() {
            Admission::Free
        } else {
            Admission::Permitted
        };
        if self.has_permit(attempt, call) {
            return granted;
        } else if !self.is_running() {
            return Admission::Stop;
        }
        let most = worst(self.model_of(attempt), *bounds);
        let next = if bounds.total() == 0 { ANYTHING } else { most.amount() };
        let (own, all) = (self.ledger.committed_by(payer), self.ledger.committed());
        if !own_budget.covers(own + next) {
            if self.ledger.outstanding().any(|other| self.payer(other) == payer) {
                return Admission::Wait;
            }
            self.fail(attempt, ceiling("subtask", own_budget, own, next, Amount::default()), None, moment);
            self.advance(moment.now);
            return Admission::Stop;
        }
        let kept =
            if matches!(self.graph[payer].kind, Kind::Subtask(_)) { self.kept_back() } else { Amount::default() };
        if !self.budget.covers(all + next + kept) {
            if self.ledger.outstanding().next().is_some() {
                return Admission::Wait;
            }
            // Calls take far less than their worst case, so one at a time may draw on what is kept back.
            if !self.budget.covers(all + next) || !self.budget.covers(all + self.ledger.metered.mean() + kept) {
                let failure = ceiling("run", self.budget, all, next, kept);
                if self.has_lost(self.attempts[attempt as usize].node) {
                    self.fail(attempt, failure, None, moment);
                    self.advance(moment.now);
                } else {
                    self.pause(failure);
                }
                return Admission::Stop;
            }
        }
        self.decide(Decision::Permitted { attempt, call, most });
        granted
    }

    /// At most how many more calls to `model` the budget has room for at once.
    pub fn affordable(&self, model: &Model) -> usize {
        let least = worst(Some(model), Tokens { output: model.max_output_tokens, ..Tokens::default() }).amount();
        let spent = self.ledger.committed();
        let by_tokens =
            self.budget.tokens.map(|most| (most.saturating_sub(spent.tokens) / least.tokens.max(1)) as usize);
        let by_usd = self.budget.usd.filter(|_| least.usd > 0.0).map(|most| ((most - spent.usd) / least.usd) as usize);
        by_tokens.into_iter().chain(by_usd).min().unwrap_or(usize::MAX)
    }

    /// What is left of the run's budget in dollars, or of that of `node`'s subtask if that is less.
    pub(super) fn usd_left(&self, node: NodeId) -> Option<f64> {
        let own = self
            .subtask(node)
            .and_then(|(_, step)| step.budget.usd)
            .map(|usd| usd - self.ledger.committed_by(node).usd);
        self.budget.usd.map(|usd| usd - self.ledger.committed().usd).into_iter().chain(own).reduce(f64::min)
    }

    pub fn has_permit(&self, attempt: AttemptId, call: u32) -> bool {
        self.ledger.is_held((attempt, call))
    }

    /// The worst case of a synthesis of the results so far.
    fn kept_back(&self) -> Amount {
        let Some(model) = self.setup().models.get(&Role::Synthesizer) else { return Amount::default() };
        // A request is bounded by its bytes as JSON, in which quotes and newlines take two.
        let bytes = self.synthesis_bytes + if self.is_code() { model.diff_room() } else { 0 };
        let input = SYNTHESIS_FRAME + bytes + bytes / 6;
        worst(Some(model), Tokens { input, output: model.max_output_tokens, ..Tokens::default() }).amount()
    }

    /// Counts a call's cost, once however often it is told.
    pub fn settle(&mut self, attempt: AttemptId, settlement: Settlement) {
        let Settlement { call, tokens, metered, hearsay, request } = settlement;
        if self.attempt(attempt).is_some() && !self.ledger.is_settled((attempt, call)) {
            let model = self.model_of(attempt);
            let usd = match hearsay {
                Some(Hearsay::Reported { usd }) => usd.unwrap_or(0.0),
                _ => model.and_then(|model| model.price.as_ref()).map_or(0.0, |price| price.usd(&tokens)),
            };
            let charge = if metered { Charge { tokens, usd } } else { worst(model, tokens) };
            self.decide(Decision::Settled { attempt, call, charge, metered, hearsay, request });
        }
    }

    /// A report lists every call that was made, so a permit that it leaves out was never used.
    pub(super) fn settle_all(&mut self, attempt: AttemptId, calls: &[Settlement]) {
        calls.iter().for_each(|settlement| self.settle(attempt, *settlement));
        for call in self.ledger.held_by(attempt) {
            self.settle(
                attempt,
                Settlement { call, tokens: Tokens::default(), metered: true, hearsay: None, request: None },
            );
        }
    }
}

fn worst(model: Option<&Model>, bounds: Tokens) -> Charge {
    let usd = model.and_then(|model| model.price.as_ref()).map_or(0.0, |price| price.most_usd(&bounds));
    Charge { tokens: bounds, usd }
}

fn ceiling(whose: &str, budget: Budget, spent: Amount, next: Amount, kept: Amount) -> Failure {
    let in_dollars = budget.usd.is_some_and(|usd| (spent + next + kept).usd > usd);
    let show = |amount: Amount| if in_dollars { dollars(amount.usd) } else { format!("{} tokens", amount.tokens) };
    let limit = Amount { tokens: budget.tokens.unwrap_or(0), usd: budget.usd.unwrap_or(0.0) };
    let kept =
        if kept.tokens == 0 { String::new() } else { format!(", with {} kept back for the synthesis", show(kept)) };
    if next == ANYTHING {
        let (spent, limit) = (show(spent), show(limit));
        let reason = format!(
            "with what its agents report, the {whose} has used {spent} of its budget of {limit}; raise the budget"
        );
        return Failure::new(Cause::CostCeiling, reason);
    }
    let reason = format!(
        "the {whose} has used {} of its budget of {}, and the next call could take {}{kept}; raise the budget in {}, or lower max_output_tokens",
        show(spent),
        show(limit),
        show(next),
        if in_dollars { "dollars" } else { "tokens" }
    );
    Failure::new(Cause::CostCeiling, reason)
}
