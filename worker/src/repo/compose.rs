//! Applying patches in order. The result depends on nothing but the patches and their order.
//!
//! Most patches find their files as they expect them, and are applied in memory. git merges the rest.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use muster_git::records;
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

#[derive(Clone)]
pub struct MergeConflict {
    pub paths: Vec<Vec<u8>>,
    /// git's own words on it.
    pub account: String,
    pub is_binary: bool,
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
        // Giving the tree the patch's parent makes that the base of the merge.
        let tree = format!("{}^{{tree}}", self.start_at(tree).await?.commit);
        let parent = format!("{}^", patch.commit);
        let git = self.git.anonymous();
        let ours = git.text(&["commit-tree", "-p", &parent, "-m", "Joined so far", &tree]).await?;
        let git = git.configured("merge.directoryRenames", "false").configured("merge.conflictStyle", "diff3");
        let merged =
            git.output(&["merge-tree", "--write-tree", "-z", "--name-only", &ours, &patch.commit], &[]).await?;
        let said = String::from_utf8_lossy(&merged.stderr);
        ensure!(
            matches!(merged.status.code(), Some(0 | 1)) && !merged.stdout.is_empty(),
            "git merge-tree failed: {said}"
        );
        // The tree and the paths in conflict come first, and an empty record divides them from the messages.
        let end = merged.stdout.windows(2).position(|pair| pair == [0, 0]).unwrap_or(merged.stdout.len());
        let mut names = records(&merged.stdout[..end]);
        let result = str::from_utf8(names.next().context("git merge-tree gave no tree")?)?;
        let clash = (!merged.status.success()).then(|| {
            let messages = records(&merged.stdout[end..]).map(String::from_utf8_lossy);
            let account: String = messages.filter(|it| it.starts_with("CONFLICT") && it.ends_with('\n')).collect();
            let account = account.replace(&ours, "THEIRS").replace(&patch.commit, "YOURS");
            let is_binary = records(&merged.stdout[end..]).any(|kind| kind == b"CONFLICT (binary)");
            MergeConflict { is_binary, paths: names.map(Vec::from).collect(), account }
        });
        Ok((self.diff(&ours, result).await?, clash))
    }
}
