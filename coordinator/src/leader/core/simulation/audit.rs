//! The promises, checked against the journal and the provider's own meter.

use std::collections::BTreeMap;

use muster_shared::{
    blob::Blob,
    codec,
    ids::{AttemptId, RunId},
    money::Budget,
    wire::Assignment,
};

use crate::run::{Decision, NodeId, Record, Run, Start};

pub struct Audit {
    /// The run as the journal has it.
    pub run: Run,
    pub consumed: u64,
    pub budget: Budget,
    dispatched: Vec<NodeId>,
    /// Each node's accepted result.
    results: BTreeMap<NodeId, Blob>,
    metered: u64,
}

fn check(holds: bool, broken: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(broken()) }
}

impl Audit {
    pub fn new(id: RunId, start: Start) -> Self {
        let budget = start.setup.get().job.budget;
        Self { run: Run::new(id, start), consumed: 0, budget, dispatched: vec![], results: BTreeMap::new(), metered: 0 }
    }

    pub fn recorded(&mut self, encoded: &[u8]) -> Result<(), String> {
        let record: Record = codec::decode(encoded).unwrap();
        for decision in &record.decisions {
            match decision {
                Decision::Dispatched { attempt, node, .. } => {
                    check(*attempt as usize == self.dispatched.len(), || {
                        format!("attempt {attempt} is dispatched twice")
                    })?;
                    check(!self.results.contains_key(node), || format!("node {node} is done again"))?;
                    self.dispatched.push(*node);
                }
                Decision::Accepted { attempt, product, .. } => {
                    check(self.run.live().contains(attempt), || {
                        format!("attempt {attempt} is accepted after it ended")
                    })?;
                    let node = self.dispatched[*attempt as usize];
                    let earlier = self.results.insert(node, product.output.blob.clone());
                    check(earlier.is_none(), || format!("node {node} has two accepted results"))?;
                }
                Decision::Resumed { budget, .. } => self.budget = *budget,
                _ => {}
            }
            self.run.apply(decision);
        }
        self.consumed = record.consumed;
        check(self.run.progress() == record.progress, || "replay gives another progress".into())
    }

    pub fn published(&self, attempt: AttemptId, assignment: &Assignment) -> Result<(), String> {
        check((attempt as usize) < self.dispatched.len(), || {
            format!("attempt {attempt} went out before it was recorded")
        })?;
        let subtasks = &self.run.plan().unwrap().subtasks;
        let Some(subtask) = subtasks.iter().find(|subtask| subtask.id == assignment.subtask) else { return Ok(()) };
        // With no planner, a subtask's node is its position in the plan.
        let accepted = subtask.depends_on.iter().map(|node| self.results.get(node));
        check(accepted.eq(assignment.results.iter().map(|source| Some(&source.output.blob))), || {
            format!("{} starts without its dependencies' accepted results", assignment.subtask)
        })
    }

    pub fn meter(&mut self, tokens: u64) -> Result<(), String> {
        self.metered += tokens;
        check(self.budget.tokens.is_none_or(|budget| self.metered <= budget), || {
            format!("{} tokens are spent of {:?}", self.metered, self.budget.tokens)
        })
    }

    /// `leading` has had every decision recorded.
    pub fn compare(&self, leading: &Run) -> Result<(), String> {
        check(self.run == *leading, || "replay gives another state".into())
    }

    pub fn finish(self) -> Result<Run, String> {
        let (usage, counts) = (self.run.progress().usage, self.run.progress().counts);
        let counted = usage.input_tokens + usage.output_tokens;
        check(counted - usage.unmetered_tokens <= self.metered, || "a call is counted twice".into())?;
        // With no budget, a call may go before its permit is recorded, and be lost with its leader and its worker.
        check(self.budget.is_unlimited() || counted >= self.metered, || {
            format!("{} tokens are spent, and {counted} counted", self.metered)
        })?;
        let kept = (0..counts.total).all(|index| {
            self.run.own(index).product.as_ref().map(|product| &product.output.blob)
                == self.results.get(&(index as NodeId))
        });
        check(kept && counts.finished() == counts.total, || "a result or a subtask is unaccounted for".into())?;
        Ok(self.run)
    }
}
