//! A checkout that one attempt has to itself.
//!
//! muster's own git commands use the cache and an index that no confined command can write. The `.git` in the
//! checkout is a throwaway for the job's commands, so nothing that they put there is ever obeyed.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_git::{Git, records};
use muster_service::compute;
use muster_types::{
    pattern::{name_of, normalise},
    spec::File,
};

use super::{ATTRIBUTES, Cache, Change, Entry, Start, Tree, locked, watcher::Watcher};
use crate::{process::Folder, repo::home::remove_all};

/// git looks through fewer files than this in a millisecond or two.
const LEAST_WATCHED: usize = 500;

/// A saved index is replaced once it is out of date for this many files.
const MOST_STALE: usize = 64;

/// Their names go on a command line.
const MOST_PEEKED: usize = 100;

pub struct Worktree {
    pub folder: Folder,
    git: Git,
    /// The assets, and what `setup` made. They outlast a reset, and are no part of any patch.
    kept: BTreeSet<Vec<u8>>,
    known: Mutex<Known>,
    /// Only a large worktree has one.
    watcher: Mutex<Option<Watcher>>,
    saved_index: Mutex<Option<SavedIndex>>,
}

/// An earlier index. Going back to its tree needs only a link to it, where git would write a whole new one.
struct SavedIndex {
    tree: Tree,
    /// How many files have been written since. git has to read those again whenever it looks through the worktree.
    stale: usize,
}

/// What is known of a worktree without looking. Each look through a large one takes tens of milliseconds.
#[derive(Default)]
struct Known {
    /// What its index holds.
    tree: Option<Tree>,
    /// Its tracked files are as its index has them.
    is_settled: bool,
    /// It has no other file or folder, but for those that are kept.
    is_tidy: bool,
    /// It was settled and tidy when its watcher last forgot, so that has heard of all that differs.
    is_watched: bool,
    /// The commit that it was reset to, if nothing has touched it since.
    fresh_at: Option<String>,
}

impl Cache {
    /// A worktree at `commit`, if one is spare.
    pub async fn spare_worktree(&self, start: &Start) -> Option<Worktree> {
        let spare = locked(&self.spare).pop()?;
        let worktree = spare.await.ok()??;
        worktree.reset(self, start).await.ok().map(|()| worktree)
    }

    pub async fn new_worktree(&self, start: &Start, assets: &[File], contents: Vec<Bytes>) -> Result<Worktree> {
        let moved =
            |file: &File| File { name: normalise(&format!("{}{}", self.base.prefix, file.name)), ..file.clone() };
        let parent = self.folder.path().to_owned();
        let assets = assets.iter().map(moved).collect::<Vec<_>>();
        let has_assets = !assets.is_empty();
        let mut folder = tokio::task::spawn_blocking(move || Folder::holding(&parent, &assets, &contents)).await??;
        folder.start = folder.top.join(&self.base.prefix);
        folder.is_confined = true;
        folder.readable.push(self.path().join("objects"));
        let git = self.git.clone().within(&folder.top).with("GIT_WORK_TREE", &folder.top);
        let git =
            git.with("GIT_INDEX_FILE", folder.private("index")).configured("core.excludesFile", folder.private("kept"));
        let mut worktree = Worktree {
            folder,
            git,
            kept: BTreeSet::new(),
            known: Mutex::default(),
            watcher: Mutex::default(),
            saved_index: Mutex::default(),
        };
        worktree.check_out(start).await?;
        locked(&worktree.known).is_tidy = true;
        if has_assets {
            worktree.keep_untracked().await?;
        }
        worktree.furnish(self, &start.commit)?;
        if self.tree.base_files() >= LEAST_WATCHED {
            let top = worktree.folder.top.clone();
            let kept = worktree.kept.clone();
            worktree.watcher = Mutex::new(tokio::task::spawn_blocking(move || Watcher::start(&top, &kept)).await?);
        }
        Ok(worktree)
    }

