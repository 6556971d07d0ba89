//! What an attempt is allowed to see: the plan's background and conventions, its own instruction and files,
//! and its direct dependencies' results.

use std::collections::BTreeSet;

use muster_shared::{
    ids::AttemptId,
    job::{Merge, Role},
    outcome::Product,
    plan::{Action, Origin, Step},
    research::{Helped, Research},
    setup::{File, Model, Setup},
    text,
    wire::{Assignment, Patience, Purpose, Source},
};

use super::{Help, Kind, NodeId, Run};

impl Run {
    /// The assignment for an attempt that no worker is known to have claimed.
    pub fn assignment(&self, attempt: AttemptId) -> Option<Assignment> {
        let id = self.attempt(attempt).filter(|attempt| attempt.ending.is_none() && attempt.worker.is_none())?.node;
        let (node, setup, job) = (&self.graph[id], self.setup(), &self.setup().job);
        let (purpose, mut step) = self.purpose(id)?;
        step.check = step.check.map(|check| job.check_command(&check).to_owned());
        let is_agent = !step.tools.is_empty() || matches!(purpose, Purpose::Delegated { .. });
        let mut assignment = Assignment {
            subtask: self.name(id),
            number: node.tries.errors.len() as u32 + 1,
            conventions: std::mem::take(&mut step.conventions),
            files: vec![],
            part: None,
            reads: vec![],
            assets: vec![],
            results: self.results(id),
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
            research: is_agent.then(|| self.research(id)).flatten(),
            helped: node.helpers().iter().filter_map(|&helper| self.helped(helper)).collect(),
            cites: self.sources.are_cited,
            min_confidence: job.min_confidence.filter(|_| self.subtask(id).is_some()),
            caching: self.caching(id),
            sharing: self.sharing(id),
            background: None,
            wants_summary: job.replan.is_some() && purpose == Purpose::Work {},
            may_split: step.schema.is_none() || job.each.is_some(),
            purpose,
            step,
        };
        self.add_files(id, &mut assignment)?;
        Some(assignment)
    }

    fn add_files(&self, id: NodeId, assignment: &mut Assignment) -> Option<()> {
        let (node, setup) = (&self.graph[id], self.setup());
        let files =
            |positions: &[u32]| -> Vec<File> { positions.iter().map(|&file| setup.file(file).clone()).collect() };
        let runs_a_command = assignment.step.check.is_some() || matches!(assignment.step.action, Action::Run(_));
        if runs_a_command || assignment.code.is_some() {
            assignment.assets = files(&setup.assets);
        }
        let of = |wanted: &dyn Fn(NodeId) -> bool, reads: bool| {
            let subtasks = self.graph.own().filter(|&node| wanted(node)).filter_map(|node| self.subtask(node));
            let positions = subtasks.flat_map(|(it, _)| it.files.iter().chain(it.reads.iter().filter(move |_| reads)));
            files(&Vec::from_iter(positions.copied().collect::<BTreeSet<u32>>()))
        };
        // A sample or an entrant does its parent's subtask, and a critic needs to see what that was.
        let subject = node
            .parent
            .filter(|_| matches!(node.help(), Some(Help::Sample {} | Help::Entrant { .. } | Help::Critic {})))
            .unwrap_or(id);
        if let Some((subtask, _)) = self.subtask(subject) {
            assignment.conventions.splice(..0, self.plan()?.conventions.clone());
            assignment.background = self.plan()?.background.clone();
            if !self.is_code() || assignment.code.is_some() {
                (assignment.files, assignment.reads, assignment.part) =
                    (files(&subtask.files), files(&subtask.reads), subtask.part.clone());
            }
        } else if node.kind == Kind::Repair {
            (assignment.files, assignment.conventions) = (of(&|_| true, false), self.plan()?.conventions.clone());
        } else if node.kind == Kind::Cite && !self.is_code() {
            // A subtask that has the `read` tool is not shown its files, and its readings say which it saw.
            let was_shown = |node: NodeId| {
                self.graph[node].product.is_some() && self.subtask(node).is_some_and(|(_, step)| !step.has_tool("read"))
            };
            assignment.files = of(&was_shown, true);
        } else if runs_a_command {
            // The job's check sees the inputs, though the synthesis that it checks does not.
            assignment.files = setup.inputs().map(|(_, file)| file).filter(|file| !file.row).cloned().collect();
        }
        Some(())
    }

