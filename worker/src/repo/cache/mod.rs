//! One run's objects, in a bare repository. Attempts share it without locks: they only add objects, and refs of their own.

mod watcher;
pub mod worktree;

use std::{
    collections::HashMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_git::{Git, bundle_signature, records};
use muster_types::{
    code::{Base, Patch, Repository, is_object_id},
    ids::RunId,
    pattern::name_of,
};
use tempfile::TempDir;
use tokio::{sync::OnceCell, task::JoinHandle};

use super::{
    Change, Composition, Tree, Worktree, locked,
    packs::{Pack, init_bare},
    tree::Entry,
};
use crate::backend::Backend;

/// A worktree holds each file exactly as it is committed, whatever the repository's own attributes say.
pub(super) const ATTRIBUTES: &str = "* -text -eol -ident -working-tree-encoding\n";

type Changes = Arc<Vec<Change>>;

pub struct Cache {
    pub base: Base,
    pub tree: Tree,
    pub submodules: Vec<Vec<u8>>,
    pub(super) git: Git,
    /// Worktrees that no attempt holds, as they are being reset. They keep what `setup` installed.
    pub(super) spare: Mutex<Vec<JoinHandle<Option<Worktree>>>>,
    pub(super) folder: TempDir,
    patches: Mutex<HashMap<String, Arc<OnceCell<Changes>>>>,
    /// The last starting point that was made, from which the next usually differs little.
    latest: Mutex<Start>,
    /// The patches that were last applied, by their commits, and the result.
    pub(super) last_composed: Mutex<Option<(Vec<String>, Composition)>>,
    refs: AtomicU64,
    backend: Arc<dyn Backend>,
    run: RunId,
}

/// A commit to work from, with its tree where that is at hand.
#[derive(Clone)]
pub struct Start {
    pub commit: String,
    pub tree: Option<Tree>,
}

/// A line of commits, and the ref that holds it.
pub struct Commits {
    pub ids: Vec<String>,
    name: String,
}

/// A commit, and the bundle that has yet to be stored for it.
pub struct Bundled {
    pub commit: String,
    pub bundle: Bytes,
    pub files: usize,
}

impl Cache {
    pub(super) async fn new(
        home: &Path,
        backend: &Arc<dyn Backend>,
        run: &RunId,
        Repository { base, bundle, .. }: &Repository,
        pack: Option<&Pack>,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("run-").tempdir_in(home)?;
        let path = folder.path().join("git");
        let git = Git::isolated(folder.path());
        git.version().await?;
        init_bare(&git, base).await?;
        pack.iter().try_for_each(|pack| pack.link_into(&path))?;
        fs::create_dir_all(path.join("info"))?;
        fs::write(path.join("info/attributes"), ATTRIBUTES)?;
        fs::write(path.join("shallow"), format!("{}\n", base.commit))?;
        let git = git.with("GIT_DIR", &path).configured("core.fsync", "none").configured("core.fsmonitor", "false");
        let git = git.configured("index.skipHash", "true");
        git.unbundle(&backend.get(run, bundle).await?).await?;
        let tree = Tree::listed(&git.run(&["ls-tree", "-r", "-z", &base.commit]).await?);
        let latest = Mutex::new(Start { commit: base.commit.clone(), tree: Some(tree.clone()) });
        let (spare, patches, refs) = Default::default();
        Ok(Self {
            base: base.clone(),
            submodules: tree.submodules(),
            tree,
            git,
            spare,
            folder,
            patches,
            latest,
            last_composed: Mutex::default(),
            refs,
            backend: backend.clone(),
            run: run.clone(),
        })
    }

    pub(super) fn path(&self) -> PathBuf {
        self.folder.path().join("git")
    }

    pub(super) fn has_vanished(&self) -> bool {
        !self.path().join("shallow").exists()
    }

    /// What a patch changes. Its bundle is fetched once.
    pub async fn changes(&self, patch: &Patch) -> Result<Changes> {
        let cell = locked(&self.patches).entry(patch.commit.clone()).or_default().clone();
        let read = async || {
            ensure!(is_object_id(&patch.commit), "a patch names no commit");
            self.git.unbundle(&self.backend.get(&self.run, &patch.bundle).await?).await?;
            Ok(Arc::new(self.diff(&format!("{}^", patch.commit), &patch.commit).await?))
        };
        cell.get_or_try_init(read).await.cloned()
    }

    pub(super) async fn diff(&self, from: &str, to: &str) -> Result<Vec<Change>> {
        Ok(Change::list(&self.git.run(&["diff-tree", "-r", "-z", "--no-renames", from, to]).await?))
    }

    /// A path's name from the job's folder. One outside that starts with a slash.
    pub fn name_of(&self, path: &[u8]) -> String {
        path.strip_prefix(self.base.prefix.as_bytes()).map_or_else(|| format!("/{}", name_of(path)), name_of)
    }

    pub async fn read_blobs(&self, ids: &[&str], visit: impl FnMut(usize, &[u8])) -> Result<()> {
        self.git.read_blobs(ids, visit).await
    }

    /// Gives its id.
    pub async fn write_blob(&self, contents: &[u8]) -> Result<String> {
        Ok(String::from_utf8(self.git.feed(&["hash-object", "-w", "--stdin"], contents).await?)?.trim_end().into())
    }

    /// The paths of the files of `commit` that have `word`.
    pub async fn files_with(&self, commit: &str, word: &str) -> Result<Vec<Vec<u8>>> {
        let found = self.git.output(&["grep", "-z", "-l", "-w", "-F", "-e", word, commit], &[]).await?.stdout;
        Ok(records(&found).filter_map(|record| record.get(commit.len() + 1..)).map(Vec::from).collect())
    }

    /// All that `commit` changes of the base, for a model to read. git's own headers say little for their tokens.
    pub async fn shown_diff(&self, commit: &str) -> Result<String> {
        let diff = self.compare(commit, &["--patch", "--unified=1", "--no-prefix"]).await?;
        let is_header = |line: &&str| line.starts_with("diff --git ") || line.starts_with("index ");
        Ok(diff.split_inclusive('\n').filter(|line| !is_header(line)).collect())
    }

    /// The lines that `commit` adds to and removes from each file of the base.
    pub async fn diff_stat(&self, commit: &str) -> Result<String> {
        self.compare(commit, &["--numstat", "--shortstat"]).await
    }

    async fn compare(&self, commit: &str, format: &[&str]) -> Result<String> {
        let relative = format!("--relative={}", self.base.prefix);
        let args = [&["diff-tree", "-r", "--find-renames", &relative], format, &[&self.base.commit, commit]].concat();
        Ok(String::from_utf8_lossy(&self.git.run(&args).await?).into_owned())
    }

    /// Makes a commit of each message and its changes, in a line from the base. The same give the same ids.
    pub async fn commit(&self, commits: &[(&str, &[Change])]) -> Result<Commits> {
        self.commit_on(&self.base.commit, commits).await
    }

    pub async fn commit_on(&self, parent: &str, commits: &[(&str, &[Change])]) -> Result<Commits> {
        let name = format!("refs/muster/{}", self.refs.fetch_add(1, Ordering::Relaxed));
        let author = &self.base.author;
        let mut stream = format!("reset {name}\nfrom {parent}\n\n").into_bytes();
        for ((message, changes), mark) in commits.iter().zip(1..) {
            let message = format!("{}\n", message.trim_end());
            write!(stream, "commit {name}\nmark :{mark}\ncommitter {author}\ndata {}\n{message}", message.len())?;
            // Deletions go first, since a file may take the place of a folder.
            for change in changes.iter().filter(|change| change.new.is_none()) {
                writeln!(stream, "D {}", quoted(&change.path))?;
            }
            for (path, Entry { mode, id }) in changes.iter().filter_map(|it| Some((&it.path, it.new.as_ref()?))) {
                writeln!(stream, "M {mode} {id} {}", quoted(path))?;
            }
            write!(stream, "\nget-mark :{mark}\n")?;
        }
        let ids = self.git.feed(&["fast-import", "--quiet"], &stream).await?;
        Ok(Commits { ids: String::from_utf8(ids)?.lines().map(Into::into).collect(), name })
    }

    /// A commit whose tree is `tree`. Its history means nothing, and reaches no patch.
    pub async fn start_at(&self, tree: &Tree) -> Result<Start> {
        let Start { commit, tree: last } = locked(&self.latest).clone();
        let commit = match &last.as_ref().unwrap_or(&self.tree).towards(tree)[..] {
            _ if tree.changed_files() == 0 => self.base.commit.clone(),
            [] => commit,
            changes => self.commit_on(&commit, &[("A subtask's starting point", changes)]).await?.head()?,
        };
        let start = Start { commit, tree: Some(tree.clone()) };
        *locked(&self.latest) = start.clone();
        Ok(start)
    }

    /// The bundle holds `others` too.
    pub async fn bundle(&self, commits: &Commits, others: &[Commits], files: usize) -> Result<Bundled> {
        let base = &self.base.commit;
        let tips = [commits].into_iter().chain(others).map(|line| Ok((line.head()?, &line.name)));
        let tips: Vec<(String, &String)> = tips.collect::<Result<_>>()?;
        let refs: String = tips.iter().map(|(commit, name)| format!("{commit} {name}\n")).collect();
        let revisions: String = tips.iter().map(|(commit, _)| format!("{commit}\n")).collect();
        // `git bundle` would run this same command, after a walk of its own.
        let args = ["pack-objects", "-q", "--revs", "--thin", "--delta-base-offset", "--threads=1", "--stdout"];
        let pack = self.git.feed(&args, format!("{revisions}^{base}\n").as_bytes()).await?;
        let header = format!("{}\n-{base} The base\n{refs}\n", bundle_signature(base));
        Ok(Bundled { commit: commits.head()?, bundle: [header.as_bytes(), &pack].concat().into(), files })
    }

    /// Makes a patch that needs only the base. Its parent holds the changed files as they were, and nothing else of
    /// what it was made on top of, so its size does not depend on how much came before it.
    pub async fn patch(&self, message: &str, changes: &[Change]) -> Result<Bundled> {
        let undone = changes.iter().map(|change| Change { new: change.old.clone(), ..change.clone() });
        let before = self.tree.clone().apply(&undone.collect::<Vec<_>>());
        let commits = [("The files as the subtask found them", &before[..]), (message, changes)];
        let made =
            self.bundle(&self.commit(&commits[usize::from(before.is_empty())..]).await?, &[], changes.len()).await?;
        locked(&self.patches).insert(made.commit.clone(), Arc::new(OnceCell::from(Arc::new(changes.to_vec()))));
        Ok(made)
    }
}

impl Commits {
    pub fn head(&self) -> Result<String> {
        self.ids.last().cloned().context("git made no commit")
    }
}

/// A path of any bytes, as fast-import reads it.
fn quoted(path: &[u8]) -> String {
    format!("\"{}\"", path.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}
