//! Running git, and moving commits between repositories as bundles.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

use std::{
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use muster_types::{code::is_object_id, text};
use tokio::{io::AsyncWriteExt, process::Command};

/// The first with `merge-tree --write-tree`, which merges without a checkout.
pub const OLDEST: (u32, u32) = (2, 38);

/// git is missing or too old.
#[derive(Debug, thiserror::Error)]
#[error("{0}; a job with `repo` needs git {major}.{minor} or later", major = OLDEST.0, minor = OLDEST.1)]
pub struct Unusable(String);

/// git in one folder, with one environment.
#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    variables: Vec<(OsString, OsString)>,
    options: Vec<OsString>,
}

impl Git {
    /// For a user's repository, under the user's own configuration. It never refreshes their index.
    pub fn of_user(folder: &Path) -> Self {
        // A hook that calls muster has these set, and they would name another repository than `folder`.
        let is_place = |name: &OsString| ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].iter().any(|it| name == it);
        Self::new(folder, std::env::vars_os().filter(|(name, _)| !is_place(name))).with("GIT_OPTIONAL_LOCKS", "0")
    }

    /// For a worker's repository. No configuration of the machine's applies, so every worker gives the same commits.
    pub fn isolated(folder: &Path) -> Self {
        Self::new(folder, std::env::var_os("PATH").map(|path| ("PATH".into(), path)))
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .with("GIT_ATTR_NOSYSTEM", "1")
            .with("GIT_LITERAL_PATHSPECS", "1")
    }

    fn new(folder: &Path, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let git = Self { folder: folder.into(), variables: variables.into_iter().collect(), options: vec![] };
        git.with("GIT_NO_REPLACE_OBJECTS", "1")
    }

    pub fn with(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn configured(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.options.extend(["-c".into(), OsString::from_iter([key.as_ref(), "=".as_ref(), value.as_ref()])]);
        self
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn within(self, folder: &Path) -> Self {
        Self { folder: folder.into(), ..self }
    }

    /// Whatever git's exit code.
    pub async fn output(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Output> {
        let mut command = Command::new("git");
        command.args(&self.options).args(args).current_dir(&self.folder);
        // Ctrl-C is for muster, which still needs git to save what was done.
        command.env_clear().envs(self.variables.iter().cloned()).process_group(0).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if self.folder.is_dir() => Unusable("git is not on PATH".into()).into(),
            _ => anyhow::Error::from(error).context(format!("cannot run git in {}", self.folder.display())),
        })?;
        let mut stdin = child.stdin.take().context("git has no standard input")?;
        // If git stops reading, its exit code says why.
        let feed = async move { stdin.write_all(input).await.ok() };
        Ok(tokio::join!(feed, child.wait_with_output()).1?)
    }

    /// Its standard output, if it succeeds.
    pub async fn feed(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let Output { status, stdout, stderr } = self.output(args, input).await?;
        let said = text::line(&String::from_utf8_lossy(&stderr), 600);
        ensure!(status.success(), "git {} failed: {said}", args[0].as_ref().display());
        Ok(stdout)
    }

    pub async fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        self.feed(args, &[]).await
    }

    pub async fn text(&self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim_end_matches('\n').to_owned())
    }

    /// Such as "2.47.3", if that is new enough.
    pub async fn version(&self) -> Result<String> {
        let said = self.text(&["version"]).await?;
        let version = said.split(' ').nth(2).unwrap_or_default();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        ensure!(numbers.next().zip(numbers.next()) >= Some(OLDEST), Unusable(format!("git is version {version}")));
        Ok(version.into())
    }

    pub async fn has_commit(&self, commit: &str) -> bool {
        is_object_id(commit) && self.run(&["cat-file", "-e", &format!("{commit}^{{commit}}")]).await.is_ok()
    }

    /// Adds a bundle's objects and none of its refs. `git bundle unbundle` would keep each small bundle as a
    /// pack, and every later command would open them all.
    pub async fn unbundle(&self, bundle: &[u8]) -> Result<()> {
        let header = bundle.windows(2).position(|pair| pair == b"\n\n").context("the bundle is damaged")?;
        let pack = &bundle[header + 2..];
        let objects = pack.get(8..12).and_then(|count| count.try_into().ok()).map_or(0, u32::from_be_bytes);
        let args: &[&str] =
            if objects < 100 { &["unpack-objects", "-q"] } else { &["index-pack", "--stdin", "--fix-thin"] };
        self.feed(args, pack).await.map(drop)
    }
}

/// The records of output that git has ended with NULs.
pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// The words before a record's tab, and the path after it.
pub fn fields(record: &[u8]) -> (Vec<&str>, &[u8]) {
    let tab = record.iter().position(|byte| *byte == b'\t').unwrap_or(record.len());
    let words = str::from_utf8(&record[..tab]).unwrap_or_default().split_whitespace().collect();
    (words, record.get(tab + 1..).unwrap_or_default())
}
