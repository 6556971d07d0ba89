//! Applying patches in order. The result depends on nothing but the patches and their order.
//!
//! Most patches find their files as they expect them, and are applied in memory. git merges the rest.

use std::sync::Arc;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use muster_git::MergeConflict;
use muster_types::{code::Patch, wire::AcceptedPatch};

use super::{Cache, Change, Tree, locked};

/// Patches that have been applied one after another.
#[derive(Clone)]
pub struct Composition {
    pub tree: Tree,
    /// The position of each patch that changed anything, and what it changed.
    pub steps: Vec<(usize, Arc<[Change]>)>,
    /// The position of each that was passed over, its conflict, and the earlier ones that changed the same files.
    pub clashes: Vec<(usize, MergeConflict, Vec<usize>)>,
}

impl Cache {
    pub async fn compose(&self, links: &[&AcceptedPatch]) -> Result<Composition> {
        let (done, mut line) = self.composed_start(links);
        let reads: Vec<_> = links[done..].iter().map(|link| self.changes(&link.patch)).collect();
        stream::iter(reads).buffered(8).try_collect::<Vec<_>>().await?;
        for (position, link) in links.iter().enumerate().skip(done) {
            match self.merge(&line.tree, &link.patch).await? {
                (changes, None) => {
                    let made = line.tree.apply(&changes);
                    line.steps.extend((!made.is_empty()).then_some((position, made.into())));
                }
                (_, Some(clash)) => {
                    let all = try_join_all(links[..=position].iter().map(|link| self.changes(&link.patch))).await?;
                    let unexpected = all[position].iter().filter(|change| !line.tree.takes(change));
                    let paths: Vec<&Vec<u8>> = unexpected.map(|change| &change.path).chain(&clash.paths).collect();
                    let is_rival = |&other: &usize| all[other].iter().any(|it| paths.iter().any(|path| it.meets(path)));
                    let rivals = (0..position).filter(is_rival).collect();
                    line.clashes.push((position, clash, rivals));
                }
            }
        }
        if done < links.len() {
            *locked(&self.last_composed) =
                Some((links.iter().map(|link| link.patch.commit.clone()).collect(), line.clone()));
        }
        Ok(line)
    }

    /// How many of the first `links` have been applied already, and the result. Along a chain, that is all but the last.
    fn composed_start(&self, links: &[&AcceptedPatch]) -> (usize, Composition) {
        match &*locked(&self.last_composed) {
            Some((commits, composed))
                if commits.iter().eq(links.iter().take(commits.len()).map(|link| &link.patch.commit)) =>
            {
                (commits.len(), composed.clone())
            }
            _ => (0, Composition { tree: self.tree.clone(), steps: vec![], clashes: vec![] }),
        }
    }

    /// The changes that apply `patch` to `tree`. Where there is a conflict, they hold git's markers.
    pub async fn merge(&self, tree: &Tree, patch: &Patch) -> Result<(Vec<Change>, Option<MergeConflict>)> {
        let changes = self.changes(patch).await?;
        if changes.iter().all(|change| tree.takes(change)) {
            return Ok((changes.to_vec(), None));
        }
        let merged = self.git.merge_onto(&self.start_at(tree).await?.commit, &patch.commit).await?;
        Ok((self.diff(&merged.before, &merged.tree).await?, merged.conflict))
    }
}
