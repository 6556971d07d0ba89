//! Merging a commit's change into another tree, without a checkout.

use anyhow::{Context, Result, ensure};

use crate::{Git, records};

pub struct Merged {
    /// A throwaway commit of the tree that the change was merged into.
    pub before: String,
    /// The result. Where there is a conflict, its files hold git's markers.
    pub tree: String,
    pub conflict: Option<MergeConflict>,
}

#[derive(Clone)]
pub struct MergeConflict {
    pub is_binary: bool,
    pub paths: Vec<Vec<u8>>,
    /// git's own, in which the change is YOURS and the tree is THEIRS.
    pub account: String,
}

impl Git {
    /// Merges what `commit` changes of its parent into the tree of `onto`.
    pub async fn merge_onto(&self, onto: &str, commit: &str) -> Result<Merged> {
        let git = self.anonymous().configured("merge.directoryRenames", "false");
        let git = git.configured("merge.conflictStyle", "diff3");
        // Giving the tree the commit's parent makes that the base of the merge.
        let parent = format!("{commit}^");
        let tree = format!("{onto}^{{tree}}");
        let before = git.text(&["commit-tree", "--no-gpg-sign", "-p", &parent, "-m", "Joined so far", &tree]).await?;
        let merged = git.output(&["merge-tree", "--write-tree", "-z", "--name-only", &before, commit], &[]).await?;
        let has_merged = matches!(merged.status.code(), Some(0 | 1)) && !merged.stdout.is_empty();
        ensure!(has_merged, "git merge-tree failed: {}", String::from_utf8_lossy(&merged.stderr));

        // The tree and the paths in conflict come first, and an empty record divides them from the messages.
        let end = merged.stdout.windows(2).position(|pair| pair == [0, 0]).unwrap_or(merged.stdout.len());
        let (names, messages) = merged.stdout.split_at(end);
        let mut names = records(names);
        let tree = str::from_utf8(names.next().context("git merge-tree gave no tree")?)?.to_owned();
        let conflict = (!merged.status.success()).then(|| {
            let lines = records(messages).map(String::from_utf8_lossy);
            let account: String = lines.filter(|it| it.starts_with("CONFLICT") && it.ends_with('\n')).collect();
            MergeConflict {
                is_binary: records(messages).any(|kind| kind == b"CONFLICT (binary)"),
                paths: names.map(Vec::from).collect(),
                account: account.replace(&before, "THEIRS").replace(commit, "YOURS"),
            }
        });
        Ok(Merged { before, tree, conflict })
    }
}
