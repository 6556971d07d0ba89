//! `cache: true`: taking an earlier run's result in place of making it.
//!
//! A result is filed under all that its attempt was given. What an agent went on to read is known only afterwards, so
//! the entry lists that, and is used only while those files are the same.

mod fingerprint;
mod inputs;
mod key;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};
use bytes::Bytes;
use muster_bus::Bus;
use muster_types::{
    codec,
    money::Amount,
    output::Form,
    result::{CacheOutcome, Verdict},
    text,
    wire::{Assignment, CacheOptions, Purpose, SelfReportedUsage, Settlement},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::inputs::InputCache;
use self::{fingerprint::fingerprint_files, key::cache_key};
use crate::{
    context::{AttemptContext, FilesSeen},
    executors,
    executors::{code::reapply_edit, research::Toolbox},
    host::Host,
    outcome::{Halt, WorkResult},
};

pub struct ResultCache {
    bus: Bus,
    /// Set once this worker has given the cache the size in its settings.
    is_sized: AtomicBool,
}

impl ResultCache {
    pub fn new(bus: Bus) -> Self {
        Self { bus, is_sized: AtomicBool::new(false) }
    }

    async fn get(&self, key: &str) -> Option<Entry> {
        codec::decode(&self.bus.cached(key).await?).ok()
    }

    async fn put(&self, host: &Host, key: &str, entry: &Entry) -> Result<()> {
        let entry = codec::encode(entry);
        let size = u64::from(host.settings.cache.max_mib) << 20;
        ensure!(
            entry.len() as u64 <= size / 4,
            "it would fill over a quarter of `cache.max_mib`; raise that in the settings"
        );
        // The cache may also have been removed since it was sized.
        if self.is_sized.load(Ordering::Relaxed) && self.bus.cache(key, entry.clone()).await.is_ok() {
            return Ok(());
        }
        let sized = self.bus.size_cache(size).await;
        sized.map_err(|error| {
            anyhow::anyhow!("NATS cannot set its room aside ({error}); lower `cache.max_mib` in the settings")
        })?;
        self.is_sized.store(true, Ordering::Relaxed);
        self.bus.cache(key, entry).await
    }
}

/// Keys hold the release's version, so this is no storage format.
#[derive(Serialize, Deserialize)]
struct Entry {
    made: WorkResult,
    edit: Option<Bytes>,
    seen: FilesSeen,
    /// Of the files that `seen` names, as they were.
    fingerprint: String,
    cost: Amount,
}

pub async fn reuse_or_execute(
    cx: &mut AttemptContext<'_>,
    cache: &ResultCache,
    caching: &CacheOptions,
) -> Result<WorkResult, Halt> {
    let Some(key) = cache_key(cx, caching, None).await? else { return executors::execute(cx).await };
    if let Some((made, saved)) = look_up(cx, cache, &key).await? {
        cx.log.add("cache", "Nothing that it saw has changed, so this is the result of an earlier run.");
        return Ok(WorkResult { cached: Some(Box::new(CacheOutcome::Reused { key, saved, inputs: None })), ..made });
    }
    let made = executors::execute(cx).await?;
    let cached = if made.verdict.as_deref() == Some(&Verdict::Rejected {}) {
        let evicted = if let Some(judged) = &caching.judged { cache.bus.evict(judged).await } else { Ok(()) };
        evicted.err().map(Err)
    } else if is_worth_keeping(cx, &made) {
        Some(store_result(cx, cache, &key, &made, caching).await)
    } else {
        None
    };
    Ok(WorkResult { cached: cached.map(|stored| Box::new(outcome_of_storing(key, stored))), ..made })
}

fn outcome_of_storing(key: String, stored: Result<()>) -> CacheOutcome {
    match stored {
        Ok(()) => CacheOutcome::Stored { key },
        Err(error) => CacheOutcome::NotStored { reason: text::line(&format!("{error:#}"), 300) },
    }
}

/// The result, and what it cost.
async fn look_up(
    cx: &mut AttemptContext<'_>,
    cache: &ResultCache,
    key: &str,
) -> Result<Option<(WorkResult, Amount)>, Halt> {
    let Assignment { feedback, checkpoint, delegation_results, code, purpose, .. } = cx.assignment;
    // What is in the cache may be the very result that was found wanting.
    if feedback.is_some() || checkpoint.is_some() || !delegation_results.is_empty() {
        return Ok(None);
    }
    let Some(entry) = cache.get(key).await else { return Ok(None) };
    let Entry { made, edit, seen, fingerprint, cost } = entry;
    if fingerprint_files(cx, &seen).await? != Some(fingerprint) {
        return Ok(None);
    }

    if let Some(code) = code.as_ref().filter(|_| *purpose == Purpose::Work {}) {
        return Ok(Box::pin(reapply_edit(cx, code, edit.as_deref(), made)).await?.map(|made| (made, cost)));
    } else if !seen.sources.is_empty() {
        // Its citations are checked against what this run has read.
        Toolbox::open(cx).await?.read_again(cx, &Vec::from_iter(seen.sources)).await?;
        cx.store.checkpoint = Some(Default::default());
    }
    Ok(Some((made, cost)))
}

fn is_worth_keeping(cx: &AttemptContext<'_>, made: &WorkResult) -> bool {
    let is_answer =
        matches!(cx.assignment.purpose, Purpose::Work {} | Purpose::Condense {} | Purpose::Synthesize { .. });
    let is_disputed = made.review_flag.as_ref().is_some_and(|review_flag| review_flag.is_conflict());
    !(is_disputed
        || cx.files_seen.is_unknown
        || is_answer && cx.edit_diff.is_none() && is_empty(&made.output, made.form))
}

async fn store_result(
    cx: &mut AttemptContext<'_>,
    cache: &ResultCache,
    key: &str,
    made: &WorkResult,
    caching: &CacheOptions,
) -> Result<()> {
    let Ok(Some(fingerprint)) = fingerprint_files(cx, &cx.files_seen).await else {
        anyhow::bail!("its files cannot be read")
    };
    let entry = Entry {
        made: made.clone(),
        edit: cx.edit_diff.take(),
        seen: std::mem::take(&mut cx.files_seen),
        fingerprint,
        cost: cost_so_far(cx, caching),
    };
    cache.put(cx.host, key, &entry).await
}

fn cost_so_far(cx: &AttemptContext<'_>, caching: &CacheOptions) -> Amount {
    cx.gateway.calls.iter().filter(|call| call.metered).fold(caching.spent, |sum, call| sum + call_cost(cx, call))
}

fn call_cost(cx: &AttemptContext<'_>, Settlement { tokens, self_reported, is_discounted, .. }: &Settlement) -> Amount {
    let usd = match self_reported {
        Some(SelfReportedUsage::Reported { usd }) => *usd,
        _ => cx.assignment.model.as_ref().and_then(|model| model.usd(tokens, *is_discounted)),
    };
    Amount { tokens: tokens.total(), usd: usd.unwrap_or_default() }
}

/// A batch is empty if its answer for any input is.
fn is_empty(output: &[u8], form: Form) -> bool {
    fn is_blank(value: &Value) -> bool {
        match value {
            Value::Null => true,
            Value::String(text) => text.trim().is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.values().all(|field| !field.is_array() && is_blank(field)),
            Value::Bool(_) | Value::Number(_) => false,
        }
    }
    match (form, serde_json::from_slice::<Value>(output)) {
        (Form::PerInput, Ok(Value::Object(answers))) => answers.values().any(is_blank),
        (Form::Json, Ok(value)) => is_blank(&value),
        _ => output.trim_ascii().is_empty(),
    }
}

#[cfg(test)]
mod tests {
    use muster_types::output::Form;

    use super::*;

    #[test]
    fn an_answer_that_says_nothing_is_empty() {
        for blank in ["null", "{}", "[]", r#"{"name": " ", "age": null}"#] {
            assert!(is_empty(blank.as_bytes(), Form::Json), "{blank}");
        }
        for said in ["0", "false", r#"{"faults": []}"#, r#"{"name": "", "age": 3}"#] {
            assert!(!is_empty(said.as_bytes(), Form::Json), "{said}");
        }
        assert!(is_empty(br#"{"a": "yes", "b": ""}"#, Form::PerInput) && is_empty(b" \n", Form::Text));
    }
}
