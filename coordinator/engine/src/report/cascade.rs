//! What a cascade has done, and saved.

use muster_types::{model::Role, money::Usd, report::CascadeReport};

use super::cost::if_priced;
use crate::{decision::AttemptEnd, state::RunState};

pub fn cascade(state: &RunState) -> Option<CascadeReport> {
    let model = state.spec().models.get(&Role::Cheap)?.name.clone();
    let cascade = state.cascade();
    let is_compared = state.plan()?.cascade.is_some_and(|plan| !plan.is_by_check);
    let cheap = state.inputs_answered_by(Role::Cheap).count();
    let own = || state.inputs_answered_by(Role::Worker).chain(state.inputs_answered_by(Role::Fallback));
    let sampled = own().filter(|input| is_compared && cascade.sample.contains(input)).count();
    let compared = cascade.calibration.filter(|_| is_compared);
    let share = |count: usize| (count as f64 / cascade.sample.len() as f64 * 10_000.0).round() / 10_000.0;
    // Later calls may be retries of lone inputs, which cost more than the job's model alone would have.
    let as_sampled = compared.and_then(|found| found.usd_per_input);
    let usd_per_input = as_sampled.or_else(|| Some(state.spend_per_input(Role::Worker)?.usd));
    let spared = match usd_per_input {
        Some(each) => Some(Usd::from_dollars(each.to_dollars() * cheap as f64)),
        None => (cheap == 0).then_some(Usd::ZERO),
    };
    Some(CascadeReport {
        model,
        cheap,
        escalated: own().count() - sampled,
        sampled,
        threshold: compared.and_then(|found| found.threshold).map(|score| score.confidence()),
        agreement: compared.map(|found| found.threshold.map_or(1.0, |_| share(found.sampled - found.missed))),
        cheap_agreement: compared.map(|found| share(found.agreed)),
        stopped: cascade.calibration.is_some_and(|found| found.threshold.is_none()),
        saved_usd: spared
            .and_then(|spared| if_priced(state, spared - state.spend_on(Role::Cheap).usd, state.ledger().certainty)),
    })
}

pub(super) fn warning(state: &RunState) -> Option<String> {
    let found = state.cascade().calibration.filter(|found| found.threshold.is_none())?;
    let did = if state.plan()?.cascade?.is_by_check {
        "passed the check on"
    } else {
        "gave the same whole answer as the job's model for"
    };
    let last_fault = state.attempts().rev().find_map(|(_, attempt)| match &attempt.end {
        Some(AttemptEnd::Failed { failure }) if attempt.requirements.role == Some(Role::Cheap) => {
            Some(format!(" Its last failure: {}.", failure.reason))
        }
        _ => None,
    });
    Some(format!(
        "The cascade stopped using {}, which would save too little: it {did} {} of {} sampled inputs, and {} could have been kept.{}",
        state.spec().models.get(&Role::Cheap)?.name,
        found.agreed,
        found.sampled,
        found.confident,
        last_fault.unwrap_or_default(),
    ))
}
