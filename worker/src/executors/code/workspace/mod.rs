//! An attempt's worktree, with the commit that it starts from, what it may write, and what it has changed.

mod verify;

use std::{collections::BTreeSet, ffi::OsString, sync::Arc};

use anyhow::Result;
use muster_git::MergeConflict;
use muster_types::{
    blob::Blob,
    code::Patch,
    failure::{Cause, Failure},
    pattern::name_of,
    template, text,
    wire::CodeContext,
};

use crate::{
    context::{AttemptContext, CommandSite},
    outcome::Halt,
    prompt::with_feedback,
    repo::{Bundled, Cache, Change, Start, Tree, Worktree},
    tools::{Files, Scope},
};

pub struct Workspace<'a> {
    pub code: &'a CodeContext,
    pub scope: Scope,
    /// Whether the files may differ from `changes`.
    pub is_changed: bool,
    cache: Arc<Cache>,
    /// `None` only as it is given back.
    worktree: Option<Worktree>,
    start: Start,
    /// Where work that builds on this would start, if that is likely.
    next_start: Option<Start>,
    changes: Vec<Change>,
    patch: Option<Patch>,
    /// The patch as text.
    diff: String,
    /// Whether it started from an earlier patch, and so may hold the markers of a conflict.
    is_resumed: bool,
    /// The changes that were in place when `setup` last ran.
    installed: Vec<Change>,
}

/// How a check went.
pub struct CheckRun {
    /// If it failed, how: for people, and raw for a model.
    pub verdict: Result<(), (Failure, String)>,
    /// With paths that start from the repository's top.
    pub printed: String,
    /// The tracked files that it changed.
    pub touched: Vec<String>,
}

impl Drop for Workspace<'_> {
    fn drop(&mut self) {
        if let Some(worktree) = self.worktree.take() {
            self.cache.give_back(worktree, self.next_start.take().unwrap_or_else(|| self.start.clone()));
        }
    }
}

impl<'a> Workspace<'a> {
    /// Without `may_reuse`, the worktree holds nothing that any earlier attempt installed.
    pub async fn open(
        cx: &AttemptContext<'_>,
        cache: Arc<Cache>,
        code: &'a CodeContext,
        start: Start,
        may_reuse: bool,
    ) -> Result<Self> {
        let assets = &cx.assignment.assets;
        let worktree = match if may_reuse { cache.spare_worktree(&start).await } else { None } {
            Some(worktree) => worktree,
            None => {
                let contents = cx.store.get_all(assets.iter().map(|file| &file.content).collect::<Vec<_>>()).await?;
                cache.new_worktree(&start, assets, contents).await?
            }
        };
        let scope = Scope::new(&cx.assignment.files, &code.writes, code.writes_are_shared);
        let worktree = Some(worktree);
        Ok(Self {
            code,
            scope,
            is_changed: false,
            cache,
            worktree,
            start,
            next_start: None,
            changes: vec![],
            patch: None,
            diff: String::new(),
            is_resumed: false,
            installed: vec![],
        })
    }

    pub fn worktree(&self) -> &Worktree {
        self.worktree.as_ref().expect("a workspace has its worktree until it is dropped")
    }

    pub fn files(&self, cx: &AttemptContext<'_>, room: usize) -> Files<'_> {
        Files {
            worktree: self.worktree(),
            encoding: muster_types::spec::encoding(cx.assignment.encoding.as_deref()),
            room,
        }
    }

    /// Starts again from another commit.
    pub async fn move_to(&mut self, start: &Start) -> Result<()> {
        self.start = start.clone();
        self.worktree().reset(&self.cache, &self.start).await
    }

    /// Runs the job's `setup`. It runs for every attempt, since the tree may ask for other dependencies than the last did.
    pub async fn set_up(&mut self, cx: &mut AttemptContext<'_>) -> Result<(), Halt> {
        let Some(setup) = &self.code.setup else { return Ok(()) };
        let site = CommandSite::new(self.worktree().expose(), &[])?;
        let finished = cx.commands.execute("setup", setup, &site, &[]).await?;
        if finished.failure().is_some() {
            self.worktree().restore().await?;
        }
        site.verdict(Cause::SetupFailed, "setup", setup, &finished).map_err(with_feedback)?;
        if let Some(worktree) = &mut self.worktree {
            worktree.keep_untracked().await?;
            worktree.restore().await?;
        }
        self.installed = self.changes.clone();
        Ok(())
    }

    /// Takes in what a command did. A file that the subtask names, or that the command staged, is part of that even
    /// if git ignores it or `setup` made it.
    pub async fn take_in(&mut self, cx: &mut AttemptContext<'_>) -> Result<Option<Patch>, Halt> {
        let worktree = self.worktree();
        let named = self.scope.literals(true).map(OsString::from);
        for path in named.chain(worktree.staged_by_command(&self.start.commit).await?).collect::<Vec<_>>() {
            if worktree.folder.start.join(&path).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                worktree.stage(path.as_ref()).await?;
            }
        }
        self.is_changed = true;
        self.patch(cx).await
    }

