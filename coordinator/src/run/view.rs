//! The run as its report tells it. Outputs are left to the API, which fetches them.

use std::{cmp::Reverse, collections::BTreeMap};

use indexmap::IndexMap;
use muster_shared::{
    ids::{AttemptId, timestamp},
    job::Entrant,
    money::Amount,
    outcome::{Cause, Failure, Product},
    plan::Action,
    report::{
        Cost, CostPart, FailureGroup, FailureReason, HelperReport, InputReport, Progress, RunStatus, Stage, Status,
        SubtaskReport, Usage,
    },
    text,
};

use super::{Help, Kind, Node, NodeId, Run, State, ledger::Heard};

impl Run {
    pub fn progress(&self) -> Progress {
        let (status, failure, ended_at) = match &self.state {
            State::Paused(failure) if self.live.is_empty() => (RunStatus::Paused, Some(failure), None),
            State::Running | State::Paused(_) => (RunStatus::Running, None, None),
            State::Ended { status, failure, at } => (*status, failure.as_ref(), Some(timestamp(*at))),
        };
        Progress {
            run: self.id.clone(),
            status,
            cause: failure.map(|failure| failure.cause),
            reason: failure.map(|failure| failure.reason.clone()).or(self.waiting.clone()),
            task: text::line(&self.setup().job.task, 120),
            source: self.setup().job.source.clone(),
            stage: match (&self.plan, self.is_merging()) {
                (None, _) => Stage::Planning,
                (_, false) => Stage::Working,
                _ => Stage::Merging,
            },
            planned_by: self.plan().map(|plan| plan.origin),
            counts: self.graph.counts(),
            usage: self.usage(),
            started_at: timestamp(self.start.at),
            ended_at,
        }
    }

    fn usage(&self) -> Usage {
        let (metered, unmetered) = (&self.ledger.metered, &self.ledger.unmetered);
        let dollars = |usd: f64| self.dollars(usd, self.ledger.heard);
        let mut tokens = metered.tokens;
        tokens += unmetered.tokens;
        Usage {
            input_tokens: tokens.input,
            output_tokens: tokens.output,
            usd: dollars(metered.usd + unmetered.usd),
            cache_read_tokens: tokens.cache_read,
            cache_write_tokens: tokens.cache_write,
            calls: metered.calls + unmetered.calls,
            unmetered_calls: unmetered.calls,
            unmetered_tokens: unmetered.tokens.total(),
            unmetered_usd: dollars(unmetered.usd),
            metering: self.ledger.heard.metering,
        }
    }

    pub(super) fn dollars(&self, usd: f64, heard: Heard) -> Option<f64> {
        let is_priced = !heard.lacks_price && self.setup().models.values().all(|model| model.price.is_some());
        // Rounding drops the noise of adding binary fractions, and nothing that was charged.
        is_priced.then(|| (usd * 1e10).round() / 1e10)
    }

    pub(super) fn cost(&self, node: NodeId) -> Cost {
        let total = self.ledger.committed_by(node);
        let metered = self.ledger.metered_by(node);
        let reserved = if total.tokens > metered.tokens {
            self.ledger.reserved(|attempt| self.charged(attempt).contains(&node))
        } else {
            Amount::default()
        };
        self.cost_of(total, metered, reserved, self.ledger.heard_of(node))
    }

    pub(super) fn cost_of(&self, total: Amount, metered: Amount, reserved: Amount, heard: Heard) -> Cost {
        let mut unmetered = total;
        unmetered -= metered + reserved;
        let part =
            |it: Amount| (it.tokens > 0).then(|| CostPart { tokens: it.tokens, usd: self.dollars(it.usd, heard) });
        Cost {
            tokens: total.tokens,
            usd: self.dollars(total.usd, heard),
            metering: heard.metering,
            reserved: part(reserved),
            unmetered: part(unmetered),
        }
    }

    /// The subtasks that ended with no result, by cause.
    pub fn failures(&self) -> Vec<FailureGroup> {
        let mut groups: BTreeMap<_, Vec<(NodeId, &Failure)>> = BTreeMap::new();
        for id in self.graph.own().filter(|&node| self.graph[node].is_missing()) {
            if let Node { status, failure: Some(failure), .. } = &self.graph[id] {
                groups.entry((Reverse(*status), failure.cause)).or_default().push((id, failure));
            }
        }
        let describe = |((Reverse(status), cause), members): (_, Vec<(NodeId, &Failure)>)| FailureGroup {
            status,
            cause,
            count: members.len(),
            subtasks: members.iter().take(100).map(|(id, _)| self.name(*id)).collect(),
            reason: members[0].1.reason.clone(),
            reasons: self.commonest_reasons(&members),
        };
        groups.into_iter().map(describe).collect()
    }

