//! Each input of a batch is cached as if it had been asked about alone. So one changed row pays only for itself, whatever
//! batch it falls in.

use anyhow::Result;
use futures::future::join_all;
use muster_types::{money::Amount, result::CacheOutcome, wire::CacheOptions};

use super::{
    Entry, ResultCache, cost_so_far, fingerprint::fingerprint_files, is_empty, key::cache_key, outcome_of_storing,
};
use crate::{
    context::{AttemptContext, FilesSeen},
    outcome::{Halt, InputAnswer, WorkResult},
    prompt::form,
};

pub struct InputCache<'a> {
    cache: &'a ResultCache,
    caching: &'a CacheOptions,
    /// For each of the batch's files.
    keys: Vec<String>,
    saved: Amount,
    hits: u32,
}

impl<'a> InputCache<'a> {
    pub async fn open(cx: &AttemptContext<'_>, cache: &'a ResultCache, caching: &'a CacheOptions) -> Result<Self> {
        let mut keys = vec![];
        for file in &cx.assignment.files {
            keys.push(cache_key(cx, caching, Some(file)).await?.unwrap_or_default());
        }
        Ok(Self { cache, caching, keys, saved: Amount::default(), hits: 0 })
    }

    /// Fills in those of `answers` that are missing and that the cache has. A provider's batch has answered those at `paid_for`.
    pub async fn fill(
        &mut self,
        answers: &mut [Option<InputAnswer>],
        confidences: &mut [f64],
        paid_for: &[usize],
    ) -> Result<()> {
        let missing: Vec<usize> =
            (0..answers.len()).filter(|index| answers[*index].is_none() && !paid_for.contains(index)).collect();
        let found = join_all(missing.iter().map(|&index| self.cache.get(&self.keys[index]))).await;
        for (index, entry) in missing.into_iter().zip(found) {
            if let Some(Entry { made, cost, .. }) = entry {
                answers[index] = Some(Ok(made.form.to_json(&made.output)?.get().into()));
                confidences[index] = made.confidences.first().copied().unwrap_or(0.0);
                self.saved += cost;
                self.hits += 1;
            }
        }
        Ok(())
    }

    /// Stores the answers that this attempt has paid for, each at an equal share of the cost.
    pub async fn close(
        self,
        cx: &AttemptContext<'_>,
        paid_for: &[(usize, &str)],
        confidences: &[f64],
    ) -> Result<Option<Box<CacheOutcome>>, Halt> {
        let total = cost_so_far(cx, self.caching);
        let shares = paid_for.len().max(1) as u64;
        let cost = Amount { tokens: total.tokens / shares, usd: total.usd / shares };
        let fingerprint = fingerprint_files(cx, &FilesSeen::default()).await?.unwrap_or_default();
        let mut entries = vec![];
        for (index, json) in paid_for {
            let made = WorkResult { confidences: vec![confidences[*index]], ..form::stored(cx.assignment, json) };
            if !is_empty(&made.output, made.form) {
                let entry =
                    Entry { made, edit: None, seen: FilesSeen::default(), fingerprint: fingerprint.clone(), cost };
                entries.push((&self.keys[*index], entry));
            }
        }
        let stored = join_all(entries.iter().map(|(key, entry)| self.cache.put(cx.host, key, entry))).await;
        let key = self.keys[0].clone();
        let outcome = match self.hits {
            0 if entries.is_empty() => return Ok(None),
            0 => outcome_of_storing(key, stored.into_iter().collect()),
            hits => CacheOutcome::Reused { key, saved: self.saved, inputs: Some(hits) },
        };
        Ok(Some(Box::new(outcome)))
    }
}
