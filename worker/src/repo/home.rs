//! The folder that holds one worker's repositories. Its owner keeps it locked, so any worker can tell the
//! folder of one that has died from that of one that is only slow.

use std::{
    fs,
    fs::{DirBuilder, File},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, Result};
use muster_types::ids::random_token;

use super::locked;

const PREFIX: &str = "muster-git-";
const LOCK: &str = "lock";

pub struct Home(Mutex<(PathBuf, File)>);

impl Home {
    pub fn new() -> Result<Self> {
        sweep();
        Ok(Self(Mutex::new(make()?)))
    }

    /// If a cleaner of temporary files has taken the folder, there is a new one.
    pub fn path(&self) -> Result<PathBuf> {
        let mut held = locked(&self.0);
        if !held.0.join(LOCK).exists() {
            *held = make()?;
        }
        Ok(held.0.clone())
    }

    pub fn remove(&self) {
        remove(&locked(&self.0).0);
    }
}

fn make() -> Result<(PathBuf, File)> {
    let make = || {
        let path = std::env::temp_dir().canonicalize()?.join(format!("{PREFIX}{}", &random_token()[..12]));
        DirBuilder::new().mode(0o700).create(&path)?;
        // The lock has its name only once it is held, so that no sweep takes a folder that is being made.
        let lock = File::create(path.join("unnamed"))?;
        lock.lock()?;
        fs::rename(path.join("unnamed"), path.join(LOCK)).map(|()| (path, lock))
    };
    make().context("cannot make a folder for worktrees; check TMPDIR")
}

/// Removes the folders whose owners have gone.
pub fn sweep() {
    let entries = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    let is_home = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.file_type().is_ok_and(|kind| kind.is_dir())
    };
    for path in entries.filter(is_home).map(|entry| entry.path()) {
        if let Ok(lock) = File::open(path.join(LOCK))
            && lock.try_lock().is_ok()
        {
            remove(&path);
        }
    }
}

/// The lock goes last, so that a removal which is cut short is finished by the next sweep.
fn remove(home: &Path) {
    let entries = fs::read_dir(home).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name() != LOCK).for_each(|entry| remove_all(&entry.path()));
    let _ = fs::remove_dir_all(home);
}

/// Removes a file or a folder, even one that a command made read-only, as Go does with its modules.
pub fn remove_all(path: &Path) {
    if !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        let _ = fs::remove_file(path);
    } else if fs::remove_dir_all(path).is_err() && fs::set_permissions(path, fs::Permissions::from_mode(0o700)).is_ok()
    {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| remove_all(&entry.path()));
        let _ = fs::remove_dir(path);
    }
}
