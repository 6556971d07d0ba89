//! What waits for a person: a plan to approve, and the review queue.

use muster_shared::{
    blob::Blob,
    ids::{AttemptId, Millis},
    outcome::{Cause, Doubt, Failure, Product, Redirect},
    plan::Plan,
    report::{RunStatus, Status},
    template, text,
    wire::{Restart, Review},
};
use serde_json::json;

use super::{Amendment, Decision, Kind, Loaded, NodeId, Run, helpers::Hold};

/// A result in the review queue.
pub struct Item<'a> {
    pub node: NodeId,
    pub name: String,
    /// The attempt that gave it.
    pub attempt: AttemptId,
    pub product: &'a Product,
    pub doubt: &'a Doubt,
}

impl Run {
    pub fn needs_approval(&self) -> bool {
        !self.is_approved && self.plan.is_some()
    }

    pub(super) fn pause_for_approval(&mut self) {
        if self.needs_approval() {
            self.pause(Failure::new(Cause::NeedsApproval, "the plan waits for approval, and none of it has been run"));
        }
    }

    pub(super) fn approve(&mut self, edited: Option<Loaded<Plan>>, now: Millis) {
        if self.needs_approval() && !self.has_ended() {
            edited.into_iter().for_each(|plan| self.decide(Decision::Amended(Amendment::Revised { plan })));
            self.decide(Decision::Approved {});
            self.begin_pilot();
            self.go_on(now);
        }
    }

    pub fn queue(&self) -> impl Iterator<Item = Item<'_>> {
        self.graph.own().chain(self.merge).filter_map(|id| {
            let node = &self.graph[id];
            let proposal = node.proposal().filter(|_| node.hold() == Some(Hold::Review));
            let product = node.product.as_ref().or(proposal)?;
            let winners = || self.graph[self.winner(id)?].attempts.last();
            let (doubt, attempt) = (product.doubt.as_deref()?, *node.attempts.last().or_else(winners)?);
            Some(Item { node: id, name: self.name(id), attempt, product, doubt })
        })
    }

    /// What `node` was asked, for the person who is to judge its answer.
    pub fn question_for_review(&self, node: NodeId) -> String {
        let mut question = self.aim(node).to_owned();
        let files = self.subtask(node).map_or(&[][..], |(subtask, _)| &subtask.files);
        for file in files.iter().take(20).map(|&file| self.setup().file(file)) {
            let row = match &file.content {
                Blob::Inline(json) if file.row => template::row(json).unwrap_or_default(),
                _ => template::Row::new(),
            };
            if files.len() == 1 && template::names(&question).any(|name| row.contains_key(name)) {
                question = template::fill(&question, |name| row.get(name).cloned());
            } else {
                let values: String = row.iter().map(|(column, value)| format!(" · {column}: {value}")).collect();
                question += &format!("\n{}{values}", file.name);
            }
        }
        text::clip(&question, 4000).into_owned()
    }

    pub(super) fn pause_for_review(&mut self) {
        if self.is_running() && self.live.is_empty() && self.graph.lanes().next().is_none() {
            let names: Vec<String> =
                self.queue().filter(|item| !item.doubt.choices.is_empty()).map(|item| item.name).collect();
            if !names.is_empty() {
                let names = text::some_of(names.iter().map(String::as_str), 5);
                self.pause(Failure::new(
                    Cause::NeedsReview,
                    format!("all that is left waits for a review of the conflict in {names}"),
                ));
            }
        }
    }

    /// Whether a review can change a result. A run that failed or was cancelled must not end well by it.
    pub fn takes_changes(&self) -> bool {
        !matches!(self.progress().status, RunStatus::Failed | RunStatus::Cancelled)
    }

    pub(super) fn review(&mut self, name: &str, attempt: AttemptId, choice: Review, now: Millis) {
        let Some(Item { node, product, .. }) = self.queue().find(|item| item.name == name && item.attempt == attempt)
        else {
            return;
        };
        let (product, has_counted) =
            (Product { doubt: None, ..product.clone() }, self.graph[node].status == Status::Succeeded);
        match choice {
            Review::Accept {} if has_counted => return self.decide(Decision::Adopted { node, product }),
            _ if !self.takes_changes() => return,
            Review::Accept {} => self.decide(Decision::Adopted { node, product }),
            Review::Replace { output, is_edit } => {
                let summary: String =
                    if is_edit { "A person wrote the result." } else { "A person picked the result." }.into();
                let mut product = Product { output, summary, ..product };
                product.conflicts.iter_mut().take(1).for_each(|first| *first += &format!(". {}", product.summary));
                self.decide(Decision::Adopted { node, product })
            }
            Review::SendBack { note } => {
                let failure = Failure::new(Cause::Rejected, format!("a person sent it back: {note}"));
                // A vote or a merge of fields would come out the same, so it is the results that go again.
                let feeds = self.graph[node].feeds.iter().map(|feed| feed.node);
                let is_mechanical = self.graph[node].kind == Kind::Merge && self.graph[node].needs.role.is_none();
                for node in if is_mechanical { feeds.collect() } else { vec![node] } {
                    let (failure, feedback, redirect) =
                        (failure.clone(), self.objection(node, &note), Redirect::default());
                    self.decide(Decision::Returned { node, failure, feedback, counts: false, redirect });
                }
            }
        }
        if self.has_ended() || self.progress().cause == Some(Cause::NeedsReview) {
            self.go_on(now);
        }
    }

    /// A person's note, with the result that it is about if that is short.
    fn objection(&self, node: NodeId, note: &str) -> Option<Blob> {
        let node = &self.graph[node];
        let result = match node.product.as_ref().or(node.proposal()).map(|product| &product.output.blob) {
            Some(Blob::Inline(bytes)) => {
                format!("The last result, as JSON: {}\n", json!(String::from_utf8_lossy(bytes)))
            }
            _ => String::new(),
        };
        Some(Blob::Inline(format!("{result}A person sent the last result back: {note}").into()))
    }

    /// The merge's conflict again, if `failed` is the check that a person's choice did not pass.
    pub(super) fn unsettled_by(&self, failed: NodeId) -> Option<Decision> {
        let failure = self.graph[failed].failure.as_ref().filter(|failure| failure.cause == Cause::CheckFailed)?;
        let node = self.merge.filter(|_| self.graph[failed].kind == Kind::Check)?;
        let mut product = self.graph[node].family.as_ref()?.settled.clone()?;
        product.doubt.as_mut()?.reason = format!("the last choice was refused: {}", text::line(&failure.reason, 600));
        Some(Decision::Requeued { node, product })
    }

    /// A local run has no worker until a command resumes it.
    fn go_on(&mut self, now: Millis) {
        if self.pool.is_private() {
            let failure = Failure::new(Cause::Reviewed, "a person has answered, and the run can go on");
            self.decide(Decision::Paused { failure, abandoned: false });
        } else {
            self.resume(Restart::default(), false, now);
        }
    }
}