    fn commonest_reasons(&self, failures: &[(NodeId, &Failure)]) -> Vec<FailureReason> {
        let mut by_reason: IndexMap<&str, Vec<NodeId>> = IndexMap::new();
        failures.iter().for_each(|(id, failure)| by_reason.entry(&failure.reason).or_default().push(*id));
        by_reason.sort_by_key(|_, nodes| Reverse(nodes.len()));
        let describe = |(reason, nodes): (&str, Vec<NodeId>)| FailureReason {
            reason: reason.into(),
            count: nodes.len(),
            subtasks: nodes.iter().take(8).map(|&id| self.name(id)).collect(),
        };
        by_reason.into_iter().take(10).map(describe).collect()
    }

    /// The node of the plan's subtask at `index`.
    pub fn own(&self, index: usize) -> &Node {
        &self.graph[self.graph.own_at(index as u32)]
    }

    /// The attempts that `muster logs` means by `name`. The plan's own subtasks come before `@plan` and the like,
    /// of which a run may have had several. An input's name stands for the subtasks that answer for it.
    pub fn attempts_at(&self, name: &str) -> Option<Vec<AttemptId>> {
        let named = |name: &str| -> Vec<NodeId> { self.graph.all().filter(|&node| self.name(node) == name).collect() };
        let own = self.graph.own().find(|&node| self.name(node) == name).map(|node| vec![node]);
        let has_input = |node: &NodeId| {
            self.subtask(*node).is_some_and(|(it, _)| it.files.iter().any(|&file| self.setup().file(file).name == name))
        };
        let others = || [named(name), named(&format!("@{name}")), self.graph.own().filter(has_input).collect()];
        let nodes = own.or_else(|| others().into_iter().find(|nodes| !nodes.is_empty()))?;
        // A team's work is done by its entrants.
        let entrants =
            nodes.iter().flat_map(|&node| self.graph[node].helpers()).filter(|&&it| self.entrant(it).is_some());
        Some(entrants.chain(&nodes).flat_map(|&node| self.graph[node].attempts.clone()).collect())
    }

    /// The one result that the merge made of the subtasks', if it makes one.
    pub fn answer(&self) -> Option<&Product> {
        self.merge
            .map(|merge| &self.graph[merge])
            .filter(|node| matches!(node.kind, Kind::Synthesis | Kind::Merge))?
            .product
            .as_ref()
    }

    /// The result of checking the citations.
    pub fn citations(&self) -> Option<&Product> {
        self.merge
            .iter()
            .chain(&self.tail)
            .map(|&node| &self.graph[node])
            .find(|node| node.kind == Kind::Cite)?
            .product
            .as_ref()
    }

    /// The disagreements between samples, then those that the merge found.
    pub fn conflicts(&self) -> Vec<String> {
        let of = |id: NodeId| {
            let (node, lead) = (
                &self.graph[id],
                if self.merge == Some(id) { String::new() } else { format!("`{}`: ", self.name(id)) },
            );
            let conflicts =
                node.product.as_ref().or(node.proposal()).into_iter().flat_map(|product| &product.conflicts);
            conflicts.map(move |conflict| format!("{lead}{conflict}"))
        };
        let merge = self.merge.filter(|&node| self.graph[node].kind != Kind::Cite);
        let sampled = self.graph.own().filter(|&node| self.graph[node].family.is_some());
        sampled.flat_map(of).take(100).chain(merge.into_iter().flat_map(of)).collect()
    }

    fn helper_reports(&self, node: NodeId) -> Vec<HelperReport> {
        let report = |id: NodeId| HelperReport {
            id: self.name(id),
            status: self.graph[id].status,
            units: if let Some(Help::Subagent(task)) = self.graph[id].help() { task.units.clone() } else { vec![] },
            reason: self.graph[id].failure.as_ref().map(|failure| failure.reason.clone()),
            agent: self.entrant(id).cloned(),
            exit: self.entrant(id).and(exit(&self.graph[id])),
            iterations: self.entrant(id).map(|_| iterations(&self.graph[id])),
            won: self.winner(node) == Some(id),
            cost: self.cost(id),
        };
        self.graph[node]
            .helpers()
            .iter()
            .flat_map(|&id| [report(id)].into_iter().chain(self.helper_reports(id)))
            .collect()
    }

