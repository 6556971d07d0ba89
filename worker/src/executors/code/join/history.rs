//! The commits of a run's branch: one for each subtask, or one in all.

use std::collections::BTreeMap;

use muster_types::wire::AcceptedPatch;

use crate::{
    context::AttemptContext,
    executors::code::commit_message::{commit_message, squashed_message},
    outcome::Halt,
    repo::{Cache, Change, Commits, Composition},
};

type Commit = (String, Vec<Change>);

pub struct History {
    pub commits: Commits,
    /// For each subtask that changed anything, the commit that completes its work.
    pub by_subtask: BTreeMap<String, String>,
}

impl History {
    /// `patches` are those of the composition's steps.
    pub async fn write(
        cx: &AttemptContext<'_>,
        cache: &Cache,
        patches: &[&AcceptedPatch],
        composition: &Composition,
        squash: bool,
    ) -> Result<Self, Halt> {
        let (planned, lasts) = match squash && !patches.is_empty() {
            true => {
                let changes = cache.tree.towards(&composition.tree);
                (vec![(squashed_message(cx, None, patches, changes.len()), changes)], vec![0; patches.len()])
            }
            false => plan_commits(cx, cache, patches, composition).await?,
        };
        let planned: Vec<_> = planned.iter().map(|(message, changes)| (message.as_str(), &changes[..])).collect();
        let commits = cache.commit(&planned).await?;
        let by_subtask =
            patches.iter().zip(lasts).map(|(patch, last)| (patch.subtask.clone(), commits.ids[last].clone()));
        Ok(Self { by_subtask: by_subtask.collect(), commits })
    }
}

/// Each commit's message and changes, and the position of each patch's last. A pipeline has one for each stage.
async fn plan_commits(
    cx: &AttemptContext<'_>,
    cache: &Cache,
    patches: &[&AcceptedPatch],
    composition: &Composition,
) -> Result<(Vec<Commit>, Vec<usize>), Halt> {
    let mut commits = vec![];
    let mut lasts = vec![];
    let mut tree = cache.tree.clone();
    for (accepted, (_, changes)) in patches.iter().zip(&composition.steps) {
        let mut reached = None;
        for stage in &accepted.stages {
            let own = cache.changes(&stage.patch).await?;
            let mut next = tree.clone();
            next.apply(&own);
            let step = reached.as_ref().unwrap_or(&tree).towards(&next);
            // A stage whose files another subtask has changed since is left to the merged commit that follows.
            if !step.is_empty() && own.iter().all(|change| tree.takes(change)) {
                commits.push((commit_message(&cx.ticket.run, stage, step.len()), step));
                reached = Some(next);
            }
        }
        tree.apply(changes);
        match reached.map(|reached| reached.towards(&tree)) {
            Some(rest) if rest.is_empty() => {}
            rest => {
                let changes = rest.unwrap_or_else(|| changes.to_vec());
                commits.push((commit_message(&cx.ticket.run, accepted, changes.len()), changes));
            }
        }
        lasts.push(commits.len() - 1);
    }
    Ok((commits, lasts))
}
