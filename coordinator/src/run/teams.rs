//! Races, consensus and pipelines. Each entrant is a helper that does its parent's subtask. The parent then takes
//! the winner's patch, and any rework after that falls to the winner's agent.

use muster_shared::{
    agents,
    blob::Blob,
    ids::Millis,
    job::{Entrant, Strategy, Team},
    outcome::{Cause, Failure, Ruling},
    plan::{Action, Step},
    report::Status,
    text,
    wire::Checkpoint,
};

use super::{Amendment, Decision, Help, Lane, NodeId, Run};

const FIRST_STAGE: &str = "Yours is the first stage of this work, and others follow. Implement it.";
const MIDDLE_STAGE: &str = "An earlier stage has started this work. Continue it from where it stands.";
const LAST_STAGE: &str =
    "Earlier stages have worked on this, and yours is the last. Review their changes, finish what is left, and polish.";

impl Run {
    pub(super) fn team(&self, node: NodeId) -> Option<&Team> {
        self.subtask(node)?.1.team.as_deref()
    }

    pub(super) fn winner(&self, node: NodeId) -> Option<NodeId> {
        self.graph[node].family.as_ref()?.winner
    }

    /// An entrant's parent, that parent's team, and its own position in it.
    pub(super) fn place(&self, node: NodeId) -> Option<(NodeId, &Team, usize)> {
        let (Some(Help::Entrant { position }), Some(parent)) = (self.graph[node].help(), self.graph[node].parent)
        else {
            return None;
        };
        Some((parent, self.team(parent)?, *position as usize))
    }

    pub(super) fn entrant(&self, node: NodeId) -> Option<&Entrant> {
        self.place(node).and_then(|(_, team, position)| team.entrants.get(position))
    }

    /// The stages of a pipeline that came before `node`, in order.
    pub(super) fn earlier_stages(&self, node: NodeId) -> Vec<NodeId> {
        let Some((parent, _, position)) = self.place(node).filter(|(_, team, _)| team.strategy == Strategy::Pipeline)
        else {
            return vec![];
        };
        let before = self.graph[parent].helpers().iter().filter(|&&other| other < node && self.place(other).is_some());
        let mut stages: Vec<NodeId> = before.rev().take(position).copied().collect();
        stages.reverse();
        stages
    }

    /// Its parent's `step` as an entrant does it.
    pub(super) fn entrant_step(&self, node: NodeId, step: Step) -> Option<Step> {
        let ((_, team, position), job) = (self.place(node)?, &self.setup().job);
        // A judge or a critic is shown its diff, which only a step with a critic keeps.
        let mut step = Step { critic: step.critic || job.judge, ..step }.done_by((self.entrant(node)?.clone(), None));
        if team.strategy == Strategy::Pipeline {
            let (all, stages) = (step.max_iterations.unwrap_or(job.patience().iterations), team.entrants.len() as u32);
            step.max_iterations = Some((all / stages + u32::from((position as u32) < all % stages)).max(1));
            let part = match position as u32 {
                0 => FIRST_STAGE,
                last if last + 1 == stages => LAST_STAGE,
                _ => MIDDLE_STAGE,
            };
            step.action = Action::Instruction(format!("{}\n\n{part}", step.action.text()));
        }
        Some(step)
    }
}

// What recorded decisions do.
impl Run {
    pub(super) fn entrant_needs(&self, parent: NodeId, position: u32) -> Lane {
        let mut needs = self.graph[parent].needs.clone();
        if let Some(Entrant { agent, model }) = self.team(parent).and_then(|team| team.entrants.get(position as usize))
        {
            (needs.role, needs.commands) = (self.setup().role_on(model.as_ref()), needs.commands || agent.is_some());
            needs.powers.extend(agent.as_deref().map(agents::power));
        }
        needs
    }

    /// Has a stage start from the patch of the one before, and hear what was wrong with that.
    pub(super) fn hand_on(&mut self, stage: NodeId) {
        let Some(before) = self.earlier_stages(stage).pop().map(|node| &self.graph[node]) else { return };
        let account = before.checkpoint.as_ref().map(|it| it.account.clone()).unwrap_or_default();
        let checkpoint = Checkpoint { patch: before.patch().cloned(), account, ..Checkpoint::default() };
        let why = || {
            Some(Blob::Inline(format!("The stage before did not finish: {}", before.failure.as_ref()?.reason).into()))
        };
        let feedback = before.tries.feedback.clone().or_else(why).filter(|_| before.product.is_none());
        self.graph
            .update(stage, |node| (node.checkpoint, node.tries.feedback) = (Some(Box::new(checkpoint)), feedback));
    }

    pub(super) fn crown(&mut self, id: NodeId, entrant: NodeId, is_final: bool) {
        let winner = &self.graph[entrant];
        let (Some(product), checkpoint, needs) =
            (winner.product.clone(), winner.checkpoint.clone(), winner.needs.clone())
        else {
            return;
        };
        for loser in self.graph[id].brood().to_vec() {
            self.call_off(loser, Status::Cancelled, &Failure::new(Cause::Aborted, "another agent's work was taken"));
        }
        self.disband(id);
        self.graph.update(id, |node| {
            (node.checkpoint, node.needs) = (checkpoint, needs);
            node.family().winner = Some(entrant);
        });
        if is_final { self.succeed(id, &product) } else { self.hold_for_review(id, &product) }
    }
}

// The policies.
impl Run {
    /// The entrants that `node` starts with, if it has a team and no winner.
    pub(super) fn starters(&self, node: NodeId) -> Vec<Help> {
        let count = match self.team(node).filter(|_| self.winner(node).is_none()) {
            Some(Team { strategy: Strategy::Pipeline, .. }) => 1,
            team => team.map_or(0, |team| team.entrants.len() as u32),
        };
        (0..count).map(|position| Help::Entrant { position }).collect()
    }

