//! An attempt's access to its run's stored values, and what it leaves for the next attempt should it be lost, fail or
//! be called off.

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use muster_llm::Attached;
use muster_types::{
    blob::Blob,
    codec,
    ids::Writer,
    spec::{File, encoding},
    text,
    wire::{Assignment, Checkpoint, Saved, SourceRead, Ticket},
};
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;

const READS_IN_FLIGHT: usize = 16;
/// A record larger than this takes long enough to decode for other attempts to notice.
const LARGE_RECORD_BYTES: usize = 512 << 10;

pub struct Store<'a> {
    backend: &'a dyn Backend,
    ticket: &'a Ticket,
    assignment: &'a Assignment,
    cancel: &'a CancellationToken,
    /// The latest. The report carries it.
    pub checkpoint: Option<Checkpoint>,
    checkpoints_saved: u32,
    /// Objects that must be stored before any record refers to them.
    unstored: Vec<(Blob, Bytes)>,
    /// Since the last checkpoint that was written.
    sources_read: Vec<SourceRead>,
}

// Reading.
impl<'a> Store<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        ticket: &'a Ticket,
        assignment: &'a Assignment,
        cancel: &'a CancellationToken,
    ) -> Self {
        Self {
            backend,
            ticket,
            assignment,
            cancel,
            checkpoint: None,
            checkpoints_saved: 0,
            unstored: vec![],
            sources_read: vec![],
        }
    }

    pub async fn get(&self, blob: &Blob) -> Result<Bytes> {
        self.backend.get(&self.ticket.run, blob).await
    }

    pub async fn get_all(&self, blobs: impl IntoIterator<Item = &Blob>) -> Result<Vec<Bytes>> {
        let reads: Vec<_> = blobs.into_iter().map(|blob| self.backend.get(&self.ticket.run, blob)).collect();
        stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect().await
    }

    pub async fn get_record<T: DeserializeOwned>(&self, blob: &Blob) -> Result<T> {
        let bytes = self.get(blob).await?;
        muster_service::compute(bytes.len() > LARGE_RECORD_BYTES, || codec::decode(&bytes))
    }

    /// The assignment's results, as text.
    pub async fn dependency_results(&self) -> Result<Vec<String>> {
        let blobs: Vec<_> = self.assignment.results.iter().map(|result| &result.output.blob).collect();
        self.get_all(blobs).await?.into_iter().map(|bytes| Ok(String::from_utf8(bytes.into())?)).collect()
    }

    pub async fn read_texts(&self, files: &[File]) -> Result<Vec<String>> {
        let reads: Vec<_> = files.iter().map(|file| self.read_text(file)).collect();
        stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect().await
    }

    /// A document gives the text that it was converted to. An image or a scan gives a note that stands for it.
    pub async fn read_text(&self, file: &File) -> Result<String> {
        if file.attachment().is_some() {
            return Ok("[This file is attached.]".into());
        }
        let (source, is_as_saved) = file.text_source();
        let encoding = encoding(self.assignment.encoding.as_deref().filter(|_| is_as_saved));
        Ok(text::decode(&self.get(source).await?, encoding).with_context(|| file.name.clone())?.into_owned())
    }

    /// The images and scans among `files`.
    pub async fn attachments(&self, files: &[&File]) -> Result<Vec<Attached>> {
        let mut attachments = vec![];
        for file in files {
            if let Some(kind) = file.attachment() {
                attachments.push(Attached {
                    name: file.name.clone(),
                    kind: kind.clone(),
                    bytes: self.get(&file.content).await?,
                });
            }
        }
        Ok(attachments)
    }

    /// What went wrong in an earlier attempt.
    pub async fn feedback(&self) -> Result<Option<String>> {
        Ok(self
            .get_all(&self.assignment.feedback)
            .await?
            .pop()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}

// Writing.
impl Store<'_> {
    /// The blob for `bytes`, which are stored with the next checkpoint or with the report.
    pub fn keep(&mut self, bytes: Bytes, inline_limit: usize) -> Blob {
        let blob = Blob::of(&bytes, &Writer::attempt(self.ticket.attempt), inline_limit);
        if let Blob::Object(_) = blob {
            self.unstored.push((blob.clone(), bytes));
        }
        blob
    }

    /// Puts a source on the run's record, with its text or why there is none, so that what cites it can be checked.
    pub fn note_source(&mut self, source: &str, text: Result<&str, String>) {
        let text = text.map(|text| self.keep(text.to_owned().into(), 0)).map_err(|why| text::line(&why, 300));
        self.sources_read.push(SourceRead { source: text::line(source, 2000), text });
    }

    pub fn sources_read(&self) -> &[SourceRead] {
        &self.sources_read
    }

    /// The latest checkpoint, as it is written.
    pub fn checkpoint_with_sources(&self) -> Option<Checkpoint> {
        self.checkpoint.clone().map(|checkpoint| Checkpoint { readings: self.sources_read.clone(), ..checkpoint })
    }

    /// Writes `checkpoint` to the journal. If NATS cannot take it the work goes on, and the report has it.
    pub async fn save_checkpoint(&mut self, checkpoint: Checkpoint) {
        let Ticket { run, generation, attempt, .. } = self.ticket;
        self.checkpoint = Some(checkpoint);
        self.checkpoints_saved += 1;
        let saved = Saved {
            generation: *generation,
            attempt: *attempt,
            number: self.checkpoints_saved,
            checkpoint: self.checkpoint_with_sources().unwrap_or_default(),
        };
        let saving = async {
            for (blob, bytes) in &self.unstored {
                self.backend.store(run, blob, bytes.clone()).await?;
            }
            self.backend.save_checkpoint(run, saved).await
        };
        match self.cancel.run_until_cancelled(saving).await {
            Some(Ok(())) => {
                self.unstored.clear();
                self.sources_read.clear();
            }
            Some(Err(error)) => tracing::warn!(%run, "cannot write a checkpoint: {error:#}"),
            None => {}
        }
    }

    pub fn into_unstored(self) -> Vec<(Blob, Bytes)> {
        self.unstored
    }
}