    /// It is reset to `likely`, the next attempt's likely start, while the worker reports this attempt and claims that one.
    pub fn give_back(self: &Arc<Self>, worktree: Worktree, likely: Start) {
        let cache = self.clone();
        let reset = async move { worktree.reset(&cache, &likely).await.ok().map(|()| worktree) };
        locked(&self.spare).push(tokio::spawn(reset));
    }
}

impl Worktree {
    /// git, in the folder that names start from.
    pub fn git(&self) -> Git {
        self.git.clone().within(&self.folder.start).configured("core.quotePath", "false")
    }

    /// Leaves nothing of an earlier attempt but what `setup` made.
    pub async fn reset(&self, cache: &Cache, start: &Start) -> Result<()> {
        if locked(&self.known).fresh_at.as_ref() == Some(&start.commit) {
            return Ok(());
        }
        self.check_out(start).await?;
        self.purge().await?;
        compute(true, || self.furnish(cache, &start.commit))?;
        locked(&self.known).fresh_at = Some(start.commit.clone());
        Ok(())
    }

    /// Its folder, for a command that may change anything in it.
    pub fn expose(&self) -> &Folder {
        let mut known = locked(&self.known);
        if known.is_settled && known.is_tidy {
            let mut watcher = locked(&self.watcher);
            known.is_watched = watcher.as_mut().and_then(|watcher| watcher.forget(&self.kept)).is_some();
            watcher.take_if(|_| !known.is_watched);
        }
        known.is_settled = false;
        known.is_tidy = false;
        known.fresh_at = None;
        &self.folder
    }

    /// The tracked files that may have been written since it was exposed, if that is known to be all that has happened.
    fn written(&self) -> Option<Vec<Vec<u8>>> {
        let known = locked(&self.known);
        let tree = known.tree.as_ref().filter(|_| known.is_watched)?;
        let mut tracked = vec![];
        for path in locked(&self.watcher).as_mut()?.written()? {
            let exists = self.folder.top.join(OsStr::from_bytes(&path)).symlink_metadata().is_ok();
            match (tree.get(&path).is_some(), exists) {
                (true, true) => tracked.push(path),
                // Many tools write a new file, and then move it over the old one.
                (false, false) => {}
                _ => return None,
            }
        }
        Some(tracked)
    }

    /// Removes every file that is not in the last snapshot, ignored ones too, but for what `setup` made.
    pub async fn purge(&self) -> Result<()> {
        if locked(&self.known).is_tidy {
            return Ok(());
        }
        let kept = self.kept.iter().map(|path| OsString::from_vec([b"--exclude=", &pattern(path)[..]].concat()));
        self.git.run(&["clean".into(), "-ffdxq".into()].into_iter().chain(kept).collect::<Vec<_>>()).await?;
        locked(&self.known).is_tidy = true;
        Ok(fs::create_dir_all(&self.folder.start)?)
    }

    pub async fn check_out(&self, start: &Start) -> Result<()> {
        let Known { tree, is_settled, is_tidy, .. } = std::mem::take(&mut *locked(&self.known));
        let changes = tree.filter(|_| is_settled).zip(start.tree.as_ref()).map(|(held, wanted)| held.towards(wanted));
        // Only git's whole checkout deals with files and folders that come and go.
        match changes.filter(|changes| changes.iter().all(|change| change.old.is_some() && change.new.is_some())) {
            Some(changes) if changes.is_empty() => {}
            Some(changes) if self.go_back_to_saved_index(start, changes.len())? => {
                self.git.feed(&["checkout-index", "--force", "-z", "--stdin"], &paths(&changes)).await?;
            }
            Some(changes) => {
                let entries = changes.iter().filter_map(|change| Some((change.new.as_ref()?, &change.path)));
                let entries = entries
                    .flat_map(|(new, path)| [format!("{} {}\t", new.mode, new.id).as_bytes(), path, b"\0"].concat());
                self.git.feed(&["update-index", "-z", "--index-info"], &entries.collect::<Vec<u8>>()).await?;
                self.git.feed(&["checkout-index", "--force", "--index", "-z", "--stdin"], &paths(&changes)).await?;
                if start.tree.as_ref().is_some_and(|tree| tree.base_files() >= LEAST_WATCHED) {
                    self.save_index(start)?;
                }
            }
            None => drop(self.git.run(&["read-tree", "--reset", "-u", &start.commit]).await?),
        }
        *locked(&self.known) = Known { tree: start.tree.clone(), is_settled: true, is_tidy, ..Known::default() };
        Ok(())
    }

