//! Deleting runs.

use anyhow::Result;
use muster_types::{
    api::{GcRequest, GcResult},
    ids::RunId,
    text,
};

use super::Link;
use crate::{args::GcArgs, exit::Exit, output};

pub async fn gc(link: &mut Link, GcArgs { runs, older_than, cache, dry_run, json }: GcArgs) -> Result<Exit> {
    let sweep = GcRequest { runs, older_than, cache, dry_run };
    let swept: GcResult = link.client().await?.post("gc", &sweep).await?;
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
    link.client().await?.delete(&format!("runs/{run}")).await?;
    output::note(&format!("Stopped and deleted the run {run}."));
    Ok(Exit::Succeeded)
}
