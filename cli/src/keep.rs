//! `--keep`: offering a new run the results that an earlier one accepted. Workers decide which of them still pass.

use std::{
    fs,
    io::{BufWriter, Write},
    pin::pin,
};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use muster_jobfile::{
    compile::KEEP_NEEDS_EACH,
    submission::{Earlier, check_keepable},
};
use muster_types::ids::RunId;

use crate::{
    client::{Client, RecordChoice},
    exit::Exit,
    job::Loaded,
    repo::Edits,
};

pub async fn offer(client: &Client, run: &RunId, Loaded { submission, outbox, .. }: &mut Loaded) -> Result<()> {
    let refuse = |why: String| Err(Exit::BadInput.error(format!("--keep: {why}")));
    let head = client.brief_head(run).await?;
    if submission.job.first_each().is_none() {
        return refuse(KEEP_NEEDS_EACH.into());
    } else if let Err(why) = check_keepable(&head.progress) {
        return refuse(why.to_string());
    } else if head.findings.base.is_some() != submission.repository.is_some() {
        return refuse(format!("of the run {run} and this job, only one edits a repository"));
    }
    let mut edits = match &submission.repository {
        Some(snapshot) => Some(Edits::carry_over(client, run, &submission.job, snapshot).await?),
        None => None,
    };
    let path = outbox.scratch_file()?;
    let mut lines = BufWriter::new(fs::File::create(&path)?);
    let mut pages = pin!(client.record_pages(run, &RecordChoice { step: None, by_input: true, finished: true }));
    while let Some(page) = pages.try_next().await? {
        for mut earlier in page.into_iter().filter_map(Earlier::of) {
            if let Some(edits) = &mut edits {
                let Some(edit) = edits.take(&earlier.input) else { continue };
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
