//! A command's scratch folder. Workers share no disk with the user, so files are written out under their names in the job.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use muster_shared::{pattern::normalise, setup::File};
use tempfile::TempDir;

/// Removed when dropped.
pub struct Folder {
    root: TempDir,
    /// Where the command starts: deep enough that a name such as `../data/a.csv` stays inside.
    pub(super) start: PathBuf,
}

impl Folder {
    pub fn holding(files: &[File], contents: &[Bytes]) -> Result<Self> {
        let root = tempfile::Builder::new()
            .prefix("muster-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a scratch folder; check TMPDIR")?;
        let climb =
            files.iter().map(|file| file.name.split('/').take_while(|part| *part == "..").count()).max().unwrap_or(0);
        let start = (0..=climb).fold(root.path().to_owned(), |path, _| path.join("muster-work"));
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
        Ok(Self { root, start })
    }

    /// The part of its path that differs for each attempt.
    pub fn name(&self) -> String {
        self.root.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Where the command's standard input is kept, out of sight of its own listing.
    pub(super) fn stdin(&self) -> PathBuf {
        self.root.path().join("stdin")
    }
}
