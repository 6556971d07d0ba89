//! Permits: no call starts unless the budget covers the worst case of it and of every call still open.

use muster_shared::{
    ids::AttemptId,
    money::{Amount, Budget, Tokens, dollars},
    outcome::{Cause, Failure},
    wire::Settlement,
};

use super::{Decision, Moment, Run};

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// No budget applies, so there is nothing to record.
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
        if self.ledger.is_held((attempt, call)) && self.live.contains(&attempt) {
            return Admission::Permitted;
        } else if !self.is_running() || !self.live.contains(&attempt) || self.ledger.is_settled((attempt, call)) {
            return Admission::Stop;
        }
        let payer = self.payer(attempt);
        let own_budget = self.subtask(payer).map(|(_, step)| step.budget).unwrap_or_default();
        if self.budget.is_unlimited() && own_budget.is_unlimited() {
            return Admission::Free;
        }
        let price = self.model_of(attempt).and_then(|model| model.price.as_ref());
        let most = Amount { tokens: bounds.total(), usd: price.map_or(0.0, |price| price.most_usd(bounds)) };
        let (own, all) = (self.ledger.committed_by(payer), self.ledger.committed());
        if !own_budget.covers(own + most) {
            if self.ledger.outstanding().any(|other| self.payer(other) == payer) {
                return Admission::Wait;
            }
            self.fail(attempt, ceiling("subtask", own_budget, own, most), None, moment);
            self.advance(moment.now);
            return Admission::Stop;
        } else if !self.budget.covers(all + most) {
            if self.ledger.outstanding().next().is_some() {
                return Admission::Wait;
            }
            self.pause(ceiling("run", self.budget, all, most));
            return Admission::Stop;
        }
        self.decide(Decision::Permitted { attempt, call, most });
        Admission::Permitted
    }

    /// Counts a call's cost, once however often it is told.
    pub fn settle(&mut self, attempt: AttemptId, Settlement { call, tokens }: Settlement) {
        if self.attempt(attempt).is_some() && !self.ledger.is_settled((attempt, call)) {
            let price = self.model_of(attempt).and_then(|model| model.price.as_ref());
            let usd = price.zip(tokens).map_or(0.0, |(price, tokens)| price.usd(&tokens));
            self.decide(Decision::Settled { attempt, call, tokens, usd });
        }
    }
}

fn ceiling(whose: &str, budget: Budget, spent: Amount, most: Amount) -> Failure {
    let (limit, spent, most) = match budget.usd {
        Some(usd) if (spent + most).usd > usd => (dollars(usd), dollars(spent.usd), dollars(most.usd)),
        _ => (format!("{} tokens", budget.tokens.unwrap_or(0)), spent.tokens.to_string(), most.tokens.to_string()),
    };
    let reason = format!(
        "the {whose} has used {spent} of its budget of {limit}, and the next call could take {most}; raise the budget, or lower max_output_tokens"
    );
    Failure::new(Cause::CostCeiling, reason)
}
