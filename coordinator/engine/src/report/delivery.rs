//! What `delivery` has saved, and the batches that a run waits for.

use muster_types::{
    model::Delivery,
    money::Usd,
    plan::Action,
    report::{BatchReport, DeliveryReport, WaitingBatches},
    text,
    time::timestamp,
};

use super::cost::if_priced;
use crate::{policy::budget, state::RunState, wording};

pub fn delivery(state: &RunState) -> Option<DeliveryReport> {
    let mode = state.spec().models.values().map(|model| model.delivery).find(|mode| *mode != Delivery::Live)?;
    let ledger = state.ledger();
    let batches = state.provider_batches().all.iter().map(|(node, batch)| BatchReport {
        name: state.name(*node),
        id: batch.id.clone(),
        requests: batch.requests,
        answered: batch.answered,
        since: timestamp(batch.since),
    });
    Some(DeliveryReport {
        mode,
        discounted_calls: ledger.discounted.calls,
        live_calls: ledger.metered.calls + ledger.unmetered.calls - ledger.discounted.calls,
        // At half price, what was paid is what was saved.
        saved_usd: if_priced(state, ledger.discounted.usd, ledger.certainty),
        batches: batches.collect(),
    })
}

pub(super) fn waiting_batches(state: &RunState) -> Option<WaitingBatches> {
    let batches = state.provider_batches();
    let (_, oldest) = batches.waiting().next()?;
    Some(WaitingBatches {
        batches: batches.waiting().count(),
        requests: batches.waiting().map(|(_, batch)| batch.requests).sum(),
        since: timestamp(oldest.since),
        cancelling: state.is_winding_down(),
    })
}

/// What a running run waits for at its provider, with the last fault in reaching that.
pub(super) fn waiting_reason(state: &RunState, waiting: &WaitingBatches) -> String {
    let verb = if waiting.cancelling { "cancelling and collecting" } else { "waiting for" };
    let last_fault = state.provider_batches().waiting().find_map(|(node, _)| {
        let last = state[node].attempts.iter().rev().find_map(|&attempt| state[attempt].end.as_ref())?;
        last.cause().and(wording::reason(state, node))
    });
    let mut parts = vec![format!("{verb} {waiting}")];
    parts.extend(last_fault.map(|fault| format!("the last try failed: {fault}")));
    parts.extend(held_by_budget(state).filter(|_| !waiting.cancelling));
    parts.join("; ")
}

/// A budget that is ample for the real cost can still turn one day into many.
fn held_by_budget(state: &RunState) -> Option<String> {
    let (_, first) = state.queued_calls().next()?;
    let each = budget::batch_worst_case(state, first).amount();
    let committed = state.ledger().committed();
    let budget = state.budget();
    if budget.covers(committed + each) {
        return None;
    }
    let count = state.provider_batches().queue.len();
    // Those that are queued differ a little in size.
    let calls = count as f64 * 1.1;
    let usd = Usd::from_dollars(committed.usd.to_dollars() + each.usd.to_dollars() * calls + 0.01);
    let tokens = committed.tokens + (each.tokens as f64 * calls) as u64;
    let mut command = format!("muster resume {}", state.id());
    if budget.usd.is_some_and(|most| most < usd) {
        command += &format!(" --budget-usd {:.2}", usd.to_dollars());
    }
    if budget.tokens.is_some_and(|most| most < tokens) {
        command += &format!(" --budget-tokens {tokens}");
    }
    Some(format!(
        "the budget has no room for the worst case of {count} more until then, and `{command}` sends them now"
    ))
}

pub(super) fn warnings(state: &RunState) -> Vec<String> {
    let mut warnings = Vec::from_iter(live_agents(state));
    for (&node, batch) in &state.provider_batches().all {
        let name = batch.id.clone().unwrap_or_else(|| state.name(node));
        if state[node].lacks_result() {
            let reason = wording::reason(state, node).unwrap_or_default();
            warnings.push(format!("The files of the batch {name} are still at the provider: {reason}."));
        }
    }
    warnings
}

fn live_agents(state: &RunState) -> Option<String> {
    let spec = state.spec();
    let plan = state.plan().filter(|_| spec.models.values().any(|model| model.delivery == Delivery::Batch))?;
    let steps = plan.subtasks.iter().map(|subtask| plan.step(subtask));
    let count = steps.filter(|step| matches!(step.action, Action::Instruction(_)) && !spec.is_one_call(step)).count();
    (count > 0).then(|| {
        format!(
            "An agent's loop cannot wait for a batch, so the calls of {} go live, at the full price.",
            text::count(count, "subtask")
        )
    })
}
