//! `--keep`: offering a new run the results that an earlier one accepted. Workers decide which of them still pass.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    io::{BufWriter, Write},
    pin::pin,
};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use muster_jobfile::{compile::KEEP_NEEDS_EACH, submission::Earlier};
use muster_types::{
    api::PatchReport,
    code::Base,
    ids::RunId,
    plan::Origin,
    report::{Record, SubtaskReport},
    status::Status,
};

use crate::{
    client::{Client, RecordChoice},
    exit::Exit,
    job::Loaded,
    repo::Delivery,
};

pub async fn offer(client: &Client, run: &RunId, Loaded { submission, outbox, .. }: &mut Loaded) -> Result<()> {
    let refuse = |why: String| Err(Exit::BadInput.error(format!("--keep: {why}")));
    let head = client.brief_head(run).await?;
    if submission.job.first_each().is_none() {
        return refuse(KEEP_NEEDS_EACH.into());
    } else if head.progress.planned_by != Some(Origin::Each) {
        return refuse(format!(
            "the run {run} was not of a job with `each` or `steps`, so it has no result for each input"
        ));
    } else if head.findings.base.is_some() != submission.repository.is_some() {
        return refuse(format!("of the run {run} and this job, only one edits a repository"));
    } else if let Some(waiting) = &head.progress.waiting_batches {
        return refuse(format!(
            "the run {run} has {waiting}, which would be paid for again; resume or cancel it first"
        ));
    }
    let edits = match &submission.repository {
        Some(snapshot) => Some(Edits::open(client, run, &snapshot.base).await?),
        None => None,
    };
    let path = outbox.scratch_file()?;
    let mut lines = BufWriter::new(fs::File::create(&path)?);
    let mut pages = pin!(client.record_pages(run, &RecordChoice { step: None, by_input: true, finished: true }));
    while let Some(page) = pages.try_next().await? {
        for Record { input, status, subtask, row, output, sha256, .. } in page {
            let (Some(input), Some(output), Status::Succeeded) = (input, output, status) else { continue };
            let mut earlier = Earlier { input, sha256, row, output, edit: None };
            if let Some(edits) = &edits {
                let Some(edit) = edits.of(&earlier.input, &subtask.unwrap_or_default()).await? else { continue };
                earlier.sha256 = None;
                earlier.edit = Some(BASE64_STANDARD.encode(edit));
            }
            serde_json::to_writer(&mut lines, &earlier)?;
            lines.write_all(b"\n")?;
        }
    }
    lines.flush()?;
    submission.keep = Some(outbox.add("keep.jsonl".into(), &path, false, encoding_rs::UTF_8)?);
    Ok(())
}

/// The patches of an earlier code job, as diffs that can be applied to today's HEAD.
struct Edits<'a> {
    delivery: Delivery<'a>,
    /// The paths that differ between that run's HEAD and today's.
    changed: BTreeSet<String>,
    subtasks: HashMap<String, SubtaskReport>,
}

impl<'a> Edits<'a> {
    async fn open(client: &'a Client, run: &'a RunId, base: &Base) -> Result<Self> {
        let delivery = Delivery::prepare(client, run, Some(base.path.as_ref())).await?;
        let changed = delivery.changed_paths(&delivery.patches.base.commit, &base.commit).await?;
        let subtasks: Vec<SubtaskReport> = client.all(&format!("runs/{run}/subtasks?brief=true")).await?;
        Ok(Self {
            delivery,
            changed,
            subtasks: subtasks.into_iter().map(|subtask| (subtask.id.clone(), subtask)).collect(),
        })
    }

    /// `None` if the input has changed, or if its share of a batch's patch cannot be told.
    async fn of(&self, input: &str, subtask: &str) -> Result<Option<Vec<u8>>> {
        let path_of = |name: &str| format!("{}{name}", self.delivery.patches.base.prefix);
        let Some(subtask) = self.subtasks.get(subtask).filter(|_| !self.changed.contains(&path_of(input))) else {
            return Ok(None);
        };
        if subtask.changed_files == Some(0) {
            return Ok(Some(vec![]));
        }
        let winner = subtask.helpers.iter().find(|helper| helper.won).map(|helper| &helper.id);
        let is_its_own = |patch: &&PatchReport| patch.subtask == subtask.id || Some(&patch.subtask) == winner;
        let Some(patch) = self.delivery.patches.patches.iter().rfind(is_its_own) else { return Ok(None) };
        self.delivery.bring(patch.attempt, &patch.commit).await?;
        let before = format!("{}^", patch.commit);
        if subtask.files.len() == 1 {
            return self.delivery.exact_diff(&before, &patch.commit, None).await.map(Some);
        }
        let own: BTreeSet<String> = subtask.files.iter().map(|name| path_of(name)).collect();
        if !self.delivery.changed_paths(&before, &patch.commit).await?.is_subset(&own) {
            return Ok(None);
        }
        self.delivery.exact_diff(&before, &patch.commit, Some(&path_of(input))).await.map(Some)
    }
}
