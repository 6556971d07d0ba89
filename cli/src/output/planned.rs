//! What `muster plan` prints: the job as YAML, under its graph and its estimate as comments.

use std::collections::HashMap;

use anyhow::Result;
use indicatif::HumanCount;
use muster_jobfile::{job::SubtaskDraft, submission::Planned};
use muster_types::{api::Estimate, plan::in_order, text};

use muster_export::figures::seconds;

/// A larger plan gets a line for each wave, and no more than this many of those.
const MOST_LINES: usize = 40;

pub fn job_file(Planned { job, estimate }: &Planned) -> Result<String> {
    let Estimate { subtasks, calls, tokens, usd, assumptions, warnings, .. } = estimate;
    let mut lines = vec![format!("{}, {}.", text::count(*subtasks, "subtask"), text::count(*calls, "model call"))];
    match &job.plan {
        Some(plan) => lines.extend(graph(&plan.subtasks)),
        None if job.is_ordered() => {}
        None => lines.extend((*subtasks > 1).then(|| "  None waits for another.".into())),
    }
    if *calls > 0 {
        let [low, high] = tokens.map(HumanCount);
        let [quick, slow] = estimate.seconds.map(seconds);
        let cost = usd.map_or("price unknown".into(), |[low, high]| format!("{} to {}", low, high));
        lines.push(format!("Estimated cost: {low} to {high} tokens, {cost}."));
        lines.push(format!("Estimated time: {quick} to {slow}."));
    }
    lines.extend(assumptions.iter().map(|assumption| format!("  {assumption}")));
    lines.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.extend(estimate.advice.clone());
    if !job.files.is_empty() || job.table().is_some() {
        lines.push("Paths are relative to the job, so save this in the same folder.".into());
    }
    Ok(lines.iter().map(|line| format!("# {line}\n")).collect::<String>() + &serde_saphyr::to_string(job)?)
}

/// A subtask's wave is the length of the longest chain that ends with it.
fn graph(subtasks: &[SubtaskDraft]) -> Vec<String> {
    let positions: HashMap<&str, u32> = subtasks.iter().map(|subtask| subtask.id.as_str()).zip(0..).collect();
    let needs = |subtask: &SubtaskDraft| {
        subtask.depends_on.iter().filter_map(|id| positions.get(id.as_str())).copied().collect()
    };
    let needs: Vec<Vec<u32>> = subtasks.iter().map(needs).collect();
    let mut depths = vec![0; subtasks.len()];
    let mut waves = Vec::<Vec<&SubtaskDraft>>::new();
    for at in in_order(subtasks.len(), |at| &needs[at]) {
        depths[at] = needs[at].iter().map(|&other| depths[other as usize] + 1).max().unwrap_or(0);
        waves.resize(waves.len().max(depths[at] + 1), vec![]);
        waves[depths[at]].push(&subtasks[at]);
    }
    let names = |ids: Vec<&String>| {
        let more = ids.len().checked_sub(7).map(|more| format!("and {} more", more + 1));
        ids.into_iter().take(6).map(|id| text::line(id, 60)).chain(more).collect::<Vec<_>>().join(", ")
    };
    let mut lines = vec![];
    for (wave, number) in waves.iter().zip(1..).take(MOST_LINES) {
        if subtasks.len() > MOST_LINES {
            lines.push(format!("  wave {number:<3} {}", names(wave.iter().map(|subtask| &subtask.id).collect())));
            continue;
        }
        for (nth, SubtaskDraft { id, depends_on, for_each_file, files, .. }) in wave.iter().enumerate() {
            let lead = if nth == 0 { format!("wave {number}") } else { String::new() };
            let after = if depends_on.is_empty() {
                String::new()
            } else {
                format!("  <- {}", names(depends_on.iter().collect()))
            };
            let rule = if *for_each_file {
                format!(", for each file of {}", names(files.iter().collect()))
            } else {
                String::new()
            };
            lines.push(format!("  {lead:<8} {}{rule}{after}", text::line(id, 60)));
        }
    }
    lines.extend((waves.len() > MOST_LINES).then(|| format!("  and {} more waves", waves.len() - MOST_LINES)));
    lines
}