    /// git never writes to an index, but puts a new file in its place, so a link keeps the old one.
    fn save_index(&self, start: &Start) -> Result<()> {
        remove_all(&self.folder.private("saved-index"));
        fs::hard_link(self.folder.private("index"), self.folder.private("saved-index"))?;
        *locked(&self.saved_index) = start.tree.clone().map(|tree| SavedIndex { tree, stale: 0 });
        Ok(())
    }

    /// Makes the saved index the current one, if that is of `start`. The caller then writes the `files` that differ.
    fn go_back_to_saved_index(&self, start: &Start, files: usize) -> Result<bool> {
        let mut saved = locked(&self.saved_index);
        let is_usable = |saved: &&mut SavedIndex| {
            saved.stale + files <= MOST_STALE
                && start.tree.as_ref().is_some_and(|tree| saved.tree.towards(tree).is_empty())
        };
        let Some(saved) = saved.as_mut().filter(is_usable) else { return Ok(false) };
        saved.stale += files;
        fs::remove_file(self.folder.private("index"))?;
        fs::hard_link(self.folder.private("saved-index"), self.folder.private("index"))?;
        Ok(true)
    }

    /// Makes the scratch space, and a `.git` in which `git diff` and `git mv` work.
    fn furnish(&self, cache: &Cache, commit: &str) -> Result<()> {
        let git = self.folder.top.join(".git");
        let scratch = self.folder.scratch();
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
        let index = self.folder.private("index");
        let copy = git.join("index");
        fs::copy(&index, &copy)?;
        Ok(fs::File::options().append(true).open(copy)?.set_modified(index.metadata()?.modified()?)?)
    }

    /// Has every file that git does not track stay from now on, and stay out of patches.
    pub async fn keep_untracked(&mut self) -> Result<()> {
        self.kept = records(&self.untracked().await?).map(Vec::from).collect();
        let patterns: Vec<Vec<u8>> = self.kept.iter().map(|path| pattern(path)).collect();
        Ok(fs::write(self.folder.private("kept"), patterns.join(&b'\n'))?)
    }

    /// Ignored files and empty folders too.
    async fn untracked(&self) -> Result<Vec<u8>> {
        self.git.run(&["ls-files", "-z", "--others", "--directory"]).await
    }

    /// How it differs from `start`, if some plain files were written and nothing else has happened. This is quicker than a
    /// snapshot, since it leaves the index alone.
    pub async fn peek(&self, start: &Start) -> Result<Option<Vec<Change>>> {
        let held = locked(&self.known).tree.clone();
        let (Some(written), Some(mut tree), Some(first)) = (self.written(), held, &start.tree) else { return Ok(None) };
        let mode_of = |path: &Vec<u8>| {
            let file =
                self.folder.top.join(OsStr::from_bytes(path)).symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            tree.get(path).filter(|entry| entry.is_plain_file())?;
            Some(if file.mode() & 0o100 == 0 { "100644" } else { "100755" })
        };
        let modes = written.iter().map(mode_of).collect::<Option<Vec<_>>>();
        let Some(modes) = modes.filter(|modes| (1..=MOST_PEEKED).contains(&modes.len())) else { return Ok(None) };
        let hash = ["hash-object", "-w", "--no-filters", "--"].map(OsStr::new).into_iter();
        let args: Vec<&OsStr> = hash.chain(written.iter().map(|path| OsStr::from_bytes(path))).collect();
        let Ok(ids) = self.git.text(&args).await else { return Ok(None) };
        for ((path, mode), id) in written.iter().zip(modes).zip(ids.lines()) {
            tree.apply(&[Change {
                path: path.clone(),
                old: None,
                new: Some(Entry { mode: mode.into(), id: id.into() }),
            }]);
        }
        Ok(Some(first.towards(&tree)))
    }

