//! A pretend provider's batches, and a pretend cascade's answers.

use bytes::Bytes;
use muster_types::{
    blob::Blob,
    cascade::{CascadeTask, Fingerprint, Score},
    failure::{Cause, Failure},
    ids::RunId,
    money::{Price, Tokens},
    wire::{Assignment, BatchEnd, BatchNews, BatchResult, BatchTask, DeferredCall, Outcome},
};
use rand::RngExt;

use super::{World, workers::BOUNDS};
use crate::{
    scenario::{cascade_outcome, success},
    scheduler::AttemptKey,
};

pub(super) fn deferred() -> Outcome {
    Outcome::Deferred(DeferredCall {
        request: Blob::Inline(Bytes::new()),
        bounds: BOUNDS,
        shared_prefix: None,
        asked: vec![],
    })
}

impl World {
    /// A worker asks the leader just before it makes a batch, and looks first if the task says so.
    pub(super) fn make_batch(&mut self, (run, attempt): &AttemptKey, task: &BatchTask) {
        if task.id.is_some()
            || task.is_collected
            || task.is_cancelled
            || !self.audit(run).state.live().contains(attempt)
        {
            return;
        }
        let is_made_twice = !task.may_exist && self.batches.contains_key(&task.tag);
        assert!(!is_made_twice || self.planted.is_some(), "a batch is made twice");
        self.batches.entry(task.tag.clone()).or_default();
    }

    pub(super) fn visit_batch(&mut self, run: &RunId, task: &BatchTask, price: &Price) -> Outcome {
        let news = |news| Outcome::Batch(Box::new(news));
        let id = Some(task.tag.clone());
        match self.batches.get(&task.tag).cloned() {
            _ if self.strikes(0.2) => {
                let cause = if self.strikes(0.3) { Cause::BadKey } else { Cause::ProviderError };
                Outcome::Failed { failure: Failure::new(cause, "it failed"), feedback: None }
            }
            _ if task.is_collected => success(""),
            None if task.is_cancelled => news(BatchNews::Ended(BatchEnd {
                results: vec![BatchResult::not_run(); task.count],
                ..BatchEnd::default()
            })),
            None => Outcome::Suspended {},
            Some(Some(end)) => news(BatchNews::Ended(end)),
            Some(None) if self.random.random() => news(BatchNews::Waiting { id }),
            Some(None) => {
                let end = BatchEnd { id, ..self.end_batch(run, task, price) };
                self.batches.insert(task.tag.clone(), Some(end.clone()));
                news(BatchNews::Ended(end))
            }
        }
    }

    fn end_batch(&mut self, run: &RunId, task: &BatchTask, price: &Price) -> BatchEnd {
        let refusal = self.strikes(0.3).then(|| Failure::new(Cause::BadRequest, "it is refused"));
        let mut results = vec![BatchResult::not_run(); task.count];
        for result in results.iter_mut().filter(|_| refusal.is_none()) {
            if !self.strikes(0.3) {
                let tokens = Tokens { output: self.random.random_range(50..=BOUNDS.output), ..BOUNDS };
                self.audit(run).meter(tokens.total()).unwrap();
                let metered = self.meter_user(run, price.usd(&tokens).discounted_if(true));
                assert!(metered.is_ok() || self.planted.is_some(), "{metered:?}");
                *result = BatchResult { response: Some(Blob::Inline(Bytes::new())), tokens: Some(tokens) };
            }
        }
        BatchEnd { id: None, results, is_too_large: refusal.is_some() && self.random.random(), refusal }
    }

    /// The cheap model is wrong only where it is unsure.
    pub(super) fn in_cascade(&mut self, assignment: &Assignment) -> Outcome {
        let is_cheap = assignment.cascade != Some(CascadeTask::Compare {});
        let mut answer = |_| {
            let confidence: f64 = self.random.random();
            Fingerprint { score: Score::new(confidence, 0), hash: u64::from(is_cheap && confidence < 0.3) }
        };
        cascade_outcome(assignment, assignment.files.iter().map(&mut answer).collect())
    }
}
