//! A pilot: a few subtasks that stand for the rest go first, and the run then pauses.

use std::collections::BTreeSet;

use muster_types::{
    cascade::CascadePart,
    failure::Cause,
    plan::{Action, Plan},
    spec::RunSpec,
    text,
};

use super::{Decisions, stop};
use crate::{
    decision::{Decision, Pause},
    state::RunState,
};

pub(super) fn start(state: &RunState) -> Decisions {
    match state.plan().zip(state.start().pilot) {
        Some((plan, size)) if !state.needs_approval() && leaves_some(plan, size as usize) => {
            let chosen = if plan.sampled > 0 {
                (0..plan.sampled as u32).collect()
            } else if plan.cascade.is_some() {
                // Only the cascade's sample can go first, and it is in the order of its inputs.
                let sample =
                    plan.subtasks.iter().zip(0..).filter(|(subtask, _)| subtask.cascade == Some(CascadePart::Sample));
                let sample: Vec<u32> = sample.map(|(_, position)| position).collect();
                let count = sample.len().min(size as usize);
                (0..count).map(|nth| sample[nth * sample.len() / count]).collect()
            } else {
                choose(plan, state.spec(), size as usize)
            };
            let nodes = chosen.into_iter().map(|position| state.graph().subtask_at(position as usize)).collect();
            Decisions::of(Decision::PilotStarted { nodes })
        }
        _ => Decisions::none(),
    }
}

fn leaves_some(plan: &Plan, size: usize) -> bool {
    plan.subtasks.len() > if plan.sampled > 0 { plan.sampled } else { size }
}

pub(super) fn pause_when_done(state: &RunState) -> Decisions {
    if !state.pilot().is_under_way || !state.is_idle() {
        return Decisions::none();
    }
    let counts = state.graph().counts();
    let done = text::count(counts.succeeded + counts.failed, "subtask");
    stop::pause(state, Pause::new(Cause::Piloted, format!("the pilot has run {done}, which leaves {}", counts.waiting)))
}

/// Takes note of the most slots that the run's pool has had, which its forecast assumes.
pub fn note_slots(state: &RunState, slots: usize) -> Decisions {
    let pilot = state.pilot();
    (pilot.is_under_way && slots > pilot.slots).then_some(Decision::PilotSlotsSeen { slots }).into_iter().collect()
}

/// The positions of `size` subtasks, spread evenly from the smallest to the largest of those that can go first. Where
/// those are too few, the ones that they make ready follow.
fn choose(plan: &Plan, spec: &RunSpec, size: usize) -> BTreeSet<u32> {
    let mut unmet: Vec<usize> = plan.subtasks.iter().map(|subtask| subtask.depends_on.len()).collect();
    let mut dependents = vec![vec![]; unmet.len()];
    for (subtask, at) in plan.subtasks.iter().zip(0..) {
        subtask.depends_on.iter().for_each(|&other| dependents[other as usize].push(at));
    }
    let is_paid_for = |at: usize| plan.subtasks[at].kept.is_none() && !plan.subtasks[at].is_repeat;
    let mut ready: Vec<u32> =
        (0..unmet.len() as u32).filter(|&at| unmet[at as usize] == 0 && is_paid_for(at as usize)).collect();
    let mut chosen = BTreeSet::new();
    while chosen.len() < size && !ready.is_empty() {
        ready.sort_by_cached_key(|&at| {
            let subtask = &plan.subtasks[at as usize];
            (matches!(plan.step(subtask).action, Action::Run(_)), spec.prompt_bytes(plan, subtask))
        });
        let count = ready.len().min(size - chosen.len());
        let place = |nth: usize| (nth * (ready.len() - 1)).checked_div(count - 1).unwrap_or(ready.len() / 2);
        let picked: Vec<u32> = (0..count).map(|nth| ready[place(nth)]).collect();
        let freed = picked.iter().flat_map(|&at| &dependents[at as usize]).copied().filter(|&at| {
            unmet[at as usize] -= 1;
            unmet[at as usize] == 0
        });
        ready = freed.collect();
        chosen.extend(picked);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use muster_types::wire::{Request, Restart};
    use serde_json::json;

    use super::*;
    use crate::scenario::*;

    #[test]
    fn a_pilot_spans_the_sizes_and_then_pauses_with_the_rest_unrun() {
        let sized = |id: &str, bytes: usize| with(id, json!({"instruction": "x".repeat(bytes)}));
        let mut start = start_of(plan_of([sized("middle", 50), sized("small", 1), sized("large", 99)], json!({})));
        start.pilot = Some(2);
        let mut run = Scenario::started(start);
        run.complete("small", "done");
        run.complete("large", "done");
        assert_eq!(run.stop_cause(), Some(Cause::Piloted));

        run.request(Request::Resume(Restart::default()));
        run.expect_dispatch("middle");
    }
}