    fn results(&self, id: NodeId) -> Vec<Source> {
        let node = &self.graph[id];
        let source = |node: NodeId, product: Option<&Product>, range| {
            Some(Source { subtask: self.name(node), output: product?.output.clone(), range })
        };
        let accepted = |node: NodeId, range| source(node, self.graph[node].product.as_ref(), range);
        match (node.help(), node.parent) {
            (Some(Help::Critic {}), Some(parent)) => {
                source(parent, self.graph[parent].proposal(), None).into_iter().collect()
            }
            _ if self.has_samples(id) => node.brood().iter().filter_map(|&sample| accepted(sample, None)).collect(),
            _ => node.feeds.iter().filter_map(|feed| accepted(feed.node, feed.bytes)).collect(),
        }
    }

    fn research(&self, id: NodeId) -> Option<Research> {
        let is_subagent = |&node: &NodeId| matches!(self.graph[node].help(), Some(Help::Subagent(_)));
        let Setup { job, models, .. } = self.setup();
        Some(Research {
            setup: self.start.setup.blob.clone(),
            subagents: job.subagents,
            tolerate: job.tolerate(),
            depth: self.ancestors(id).chain([id]).filter(is_subagent).count() as u32,
            room: models.get(&Role::Subagent).or(self.model(id))?.room(),
        })
    }

    fn helped(&self, helper: NodeId) -> Option<Helped> {
        let node = &self.graph[helper];
        let Some(Help::Subagent(task)) = node.help().filter(|_| node.is_settled()) else { return None };
        let result =
            node.product.as_ref().map(|product| Ok(product.output.clone())).or(node.failure.clone().map(Err))?;
        Some(Helped { key: task.key.clone(), result })
    }

    /// A subtask's step, as it now stands.
    fn step(&self, node: NodeId) -> Option<Step> {
        let mut step = self.subtask(node)?.1.clone();
        step.action = match &step.action {
            Action::Instruction(_) => Action::Instruction(self.aim(node).to_owned()),
            // A model resolves the conflict of a command's patch.
            Action::Run(command) if self.model(node).is_some() => {
                Action::Instruction(format!("Keep the effect that this command had: {command}"))
            }
            Action::Run(_) => step.action,
        };
        let winner = self.winner(node).and_then(|winner| self.entrant(winner));
        Some(if let Some(winner) = winner { step.done_by((winner.clone(), None)) } else { step })
    }

