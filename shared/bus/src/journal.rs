//! The journal: for each run, the inputs that users and workers write, and the decisions that
//! the leading coordinator makes of them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use muster_types::{
    codec,
    ids::{AttemptId, Generation, RunId, UserName},
    wire::{AttemptReport, Input, Request, Saved, Submitted},
};
use serde::de::DeserializeOwned;

use crate::{Bus, JOURNAL, store::with_retries};

/// A journal message, which `Bus::read` decodes. Sequences rise across all runs, so a run's own have gaps.
#[derive(Clone, Debug)]
pub struct Entry {
    pub run: RunId,
    pub sequence: u64,
    pub payload: Bytes,
}

impl Entry {
    pub(crate) fn new(subject: &str, sequence: u64, payload: Bytes) -> Result<Self> {
        Ok(Self { run: run_in(subject)?, sequence, payload })
    }
}

pub(crate) fn run_in(subject: &str) -> Result<RunId> {
    Ok(subject.split('.').nth(2).unwrap_or_default().parse()?)
}

fn decided(run: &RunId) -> String {
    format!("muster.run.{run}.decided")
}

fn input(run: &RunId, kind: impl std::fmt::Display) -> String {
    format!("muster.run.{run}.in.{kind}")
}

/// Each generation has subjects of its own, so a late word about a deleted run cannot take the place of its successor's.
fn attempt_input(run: &RunId, kind: &str, generation: Generation, attempt: impl std::fmt::Display) -> String {
    match generation {
        Generation::UNKNOWN => input(run, format!("{kind}.{attempt}")),
        _ => input(run, format!("{kind}.{attempt}.g{generation}")),
    }
}

/// The request that a run last had.
pub struct LastRequest {
    pub sequence: u64,
    /// By the clock of NATS.
    pub stored_at: SystemTime,
}

impl Bus {
    /// Returns false if the run was already submitted with something else.
    pub async fn submit(&self, run: &RunId, submitted: Submitted) -> Result<bool> {
        self.write_once(run, &input(run, "submitted"), Input::Submitted(submitted)).await
    }

    /// Returns the request's sequence. A request may be stored twice.
    pub async fn request(&self, run: &RunId, request: Request, user: Option<UserName>) -> Result<u64> {
        let payload = self.fit(run, codec::encode(&Input::request(request, user))).await?;
        self.append(&input(run, "requested"), payload).await
    }

    /// The same, but only if the run's last request is the one at the sequence `after`.
    pub async fn request_after(
        &self,
        run: &RunId,
        after: u64,
        request: Request,
        user: Option<UserName>,
    ) -> Result<Option<u64>> {
        let payload = self.fit(run, codec::encode(&Input::request(request, user))).await?;
        self.write_after(JOURNAL, &input(run, "requested"), after, payload).await
    }

    pub async fn save(&self, run: &RunId, saved: Saved) -> Result<()> {
        let subject = attempt_input(run, "saved", saved.generation, format!("{}.{}", saved.attempt, saved.number));
        self.write_once(run, &subject, Input::Saved(saved)).await.map(drop)
    }

    pub async fn report(&self, run: &RunId, report: AttemptReport) -> Result<()> {
        let subject = attempt_input(run, "reported", report.generation, report.attempt);
        self.write_once(run, &subject, Input::Reported(report)).await.map(drop)
    }

    async fn write_once(&self, run: &RunId, subject: &str, input: Input) -> Result<bool> {
        let payload = self.fit(run, codec::encode(&input)).await?;
        Ok(self.write_after(JOURNAL, subject, 0, payload).await?.is_some())
    }

    /// Records decisions after those at the sequence `after`. `None` means another coordinator wrote first.
    pub async fn decide(&self, run: &RunId, after: u64, record: Bytes) -> Result<Option<u64>> {
        self.write_after(JOURNAL, &decided(run), after, self.fit(run, record).await?).await
    }

    pub async fn read<T: DeserializeOwned>(&self, entry: &Entry) -> Result<T> {
        self.read_payload(&entry.run, &entry.payload).await
    }

