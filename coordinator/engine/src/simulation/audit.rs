//! The promises, checked against one run's journal and the provider's own meter.

use std::collections::{BTreeMap, BTreeSet};

use muster_types::{
    ids::{AttemptId, RunId},
    output::Output,
    report::Progress,
    spec::Split,
    status::{RunStatus, Status},
    wire::Assignment,
};

use super::Broken;
use crate::{
    decision::{Decision, Record, Start},
    report,
    scenario::replay,
    state::RunState,
};

pub struct Audit {
    /// The run as the journal has it.
    pub state: RunState,
    pub consumed: u64,
    pub decision_names: BTreeSet<String>,
    /// For each attempt at a plain subtask: its dependencies' results when it was dispatched.
    inputs: BTreeMap<AttemptId, Vec<Output>>,
    /// The tokens that the provider has charged for.
    metered: u64,
}

fn check(holds: bool, broken: impl FnOnce() -> Broken) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(broken()) }
}

/// Such as `Accepted` or `Join`.
fn name_of(decision: &Decision) -> String {
    let text = match decision {
        Decision::Started(_) => "Started".into(),
        Decision::GraphChanged(change) => format!("{change:?}"),
        _ => format!("{decision:?}"),
    };
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}

impl Audit {
    pub fn new(id: RunId, start: Start) -> Self {
        Self {
            state: RunState::new(id, start),
            consumed: 0,
            decision_names: BTreeSet::new(),
            inputs: BTreeMap::new(),
            metered: 0,
        }
    }

    pub fn recorded(&mut self, record: &Record) -> Result<(), Broken> {
        for decision in &record.decisions {
            self.check_before(decision)?;
            let results = self.state.graph().counts().succeeded;
            replay(&mut self.state, decision);
            let may_withdraw = matches!(
                decision,
                Decision::SentBack { .. } | Decision::PatchRejected { .. } | Decision::Adopted { .. }
            ) || matches!(decision, Decision::Resumed { .. })
                && self.state.job().split == Split::Steps;
            check(may_withdraw || self.state.graph().counts().succeeded >= results, || {
                format!("{decision:?} loses a result")
            })?;
            self.decision_names.insert(name_of(decision));
        }
        self.consumed = record.consumed;
        check(report::progress(&self.state) == record.progress, || "replay gives another progress".into())
    }

    fn check_before(&mut self, decision: &Decision) -> Result<(), Broken> {
        let state = &self.state;
        match *decision {
            Decision::Dispatched { attempt, node, .. } => {
                check(attempt == state.next_attempt_id(), || format!("attempt {attempt} is dispatched twice"))?;
                check(state[node].result.is_none(), || format!("node {node} is done again"))?;
                check(!state.needs_approval(), || format!("node {node} starts before the plan is approved"))?;
                let results = state.dependencies(node).map(|other| Some(state[other].result.as_ref()?.output.clone()));
                let results: Option<Vec<Output>> = results.collect();
                let results = results.ok_or_else(|| format!("node {node} starts before its dependencies"))?;
                if state[node].is_subtask() && !state.has_samples(node) {
                    self.inputs.insert(attempt, results);
                }
                Ok(())
            }
            Decision::Accepted { attempt, .. } | Decision::Proposed { attempt, .. } => {
                check(state.live().contains(&attempt), || format!("attempt {attempt} is accepted after it ended"))
            }
            _ => Ok(()),
        }
    }

    pub fn published(&self, attempt: AttemptId, assignment: &Assignment) -> Result<(), Broken> {
        check(self.state.attempt(attempt).is_some(), || format!("attempt {attempt} went out before it was recorded"))?;
        let given = assignment.results.iter().map(|result| &result.output);
        check(self.inputs.get(&attempt).is_none_or(|accepted| accepted.iter().eq(given)), || {
            format!("{} starts without its dependencies' accepted results", assignment.subtask)
        })
    }

    /// Each input and each record has been given to one subtask at most, and each input has ended with a result or a cause.
    fn check_inputs(&self) -> Result<(), Broken> {
        let state = &self.state;
        let mut given = BTreeSet::new();
        let mut files = state.plan_subtasks().iter().flat_map(|subtask| &subtask.files);
        check(files.all(|file| given.insert(*file)), || "an input is in two subtasks".into())?;
        let has_finished = matches!(state.status(), RunStatus::Succeeded | RunStatus::Partial);
        let steps = state.plan().map_or(0, |plan| plan.job_steps.len());
        let passed_on =
            (1..steps).flat_map(|step| [state.records().of_step(step - 1), state.records().partials_of_step(step)]);
        let mut due = state.spec().input_positions().chain(passed_on.flat_map(|queue| queue.positions.clone()));
        check(!has_finished || due.all(|position| given.contains(&position)), || "a record was not passed on".into())?;
        let fates = report::Fates::all(state, None);
        let mut reports = state.spec().input_positions().map(|position| fates.report(position));
        check(reports.all(|input| input.status == Status::Succeeded || input.cause.is_some()), || {
            "an input is unaccounted for".into()
        })
    }

    pub fn meter(&mut self, tokens: u64) -> Result<(), Broken> {
        self.metered += tokens;
        let budget = self.state.budget().tokens;
        check(budget.is_none_or(|budget| self.metered <= budget), || {
            format!("{} tokens are spent of {budget:?}", self.metered)
        })
    }

    pub fn finish(self) -> Result<Self, Broken> {
        let Progress { usage, counts, .. } = report::progress(&self.state);
        let counted = usage.input_tokens + usage.output_tokens;
        check(counted - usage.unmetered_tokens <= self.metered, || "a call is counted twice".into())?;
        // With no budget, a call may go before its permit is recorded, and be lost with its leader and its worker.
        check(self.state.provider_batches().open.is_empty(), || "a batch is orphaned".into())?;
        check(self.state.budget().is_unlimited() || counted >= self.metered, || {
            format!("{} tokens are spent, and {counted} counted", self.metered)
        })?;
        let is_explained = |position: usize| {
            let subtask = report::subtask(&self.state, position).unwrap();
            let has_result = self.state[self.state.graph().subtask_at(position)].result.is_some();
            if subtask.status == Status::Succeeded { has_result } else { subtask.cause.is_some() }
        };
        check(counts.finished() == counts.total && (0..counts.total).all(is_explained), || {
            "a subtask is unaccounted for".into()
        })?;
        self.check_inputs()?;
        Ok(self)
    }
}
