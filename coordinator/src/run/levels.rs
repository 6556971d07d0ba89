//! Planning in levels. A planner may mark parts of its plan to be split further, and each gets a planner of its own.
//! The levels become one plan before any of it runs, so that no worker is paid for a plan that passes a limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_shared::{
    blob::Blob,
    ids::{AttemptId, Millis},
    job::Role,
    outcome::{Cause, Failure, Product},
    plan::{Brief, Origin, Plan, Step, Subtask, check::excess},
    report::RunStatus,
    text,
};

use super::{Amendment, Decision, Kind, Lane, Loaded, Moment, NodeId, Run};

/// The planner of the whole job.
const TOP: NodeId = 0;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Level {
    /// The planner above, and the position in its plan of the part that this one splits.
    above: Option<(NodeId, usize)>,
    plan: Option<Arc<Plan>>,
    /// The planner of each part that is to be split.
    below: BTreeMap<usize, NodeId>,
}

/// A plan that is being put together from its levels.
struct Assembly<'a> {
    run: &'a Run,
    /// A level's plan that is not yet accepted.
    proposed: Option<(NodeId, &'a Plan)>,
    whole: Plan,
    ids: BTreeSet<String>,
}

impl Run {
    pub(super) fn add_planner(&mut self, above: Option<(NodeId, usize)>) -> NodeId {
        let node = self.graph.add(Kind::Plan, Lane { role: Some(Role::Planner), ..Lane::default() }, None, vec![]);
        self.levels.insert(node, Level { above, ..Level::default() });
        node
    }

    pub(super) fn outline(&mut self, node: NodeId, plan: Arc<Plan>) {
        let parts = (0..plan.subtasks.len()).filter(|&index| plan.step(&plan.subtasks[index]).split);
        let below = parts.map(|index| (index, self.add_planner(Some((node, index))))).collect();
        self.levels.entry(node).and_modify(|level| (level.plan, level.below) = (Some(plan), below));
    }

    /// The part that a planner splits and those that hold it, outermost first, each with the plan that it is of.
    pub(super) fn lineage(&self, node: NodeId) -> impl Iterator<Item = (&Plan, &Subtask)> {
        let places = std::iter::successors(self.levels[&node].above, |(above, _)| self.levels[above].above);
        let parts = places
            .filter_map(|(above, index)| self.levels[&above].plan.as_deref().map(|plan| (plan, &plan.subtasks[index])));
        parts.collect::<Vec<_>>().into_iter().rev()
    }

    /// What a lower planner is told: its part, the part's step, and the conventions that it inherits.
    pub(super) fn brief(&self, node: NodeId) -> Option<(Brief, Step)> {
        let (plan, part) = self.lineage(node).last()?;
        let earlier = part.depends_on.iter().map(|&other| &plan.subtasks[other as usize]);
        let earlier =
            earlier.map(|other| format!("- {}: {}\n", other.id, text::line(plan.step(other).action.text(), 300)));
        let brief = Brief {
            depth: self.lineage(node).count() as u32 + 1,
            files: part.files.clone(),
            writes: plan.step(part).writes.clone(),
            earlier: earlier.collect(),
        };
        let conventions =
            self.lineage(node).flat_map(|(plan, part)| plan.conventions.iter().chain(&plan.step(part).conventions));
        Some((brief, Step { conventions: conventions.cloned().collect(), check: None, ..plan.step(part).clone() }))
    }

    pub(super) fn accept_plan(&mut self, attempt: AttemptId, product: Product, plan: Arc<Plan>, moment: Moment) {
        let node = self.attempts[attempt as usize].node;
        if let Some((limit, why)) = excess(&self.assemble(Some((node, &plan))), &self.setup().job) {
            let feedback = Blob::Inline(format!("The last plan was refused: {why}.").into());
            let failure = Failure::new(Cause::InvalidPlan, format!("the plan is not valid: {why}")).past(Some(limit));
            return self.fail(attempt, failure, Some(feedback), moment);
        }
        let is_whole = node == TOP && !plan.steps.iter().any(|step| step.split);
        let plan = Loaded { blob: product.output.blob.clone(), value: Some(plan) };
        self.decide(Decision::Accepted { attempt, product, at: moment.now });
        if is_whole {
            self.adopt_plan(Amendment::Planned { plan });
        } else if self.is_wanted(node) {
            self.decide(Decision::Amended(Amendment::Outlined { node, plan }));
            if self.levels.values().all(|level| level.plan.is_some()) {
                self.adopt_plan(Amendment::Assembled {});
            }
        }
    }

