//! Running git, and moving commits between repositories as bundles.
//!
//! This crate is internal to muster. Its Rust items are not an interface, and change freely.

mod merge;

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    io::BufRead,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    pin::pin,
    process::{Output, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream, stream::BoxStream};
use muster_types::{code::is_object_id, text};
use tokio::{io::AsyncWriteExt, process::Command};

pub use self::merge::{MergeConflict, Merged};

/// The first with `merge-tree --write-tree`, which merges without a checkout.
pub const OLDEST: (u32, u32) = (2, 38);

const BLOBS_AT_ONCE: usize = 500;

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
        self.exchange(args, stream::iter([Ok(input)]), Stdio::piped()).await
    }

    async fn exchange(
        &self,
        args: &[impl AsRef<OsStr>],
        input: impl Stream<Item = Result<impl AsRef<[u8]>>>,
        stdout: Stdio,
    ) -> Result<Output> {
        let mut command = Command::new(program());
        command.args(&self.options).args(args).current_dir(&self.folder);
        // Ctrl-C is for muster, which still needs git to save what was done.
        command.env_clear().envs(self.variables.iter().cloned()).process_group(0).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(stdout).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if self.folder.is_dir() => Unusable("git is not on PATH".into()).into(),
            _ => anyhow::Error::from(error).context(format!("cannot run git in {}", self.folder.display())),
        })?;
        let mut stdin = child.stdin.take().context("git has no standard input")?;
        let feed = async move {
            let mut input = pin!(input);
            while let Some(piece) = input.try_next().await? {
                // If git stops reading, its exit code says why.
                if stdin.write_all(piece.as_ref()).await.is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let (fed, output) = tokio::join!(feed, child.wait_with_output());
        fed.and(Ok(output?))
    }

    /// Its standard output, if it succeeds.
    pub async fn feed(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        succeeded(args, self.output(args, input).await?)
    }

    /// For output that is too large for memory.
    pub async fn write_to(&self, args: &[&str], input: &[u8], file: File) -> Result<()> {
        succeeded(args, self.exchange(args, stream::iter([Ok(input)]), file.into()).await?).map(drop)
    }

    /// Adds the objects of a pack that is too large for memory.
    pub async fn index_pack(&self, pack: BoxStream<'static, Result<Bytes>>) -> Result<()> {
        let args = ["index-pack", "--stdin", "--fix-thin"];
        succeeded(&args, self.exchange(&args, pack, Stdio::piped()).await?).map(drop)
    }

    /// Gives `visit` the position and the contents of each of `ids` in turn. Only a few are in memory at once.
    pub async fn read_blobs(&self, ids: &[&str], mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
        for (number, some) in ids.chunks(BLOBS_AT_ONCE).enumerate() {
            let printed = self
                .feed(&["cat-file", "--batch=%(objectsize)", "--buffer"], (some.join("\n") + "\n").as_bytes())
                .await?;
            let mut rest = &printed[..];
            for (at, id) in some.iter().enumerate() {
                let mut size = String::new();
                rest.read_line(&mut size)?;
                let size: usize = size.trim_end().parse().ok().with_context(|| format!("git lacks the object {id}"))?;
                let (contents, after) = rest.split_at_checked(size + 1).context("git gave a file in part")?;
                visit(number * BLOBS_AT_ONCE + at, &contents[..size]);
                rest = after;
            }
        }
        Ok(())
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

    /// For commits that only help a merge along, and are then thrown away.
    pub fn anonymous(&self) -> Self {
        let git = self.clone().configured("user.name", "muster").configured("user.email", "muster@localhost");
        git.with("GIT_AUTHOR_DATE", "@0 +0000").with("GIT_COMMITTER_DATE", "@0 +0000")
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

/// Given a bare name and a new environment, the standard library copies the whole process to start a child.
fn program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_program = |file: &PathBuf| {
            file.is_absolute() && file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
        };
        std::env::split_paths(&path).map(|folder| folder.join("git")).find(is_program).unwrap_or("git".into())
    });
    &PROGRAM
}

fn succeeded(args: &[impl AsRef<OsStr>], Output { status, stdout, stderr }: Output) -> Result<Vec<u8>> {
    let said = text::line(&String::from_utf8_lossy(&stderr), 600);
    ensure!(status.success(), "git {} failed: {said}", args[0].as_ref().display());
    Ok(stdout)
}

/// How a bundle starts, in a repository that has `commit`.
pub fn bundle_signature(commit: &str) -> &'static str {
    if commit.len() == 40 { "# v2 git bundle" } else { "# v3 git bundle\n@object-format=sha256" }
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
