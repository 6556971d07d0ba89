//! The rest of a cascade's cost, from its pilot.

use muster_types::{
    cascade::CascadePart,
    model::{Model, Role},
    money::{Amount, Tokens, Usd},
    plan::Plan,
    status::Status,
};

use crate::state::RunState;

/// What the inputs that are left will cost on a cascade's two models. There is no threshold yet, so it is taken to escalate
/// twice the share that the cheap model has got wrong, with one more wrong and one more right counted in.
pub(super) fn rest_of_cascade(run: &RunState, plan: &Plan) -> Option<Amount> {
    let is_by_check = plan.cascade?.is_by_check;
    let cascade = run.cascade();
    let [cheap, own] = [Role::Cheap, Role::Worker].map(|role| run.spec().models.get(&role));
    let (cheap, own) = cheap.zip(own)?;
    // A pilot may have measured only one of the two. The other is taken to use as many tokens.
    let at_price_of = |model: &Model, other: &Model, each: Amount| {
        let tokens = Tokens { input: each.tokens, ..Tokens::default() };
        let ratio = model.usd(&tokens, false)?.to_dollars() / other.usd(&tokens, false)?.to_dollars();
        ratio.is_finite().then(|| Amount { usd: Usd::from_dollars(each.usd.to_dollars() * ratio), ..each })
    };
    let (cheap_each, own_each) = match [Role::Cheap, Role::Worker].map(|role| run.spend_per_input(role)) {
        [Some(cheap_each), Some(own_each)] => (cheap_each, own_each),
        [Some(each), None] => (each, at_price_of(own, cheap, each).unwrap_or(each)),
        [None, Some(each)] => (at_price_of(cheap, own, each).unwrap_or(each), each),
        [None, None] => return None,
    };
    let agreed = cascade
        .cheap_answers
        .iter()
        .filter(|(input, answer)| {
            is_by_check || cascade.own_answers.get(input).is_some_and(|own| own.hash == answer.hash)
        })
        .count();
    let mut tried = 0;
    let mut own_alone = 0.0;
    let mut sampled = 0.0;
    let mut rest = 0.0;
    for (subtask, node) in plan.subtasks.iter().zip(run.graph().subtasks()) {
        let count = subtask.files.len();
        match (run[node].status, subtask.cascade) {
            (Status::Waiting, _) if subtask.kept.is_some() || subtask.is_repeat => {}
            (Status::Waiting, None) => own_alone += count as f64,
            (Status::Waiting, Some(CascadePart::Sample)) if !is_by_check => sampled += count as f64,
            (Status::Waiting, Some(_)) => rest += count as f64,
            _ => tried += subtask.files.iter().filter(|file| cascade.sample.contains(file)).count(),
        }
    }
    let escalated = (2.0 * (tried.saturating_sub(agreed) + 1) as f64 / (tried + 2) as f64).min(1.0);
    let by_cheap = sampled + rest;
    let by_own = own_alone + sampled + rest * escalated;
    let own_usd = own_each.usd.discounted_if(run.spec().is_deferrable(&plan.steps[0], own));
    Some(Amount {
        tokens: (cheap_each.tokens as f64 * by_cheap + own_each.tokens as f64 * by_own) as u64,
        usd: Usd::from_dollars(cheap_each.usd.to_dollars() * by_cheap + own_usd.to_dollars() * by_own),
    })
}