    pub async fn last_decided(&self, run: &RunId) -> Result<Option<Entry>> {
        self.last_entry(&decided(run)).await
    }

    pub async fn last_input(&self, run: &RunId) -> Result<Option<Entry>> {
        self.last_entry(&input(run, ">")).await
    }

    pub async fn submission(&self, run: &RunId) -> Result<Option<Entry>> {
        self.last_entry(&input(run, "submitted")).await
    }

    pub async fn submitted(&self, run: &RunId) -> Result<Option<Submitted>> {
        let Some(entry) = self.submission(run).await? else { return Ok(None) };
        match self.read(&entry).await? {
            Input::Submitted(submitted) => Ok(Some(submitted)),
            _ => anyhow::bail!("the submission of the run {run} is damaged"),
        }
    }

    pub async fn last_request(&self, run: &RunId) -> Result<Option<LastRequest>> {
        let last = self.last(JOURNAL, &input(run, "requested")).await?;
        Ok(last.map(|message| LastRequest { sequence: message.sequence, stored_at: message.time.into() }))
    }

    pub async fn report_of(
        &self,
        run: &RunId,
        generation: Generation,
        attempt: AttemptId,
    ) -> Result<Option<AttemptReport>> {
        let subject = attempt_input(run, "reported", generation, attempt);
        let Some(entry) = self.last_entry(&subject).await? else { return Ok(None) };
        Ok(match self.read(&entry).await? {
            Input::Reported(report) => Some(report),
            _ => None,
        })
    }

    async fn last_entry(&self, subject: &str) -> Result<Option<Entry>> {
        self.last(JOURNAL, subject)
            .await?
            .map(|message| Entry::new(&message.subject, message.sequence, message.payload))
            .transpose()
    }

    /// Every run, in no order.
    pub async fn runs(&self) -> Result<Vec<RunId>> {
        self.subjects(JOURNAL, "muster.run.*.in.submitted").await?.iter().map(|subject| run_in(subject)).collect()
    }

    /// The sequence of the journal's newest message.
    pub async fn journal_end(&self) -> Result<u64> {
        with_retries(|| async { Ok(self.jetstream.get_stream(JOURNAL).await?.cached_info().state.last_sequence) }).await
    }

    /// A run's decision records past the sequence `after`, up to its newest now.
    pub async fn decided_since(&self, run: &RunId, after: u64) -> Result<BoxStream<'static, Result<Entry>>> {
        self.scan(decided(run), after).await
    }

    /// A run's inputs past the sequence `after`, up to its newest now.
    pub async fn inputs_since(&self, run: &RunId, after: u64) -> Result<Vec<Entry>> {
        self.scan(input(run, ">"), after).await?.try_collect().await
    }

    /// A run's reports, up to its newest now.
    pub async fn reports(&self, run: &RunId) -> Result<BoxStream<'static, Result<Entry>>> {
        self.scan(input(run, "reported.>"), 0).await
    }

    async fn scan(&self, filter: String, after: u64) -> Result<BoxStream<'static, Result<Entry>>> {
        let end = self.last_entry(&filter).await?.map_or(0, |last| last.sequence);
        let step = move |(mut messages, read): (BoxStream<'static, Result<Entry>>, u64)| async move {
            if read >= end {
                return Ok(None);
            }
            let next = tokio::time::timeout(Duration::from_secs(30), messages.next()).await.ok().flatten();
            let entry = next.context("NATS stopped sending the journal")??;
            let read = entry.sequence;
            Ok(Some((entry, (messages, read))))
        };
        Ok(stream::try_unfold((self.follow(filter, after).boxed(), after), step).boxed())
    }

    /// The inputs of all runs past the sequence `after`, in order, as they come.
    pub fn follow_inputs(&self, after: u64) -> BoxStream<'static, Result<Entry>> {
        self.follow("muster.run.*.in.>".into(), after).boxed()
    }
}
