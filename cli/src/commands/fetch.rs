//! Handing over a code job's branch and patches.

use anyhow::Result;
use muster_types::{code::BranchReport, ids::RunId, report::Report};
use serde_json::json;

use super::Link;
use crate::{
    args::FetchArgs,
    client::Client,
    exit::Exit,
    output,
    output::{listings, summary},
    repo::{Delivery, Published, Publisher},
};

pub async fn fetch(link: &mut Link, args: &FetchArgs) -> Result<Exit> {
    let client = link.client().await?;
    let delivery = Delivery::prepare(&client, &args.run, args.repo.as_deref()).await?;
    let refs = delivery.refs().await?;
    let branch = delivery.branch(args.branch.as_deref()).await?;
    let mut branches = delivery.parts(args.branch.as_deref());
    let pull_request = match Publisher::prepare(&delivery.folder, &args.publish).await? {
        Some(publisher) => publish(&publisher, &client, &args.run, args.branch.as_deref(), &mut branches).await?,
        None => None,
    };
    let patches = &delivery.patches.patches;
    if args.json {
        let entry = |(patch, name)| {
            let mut entry = json!(patch);
            entry["ref"] = json!(name);
            entry
        };
        let patches: Vec<_> = patches.iter().zip(&refs).map(entry).collect();
        let mut fetched = json!({"branch": branch, "pull_request": pull_request, "patches": patches});
        if !branches.is_empty() {
            fetched["branches"] = json!(branches);
        }
        return output::json(&fetched).map(|()| Exit::Succeeded);
    }
    if patches.is_empty() {
        output::note("The run has made no patch.");
    } else {
        output::print(&listings::patches(patches, &refs))?;
        output::note(&format!(
            "These are in {}. See one with `git show REF`, and take it with `git cherry-pick REF`.",
            delivery.folder.display()
        ));
    }
    if !branches.is_empty() {
        output::note(summary::split(&branches).trim_end());
    }
    output::note(&branch.map_or("The run has no result, and so no branch.".into(), |name| {
        format!("The result is on the branch {name}.")
    }));
    Ok(Exit::Succeeded)
}

/// Gives the pull request's address, if there is just one. Those of a split go in its `branches`.
pub async fn publish(
    publisher: &Publisher,
    client: &Client,
    run: &RunId,
    name: Option<&str>,
    branches: &mut Vec<BranchReport>,
) -> Result<Option<String>> {
    Ok(match publisher.publish(client, run, name).await? {
        Published::Opened(url) | Published::Existing(url) => Some(url),
        Published::Pushed => None,
        Published::Split(published) => {
            *branches = published;
            None
        }
        Published::Nothing(why) => {
            output::note(&format!("Nothing is pushed, since {why}."));
            None
        }
    })
}

/// Makes the branch of a run that has one, and says where it is.
pub async fn hand_over(client: &Client, report: &Report) -> Result<()> {
    if report.findings.branch.is_some() {
        let delivery = Delivery::prepare(client, &report.progress.run, None).await?;
        let name = delivery.branch(None).await?.unwrap_or_default();
        let same = if delivery.patches.branch.is_some_and(|branch| branch.attempt.is_none()) {
            ", which changes nothing"
        } else {
            ""
        };
        output::note(&format!("The result is on the branch {name} in {}{same}.", delivery.folder.display()));
    }
    Ok(())
}