    /// The entrants of `id` that have passed, best first. A check may pass with no change at all, so a diff beats none.
    fn passed(&self, id: NodeId) -> Vec<NodeId> {
        let brood = self.graph[id].brood();
        let Some((_, team, _)) = brood.first().and_then(|&first| self.place(first)) else { return vec![] };
        let mut passed = [self.earlier_stages(brood[0]), brood.to_vec()].concat();
        passed.retain(|&node| self.graph[node].product.is_some());
        // The sorts are stable, so a tie goes to the one that is listed first.
        match team.strategy {
            Strategy::Pipeline => return passed.into_iter().rev().collect(),
            Strategy::Race => passed.sort_by_cached_key(|&node| {
                self.closed.iter().rposition(|attempt| Some(attempt) == self.graph[node].attempts.last())
            }),
            Strategy::Consensus => {
                passed.sort_by_key(|&node| self.graph[node].checkpoint.as_ref().map(|it| it.iterations))
            }
        }
        if passed.iter().any(|&node| self.graph[node].patch().is_some()) {
            passed.retain(|&node| self.graph[node].patch().is_some());
        }
        passed
    }

    /// Whether `node` is in a race that another has won. It may finish, but is not tried again, and pauses no run.
    pub(super) fn has_lost(&self, node: NodeId) -> bool {
        let race = self.place(node).filter(|(_, team, _)| team.strategy == Strategy::Race);
        race.is_some_and(|(parent, ..)| {
            self.passed(parent).first().is_some_and(|&best| self.graph[best].patch().is_some())
        })
    }

    /// Whose work `id` takes if the run is to end with what it has.
    pub(super) fn best_so_far(&self, id: NodeId) -> Option<NodeId> {
        self.subtask(id).filter(|(_, step)| !step.critic).and_then(|_| self.passed(id).first().copied())
    }

    pub(super) fn hear_entrants(&mut self, id: NodeId, brood: &[NodeId], now: Millis) {
        let Some((_, team, position)) = self.place(brood[0]) else { return };
        let (job, passed) = (&self.setup().job, self.passed(id));
        let is_cut_short = job.cancel_losers && self.has_lost(brood[0]);
        if !is_cut_short && brood.iter().any(|&node| !self.graph[node].is_settled()) {
            return;
        }
        let diff = |node: NodeId| self.graph[node].product.as_ref()?.exhibit.as_deref();
        let differs = |&one: &NodeId| diff(one).zip(diff(passed[0])).is_some_and(|(one, first)| !one.is_same(first));
        let next = match (team.strategy, &passed[..]) {
            (Strategy::Pipeline, _) if position + 1 < team.entrants.len() => {
                Help::Entrant { position: position as u32 + 1 }
            }
            (_, []) => {
                return self.give_up(id, self.defeat(&[self.earlier_stages(brood[0]), brood.to_vec()].concat()), now);
            }
            (Strategy::Consensus, _) if job.judge && passed.iter().any(differs) => Help::Judge { among: passed },
            (_, &[best, ..]) => return self.declare(id, best),
        };
        self.decide(Decision::Amended(Amendment::Helpers { node: id, helpers: vec![next] }));
    }

    /// Says what `id` took its winner's work in spite of.
    pub(super) fn team_warning(&self, id: NodeId) -> Option<String> {
        let (_, team, _) = self.place(self.winner(id)?)?;
        let is_own =
            |node: &&NodeId| matches!(self.graph[**node].help(), Some(Help::Entrant { .. } | Help::Judge { .. }));
        let last = *self.graph[id].helpers().iter().rfind(is_own).filter(|&&last| self.graph[last].is_missing())?;
        let lead = match (team.strategy, self.entrant(last)) {
            (Strategy::Pipeline, _) => "The work is that of an earlier stage",
            (_, None) => "The fewest iterations decided",
            _ => return None,
        };
        Some(format!("{lead}, because {}", text::line(&self.fate(last), 600)))
    }

    /// A judge that fails or cannot decide leaves the usual winner, which is the first.
    pub(super) fn hear_judge(&mut self, id: NodeId, judge: NodeId, among: &[NodeId]) {
        let chosen = match self.graph[judge].product.as_ref().and_then(|product| product.ruling.as_deref()) {
            Some(Ruling::Chose { position }) => among.get(*position as usize),
            _ => None,
        };
        self.declare(id, *chosen.unwrap_or(&among[0]));
    }

    pub(super) fn declare(&mut self, node: NodeId, entrant: NodeId) {
        let is_final = self.subtask(node).is_none_or(|(_, step)| !step.critic);
        self.decide(Decision::Won { node, entrant, is_final });
        if !is_final {
            self.decide(Decision::Amended(Amendment::Helpers { node, helpers: vec![Help::Critic {}] }));
        }
    }

    /// The failure of a team of which none has passed. It has their cause, if they all have the same.
    fn defeat(&self, entrants: &[NodeId]) -> Failure {
        let failures =
            || entrants.iter().filter_map(|&node| Some((self.entrant(node)?, self.graph[node].failure.as_ref()?)));
        let shared =
            failures().map(|(_, it)| it.cause).next().filter(|first| failures().all(|(_, it)| it.cause == *first));
        let each = failures().map(|(entrant, it)| format!("{entrant}: {}", text::line(&it.reason, 300)));
        let reason = format!("none of its agents passed; {}", each.collect::<Vec<_>>().join("; "));
        Failure::new(shared.unwrap_or(Cause::TooManyFailures), reason)
    }
}