    /// The report of the plan's subtask at `index`, without its output.
    pub fn subtask_report(&self, index: usize) -> Option<SubtaskReport> {
        let plan = self.plan()?;
        let (subtask, node) = (plan.subtasks.get(index)?, self.own(index));
        let tried = |&&attempt: &&u32| self.attempts[attempt as usize].counts;
        let filled = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let step = plan.step(subtask);
        let has_doer = node.lane().role.is_some() || matches!(step.action, Action::Instruction(_));
        let is_agent = (self.is_code() || !step.tools.is_empty() && step.samples.is_none()) && has_doer;
        let id = self.graph.own_at(index as u32);
        let alone = step.team.is_none().then(|| Entrant { agent: step.agent.clone(), model: step.model.clone() });
        let entrants = node.helpers().iter().filter(|&&helper| self.entrant(helper).is_some());
        let attempts = entrants.flat_map(|&entrant| &self.graph[entrant].attempts).chain(&node.attempts);
        Some(SubtaskReport {
            id: subtask.id.clone(),
            status: node.status,
            files: subtask.files.iter().map(|&file| self.setup().file(file).name.clone()).collect(),
            depends_on: subtask.depends_on.iter().map(|&other| plan.subtasks[other as usize].id.clone()).collect(),
            attempts: attempts.filter(tried).count() as u32,
            output: None,
            per_input: plan.step(subtask).per_input,
            degraded: node.is_degraded(),
            summary: node.product.as_ref().and_then(|product| filled(&product.summary)),
            notes: node.product.as_ref().and_then(|product| filled(&product.notes)),
            exit: exit(node).filter(|_| is_agent),
            iterations: is_agent.then(|| iterations(node)),
            agent: self
                .winner(id)
                .and_then(|winner| self.entrant(winner))
                .cloned()
                .or(alone)
                .filter(|_| is_agent && self.is_code()),
            strategy: step.team.as_ref().map(|team| team.strategy),
            cost: self.cost(id),
            changed_files: self.is_code().then(|| node.patch().map_or(0, |patch| patch.files)),
            commit: None,
            low_confidence: node.product.as_ref().is_some_and(|product| product.doubt.is_some()),
            cached: self.graph[self.winner(id).unwrap_or(id)].saved().is_some(),
            helpers: self.helper_reports(id),
            cause: node.failure.as_ref().map(|failure| failure.cause),
            reason: node.failure.as_ref().map(|failure| failure.reason.clone()),
        })
    }

    /// Each input's position and fate: that of the worst of the subtasks that answer for it, or else of those that read it.
    pub fn input_reports(&self) -> impl Iterator<Item = (u32, InputReport)> {
        let subtasks = self.plan().map_or(&[][..], |plan| &plan.subtasks);
        let mut deciders: Vec<Option<(bool, Status, Reverse<usize>)>> = vec![None; self.setup().files.len()];
        let mut degraded = vec![false; deciders.len()];
        for (index, subtask) in subtasks.iter().enumerate() {
            for (answers_for, files) in [(true, &subtask.files), (false, &subtask.reads)] {
                for &file in files {
                    degraded[file as usize] |= answers_for && self.own(index).is_degraded();
                    let decider = &mut deciders[file as usize];
                    *decider = (*decider).max(Some((answers_for, self.own(index).status, Reverse(index))));
                }
            }
        }
        let left_alone = self.plan().into_iter().flat_map(|plan| &plan.left_alone);
        let left_alone: BTreeMap<u32, &str> =
            left_alone.flat_map(|left| left.files.iter().map(|&file| (file, left.reason.as_str()))).collect();
        // Subtasks that may write anywhere answer for the files that have no other owner.
        let roaming = (0..subtasks.len())
            .filter(|&index| self.plan().is_some_and(|plan| plan.step(&subtasks[index]).writes_anywhere()));
        let roaming = roaming.map(|index| (true, self.own(index).status, Reverse(index))).max();
        self.setup().inputs().map(move |(position, file)| {
            let left = left_alone.get(&position).map(|reason| Failure::new(Cause::LeftAlone, reason));
            let decider = deciders[position as usize];
            let index = decider.filter(|(answers_for, ..)| *answers_for).or(roaming).or(decider);
            let index = index.filter(|_| left.is_none()).map(|(_, _, index)| index.0);
            let (status, failure) = match (index, &self.state) {
                _ if left.is_some() => (Status::Skipped, left.as_ref()),
                (Some(index), _) => (self.own(index).status, self.own(index).failure.as_ref()),
                (None, State::Ended { status: RunStatus::Cancelled, failure, .. }) => {
                    (Status::Cancelled, failure.as_ref())
                }
                (None, State::Ended { failure, .. }) => (Status::Skipped, failure.as_ref()),
                (None, _) => (Status::Waiting, None),
            };
            let (cause, reason) = failure.map(|failure| (failure.cause, failure.reason.clone())).unzip();
            (
                position,
                InputReport {
                    name: file.name.clone(),
                    status,
                    subtask: index.map(|index| subtasks[index].id.clone()),
                    cause,
                    reason,
                    degraded: degraded[position as usize],
                    row: None,
                },
            )
        })
    }
}

fn iterations(node: &Node) -> u32 {
    node.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.iterations)
}

/// How an agent's loop ended, if it has, and if nothing else ended its subtask first.
fn exit(node: &Node) -> Option<String> {
    use Cause::*;
    match (&node.product, &node.failure) {
        (Some(product), _) => Some(if product.signalled { "file_signal" } else { "completed" }.into()),
        (
            _,
            Some(Failure {
                cause: cause @ (CircuitBreaker | RateLimit | CostCeiling | Blocked | MaxIterations), ..
            }),
        ) => (node.status == Status::Failed).then(|| cause.to_string()),
        _ => None,
    }
}
