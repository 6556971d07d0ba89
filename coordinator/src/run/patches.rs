//! Which patches an attempt in a code job starts from, and which a user can fetch.

use std::collections::{BTreeSet, HashSet};

use muster_shared::{
    api::{Branch, PatchReport, Patches},
    code::{Code, Link},
    plan::{Action, Origin, Step},
    report::Status,
    text,
};

use super::{Ending, Kind, NodeId, Run};

/// The most of a rival's instruction that a resolver is shown.
const INTENT_BYTES: usize = 2000;

impl Run {
    /// `None` for work that needs no repository.
    pub(super) fn code(&self, id: NodeId, step: &Step) -> Option<Code> {
        let id = self.place(id).map_or(id, |(parent, ..)| parent);
        let (node, job, repository) = (&self.graph[id], &self.setup().job, self.setup().repository.clone()?);
        let (rework, is_standing) =
            (node.rework.as_deref(), |node: &NodeId| self.graph[*node].status == Status::Succeeded);
        let mut basis: Vec<NodeId> = match node.kind {
            Kind::Plan => vec![],
            Kind::Subtask(_) => self.basis(id).into_iter().collect(),
            Kind::Join | Kind::Repair => self.graph.own().filter(is_standing).collect(),
            _ => return None,
        };
        basis.sort_by_key(|&node| self.rank(node));
        basis.extend(self.joining.repair.filter(|_| node.kind == Kind::Join));
        let link = |other: NodeId| {
            let message =
                if matches!(node.kind, Kind::Join | Kind::Repair) { self.message(other) } else { String::new() };
            let stages = if node.kind == Kind::Join { self.stages(other) } else { vec![] };
            Some(Link {
                node: other,
                subtask: self.name(other),
                patch: self.graph[other].patch()?.clone(),
                message,
                intent: if node.kind == Kind::Join { self.intent(other) } else { String::new() },
                stages,
            })
        };
        let rivals = rework.into_iter().flat_map(|rework| &rework.rivals).rev().take(8);
        Some(Code {
            repository,
            setup: job.setup.clone(),
            checks: job.checks.clone(),
            job_check: job.check.as_ref().map(|check| job.check_command(check).into()),
            is_at_fault: rework.is_some_and(|rework| rework.is_at_fault),
            is_replay: node.tries.is_replay,
            writes_are_shared: step.rule.is_some() || self.plan().is_some_and(|plan| plan.origin == Origin::Each),
            is_planned: self.plan().is_some_and(|plan| plan.origin == Origin::Planner),
            writes: step.writes.clone(),
            patches: basis.into_iter().filter_map(link).collect(),
            rivals: rivals.map(|&rival| (self.name(rival), text::clip(self.aim(rival), INTENT_BYTES).into())).collect(),
            carried: rework.and_then(|rework| rework.carried.clone()),
            must_meter: !job.allow_unmetered && (!self.budget.is_unlimited() || !step.budget.is_unlimited()),
            usd_left: self.usd_left(id),
        })
    }

    /// The stages of `id`'s pipeline before the one whose work it took.
    fn stages(&self, id: NodeId) -> Vec<Link> {
        let link = |node: NodeId| {
            let summary = self.graph[node].product.as_ref().map_or("unfinished", |product| &product.summary);
            let message = text::line(&format!("({}) {summary}", self.entrant(node)?), 800);
            Some(Link {
                node,
                subtask: self.name(id),
                patch: self.graph[node].patch()?.clone(),
                message,
                intent: self.intent(id),
                stages: vec![],
            })
        };
        self.winner(id).into_iter().flat_map(|winner| self.earlier_stages(winner)).filter_map(link).collect()
    }

    fn rank(&self, node: NodeId) -> u32 {
        if let Kind::Subtask(index) = self.graph[node].kind { self.joining.ranks[index as usize] } else { 0 }
    }

    /// The subtasks whose accepted patches `id` is made on top of.
    fn basis(&self, id: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut next) = (BTreeSet::new(), vec![id]);
        while let Some(node) = next.pop() {
            let rework = self.graph[node].rework.as_deref();
            let all = rework.is_some_and(|rework| rework.is_at_fault).then(|| self.graph.own()).into_iter().flatten();
            let earlier = all.filter(|&other| self.rank(other) < self.rank(node));
            let under =
                self.dependencies(node).chain(rework.into_iter().flat_map(|it| it.rivals.clone())).chain(earlier);
            next.extend(under.filter(|&other| self.graph[other].status == Status::Succeeded && found.insert(other)));
        }
        found
    }

    /// What a commit says of its subtask.
    fn message(&self, node: NodeId) -> String {
        let summary = self.graph[node].product.as_ref().map(|product| product.summary.as_str());
        text::line(summary.filter(|summary| !summary.trim().is_empty()).unwrap_or(self.wording(node)), 800)
    }

    fn intent(&self, node: NodeId) -> String {
        if self.graph[node].kind == Kind::Repair {
            return "Make the joined work pass the job's check".into();
        }
        text::line(self.wording(node).trim().lines().next().unwrap_or_default(), 200)
    }

    /// What `node` is to do, in words. A command has only the job's task for that.
    fn wording(&self, node: NodeId) -> &str {
        let is_command = self.subtask(node).is_some_and(|(_, step)| matches!(step.action, Action::Run(_)));
        if is_command { &self.setup().job.task } else { self.aim(node) }
    }

    /// `None` for a run with no repository.
    pub fn patches(&self) -> Option<Patches> {
        let base = self.setup().repository.as_ref()?.base.clone();
        let branch = self.branch().zip(self.joined()).map(|(name, join)| Branch {
            name,
            commit: join.patch().map_or(&base.commit, |patch| &patch.commit).clone(),
            attempt: join.patch().and(join.attempts.last().copied()),
        });
        // An attempt that went on from another's patch and added nothing has the same commit.
        let mut seen = HashSet::new();
        let attempts = (0..self.attempts.len() as u32).zip(&self.attempts).rev();
        let mut patches: Vec<PatchReport> = attempts
            .filter_map(|(number, attempt)| {
                let patch = attempt.patch.as_ref().filter(|patch| seen.insert((attempt.node, &patch.commit)))?;
                Some(PatchReport {
                    attempt: number,
                    subtask: self.name(attempt.node),
                    status: attempt.ending.as_ref().map_or("running", Ending::word).into(),
                    commit: patch.commit.clone(),
                    files: patch.files,
                })
            })
            .collect();
        patches.reverse();
        Some(Patches { base, branch, patches, diff: None })
    }
}
