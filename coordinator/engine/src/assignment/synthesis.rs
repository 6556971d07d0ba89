//! What the synthesis is told of the plan, and of what is missing. Each takes at most a sixth of its model's input.

use muster_types::{ids::NodeId, model::Model, plan::Origin, text};

use crate::{state::RunState, wording};

/// The least that one entry is cut to.
const LEAST_ENTRY_BYTES: usize = 160;

fn most_bytes(model: &Model) -> usize {
    (model.max_input_bytes() / 6) as usize
}

pub fn plan_outline(state: &RunState, model: &Model) -> String {
    let Some(plan) = state.plan() else { return String::new() };
    // These come first, since a long plan is cut short.
    let left_alone = wording::left_alone(state).into_iter().take(20);
    let mut lines: Vec<String> = left_alone.map(|line| format!("- Left alone, so no subtask had it: {line}")).collect();
    lines.extend(plan.conventions.iter().map(|convention| format!("Convention: {convention}")));
    if let (Origin::Each | Origin::Fallback, Some(step)) = (plan.origin, plan.steps.first()) {
        let subtasks = text::count(plan.subtasks.len(), "subtask");
        lines.push(format!("Each of {subtasks} did this with its own inputs: {}", step.action.text()));
    } else {
        let entries = plan.entries();
        let most = (most_bytes(model) / entries.len().max(1)).max(LEAST_ENTRY_BYTES);
        for entry in entries {
            let step = plan.step(&plan.subtasks[entry.subtasks[0]]);
            let each = if entry.is_rule { ", for each of its files" } else { "" };
            lines.push(format!("- {}{each}: {}", entry.id, text::line(step.action.text(), most)));
        }
    }
    fitting(lines, most_bytes(model))
}

pub fn missing_results(state: &RunState, model: &Model) -> String {
    let without_result = state.graph().subtasks().filter(|&node| state[node].lacks_result());
    let (unrun, failed): (Vec<NodeId>, Vec<NodeId>) =
        without_result.partition(|&node| state[node].was_finished_early());
    let mut lines = vec![];
    // One line for them all, since the budget that is left was kept back for the results.
    if !unrun.is_empty() {
        let names: Vec<String> = unrun.iter().map(|&node| state.name(node)).collect();
        let names = text::line(&text::some_of(names.iter().map(String::as_str), 10), 300);
        lines.push(format!("- The run was stopped before {}: {names}", text::count(unrun.len(), "subtask")));
    }
    let most = (most_bytes(model) / failed.len().max(1)).max(LEAST_ENTRY_BYTES);
    for node in failed {
        let files = state.subtask(node).map_or(&[][..], |subtask| &subtask.files);
        let names = state.spec().some_names(files, 20);
        let inputs = if files.is_empty() { String::new() } else { format!(" (inputs: {names})") };
        lines.push(format!("- {}{inputs}", text::line(&wording::outcome(state, node), most)));
    }
    lines.extend(wording::unreadable_inputs(state).iter().map(|input| format!("- Could not be read: {input}")));
    for source in wording::unavailable_sources(state) {
        lines.push(format!("- Not available: {}", text::line(&source, 600)));
    }
    fitting(lines, most_bytes(model))
}

/// As many of `lines` as fit in `room` bytes, and a count of the rest.
fn fitting(lines: Vec<String>, room: usize) -> String {
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate() {
        if index > 0 && text.len() + line.len() > room {
            return text + &format!("(and {} more)\n", lines.len() - index);
        }
        text += &text::clip(line, room);
        text.push('\n');
    }
    text
}
