//! Nodes that serve another: subagents, samples, a team, a critic or a supervisor. Their parent waits without a slot,
//! their spend is its spend, and a small policy for each says what it does once they have ended.

use std::sync::Arc;

use muster_shared::{
    blob::Blob,
    ids::Millis,
    job::Role,
    outcome::{Cause, Doubt, Failure, Product, Redirect, Ruling},
    plan::Action,
    report::Status,
    text,
};

use super::{Decision, Help, Kind, Lane, Node, NodeId, Run, graph::Tries};

#[derive(Debug, Default, PartialEq)]
pub(super) struct Family {
    /// All that it has had. Those from `brood` on were added together, and last.
    pub helpers: Vec<NodeId>,
    brood: usize,
    pub hold: Option<Hold>,
    /// A result that does not count yet.
    pub proposal: Option<Product>,
    /// The conflict that a person last settled.
    pub settled: Option<Product>,
    /// The entrant whose work it has taken.
    pub winner: Option<NodeId>,
    /// The supervisor's wording, in place of the plan's.
    pub instruction: Option<String>,
}

/// What a node waits for, beyond its dependencies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Hold {
    Helpers,
    Review,
    /// Supervisors go one at a time, since each may revise the plan.
    Turn,
}

impl Help {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Subagent(_) => "subagent",
            Self::Sample {} => "sample",
            Self::Critic {} => "critic",
            Self::Entrant { .. } => "agent",
            Self::Judge { .. } => "judge",
            Self::Supervisor { .. } => "supervisor",
        }
    }
}

impl Node {
    pub(super) fn family(&mut self) -> &mut Family {
        self.family.get_or_insert_default()
    }

    pub(super) fn hold(&self) -> Option<Hold> {
        self.family.as_ref()?.hold
    }

    pub(super) fn helpers(&self) -> &[NodeId] {
        self.family.as_ref().map_or(&[], |family| &family.helpers)
    }

    pub(super) fn brood(&self) -> &[NodeId] {
        self.family.as_ref().map_or(&[], |family| &family.helpers[family.brood..])
    }

    pub fn proposal(&self) -> Option<&Product> {
        self.family.as_ref()?.proposal.as_ref()
    }

    pub(super) fn help(&self) -> Option<&Help> {
        if let Kind::Helper(help) = &self.kind { Some(help) } else { None }
    }

    pub(super) fn is_settled(&self) -> bool {
        !matches!(self.status, Status::Waiting | Status::Running)
    }
}

// What recorded decisions do.
impl Run {
    pub(super) fn add_helpers(&mut self, parent: NodeId, helpers: &[Help]) {
        self.dismiss(parent);
        let added: Vec<NodeId> = helpers.iter().map(|help| self.add_helper(parent, help)).collect();
        self.graph.update(parent, |node| {
            let family = node.family();
            (family.brood, family.hold) = (family.helpers.len(), Some(Hold::Helpers));
            family.helpers.extend(added);
        });
    }

    fn add_helper(&mut self, parent: NodeId, help: &Help) -> NodeId {
        let (above, stands_in) = (&self.graph[parent], matches!(help, Help::Sample {} | Help::Entrant { .. }));
        let alone = |role: Role| Lane { role: Some(role), ..Lane::default() };
        let needs = match help {
            Help::Subagent(task) => {
                let role = self.setup().models.contains_key(&Role::Subagent).then_some(Role::Subagent);
                Lane {
                    role: role.or(above.needs.role),
                    powers: task.powers.clone(),
                    commands: false,
                    ..above.needs.clone()
                }
            }
            Help::Sample {} => above.needs.clone(),
            Help::Entrant { position } => self.entrant_needs(parent, *position),
            Help::Critic {} | Help::Judge { .. } => alone(Role::Judge),
            Help::Supervisor { .. } => alone(Role::Planner),
        };
        let (feeds, feedback) =
            if stands_in { (above.feeds.clone(), above.tries.feedback.clone()) } else { (vec![], None) };
        let id = self.graph.add(Kind::Helper(Arc::new(help.clone())), needs, Some(parent), feeds);
        // Its end releases nothing by itself: `gather` decides.
        self.graph.disown(id);
        self.graph.update(id, |node| node.tries.feedback = feedback);
        self.hand_on(id);
        if let Help::Supervisor { .. } = help {
            self.graph.update(id, |node| node.family().hold = Some(Hold::Turn));
            self.supervisors.push(id);
        }
        id
    }

    /// Calls off the helpers that `node` waits for. A retry of it takes them up again.
    pub(super) fn dismiss(&mut self, node: NodeId) {
        for helper in self.graph[node].brood().to_vec() {
            self.call_off(helper, Status::Cancelled, &Failure::new(Cause::Aborted, "its parent no longer needed it"));
        }
    }

    /// Has `node` wait for no helper and no person.
    pub(super) fn disband(&mut self, node: NodeId) {
        self.dismiss(node);
        self.graph.update(node, |node| {
            if let Some(family) = &mut node.family {
                (family.brood, family.hold, family.proposal) = (family.helpers.len(), None, None);
            }
        });
    }

