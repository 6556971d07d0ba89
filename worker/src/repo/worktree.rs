//! A checkout that one attempt has to itself.
//!
//! muster's own git commands use the cache and an index that no confined command can write. The `.git` in the
//! checkout is a throwaway for the job's commands, so nothing that they put there is ever obeyed.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, path::Path};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_shared::{
    git::{Git, records},
    pattern::{name_of, normalise},
    setup::File,
};

use super::{Cache, Change, cache::ATTRIBUTES, home::remove_all, locked};
use crate::process::Folder;

pub struct Worktree {
    pub folder: Folder,
    git: Git,
    /// Patterns for the assets and for what `setup` made. They outlast a reset, and are no part of any patch.
    kept: Vec<Vec<u8>>,
}

impl Cache {
    /// A worktree at `commit`, if one is spare.
    pub async fn spare_worktree(&self, commit: &str) -> Option<Worktree> {
        let worktree = locked(&self.spare).pop()?;
        worktree.reset(self, commit).await.ok().map(|()| worktree)
    }

    pub async fn new_worktree(&self, commit: &str, assets: &[File], contents: Vec<Bytes>) -> Result<Worktree> {
        let moved =
            |file: &File| File { name: normalise(&format!("{}{}", self.base.prefix, file.name)), ..file.clone() };
        let (parent, assets) = (self.folder.path().to_owned(), assets.iter().map(moved).collect::<Vec<_>>());
        let has_assets = !assets.is_empty();
        let mut folder = tokio::task::spawn_blocking(move || Folder::holding(&parent, &assets, &contents)).await??;
        (folder.start, folder.is_confined) = (folder.top.join(&self.base.prefix), true);
        let git = self.git.clone().within(&folder.top).with("GIT_WORK_TREE", &folder.top);
        let git =
            git.with("GIT_INDEX_FILE", folder.private("index")).configured("core.excludesFile", folder.private("kept"));
        let mut worktree = Worktree { folder, git, kept: vec![] };
        worktree.check_out(commit).await?;
        if has_assets {
            worktree.keep_untracked().await?;
        }
        worktree.furnish(self, commit)?;
        Ok(worktree)
    }

    pub fn give_back(&self, worktree: Worktree) {
        locked(&self.spare).push(worktree);
    }
}

impl Worktree {
    /// git, in the folder that names start from.
    pub fn git(&self) -> Git {
        self.git.clone().within(&self.folder.start).configured("core.quotePath", "false")
    }

    /// Leaves nothing of an earlier attempt but what `setup` made.
    pub async fn reset(&self, cache: &Cache, commit: &str) -> Result<()> {
        self.check_out(commit).await?;
        self.purge().await?;
        self.furnish(cache, commit)
    }

    /// Removes every file that is not in the last snapshot, ignored ones too, but for what `setup` made.
    pub async fn purge(&self) -> Result<()> {
        let kept = self.kept.iter().map(|pattern| OsString::from_vec([b"--exclude=", &pattern[..]].concat()));
        self.git.run(&["clean".into(), "-ffdxq".into()].into_iter().chain(kept).collect::<Vec<_>>()).await?;
        Ok(fs::create_dir_all(&self.folder.start)?)
    }

    pub async fn check_out(&self, commit: &str) -> Result<()> {
        self.git.run(&["read-tree", "--reset", "-u", commit]).await.map(drop)
    }

    /// Makes the scratch space, and a `.git` in which `git diff` and `git mv` work.
    fn furnish(&self, cache: &Cache, commit: &str) -> Result<()> {
        let (git, scratch) = (self.folder.top.join(".git"), self.folder.scratch());
        remove_all(&git);
        let left = fs::read_dir(&scratch).into_iter().flatten().flatten();
        left.filter(|entry| entry.file_name() != "cache").for_each(|entry| remove_all(&entry.path()));
        for folder in [git.join("refs"), git.join("info"), git.join("objects/info"), scratch, self.folder.start.clone()]
        {
            fs::create_dir_all(folder)?;
        }
        let config = fs::read_to_string(cache.path().join("config"))?.replace("bare = true", "bare = false");
        fs::write(git.join("config"), config + "[user]\n\tname = muster\n\temail = muster@localhost\n")?;
        fs::write(git.join("HEAD"), format!("{commit}\n"))?;
        fs::write(git.join("info/attributes"), ATTRIBUTES)?;
        fs::write(git.join("objects/info/alternates"), cache.path().join("objects").into_os_string().into_vec())?;
        fs::copy(cache.path().join("shallow"), git.join("shallow"))?;
        // git trusts a file's size and time only if they are older than the index, so the copy must be no newer.
        let (index, copy) = (self.folder.private("index"), git.join("index"));
        fs::copy(&index, &copy)?;
        Ok(fs::File::options().append(true).open(copy)?.set_modified(index.metadata()?.modified()?)?)
    }

