//! Planning in levels. A planner may mark parts of its plan to be split further, and each gets a planner of its own.
//! The levels become one plan before any of it runs, so that no worker is paid for a plan that passes a limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_types::{
    ids::NodeId,
    plan::{Origin, Plan, Step, Subtask},
};

/// Each planner's level.
#[derive(Debug, Default, PartialEq)]
pub struct Levels(BTreeMap<NodeId, Level>);

#[derive(Debug, Default, PartialEq)]
struct Level {
    /// The planner above, and the position in its plan of the part that this one splits.
    above: Option<(NodeId, usize)>,
    plan: Option<Arc<Plan>>,
    /// The planner of each part that is to be split.
    below: BTreeMap<usize, NodeId>,
}

impl Levels {
    /// The planner of the whole job.
    pub const TOP: NodeId = NodeId(0);

    pub fn planners(&self) -> impl DoubleEndedIterator<Item = NodeId> {
        self.0.keys().copied()
    }

    pub fn are_all_planned(&self) -> bool {
        self.0.values().all(|level| level.plan.is_some())
    }

    /// The part that a planner splits and those that hold it, outermost first, each with the plan that it is of.
    pub fn parts_above(&self, planner: NodeId) -> impl Iterator<Item = (&Plan, &Subtask)> {
        let places = std::iter::successors(self.0[&planner].above, |(above, _)| self.0[above].above);
        let parts = places.filter_map(|(above, position)| {
            let plan = self.0[&above].plan.as_deref()?;
            Some((plan, &plan.subtasks[position]))
        });
        parts.collect::<Vec<_>>().into_iter().rev()
    }

    /// All the levels as one plan, with one level's plan that is only `proposed`.
    /// A recorded `Assembled` means this, so it must not change.
    pub fn assemble(&self, proposed: Option<(NodeId, &Plan)>) -> Plan {
        let whole = Plan::new(Origin::Planner, vec![], vec![]);
        let mut assembly = Assembly { levels: self, proposed, whole, ids: BTreeSet::new() };
        if let Some(top) = assembly.plan_of(Self::TOP) {
            assembly.whole.conventions = top.conventions.clone();
            assembly.whole.background = top.background.clone();
            assembly.add(Self::TOP, top, "", None, &[]);
        }
        assembly.whole
    }

    pub(super) fn add_planner(&mut self, planner: NodeId, above: Option<(NodeId, usize)>) {
        self.0.insert(planner, Level { above, ..Level::default() });
        if let Some((above, position)) = above {
            self.0.entry(above).or_default().below.insert(position, planner);
        }
    }

    pub(super) fn set_plan(&mut self, planner: NodeId, plan: Arc<Plan>) {
        self.0.entry(planner).or_default().plan = Some(plan);
    }
}

/// A plan that is being put together from its levels.
struct Assembly<'a> {
    levels: &'a Levels,
    proposed: Option<(NodeId, &'a Plan)>,
    whole: Plan,
    ids: BTreeSet<String>,
}

impl<'a> Assembly<'a> {
    fn plan_of(&self, node: NodeId) -> Option<&'a Plan> {
        let proposed = self.proposed.filter(|(proposer, _)| *proposer == node).map(|(_, plan)| plan);
        proposed.or(self.levels.0[&node].plan.as_deref())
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
            let below = self.levels.0[&node].below.get(&index).and_then(|&below| Some((below, self.plan_of(below)?)));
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