    /// Whether the work so far adds and removes the very lines that `earlier` did.
    pub async fn repeats(&self, earlier: &Patch) -> Result<bool> {
        self.cache.changes(earlier).await?;
        let lines = async |revisions: [&str; 2]| {
            let args = [&["diff", "--unified=0", "--binary", "--no-renames"], &revisions[..]].concat();
            let diff = self.worktree().git().run(&args).await?;
            let is_edit =
                |line: &&[u8]| ![&b"@@"[..], b"index ", b"new file", b"--- "].iter().any(|it| line.starts_with(it));
            anyhow::Ok(diff.split(|byte| *byte == b'\n').filter(is_edit).map(Vec::from).collect::<Vec<_>>())
        };
        Ok(lines(["--cached", &self.start.commit]).await?
            == lines([&format!("{}^", earlier.commit), &earlier.commit]).await?)
    }

    /// Applies an earlier attempt's patch on top of `tree`, which is that of the start.
    pub async fn resume(&mut self, tree: &Tree, patch: &Patch) -> Result<Option<MergeConflict>> {
        let (changes, clash) = self.cache.merge(tree, patch).await?;
        // The merge follows a file that another subtask has renamed.
        let moved = changes.iter().filter(|change| tree.get(&change.path) != change.new.as_ref());
        let own = self.cache.changes(patch).await?;
        for change in moved.filter(|change| own.iter().all(|it| it.path != change.path)) {
            self.name(change).into_iter().for_each(|name| self.scope.add(name));
        }
        let mut tree = tree.clone();
        tree.apply(&changes);
        self.worktree().check_out(&self.cache.start_at(&tree).await?).await?;
        self.is_changed = true;
        self.is_resumed = true;
        Ok(clash)
    }

    /// Makes an edit that `exhibit` kept.
    pub async fn redo(&mut self, edit: &[u8]) -> Result<()> {
        let git = self.worktree().git().within(&self.worktree().expose().top);
        self.is_changed = true;
        let apply = async || git.feed(&["apply", "--index", "--whitespace=nowarn"], edit).await.map(drop);
        if apply().await.is_ok() {
            return Ok(());
        }
        // git refuses a file whose times the index has wrong, as a saved index may.
        git.run(&["update-index", "-q", "--refresh"]).await?;
        apply().await
    }

    /// `None` for a file outside the job's folder.
    fn name(&self, change: &Change) -> Option<String> {
        change.path.strip_prefix(self.cache.base.prefix.as_bytes()).map(name_of)
    }

    /// All that has changed since the start, if anything has.
    pub async fn patch(&mut self, cx: &mut AttemptContext<'_>) -> Result<Option<Patch>, Halt> {
        if !std::mem::take(&mut self.is_changed) {
            return Ok(self.patch.clone());
        }
        let message = text::line(&cx.assignment.subtask, 200);
        let is_new = |changes: &[Change]| !changes.is_empty() && changes != self.changes;
        // The patch needs no index, so where the changes are known, it is made while git writes that.
        let peeked = self.worktree().peek(&self.start).await?;
        let snapshot = async {
            let changes = self.worktree().snapshot(&self.start, peeked.as_deref()).await?;
            let diff = if is_new(&changes) { Some(self.diff().await?) } else { None };
            anyhow::Ok((changes, diff))
        };
        let early = async {
            let Some(changes) = peeked.as_deref().filter(|changes| is_new(changes)) else { return Ok(None) };
            Ok(Some(tokio::try_join!(self.cache.patch(&message, changes), self.prepare_next_start(changes))?))
        };
        let ((changes, diff), early) = tokio::try_join!(snapshot, early)?;
        if let Some(diff) = diff {
            let made = match early.filter(|_| peeked.as_ref() == Some(&changes)) {
                Some((made, next_start)) => {
                    self.next_start = next_start;
                    made
                }
                None => self.cache.patch(&message, &changes).await?,
            };
            self.patch = Some(keep_patch(cx, made));
            self.diff = diff;
        } else if changes.is_empty() {
            self.patch = None;
            self.diff.clear();
        }
        self.changes = changes;
        Ok(self.patch.clone())
    }

    /// Work that builds on other work is likely to be built on in turn.
    async fn prepare_next_start(&self, changes: &[Change]) -> Result<Option<Start>> {
        let Some(mut tree) = self.start.tree.clone().filter(|tree| tree.changed_files() > 0) else { return Ok(None) };
        tree.apply(changes);
        self.cache.start_at(&tree).await.map(Some)
    }

    /// The patch as text, as of the last `patch`.
    pub async fn diff(&self) -> Result<String> {
        self.worktree().git().text(&["diff", "--cached", "--relative", "--find-renames", &self.start.commit]).await
    }

    /// What the patches that it starts from have changed, with the names of their files, if that takes up to `most` bytes.
    pub async fn earlier_diff(&self, most: usize) -> Result<Option<(String, Vec<String>)>> {
        let files = self.start.tree.as_ref().map_or(0, Tree::changed_files);
        // The diff of one file takes a hundred bytes or more.
        if !(1..=most / 100).contains(&files) {
            return Ok(None);
        }
        let diff = self.cache.shown_diff(&self.start.commit).await?;
        Ok((!diff.is_empty() && diff.len() <= most).then(|| (diff, self.changed_earlier())))
    }

