//! Commands for a person's decisions: `approve` and `review`. Each then goes on with the run, as `resume` does.

use std::path::Path;

use anyhow::Result;
use muster_jobfile::{
    document::Document,
    job::Job,
    submission::{Approval, Planned},
};
use muster_types::{
    api::{ReviewAnswer, ReviewItem},
    failure::Cause,
    fault::Faults,
    ids::RunId,
    report::Progress,
};

use super::{Link, start};
use crate::{
    args,
    args::{ApproveArgs, Follow, ReviewArgs, Shown},
    exit::Exit,
    files, output,
    output::{listings, planned},
};

pub async fn approve(link: &mut Link, ApproveArgs { run, show, plan, follow }: &ApproveArgs) -> Result<Exit> {
    let client = link.client().await?;
    if *show {
        let planned: Planned = client.get(&format!("runs/{run}/plan"), &[]).await?;
        return output::print(&planned::job_file(&planned)?).map(|()| Exit::Succeeded);
    }
    let document = plan.as_deref().map(Document::read).transpose()?;
    let plan = match &document {
        Some(document) => {
            let none = || {
                document.reject(Faults::one("", format!("it has no `plan`; start from `muster approve {run} --show`")))
            };
            let edited: Job = document.parse()?;
            let planned: Planned = client.get(&format!("runs/{run}/plan"), &[]).await?;
            only_the_plan(&edited, &planned.job)?.into_result().map_err(|faults| document.reject(faults))?;
            Some(edited.plan.ok_or_else(none)?)
        }
        None => None,
    };
    let placed = |error: anyhow::Error| match (error.downcast::<Faults>(), &document) {
        (Ok(faults), Some(document)) => document.reject(faults).into(),
        (Ok(faults), None) => faults.into(),
        (Err(error), _) => error,
    };
    let progress = client.post(&format!("runs/{run}/approve"), &Approval { plan }).await.map_err(placed)?;
    go_on(link, progress, follow).await
}

/// A fault for each key that `edited` sets anew. A budget that was left unread, for one, would be passed.
fn only_the_plan(edited: &Job, job: &Job) -> Result<Faults> {
    let edited = serde_json::to_value(edited)?;
    let job = serde_json::to_value(job)?;
    let mut faults = Faults::default();
    // The run has its paths in another form than they are written in.
    let is_free = |key: &str| ["plan", "files", "exclude", "repo", "assets"].contains(&key);
    for (key, _) in edited.as_object().into_iter().flatten().filter(|(key, it)| !is_free(key) && job[key] != **it) {
        faults.add(key, "differs from the run's, and an approval changes only `plan`; put it back, or start a new run from this file");
    }
    Ok(faults)
}

pub async fn review(link: &mut Link, args: &ReviewArgs) -> Result<Exit> {
    let ReviewArgs { run, item, accept, pick, edit, send_back, follow } = args;
    let is_decision = *accept || pick.is_some() || edit.is_some() || send_back.is_some();
    let Some((run, item)) = run.as_ref().zip(item.clone()).filter(|_| is_decision) else {
        return list(link, run.as_ref(), item.as_deref(), follow.json).await;
    };
    let reviewed = ReviewAnswer {
        item,
        attempt: None,
        accept: *accept,
        pick: *pick,
        edit: edit.as_deref().map(read).transpose()?,
        send_back: send_back.clone(),
    };
    let progress = link.client().await?.post(&format!("runs/{run}/review"), &reviewed).await?;
    go_on(link, progress, follow).await
}

fn read(path: &Path) -> Result<String> {
    files::read_text(path).map_err(|why| Exit::BadInput.error(format!("{} {why}", path.display())))
}

async fn list(link: &mut Link, run: Option<&RunId>, only: Option<&str>, as_json: bool) -> Result<Exit> {
    let client = link.client().await?;
    let runs = match run {
        Some(run) => vec![run.clone()],
        None => client.all::<Progress>("runs").await?.into_iter().map(|progress| progress.run).collect(),
    };
    let mut items = vec![];
    for run in runs {
        let queue: Vec<ReviewItem> = client.get(&format!("runs/{run}/review"), &[]).await?;
        let is_wanted =
            |item: &ReviewItem| only.is_none_or(|only| item.item == only || item.item.strip_prefix('@') == Some(only));
        items.extend(queue.into_iter().filter(is_wanted).map(|item| (run.clone(), item)));
    }
    if as_json {
        #[derive(serde::Serialize)]
        struct Listed<'a> {
            run: &'a RunId,
            #[serde(flatten)]
            item: &'a ReviewItem,
        }
        output::json(&items.iter().map(|(run, item)| Listed { run, item }).collect::<Vec<_>>())?;
    } else if items.is_empty() {
        output::note("Nothing waits for review.");
    } else {
        output::print(&listings::queue(&items, only.is_some()))?;
        output::note("Settle one with: muster review RUN ITEM --accept, --pick N, --edit FILE or --send-back NOTE");
    }
    Ok(Exit::Succeeded)
}

async fn go_on(link: &mut Link, Progress { run, cause, .. }: Progress, follow: &Follow) -> Result<Exit> {
    if cause != Some(Cause::Reviewed) {
        return start::watch(link, &Shown { run, json: follow.json }).await;
    }
    let again = args::Again::unchanged(run, follow);
    start::again(link, &again, start::Again::Resume { finish: false }).await
}