    fn purpose(&self, id: NodeId) -> Option<(Purpose, Step)> {
        let (node, job, setup) = (&self.graph[id], &self.setup().job, self.start.setup.blob.clone());
        let asking = |text: &str| Step::new(Action::Instruction(text.to_owned()));
        let checked = || Step { check: job.check.clone(), ..asking(&job.task) };
        let revise = |trouble: Option<NodeId>| {
            let position =
                trouble.and_then(|node| if let Kind::Subtask(at) = self.graph[node].kind { Some(at) } else { None });
            let (plan, standings) = (Box::new(self.plan()?.clone()), self.standings(trouble));
            Some(Purpose::Revise { setup: setup.clone(), plan, standings, trouble: position })
        };
        Some(match &node.kind {
            Kind::Plan => {
                let (brief, step) = self.brief(id).unzip();
                (Purpose::Plan { setup, brief }, step.unwrap_or_else(|| asking(&job.task)))
            }
            Kind::Replan => (revise(None)?, asking(&job.task)),
            Kind::Subtask(_) if self.has_samples(id) => {
                let purpose = Purpose::Merge { rule: Merge::Vote, asked: node.brood().len() as u32, debate: 0 };
                (purpose, Step { check: None, tools: vec![], ..self.step(id)? })
            }
            Kind::Subtask(_) => (Purpose::Work {}, self.step(id)?),
            Kind::Helper(help) => match (&**help, node.parent?) {
                (Help::Subagent(task), _) => (Purpose::Delegated { task: task.task.clone() }, asking("")),
                (Help::Sample {}, parent) => (Purpose::Work {}, self.step(parent)?),
                (Help::Entrant { .. }, parent) => (Purpose::Work {}, self.entrant_step(id, self.step(parent)?)?),
                (Help::Judge { among }, parent) => {
                    let exhibit = |&node: &NodeId| self.graph[node].product.as_ref()?.exhibit.as_deref().cloned();
                    (
                        Purpose::Choose { exhibits: among.iter().map(exhibit).collect::<Option<_>>()? },
                        asking(self.aim(parent)),
                    )
                }
                (Help::Critic {}, parent) => {
                    let (step, exhibit) =
                        (self.step(parent)?, self.graph[parent].proposal()?.exhibit.as_deref().cloned());
                    let judged =
                        Step { done_when: step.done_when, conventions: step.conventions, ..asking(step.action.text()) };
                    (Purpose::Criticize { exhibit }, judged)
                }
                (Help::Supervisor { failure }, parent) => (
                    revise(Some(parent))?,
                    Step { done_when: Some(failure.reason.clone()), ..asking(self.aim(parent)) },
                ),
            },
            Kind::Join => (Purpose::Join { bisect: self.joining.repair.is_none() }, checked()),
            Kind::Repair => {
                let writes: BTreeSet<&String> = self.plan()?.steps.iter().flat_map(|step| &step.writes).collect();
                (Purpose::Repair {}, Step { writes: writes.into_iter().cloned().collect(), ..checked() })
            }
            Kind::Condense => (Purpose::Condense {}, asking(self.aim(node.parent?))),
            Kind::Synthesis => {
                let (plan, missing) = self.briefing(self.model(id)?);
                // In a code job the check is of the joined tree.
                let step = if self.is_code() { asking(&job.task) } else { checked() };
                (Purpose::Synthesize { plan, missing, diff: self.joined_diff().cloned() }, step)
            }
            Kind::Merge => {
                let (asked, debate) = (self.voters().len() as u32, job.debate.unwrap_or(0));
                (Purpose::Merge { rule: job.merge(), asked, debate }, asking(&self.question(id)))
            }
            Kind::Check => {
                let command = job.check_command(job.check.as_ref()?).to_owned();
                (Purpose::Check { of_answer: self.merge != Some(id) }, Step::new(Action::Run(command)))
            }
            Kind::Cite => (Purpose::Cite { readings: self.sources.readings() }, asking(&job.task)),
            Kind::Dropped(_) => return None,
        })
    }

    /// The job's task, and what the subtasks that `merge` joins were asked.
    fn question(&self, merge: NodeId) -> String {
        let steps = self.graph[merge].feeds.iter().filter_map(|feed| self.subtask(feed.node));
        let asked = steps.filter_map(|(_, step)| match &step.action {
            Action::Instruction(text) => Some(text.as_str()),
            Action::Run(_) => None,
        });
        let asked = asked.collect::<BTreeSet<&str>>().into_iter().take(3);
        asked
            .fold(self.setup().job.task.clone(), |all, one| format!("{all}\nThey were asked: {}", text::line(one, 600)))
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
            let entries = plan.entries();
            let most = (room / entries.len().max(1)).max(160);
            for entry in entries {
                let step = plan.step(&plan.subtasks[entry.subtasks[0]]);
                let each = if entry.is_rule { ", for each of its files" } else { "" };
                lines.push(format!("- {}{each}: {}", entry.id, text::line(step.action.text(), most)));
            }
        }
        // These come first, since a long plan is cut short.
        lines.splice(
            ..0,
            self.left_alone().into_iter().take(20).map(|line| format!("- Left alone, so no subtask had it: {line}")),
        );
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
        let gaps = self.gaps().into_iter().map(|gap| format!("- Not available: {}", text::line(&gap, 600)));
        (fitting(lines, room), fitting(unrun.into_iter().chain(missing).chain(gaps).collect(), room))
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
