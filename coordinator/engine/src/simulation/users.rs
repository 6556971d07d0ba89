//! Pretend users. They top up, approve, review and resume whatever has stopped, and sometimes cancel, retry or finish
//! early.

use muster_types::{
    failure::Cause,
    ids::RunId,
    money::Budget,
    status::RunStatus,
    wire::{Request, Restart, Review},
};
use rand::RngExt;

use super::World;
use crate::{run::Event, scenario::output};

impl World {
    pub(super) fn tick_users(&mut self) {
        for run in self.runs.keys().cloned().collect::<Vec<_>>() {
            // A request that is still on its way would lower the budget again.
            if self.unanswered(&run).any(|event| matches!(event, Event::Requested(..) | Event::Approved(..))) {
                continue;
            }
            let Some(event) = self.user_event(&run) else { continue };
            if self.strikes(0.2) {
                self.append(run.clone(), event.clone());
            }
            self.append(run, event);
        }
    }

    fn user_event(&mut self, run: &RunId) -> Option<Event> {
        let state = &self.runs[run].audit.state;
        let status = state.status();
        let user = state.user().cloned();
        let cause = state.stop_cause();
        let top_up = state.budget().tokens.filter(|_| cause == Some(Cause::CostCeiling)).map(|tokens| tokens + 900);
        let flagged = state.review_queue().max_by_key(|entry| entry.flag.is_conflict());
        let flagged = flagged.map(|entry| (entry.name, entry.attempt));
        let restart =
            Restart { budget: Budget { tokens: top_up, usd: None }, finish: self.strikes(0.05), ..Restart::default() };
        let request = match (status, flagged) {
            _ if cause == Some(Cause::NeedsApproval) => return Some(Event::Approved(None, user)),
            (_, Some((item, attempt))) if cause == Some(Cause::NeedsReview) || self.strikes(0.1) => {
                Request::Review { item, attempt, choice: self.review() }
            }
            (RunStatus::Paused | RunStatus::Cancelled, _) => Request::Resume(restart),
            (RunStatus::Running, _) if self.strikes(0.01) => Request::Cancel {},
            (RunStatus::Failed | RunStatus::Partial, _) if self.strikes(0.5) => Request::Retry(restart),
            _ => return None,
        };
        Some(Event::Requested(request, user))
    }

    fn review(&mut self) -> Review {
        if self.strikes(0.3) {
            Review::SendBack { note: "again".into() }
        } else if self.random.random() {
            Review::Replace { output: output("a person's words"), is_edit: true }
        } else {
            Review::Accept {}
        }
    }
}
