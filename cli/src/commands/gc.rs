//! Deleting runs.

use anyhow::Result;
use muster_types::{
    api::{GcRequest, GcResult},
    ids::RunId,
    text,
};

use super::Link;
use crate::{args::GcArgs, exit::Exit, local, output};

pub async fn gc(link: &mut Link, GcArgs { runs, older_than, cache, dry_run, json }: GcArgs) -> Result<Exit> {
    let sweep = GcRequest { runs, older_than, cache, dry_run };
    let swept: GcResult = link.client().await?.post("gc", &sweep).await?;
    if !dry_run {
        swept.deleted.iter().for_each(forget_layout);
    }
    if cache {
        output::note("Emptied the cache.");
        return Ok(Exit::Succeeded);
    } else if json {
        output::json(&swept)?;
    } else {
        output::print(&swept.deleted.iter().map(|run| format!("{run}\n")).collect::<String>())?;
    }
    let young = if older_than.is_some() { ", or that ended too lately" } else { "" };
    let kept = match swept.kept.len() {
        0 => String::new(),
        kept => format!(" Kept {} still running or paused{young}; `muster cancel` ends one.", text::count(kept, "run")),
    };
    let verb = if dry_run { "Would delete" } else { "Deleted" };
    output::note(&format!("{verb} {}.{kept}", text::count(swept.deleted.len(), "run")));
    Ok(if sweep.runs.is_empty() || swept.kept.is_empty() { Exit::Succeeded } else { Exit::Failed })
}

pub async fn discard(link: &mut Link, run: &RunId) -> Result<Exit> {
    let client = link.client().await?;
    let has_batches = client.progress(run).await.is_ok_and(|progress| progress.waiting_batches.is_some());
    let delivery =
        if has_batches { client.brief_head(run).await.ok().and_then(|report| report.findings.delivery) } else { None };
    client.delete(&format!("runs/{run}")).await?;
    forget_layout(run);
    for batch in delivery.into_iter().flat_map(|delivery| delivery.batches).filter(|batch| batch.answered.is_none()) {
        let name = batch.id.unwrap_or(format!("of {}, if it was made,", batch.since));
        output::warn(&format!(
            "the batch {name} is left at the provider, which charges for it unless you cancel it there."
        ));
    }
    output::note(&format!("Stopped and deleted the run {run}."));
    Ok(Exit::Succeeded)
}

/// The Python package notes the columns of the frame that a run was made of. Other runs have no such file.
fn forget_layout(run: &RunId) {
    if let Ok(home) = local::home() {
        let _ = std::fs::remove_file(home.join(format!("layouts/{run}.json")));
    }
}