    pub(super) fn hold_for_review(&mut self, node: NodeId, product: &Product) {
        self.graph.update(node, |node| {
            (node.family().hold, node.family().proposal) = (Some(Hold::Review), Some(product.clone()));
            (node.status, node.failure) = (Status::Waiting, None);
        });
    }

    pub(super) fn requeue(&mut self, node: NodeId, product: &Product) {
        self.withdraw(node);
        self.hold_for_review(node, product);
    }

    pub(super) fn adopt_result(&mut self, node: NodeId, product: &Product) {
        if self.graph[node].hold() == Some(Hold::Review) {
            self.graph.update(node, |node| node.family().settled = node.proposal().cloned());
        }
        if self.graph[node].product.as_ref().is_some_and(|had| had.output == product.output) {
            return self.graph.update(node, |node| node.product = Some(product.clone()));
        }
        self.withdraw(node);
        self.succeed(node, product);
    }

    pub(super) fn return_result(
        &mut self,
        id: NodeId,
        failure: &Failure,
        feedback: Option<Blob>,
        counts: bool,
        redirect: &Redirect,
    ) {
        self.withdraw(id);
        let role = redirect.model.as_ref().and_then(|model| self.setup().role_of(model));
        self.graph.update(id, |node| {
            if counts {
                node.tries.errors.push(failure.signature());
            } else {
                node.tries = Tries::default();
                node.checkpoint.iter_mut().for_each(|checkpoint| checkpoint.iterations = 0);
            }
            node.rework.iter_mut().for_each(|rework| rework.carried = None);
            node.forget_conversation();
            node.family().settled = None;
            (node.failure, node.tries.feedback, node.not_before) = (Some(failure.clone()), feedback, 0);
            (node.needs.role, node.needs.pool) =
                (role.or(node.needs.role), redirect.pool.clone().or(node.needs.pool.take()));
            node.family().instruction = redirect.instruction.clone().or(node.family().instruction.take());
        });
    }

    /// Leaves `node` waiting, with no result and nothing built on one.
    fn withdraw(&mut self, node: NodeId) {
        if self.graph[node].product.is_some() && self.subtask(node).is_some() {
            self.drop_merge();
            self.invalidate(node);
        } else if self.graph[node].product.is_some() {
            self.drop_tail();
            self.graph.update(node, |node| (node.status, node.product) = (Status::Waiting, None));
        }
        self.disband(node);
    }

    /// Such as `survey@subagent-2`.
    pub(super) fn helper_name(&self, node: NodeId, help: &Help) -> String {
        let Some(parent) = self.graph[node].parent else { return String::new() };
        let alike = |&&other: &&NodeId| other <= node && self.graph[other].help().map(Help::word) == Some(help.word());
        format!("{}@{}-{}", self.name(parent), help.word(), self.graph[parent].helpers().iter().filter(alike).count())
    }
}

// The policies.
impl Run {
    /// How many samples `node` needs before it can go.
    pub(super) fn samples_wanted(&self, node: NodeId) -> usize {
        let wanted = self.subtask(node).and_then(|(_, step)| step.samples);
        wanted.filter(|_| !self.has_samples(node)).unwrap_or(0) as usize
    }

    pub(super) fn has_samples(&self, node: NodeId) -> bool {
        self.graph[node].brood().first().is_some_and(|&first| self.graph[first].help() == Some(&Help::Sample {}))
    }

    pub(super) fn can_supervise(&self, node: NodeId, cause: Cause) -> bool {
        let has_calls =
            self.setup().job.supervisor.as_ref().is_some_and(|it| self.supervisors.len() < it.max_calls as usize);
        // Its own budget is as spent for any other wording.
        has_calls
            && self.subtask(node).is_some_and(|(_, step)| matches!(step.action, Action::Instruction(_)))
            && cause != Cause::CostCeiling
    }

    pub(super) fn call_next_supervisor(&mut self) {
        let mut due = self.supervisors.iter().copied().filter(|&node| !self.graph[node].is_settled());
        if let Some(node) = due.clone().next().filter(|_| due.all(|node| self.graph[node].hold().is_some())) {
            self.decide(Decision::Released { node });
        }
    }

    /// For a node that has just succeeded or failed.
    pub(super) fn report_to_parent(&mut self, node: NodeId, now: Millis) {
        if let Some(parent) = self.graph[node].parent {
            self.gather(parent, now);
        }
    }

