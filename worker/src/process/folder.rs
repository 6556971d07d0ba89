//! A command's scratch folder. Workers share no disk with the user, so files are written out under their names in the job.

use std::{
    fs,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_types::{pattern::normalise, spec::File};
use tempfile::TempDir;

const WORK: &str = "muster-work";

/// Removed when dropped.
pub struct Folder {
    root: TempDir,
    /// Where names start from: deep enough that one such as `../data/a.csv` stays inside.
    pub top: PathBuf,
    /// Where the command starts.
    pub start: PathBuf,
    /// Whether the command may write only under `top` and `scratch`.
    pub is_confined: bool,
    /// What else a command in a strict sandbox must read to work here.
    pub readable: Vec<PathBuf>,
}

impl Folder {
    pub fn holding(parent: &Path, files: &[File], contents: &[Bytes]) -> Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("muster-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .context("cannot make a scratch folder; check TMPDIR")?;
        let climb =
            files.iter().map(|file| file.name.split('/').take_while(|part| *part == "..").count()).max().unwrap_or(0);
        let start = (0..=climb).fold(root.path().to_owned(), |path, _| path.join(WORK));
        fs::create_dir_all(&start)?;
        for (file, bytes) in files.iter().zip(contents) {
            ensure!(
                file.name == normalise(&file.name) && !file.name.starts_with('/'),
                "{:?} is not a relative path",
                file.name
            );
            let path = start.join(&file.name);
            let mode = Permissions::from_mode(if file.executable { 0o755 } else { 0o644 });
            let written = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, bytes))
                .and_then(|()| fs::set_permissions(&path, mode));
            written.with_context(|| format!("cannot write {:?} to the scratch folder", file.name))?;
        }
        Ok(Self { root, top: start.clone(), start, is_confined: false, readable: vec![] })
    }

    /// The part of its path that differs for each attempt.
    pub fn name(&self) -> String {
        self.root.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The folder that holds all of its files, those above `top` too.
    pub fn outermost(&self) -> PathBuf {
        self.root.path().join(WORK)
    }

    /// A confined command's place for temporary files and caches.
    pub fn scratch(&self) -> PathBuf {
        self.root.path().join("scratch")
    }

    /// A file that is muster's own: a confined command cannot write it.
    pub fn private(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Where the command's standard input is kept, out of sight of its own listing.
    pub fn stdin(&self) -> PathBuf {
        self.private("stdin")
    }
}
