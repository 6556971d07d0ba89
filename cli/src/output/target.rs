//! Putting finished files where `--out` says, on the disk or in S3. None takes its place until all are known to be free.

use std::{
    fs::{
        File, {self},
    },
    io::{self},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use muster_types::pattern::S3;
use sha2::{Digest, Sha256};

use crate::{exit::Exit, s3::Bucket};

const FILES_AT_ONCE: usize = 16;

/// A file that has been written in a scratch folder, and where it is to go.
pub struct Staged {
    pub path: PathBuf,
    pub target: PathBuf,
}

pub async fn place(files: &[Staged], force: bool) -> Result<()> {
    let address = files.first().map(|file| file.target.to_string_lossy()).filter(|target| target.starts_with(S3));
    let bucket = address
        .map(|address| Bucket::of(&address))
        .transpose()
        .map_err(|error| Exit::BadInput.error(error.to_string()))?;
    let bucket = bucket.as_ref();
    if !force {
        stream::iter(files).map(|file| check_free(file, bucket)).buffered(FILES_AT_ONCE).try_collect::<()>().await?;
    }
    stream::iter(files).map(|file| put(file, bucket)).buffered(FILES_AT_ONCE).try_collect().await
}

/// A slip of the path could replace the job's own inputs.
async fn check_free(Staged { path, target }: &Staged, bucket: Option<&Bucket>) -> Result<()> {
    let is_free = match bucket {
        None => target.symlink_metadata().is_err() || is_same(path, target),
        Some(bucket) => match bucket.size(&target.to_string_lossy()).await? {
            None => true,
            Some(size) => {
                let copy = path.with_extension("held");
                size == path.metadata()?.len()
                    && bucket.download(&target.to_string_lossy(), &copy).await.map(|()| is_same(path, &copy))?
            }
        },
    };
    let why = || {
        format!(
            "{} exists and holds something else, so nothing was written; choose another place, or pass --force",
            target.display()
        )
    };
    if is_free { Ok(()) } else { Err(Exit::BadInput.error(why())) }
}

fn is_same(one: &Path, other: &Path) -> bool {
    let hash = |path: &Path| {
        let mut hash = Sha256::new();
        io::copy(&mut File::open(path).ok()?, &mut hash).ok()?;
        Some(hash.finalize())
    };
    let size = |path: &Path| path.metadata().ok().map(|metadata| metadata.len());
    size(one) == size(other) && hash(one).is_some_and(|one| Some(one) == hash(other))
}

async fn put(Staged { path, target }: &Staged, bucket: Option<&Bucket>) -> Result<()> {
    if let Some(bucket) = bucket {
        return bucket.upload(path, &target.to_string_lossy()).await;
    }
    // A file that is there keeps its mode and its links.
    let copy = || io::copy(&mut File::open(path)?, &mut File::create(target)?).map(drop);
    let placed = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| copy());
    placed.with_context(|| format!("cannot write {}", target.display()))
}