    /// Acts on what the helpers of `id` have come to, if that is enough to act on.
    pub(super) fn gather(&mut self, id: NodeId, now: Millis) {
        let node = &self.graph[id];
        if self.has_ended() || node.status != Status::Waiting || node.hold() != Some(Hold::Helpers) {
            return;
        }
        let brood = node.brood().to_vec();
        let missing: Vec<NodeId> = brood.iter().copied().filter(|&helper| self.graph[helper].is_missing()).collect();
        let is_over = brood.iter().all(|&helper| self.graph[helper].is_settled());
        match brood.first().and_then(|&first| self.graph[first].help().cloned()) {
            Some(Help::Subagent(task)) if self.units(&missing) > task.spare as usize => self.abandon(id, &brood, now),
            Some(Help::Entrant { .. }) => self.hear_entrants(id, &brood, now),
            _ if !is_over => {}
            Some(Help::Judge { among }) => self.hear_judge(id, brood[0], &among),
            Some(Help::Sample {}) if missing.len() == brood.len() => {
                let cause = self.graph[missing[0]].failure.as_ref().map_or(Cause::TooManyFailures, |it| it.cause);
                self.give_up(
                    id,
                    Failure::new(cause, format!("no sample has a result; {}", self.fate(missing[0]))),
                    now,
                );
            }
            Some(Help::Critic {}) => self.hear_critic(id, brood[0], now),
            Some(Help::Supervisor { failure }) => self.hear_supervisor(id, brood[0], failure, now),
            _ => self.decide(Decision::Released { node: id }),
        }
    }

    /// Fails `id` for what its subagents lost. No more of them start, but those at work are paid for already, and a
    /// retry will want their answers, so they finish first.
    fn abandon(&mut self, id: NodeId, brood: &[NodeId], now: Millis) {
        for &node in brood {
            if self.graph[node].status == Status::Waiting {
                let failure = Failure::new(Cause::Aborted, "too many others had failed for it to start");
                self.decide(Decision::GaveUp { node, failure });
            }
        }
        let cause = |node: NodeId| self.graph[node].failure.as_ref().map(|failure| failure.cause);
        let has_failed = |&node: &NodeId| self.graph[node].is_missing() && cause(node) != Some(Cause::Aborted);
        let failed: Vec<NodeId> = brood.iter().copied().filter(has_failed).collect();
        if brood.iter().all(|&node| self.graph[node].is_settled()) {
            let (lost, all, first) = (self.units(&failed), self.units(brood), *failed.first().unwrap_or(&brood[0]));
            let reason = format!(
                "its subagents lost {lost} of {all} units, which is more than `tolerate` allows; {}",
                self.fate(first)
            );
            let cause = cause(first).filter(|cause| *cause == Cause::CostCeiling).unwrap_or(Cause::TooManyFailures);
            self.give_up(id, Failure::new(cause, reason), now);
        }
    }

    fn units(&self, subagents: &[NodeId]) -> usize {
        let units = |&node: &NodeId| match self.graph[node].help() {
            Some(Help::Subagent(task)) => task.units.len().max(1),
            _ => 0,
        };
        subagents.iter().map(units).sum()
    }

    fn hear_critic(&mut self, node: NodeId, critic: NodeId, now: Millis) {
        let (Some(product), job) = (self.graph[node].proposal().cloned(), &self.setup().job) else { return };
        let (reason, feedback) = match &self.graph[critic].product {
            Some(verdict) if verdict.ruling.is_none() => return self.decide(Decision::Adopted { node, product }),
            Some(verdict) => (format!("the critic refused it: {}", verdict.summary), Some(verdict.output.blob.clone())),
            None => (format!("its critic gave no verdict: {}", self.fate(critic)), None),
        };
        let is_spent = feedback.is_none() || self.graph[node].tries.errors.len() + 1 >= job.attempts() as usize;
        let cause = self.graph[critic].failure.as_ref().filter(|_| feedback.is_none()).map(|failure| failure.cause);
        let failure = Failure::new(cause.unwrap_or(Cause::Rejected), &reason);
        if is_spent && job.let_through {
            self.decide(Decision::Adopted {
                node,
                product: Product { doubt: Doubt::low_confidence(&reason), ..product },
            });
        } else if feedback.is_none() {
            // The proposal stays, so a retry asks only the critic again.
            self.give_up_for_good(node, failure, now);
        } else {
            let redirect = Redirect::default();
            self.decide(Decision::Returned { node, failure: failure.clone(), feedback, counts: true, redirect });
            if is_spent {
                self.give_up(node, failure, now);
            }
        }
    }

    fn hear_supervisor(&mut self, node: NodeId, supervisor: NodeId, failure: Failure, now: Millis) {
        let product = self.graph[supervisor].product.as_ref();
        if let Some(Ruling::Redirected(redirect)) = product.and_then(|product| product.ruling.as_deref().cloned()) {
            let feedback = self.graph[node].tries.feedback.clone();
            return self.decide(Decision::Returned { node, failure, feedback, counts: false, redirect });
        }
        let said = product.map(|product| format!("; the supervisor left it: {}", text::line(&product.summary, 200)));
        let failure = Failure::new(failure.cause, format!("{}{}", failure.reason, said.unwrap_or_default()));
        self.decide(Decision::Released { node });
        self.give_up_for_good(node, failure, now);
    }
}