    /// The files that the patches which it starts from have changed.
    pub fn changed_earlier(&self) -> Vec<String> {
        let changes = self.start.tree.iter().flat_map(|tree| self.cache.tree.towards(tree));
        changes.filter_map(|change| self.name(&change)).collect()
    }

    /// Logs the diff, keeps it for the cache, and gives it for the critic, if the subtask has one.
    pub async fn diff_for_review(&self, cx: &mut AttemptContext<'_>) -> Result<Option<Box<Blob>>> {
        cx.log.add("diff", &self.diff);
        if cx.assignment.caching.is_some() && !self.changes.is_empty() {
            let exact = ["diff", "--cached", "--binary", "--full-index", "--no-renames", &self.start.commit];
            cx.edit_diff = Some(self.worktree().git().run(&exact).await?.into());
            cx.files_seen.changed.extend(self.changes.iter().filter_map(|change| self.name(change)));
        }
        Ok(cx.assignment.step.critic.then(|| Box::new(cx.store.keep(self.diff.clone().into(), 0))))
    }

    /// `{files}` is those of the subtask's that exist now, with any others that it has changed, and with `to_make`, those that it names and has yet to make.
    pub async fn site(&self, cx: &AttemptContext<'_>, command: &str, to_make: bool) -> Result<CommandSite<'_>> {
        let mut site = CommandSite::new(self.worktree().expose(), &cx.assignment.files)?;
        if template::names(command).any(|name| name == "files") {
            site.files = self.existing_files().await?;
            let is_unmade = |name: &&str| to_make && site.folder.start.join(name).symlink_metadata().is_err();
            site.files.extend(self.scope.literals(false).filter(is_unmade).map(OsString::from).collect::<Vec<_>>());
        }
        Ok(site)
    }

    /// Its own files but for links, and any others that it has changed.
    async fn existing_files(&self) -> Result<Vec<OsString>> {
        let changed: BTreeSet<String> = self.changes.iter().filter_map(|change| self.name(change)).collect();
        let start = &self.worktree().folder.start;
        // Listing a large repository takes longer than many a command does. A name with `%` may not be its file's path.
        let names = self
            .scope
            .only_names()
            .map(|names| names | &changed)
            .filter(|names| names.iter().all(|name| !name.contains('%')));
        let candidates = match names {
            Some(names) => {
                let exists = |name: &String| start.join(name).symlink_metadata().is_ok_and(|found| !found.is_dir());
                names.into_iter().filter(exists).map(|name| (name.clone(), name.into())).collect()
            }
            None => self.worktree().files().await?,
        };
        let is_wanted = |(name, path): &(String, OsString)| {
            self.scope.owns(name) && !start.join(path).is_symlink() || changed.contains(name)
        };
        Ok(candidates.into_iter().filter(is_wanted).map(|(_, path)| path).collect())
    }

    /// Fails unless the check passes, and gives what it printed.
    pub async fn check(
        &mut self,
        cx: &mut AttemptContext<'_>,
        what: &str,
        command: &str,
        stdin: &str,
    ) -> Result<String, Halt> {
        let CheckRun { verdict, printed, .. } = self.run_check(cx, what, command, stdin).await?;
        verdict.map(|()| printed).map_err(with_feedback)
    }

    /// Runs a check on the work as it stands, and undoes whatever the check itself changed.
    pub async fn run_check(
        &mut self,
        cx: &mut AttemptContext<'_>,
        what: &str,
        command: &str,
        stdin: &str,
    ) -> Result<CheckRun, Halt> {
        self.patch(cx).await?;
        // The work may have changed what there is to install.
        if self.code.setup.is_some() && self.installed != self.changes {
            self.worktree().purge().await?;
            self.set_up(cx).await?;
        }
        let site = self.site(cx, command, false).await?;
        let finished = cx.commands.execute(what, command, &site, stdin.as_bytes()).await;
        let touched = self.worktree().undo().await?;
        let finished = finished?;
        let printed = finished.printed().replace(&format!("{}/", site.folder.top.display()), "");
        Ok(CheckRun { verdict: site.verdict(Cause::CheckFailed, what, command, &finished), printed, touched })
    }
}

pub fn keep_patch(cx: &mut AttemptContext<'_>, Bundled { commit, bundle, files }: Bundled) -> Patch {
    // Assignments name many patches, so none travels inline.
    Patch { commit, bundle: cx.store.keep(bundle, 0), files: files as u32 }
}

/// "its patch conflicts with the work of `a`".
pub fn describe_conflict(code: &CodeContext) -> String {
    match &code.rivals[..] {
        [] => "its patch conflicts with what it depends on".into(),
        rivals => format!(
            "its patch conflicts with the work of {}",
            text::some_of(rivals.iter().map(|(id, _)| id.as_str()), 3)
        ),
    }
}
