//! What splitting a job has cost: who used the tokens, and where the time went.

use muster_shared::{
    ids::{AttemptId, Millis},
    money::Amount,
    report::{Analysis, Cost, TokensByRole},
};

use super::{Attempt, Help, Kind, NodeId, Run};

type Span = (Millis, Millis);

/// The time in which any of `spans` is under way.
fn covered(mut spans: Vec<Span>) -> Millis {
    spans.sort_unstable();
    let add =
        |(total, reached): Span, (start, end): Span| (total + end.saturating_sub(start.max(reached)), reached.max(end));
    spans.into_iter().fold((0, 0), add).0
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

impl Attempt {
    pub fn span(&self, now: Millis) -> Span {
        let unrecorded = if self.ending.is_none() { now } else { self.started_at };
        (self.started_at, self.ended_at.unwrap_or(unrecorded))
    }
}

impl Run {
    /// Whether what `node` spends is coordination, and not the work itself.
    pub fn coordinates(&self, node: NodeId) -> bool {
        let top = self.ancestors(node).last().unwrap_or(node);
        !["model", "subagent", "sample", "agent"].contains(&self.kind(node)) || self.kind(top) != "model"
    }

    pub fn attempt_cost(&self, id: AttemptId) -> Cost {
        let spent = self.ledger.spent_by(id);
        let heard = self.ledger.heard_of(self.attempts[id as usize].node);
        self.cost_of(spent.amount, spent.metered, Amount::default(), heard)
    }

    pub fn analysis(&self, now: Millis) -> Analysis {
        let (mut roles, mut context) = (TokensByRole::default(), 0);
        let mut ends = self.stints.clone();
        for (attempt, id) in self.attempts.iter().zip(0..) {
            let (spent, node) = (self.ledger.spent_by(id), &self.graph[attempt.node]);
            *match self.kind(attempt.node) {
                "subagent" if !self.coordinates(attempt.node) => &mut roles.subagent,
                _ if !self.coordinates(attempt.node) => &mut roles.worker,
                "plan" | "supervisor" => &mut roles.planner,
                "critic" | "judge" | "merge" | "subagent" => &mut roles.judge,
                _ => &mut roles.synthesizer,
            } += spent.amount.tokens;
            if matches!(node.kind, Kind::Replan | Kind::Synthesis | Kind::Merge)
                || matches!(node.help(), Some(Help::Supervisor { .. }))
            {
                context = context.max(spent.context);
            }
            let end = &mut ends[attempt.stint as usize];
            *end = attempt.span(now).1.max(*end);
        }
        let coordinating = (roles.planner + roles.judge + roles.synthesizer) as f64;
        let running: Millis = ends.iter().zip(&self.stints).map(|(end, start)| end - start).sum();
        Analysis {
            tokens_by_role: roles,
            coordination_share: rounded(
                coordinating / (coordinating + (roles.worker + roles.subagent) as f64).max(1.0),
            ),
            context_growth_per_subtask: rounded(context as f64 / self.graph.counts().succeeded.max(1) as f64),
            repeated_requests: self.ledger.repeated(),
            seconds: running as f64 / 1000.0,
            critical_path_seconds: self.critical_path(now).1.min(running) as f64 / 1000.0,
        }
    }

    /// For each node that serves no other, the time in which it or its helpers had an attempt live.
    pub(super) fn times(&self, now: Millis) -> Vec<Millis> {
        let mut spans = vec![vec![]; self.graph.all().len()];
        for (attempt, id) in self.attempts.iter().zip(0..) {
            spans[self.payer(id) as usize].push(attempt.span(now));
        }
        spans.into_iter().map(covered).collect()
    }

    /// The chain of subtasks that took longest, and its time with that of the steps before and after the subtasks.
    pub(super) fn critical_path(&self, now: Millis) -> (Vec<NodeId>, Millis) {
        let is_step = |id: AttemptId| !matches!(self.graph[self.payer(id)].kind, Kind::Subtask(_) | Kind::Dropped(_));
        let steps = self.attempts.iter().zip(0..).filter(|(_, id)| is_step(*id)).map(|(attempt, _)| attempt.span(now));
        let times = self.times(now);
        let time = |at: usize| times[self.graph.own_at(at as u32) as usize] as f64;
        let (chain, longest) = self.plan().map(|plan| plan.longest_chain(time)).unwrap_or_default();
        let chain = chain.into_iter().filter(|&at| time(at) > 0.0).map(|at| self.graph.own_at(at as u32));
        (chain.collect(), longest as Millis + covered(steps.collect()))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn time_that_overlaps_counts_once() {
        assert_eq!(super::covered(vec![(20, 30), (0, 10), (2, 4), (8, 12)]), 22);
    }
}