    pub(super) fn give_up_planning(&mut self, node: NodeId, failure: Failure, now: Millis) {
        if self.start.prepared.is_none() {
            let part = self.lineage(node).last().map(|(_, part)| format!(" `{}`", part.id)).unwrap_or_default();
            let failure = Failure::new(failure.cause, format!("planning{part} failed: {}", failure.reason));
            return self.end(RunStatus::Failed, Some(failure), now);
        } else if node != TOP {
            self.decide(Decision::Curtailed { failure: Failure::new(Cause::Aborted, "another planner had failed") });
        }
        self.adopt_plan(Amendment::Prepared {});
    }

    /// All the levels as one plan. A recorded `Assembled` means this, so it must not change.
    pub(super) fn assemble(&self, proposed: Option<(NodeId, &Plan)>) -> Plan {
        let whole = Plan::new(Origin::Planner, vec![], vec![]);
        let mut assembly = Assembly { run: self, proposed, whole, ids: BTreeSet::new() };
        if let Some(top) = assembly.plan_of(TOP) {
            assembly.whole.conventions = top.conventions.clone();
            assembly.whole.background = top.background.clone();
            assembly.add(TOP, top, "", None, &[]);
        }
        assembly.whole
    }
}

impl<'a> Assembly<'a> {
    fn plan_of(&self, node: NodeId) -> Option<&'a Plan> {
        let proposed = self.proposed.filter(|(proposer, _)| *proposer == node).map(|(_, plan)| plan);
        proposed.or(self.run.levels[&node].plan.as_deref())
    }

    /// Adds a level's subtasks after those at `entries`, and returns those that nothing else of the level waits for.
    fn add(&mut self, node: NodeId, plan: &Plan, prefix: &str, part: Option<&Step>, entries: &[u32]) -> Vec<u32> {
        self.whole.left_alone.extend(plan.left_alone.iter().cloned());
        self.whole.mendings.extend(plan.mendings.iter().cloned());
        let mut exits: Vec<Vec<u32>> = vec![vec![]; plan.subtasks.len()];
        for index in plan.order() {
            let subtask = &plan.subtasks[index];
            let after: BTreeSet<u32> = subtask.depends_on.iter().flat_map(|&at| &exits[at as usize]).copied().collect();
            let depends_on = if subtask.depends_on.is_empty() { entries.to_vec() } else { after.into_iter().collect() };
            let mut step = plan.step(subtask).clone();
            if let Some(part) = part {
                step.conventions = [&part.conventions[..], &plan.conventions, &step.conventions].concat();
                step.required |= part.required;
            }
            let mut id = format!("{prefix}{}", subtask.id);
            let below = self.run.levels[&node].below.get(&index).and_then(|&below| Some((below, self.plan_of(below)?)));
            exits[index] = match below {
                Some((below, lower)) => self.add(below, lower, &format!("{id}/"), Some(&step), &depends_on),
                None => {
                    while !self.ids.insert(id.clone()) {
                        id.push('_');
                    }
                    let position = self.whole.subtasks.len() as u32;
                    self.whole.steps.push(step);
                    let rule = subtask.rule.as_ref().map(|rule| format!("{prefix}{rule}"));
                    self.whole.subtasks.push(Subtask { id, step: position, depends_on, rule, ..subtask.clone() });
                    vec![position]
                }
            };
        }
        plan.subtasks
            .iter()
            .flat_map(|subtask| &subtask.depends_on)
            .for_each(|&awaited| exits[awaited as usize].clear());
        if plan.subtasks.is_empty() { entries.to_vec() } else { exits.concat() }
    }
}