    /// Takes in all that has changed, and says how it differs from `start`. `peeked` is that, if it is known.
    pub async fn snapshot(&self, start: &Start, peeked: Option<&[Change]>) -> Result<Vec<Change>> {
        let written = self.written();
        let held = std::mem::take(&mut *locked(&self.known)).tree;
        if let (Some([]), Some(held), Some(first)) = (written.as_deref(), held, &start.tree) {
            let changes = first.towards(&held);
            *locked(&self.known) = Known { tree: Some(held), is_settled: true, is_tidy: true, ..Known::default() };
            return Ok(changes);
        }
        let is_heard = written.is_some();
        let (modified, untracked) = match written {
            Some(written) => (written.iter().flat_map(|path| path.iter().copied().chain([0])).collect(), vec![]),
            None => tokio::try_join!(
                self.git.run(&["diff-files", "-z", "--name-only", "--ignore-submodules"]),
                self.untracked()
            )?,
        };
        // A peek has stored the files' contents already.
        let update: &[&str] = match peeked.filter(|_| is_heard) {
            Some(_) => &["update-index", "--info-only", "-z", "--stdin"],
            None => &["update-index", "-z", "--stdin"],
        };
        // Most work changes only files that are there, and then one look is enough.
        let is_plain = records(&untracked).all(|path| self.kept.contains(path))
            && (modified.is_empty() || self.git.feed(update, &modified).await.is_ok());
        if !is_plain {
            let added = self.git.run(&["add", "--all"]).await;
            added.context(
                "its changes cannot be committed; a nested git repository, for one, must be ignored or removed",
            )?;
        }
        let changes = match peeked.filter(|_| is_plain && is_heard) {
            Some(changes) => changes.to_vec(),
            None => {
                Change::list(&self.git.run(&["diff-index", "--cached", "-z", "--no-renames", &start.commit]).await?)
            }
        };
        let mut tree = start.tree.clone();
        tree.iter_mut().for_each(|tree| drop(tree.apply(&changes)));
        *locked(&self.known) = Known { tree, is_settled: true, is_tidy: is_plain, ..Known::default() };
        Ok(changes)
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

    /// Restores it after a check, and gives the tracked files that the check changed.
    pub async fn undo(&self) -> Result<Vec<String>> {
        if self.written().is_some_and(|written| written.is_empty()) {
            let mut known = locked(&self.known);
            known.is_settled = true;
            known.is_tidy = true;
            return Ok(vec![]);
        }
        let touched = self.git.run(&["diff", "--name-only", "-z", "--ignore-submodules"]).await?;
        self.restore().await?;
        Ok(records(&touched).map(name_of).collect())
    }

    /// Undoes what has changed since the last snapshot. Ignored files stay, so that a second build is quick.
    pub async fn restore(&self) -> Result<()> {
        self.git.run(&["checkout-index", "--all", "--force", "--index"]).await?;
        self.git.run(&["clean", "-ffdq"]).await?;
        locked(&self.known).is_settled = true;
        Ok(fs::create_dir_all(&self.folder.start)?)
    }

    /// Takes in one file, or its absence, even if git would ignore it.
    pub async fn stage(&self, path: &Path) -> Result<()> {
        *locked(&self.known) = Known::default();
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
        let answers = self.git.feed(&["check-attr", "--cached", "-z", "--stdin", "filter"], &paths(changes)).await?;
        let values = answers.split(|byte| *byte == 0).skip(2).step_by(3);
        Ok(changes.iter().zip(values).find(|(_, value)| *value == b"lfs").map(|(change, _)| change))
    }
}

fn paths(changes: &[Change]) -> Vec<u8> {
    changes.iter().flat_map(|change| change.path.iter().copied().chain([0])).collect()
}

/// The pattern that has git ignore one path, and no other.
fn pattern(path: &[u8]) -> Vec<u8> {
    let escaped = path.iter().flat_map(|&byte| [b'\\', byte].into_iter().skip(usize::from(!b"\\*?[ ".contains(&byte))));
    [b'/'].into_iter().chain(escaped).collect()
}
