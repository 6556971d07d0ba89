//! `cache: true`: taking an earlier run's result in place of making it.
//!
//! A result is filed under all that its attempt was given. What an agent went on to read is known only afterwards, so
//! the entry lists that, and is used only while those files are the same.

mod key;
mod seen;

use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use bytes::Bytes;
use muster_shared::{
    codec,
    money::Amount,
    outcome::{Form, Ruling},
    reuse::{Cached, Caching},
    text,
    wire::{Assignment, Hearsay, Purpose, Settlement},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use self::seen::Seen;
use super::{Attempt, Halt, Made, research::Toolbox};

/// Keys hold the release's version, so this is no storage format.
#[derive(Serialize, Deserialize)]
struct Entry {
    made: Made,
    edit: Option<Bytes>,
    seen: Seen,
    /// Of the files that `seen` names, as they were.
    fingerprint: String,
    cost: Amount,
}

impl Attempt<'_> {
    pub(super) async fn reuse_or_make(&mut self, caching: &Caching) -> Result<Made, Halt> {
        let Some(key) = self.cache_key(caching).await? else { return self.make().await };
        if let Some((made, saved)) = self.recall(&key).await? {
            self.log("cache", "Nothing that it saw has changed, so this is the result of an earlier run.");
            return Ok(Made { cached: Some(Box::new(Cached::Reused { key, saved })), ..made });
        }
        let made = self.make().await?;
        let cached = if made.ruling.as_deref() == Some(&Ruling::Rejected {}) {
            let evicted = if let Some(judged) = &caching.judged { self.worker.bus.evict(judged).await } else { Ok(()) };
            evicted.err().map(Err)
        } else if self.is_worth_keeping(&made) {
            Some(self.remember(&key, &made, caching).await)
        } else {
            None
        };
        let cached = cached.map(|stored| match stored {
            Ok(()) => Cached::Stored { key },
            Err(error) => Cached::NotStored { reason: text::line(&format!("{error:#}"), 300) },
        });
        Ok(Made { cached: cached.map(Box::new), ..made })
    }

    /// The result, and what it cost.
    async fn recall(&mut self, key: &str) -> Result<Option<(Made, Amount)>, Halt> {
        let Assignment { feedback, checkpoint, helped, code, purpose, .. } = self.assignment;
        // What is in the cache may be the very result that was found wanting.
        if feedback.is_some() || checkpoint.is_some() || !helped.is_empty() {
            return Ok(None);
        }
        let Some(entry) = self.worker.bus.cached(key).await.and_then(|bytes| codec::decode::<Entry>(&bytes).ok())
        else {
            return Ok(None);
        };
        let Entry { made, edit, seen, fingerprint, cost } = entry;
        if self.fingerprint(&seen).await? != Some(fingerprint) {
            return Ok(None);
        }

        if let Some(code) = code.as_ref().filter(|_| *purpose == Purpose::Work {}) {
            return Ok(Box::pin(self.redo(code, edit.as_deref(), made)).await?.map(|made| (made, cost)));
        } else if !seen.sources.is_empty() {
            // Its citations are checked against what this run has read.
            Toolbox::open(self).await?.read_again(self, &Vec::from_iter(seen.sources)).await?;
            self.kept.checkpoint = Some(Default::default());
        }
        Ok(Some((made, cost)))
    }

    fn is_worth_keeping(&self, made: &Made) -> bool {
        let is_answer =
            matches!(self.assignment.purpose, Purpose::Work {} | Purpose::Condense {} | Purpose::Synthesize { .. });
        let is_disputed = made.doubt.as_ref().is_some_and(|doubt| !doubt.choices.is_empty());
        !(is_disputed || self.seen.is_unknown || is_answer && self.edit.is_none() && is_empty(&made.output, made.form))
    }

    async fn remember(&mut self, key: &str, made: &Made, caching: &Caching) -> Result<()> {
        let Ok(Some(fingerprint)) = self.fingerprint(&self.seen).await else {
            anyhow::bail!("its files cannot be read")
        };
        let entry = codec::encode(&Entry {
            made: made.clone(),
            edit: self.edit.take(),
            seen: std::mem::take(&mut self.seen),
            fingerprint,
            cost: self.calls.iter().filter(|call| call.metered).fold(caching.spent, |sum, call| sum + self.cost(call)),
        });
        let (bus, size) = (&self.worker.bus, u64::from(self.worker.options.settings.cache.max_mib) << 20);
        ensure!(
            entry.len() as u64 <= size / 4,
            "it would fill over a quarter of `cache.max_mib`; raise that in the settings"
        );
        // The cache may also have been removed since it was sized.
        if self.worker.has_sized_cache.load(Ordering::Relaxed) && bus.cache(key, entry.clone()).await.is_ok() {
            return Ok(());
        }
        let sized = bus.size_cache(size).await;
        sized.map_err(|error| {
            anyhow::anyhow!("NATS cannot set its room aside ({error}); lower `cache.max_mib` in the settings")
        })?;
        self.worker.has_sized_cache.store(true, Ordering::Relaxed);
        bus.cache(key, entry).await
    }

    fn cost(&self, Settlement { tokens, hearsay, .. }: &Settlement) -> Amount {
        let usd = match hearsay {
            Some(Hearsay::Reported { usd }) => *usd,
            _ => self.assignment.model.as_ref().and_then(|model| Some(model.price.as_ref()?.usd(tokens))),
        };
        Amount { tokens: tokens.total(), usd: usd.unwrap_or(0.0) }
    }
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
    use super::{Form, is_empty};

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
