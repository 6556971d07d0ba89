//! Commands that read runs.

use anyhow::Result;
use muster_types::{
    ids::RunId,
    report::{AttemptLog, Progress},
};

use super::Link;
use crate::{
    args::Shown,
    exit::Exit,
    output,
    output::{events, listings, streamed, summary},
    repo,
    repo::Delivery,
};

pub async fn list(link: &mut Link, json: bool) -> Result<Exit> {
    let client = link.client().await?;
    let runs: Vec<Progress> = client.all("runs").await?;
    if json {
        let mut reports = vec![];
        for progress in &runs {
            reports.push(client.head(&progress.run).await?);
        }
        output::json(&reports)?;
    } else if runs.is_empty() {
        output::note("There are no runs yet.");
    } else {
        output::print(&listings::runs(&runs))?;
    }
    Ok(Exit::Succeeded)
}

pub async fn status(link: &mut Link, shown: &Shown) -> Result<Exit> {
    let client = link.client().await?;
    let run = &shown.run;
    let mut report =
        if shown.json { client.bounded_head(run).await? } else { client.brief(run, summary::MOST_LISTED).await? };
    // On a machine that lacks the repository, there is no remote to ask about.
    if !report.findings.branches.is_empty()
        && let Ok(delivery) = Delivery::prepare(&client, run, None).await
        && let Err(error) = repo::look_up(&delivery, &mut report.findings.branches).await
    {
        output::warn(&format!("the state of its pull requests is unknown: {error:#}"));
    }
    if shown.json {
        streamed::report(&client, &report, &mut output::print_part).await?
    } else {
        output::print(&summary::status(&report))?
    }
    if events::are_wanted() {
        output::ending(&report.progress);
    }
    Ok(Exit::Succeeded)
}

pub async fn logs(link: &mut Link, run: &RunId, subtask: &str, json: bool) -> Result<Exit> {
    let attempts: Vec<AttemptLog> =
        link.client().await?.get(&format!("runs/{run}/logs"), &[("subtask", subtask)]).await?;
    match (json, attempts.is_empty()) {
        (true, _) => output::json(&attempts)?,
        (false, true) => output::note("That subtask has had no attempt."),
        (false, false) => output::print(&listings::attempts(&attempts))?,
    }
    Ok(Exit::Succeeded)
}