    /// Has every file that git does not track stay from now on, and stay out of patches.
    pub async fn keep_untracked(&mut self) -> Result<()> {
        let listing = self.git.run(&["ls-files", "-z", "--others", "--directory"]).await?;
        let escaped = |path: &[u8]| {
            path.iter()
                .flat_map(|&byte| [b'\\', byte].into_iter().skip(usize::from(!b"\\*?[ ".contains(&byte))))
                .collect::<Vec<u8>>()
        };
        self.kept = records(&listing).map(|path| [b"/", &escaped(path)[..]].concat()).collect();
        Ok(fs::write(self.folder.private("kept"), self.kept.join(&b'\n'))?)
    }

    /// Takes in all that has changed, and says how it differs from `start`.
    pub async fn snapshot(&self, start: &str) -> Result<Vec<Change>> {
        let added = self.git.run(&["add", "--all"]).await;
        added
            .context("its changes cannot be committed; a nested git repository, for one, must be ignored or removed")?;
        Ok(Change::list(&self.git.run(&["diff-index", "--cached", "-z", "--no-renames", start]).await?))
    }

    /// The files that a command has added to its own index since `start`, as `git mv` does, from the job's folder.
    pub async fn staged_by_command(&self, start: &str) -> Result<Vec<OsString>> {
        let index = self.folder.top.join(".git/index");
        let written = |path: &Path| path.symlink_metadata().ok().filter(|found| found.is_file())?.modified().ok();
        if written(&index).is_none_or(|time| Some(time) == written(&self.folder.private("index"))) {
            return Ok(vec![]);
        }
        let args =
            ["diff-index", "--cached", "-z", "--name-only", "--relative", "--no-renames", "--diff-filter=A", start];
        let added = self.git().with("GIT_INDEX_FILE", index).run(&args).await.unwrap_or_default();
        Ok(records(&added).map(|path| OsString::from_vec(path.into())).collect())
    }

    /// Empties the folders of submodules, which git does not look into, and returns one that was not empty.
    pub fn empty_submodules<'a>(&self, cache: &'a Cache) -> Option<&'a Vec<u8>> {
        let was_filled = |path: &&Vec<u8>| {
            let folder = self.folder.top.join(OsString::from_vec(path.to_vec()));
            let is_inside = folder.canonicalize().is_ok_and(|real| real == folder);
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter(|_| is_inside);
            entries.map(|entry| remove_all(&entry.path())).count() > 0
        };
        cache.submodules.iter().filter(was_filled).collect::<Vec<_>>().pop()
    }

    /// The tracked files that differ from the last snapshot.
    pub async fn touched(&self) -> Result<Vec<String>> {
        Ok(records(&self.git.run(&["diff", "--name-only", "-z", "--ignore-submodules"]).await?).map(name_of).collect())
    }

    /// Undoes what has changed since the last snapshot. Ignored files stay, so that a second build is quick.
    pub async fn restore(&self) -> Result<()> {
        self.git.run(&["checkout-index", "--all", "--force", "--index"]).await?;
        self.git.run(&["clean", "-ffdq"]).await?;
        Ok(fs::create_dir_all(&self.folder.start)?)
    }

    /// Takes in one file, or its absence, even if git would ignore it.
    pub async fn stage(&self, path: &Path) -> Result<()> {
        let args = ["update-index", "--add", "--remove", "--replace", "--"].map(Path::new);
        let staged = self.git().output(&[&args[..], &[path]].concat(), &[]).await?;
        ensure!(staged.status.success() && staged.stderr.is_empty(), "git cannot track a file of that name");
        Ok(())
    }

    /// The tracked files from the job's folder down, each with its name.
    pub async fn files(&self) -> Result<Vec<(String, OsString)>> {
        let listing = self.git().run(&["ls-files", "-z"]).await?;
        Ok(records(&listing).map(|path| (name_of(path), OsString::from_vec(path.into()))).collect())
    }

    /// The first of the changed files that belongs in Git LFS.
    pub async fn in_lfs<'a>(&self, changes: &'a [Change]) -> Result<Option<&'a Change>> {
        let paths: Vec<u8> = changes.iter().flat_map(|change| change.path.iter().copied().chain([0])).collect();
        let answers = self.git.feed(&["check-attr", "--cached", "-z", "--stdin", "filter"], &paths).await?;
        let values = answers.split(|byte| *byte == 0).skip(2).step_by(3);
        Ok(changes.iter().zip(values).find(|(_, value)| *value == b"lfs").map(|(change, _)| change))
    }
}
