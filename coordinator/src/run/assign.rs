//! What an attempt is allowed to see: the conventions, its own instruction and files, and its
//! direct dependencies' results.

use std::collections::BTreeSet;

use muster_shared::{
    ids::AttemptId,
    plan::{Action, Origin, Step},
    setup::{File, Model},
    text,
    wire::{Assignment, Patience, Purpose, Source},
};

use super::{Kind, NodeId, Run};

impl Run {
    /// The assignment for an attempt that no worker is known to have claimed.
    pub fn assignment(&self, attempt: AttemptId) -> Option<Assignment> {
        let id = self.attempt(attempt).filter(|attempt| attempt.ending.is_none() && attempt.worker.is_none())?.node;
        let (node, setup, job) = (&self.graph[id], self.setup(), &self.setup().job);
        let files =
            |positions: &[u32]| -> Vec<File> { positions.iter().map(|&file| setup.file(file).clone()).collect() };
        let (purpose, mut step) = self.purpose(id)?;
        step.check = step.check.map(|check| job.check_command(&check).to_owned());
        let mut assignment = Assignment {
            subtask: self.name(id),
            number: node.tries.errors.len() as u32 + 1,
            purpose,
            conventions: std::mem::take(&mut step.conventions),
            files: vec![],
            part: None,
            reads: vec![],
            assets: vec![],
            results: node
                .feeds
                .iter()
                .filter_map(|feed| {
                    Some(Source {
                        subtask: self.name(feed.node),
                        output: self.graph[feed.node].product.as_ref()?.output.clone(),
                        range: feed.bytes,
                    })
                })
                .collect(),
            encoding: job.encoding.clone(),
            model: self.model(id).cloned(),
            timeout: self.timeout.or(step.timeout).unwrap_or(job.timeout()),
            feedback: node.tries.feedback.clone(),
            checkpoint: node.checkpoint.as_deref().cloned(),
            code: self.code(id, &step).map(Box::new),
            patience: Patience {
                iterations: step.max_iterations.unwrap_or(job.patience().iterations),
                breaker: setup.breaker,
                ..job.patience()
            },
            step,
        };
        let runs_a_command = assignment.step.check.is_some() || matches!(assignment.step.action, Action::Run(_));
        if runs_a_command || assignment.code.is_some() {
            assignment.assets = files(&setup.assets);
        }
        if let Some((subtask, _)) = self.subtask(id) {
            assignment.conventions.splice(..0, self.plan()?.conventions.clone());
            (assignment.files, assignment.reads, assignment.part) =
                (files(&subtask.files), files(&subtask.reads), subtask.part.clone());
        } else if node.kind == Kind::Repair {
            let owned: BTreeSet<u32> = self.plan()?.subtasks.iter().flat_map(|subtask| subtask.files.clone()).collect();
            (assignment.files, assignment.conventions) =
                (files(&Vec::from_iter(owned)), self.plan()?.conventions.clone());
        } else if runs_a_command {
            // The job's check sees the inputs, though the synthesis that it checks does not.
            assignment.files = setup.inputs().map(|(_, file)| file).filter(|file| !file.row).cloned().collect();
        }
        Some(assignment)
    }

    fn purpose(&self, node: NodeId) -> Option<(Purpose, Step)> {
        let job = &self.setup().job;
        let asking = |text: &str| Step::new(Action::Instruction(text.to_owned()));
        Some(match self.graph[node].kind {
            Kind::Plan => {
                let (brief, step) = self.brief(node).unzip();
                (
                    Purpose::Plan { setup: self.start.setup.blob.clone(), brief },
                    step.unwrap_or_else(|| asking(&job.task)),
                )
            }
            Kind::Subtask(_) => {
                let mut step = self.subtask(node)?.1.clone();
                // A model resolves the conflict of a command's patch.
                if let (Action::Run(command), Some(_)) = (&step.action, self.model(node)) {
                    step.action = Action::Instruction(format!("Keep the effect that this command had: {command}"));
                }
                (Purpose::Work {}, step)
            }
            Kind::Join => {
                let bisect = self.joining.repair.is_none();
                (Purpose::Join { bisect }, Step { check: job.check.clone(), ..asking(&job.task) })
            }
            Kind::Repair => {
                let writes: BTreeSet<&String> = self.plan()?.steps.iter().flat_map(|step| &step.writes).collect();
                let writes = writes.into_iter().cloned().collect();
                (Purpose::Repair {}, Step { check: job.check.clone(), writes, ..asking(&job.task) })
            }
            Kind::Condense => (Purpose::Condense {}, asking(self.aim(self.graph[node].parent?))),
            Kind::Synthesis => {
                let (plan, missing) = self.briefing(self.model(node)?);
                // In a code job the check is of the joined tree.
                let check = job.check.clone().filter(|_| !self.is_code());
                (Purpose::Synthesize { plan, missing }, Step { check, ..asking(&job.task) })
            }
            Kind::Check => {
                (Purpose::Check {}, Step::new(Action::Run(job.check_command(job.check.as_ref()?).to_owned())))
            }
        })
    }

    /// The plan and the list of what is missing, for the synthesis. Together they take at most a third of its room.
    pub(super) fn briefing(&self, model: &Model) -> (String, String) {
        let Some(plan) = self.plan() else { return Default::default() };
        let room = (model.room() / 6) as usize;
        let mut lines: Vec<String> =
            plan.conventions.iter().map(|convention| format!("Convention: {convention}")).collect();
        if let (Origin::Each | Origin::Fallback, Some(step)) = (plan.origin, plan.steps.first()) {
            lines.push(format!(
                "Each of {} did this with its own inputs: {}",
                text::count(plan.subtasks.len(), "subtask"),
                step.action.text()
            ));
        } else {
            let most = (room / plan.subtasks.len().max(1)).max(160);
            lines.extend(
                plan.subtasks
                    .iter()
                    .map(|subtask| format!("- {}: {}", subtask.id, text::line(plan.step(subtask).action.text(), most))),
            );
        }
        let (curtailed, missing): (Vec<NodeId>, Vec<NodeId>) =
            self.graph.own().filter(|&node| self.graph[node].is_missing()).partition(|&node| self.is_curtailed(node));
        // One line for them all, since the budget that is left was kept back for the results.
        let unrun = (!curtailed.is_empty()).then(|| {
            let names: Vec<String> = curtailed.iter().map(|&node| self.name(node)).collect();
            let names = text::line(&text::some_of(names.iter().map(String::as_str), 10), 300);
            format!("- The run was stopped before {}: {names}", text::count(curtailed.len(), "subtask"))
        });
        let most = (room / missing.len().max(1)).max(160);
        let missing = missing.iter().filter_map(|&node| {
            let files = &self.subtask(node)?.0.files;
            let names = text::some_of(files.iter().map(|&file| self.setup().file(file).name.as_str()), 20);
            let inputs = if files.is_empty() { String::new() } else { format!(" (inputs: {names})") };
            Some(format!("- {}{inputs}", text::line(&self.fate(node), most)))
        });
        (fitting(lines, room), fitting(unrun.into_iter().chain(missing).collect(), room))
    }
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
