//! Planners are added, plans become nodes, and rounds start.

use std::sync::Arc;

use muster_types::{
    ids::NodeId,
    model::Role,
    plan::{Action, BYTES_PER_WEIGHT, Plan, Step},
    spec::RunSpec,
    tools::{SHELL, agent_capability, tool_capabilities},
};

use crate::state::{NodeKind, Requirements, Rounds, RunState, graph::Sizing, prefixes::PrefixGroups};

/// Keeps the longest possible chain within its type.
pub(super) const MOST_WEIGHT: u64 = 10_000;

impl RunState {
    pub(super) fn add_planner(&mut self, above: Option<(NodeId, usize)>) {
        let planner = self.graph.add(NodeKind::Plan, Requirements::model_alone(Role::Planner), None, vec![]);
        self.levels.add_planner(planner, above);
    }

    /// Takes one level's plan, and adds a planner for each part that is to be split.
    pub(super) fn add_level(&mut self, planner: NodeId, plan: &Arc<Plan>) {
        self.levels.set_plan(planner, plan.clone());
        for (position, subtask) in plan.subtasks.iter().enumerate() {
            if plan.step(subtask).split {
                self.add_planner(Some((planner, position)));
            }
        }
    }

    pub(super) fn adopt_plan(&mut self, plan: Arc<Plan>) {
        let spec = self.start.spec.get().clone();
        let old = self.plan.take();
        let first_new = self.graph.next_id();
        let sizing = Sizing {
            requirements: &|step| requirements(&spec, step),
            weight: &|subtask| match subtask.kept {
                // It goes first, so that a run which fails or runs out of money still shows what was paid for earlier.
                Some(_) => 2 + MOST_WEIGHT as u32,
                // Larger files take longer. Nothing else says how long a subtask will take.
                None => 1 + (spec.own_bytes(subtask) / BYTES_PER_WEIGHT).min(MOST_WEIGHT) as u32,
            },
        };
        for dropped in self.graph.lay_out(&plan, old.as_deref(), &sizing) {
            self.cancel_children(dropped);
        }
        self.prefix_groups = PrefixGroups::new(&plan, &spec);
        if self.is_code() {
            self.join_ranks = join_ranks(&plan);
        }
        self.plan = Some(plan.clone());
        self.note_inputs(&plan);
        self.note_cascade(&plan);
        if self.rounds.left > 0 {
            for node in self.graph.since(first_new) {
                self.graph.update(node, |node| node.waits_for_round = node.is_blocked());
            }
        }
    }

    pub(super) fn add_replanner(&mut self) {
        let replanner = self.graph.add(NodeKind::Replan, Requirements::model_alone(Role::Planner), None, vec![]);
        self.rounds.replanner = Some(replanner);
    }

    pub(super) fn start_round(&mut self, is_last: bool) {
        let left = if is_last { 0 } else { self.rounds.left.saturating_sub(1) };
        self.rounds = Rounds { left, replanner: None, seen: self.graph.counts().finished() };
        self.graph.update_subtasks(|_, node| node.waits_for_round = !is_last && node.is_blocked());
    }
}

pub(super) fn requirements(spec: &RunSpec, step: &Step) -> Requirements {
    let job = &spec.job;
    let agents_run_commands =
        job.code_has(|code| code.setup.is_some() || job.check.is_some() || !job.checks.is_empty());
    let runs_commands =
        matches!(step.action, Action::Run(_)) || step.check.is_some() || step.agent.is_some() || step.has_tool(SHELL);
    let mut capabilities = tool_capabilities(&step.tools);
    capabilities.extend(step.agent.as_deref().map(agent_capability));
    Requirements {
        pool: step.pool.clone(),
        role: spec.role_for(step),
        commands: runs_commands || agents_run_commands,
        capabilities,
        isolated: false,
        prepaid: None,
    }
}

fn join_ranks(plan: &Plan) -> Vec<u32> {
    let mut ranks = vec![0; plan.subtasks.len()];
    for (position, rank) in plan.order().into_iter().zip(0..) {
        ranks[position] = rank;
    }
    ranks
}
