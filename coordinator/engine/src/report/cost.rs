//! What a run, a node and an attempt have cost.

use muster_types::{
    ids::{AttemptId, NodeId},
    money::{Amount, Usd},
    report::{Cost, CostPart, Savings, Usage},
    result::CacheOutcome,
};

use crate::state::{Certainty, Ledger, Node, RunState};

/// `None` where any price is unknown.
pub(super) fn if_priced(state: &RunState, usd: Usd, certainty: Certainty) -> Option<Usd> {
    let is_priced = !certainty.lacks_price && state.spec().models.values().all(|model| model.price.is_some());
    is_priced.then_some(usd)
}

pub(super) fn usage(state: &RunState) -> Usage {
    let Ledger { metered, unmetered, certainty, .. } = state.ledger();
    let mut tokens = metered.tokens;
    tokens += unmetered.tokens;
    Usage {
        input_tokens: tokens.input,
        output_tokens: tokens.output,
        usd: if_priced(state, metered.usd + unmetered.usd, *certainty),
        cache_read_tokens: tokens.cache_read,
        cache_write_tokens: tokens.cache_write,
        calls: metered.calls + unmetered.calls,
        unmetered_calls: unmetered.calls,
        unmetered_tokens: unmetered.tokens.total(),
        unmetered_usd: if_priced(state, unmetered.usd, *certainty),
        metering: certainty.metering,
    }
}

pub(super) fn node_cost(state: &RunState, node: NodeId) -> Cost {
    let ledger = state.ledger();
    let total = ledger.committed_by(node);
    let metered = ledger.metered_by(node);
    cost(state, total, metered, ledger.reserved_by(node), ledger.certainty_of(node))
}

pub fn attempt_cost(state: &RunState, attempt: AttemptId) -> Cost {
    let spent = state.ledger().spent_by(attempt);
    cost(state, spent.amount, spent.metered, Amount::default(), state.ledger().certainty_of(state[attempt].node))
}

fn cost(state: &RunState, total: Amount, metered: Amount, reserved: Amount, certainty: Certainty) -> Cost {
    let mut unmetered = total;
    unmetered -= metered + reserved;
    let part =
        |Amount { tokens, usd }| (tokens > 0).then(|| CostPart { tokens, usd: if_priced(state, usd, certainty) });
    Cost {
        tokens: total.tokens,
        usd: if_priced(state, total.usd, certainty),
        metering: certainty.metering,
        reserved: part(reserved),
        unmetered: part(unmetered),
    }
}

pub fn cache_savings(state: &RunState) -> Option<Savings> {
    if !state.job().cache {
        return None;
    }
    // A team's subtask holds a copy of its winner's result.
    let nodes = state.graph().all().map(|node| &state[node]).filter(|node| node.winner().is_none());
    let mut hits = 0;
    let mut saved = Amount::default();
    for outcome in nodes.filter_map(Node::cache_outcome) {
        if let CacheOutcome::Reused { saved: more, inputs, .. } = outcome {
            hits += inputs.unwrap_or(1) as usize;
            saved += *more;
        }
    }
    Some(Savings { hits, saved_tokens: saved.tokens, saved_usd: if_priced(state, saved.usd, state.ledger().certainty) })
}
