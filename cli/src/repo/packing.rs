//! Packing a repository's HEAD for a run, without its history.
//!
//! A small one is one bundle. A large one is sent once as a pack that runs share, and each run's bundle holds only what that
//! pack lacks. A note in muster's home says which commit the pack was made from.

use std::{
    collections::HashSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use muster_git::{Git, bundle_signature, fields, records};
use muster_jobfile::submission::{Snapshot, Stored, Upload};
use muster_types::{blob, code::Base};
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use crate::{client::Client, local, outbox, outbox::Outbox};

const BUNDLE: &str = "base.bundle";
/// A repository whose files come to more than this is large.
const SMALL_BYTES: u64 = 16 << 20;

/// One of git's objects, with the size of a file.
type Object = (String, u64);

#[derive(Serialize, Deserialize)]
struct PackNote {
    commit: String,
    pack: Stored,
}

/// For a large repository, it has no contents until `share_pack` gives it some.
pub async fn small_bundle(base: &Base, listing: &Listing, outbox: &mut Outbox) -> Result<Upload> {
    if listing.bytes() > SMALL_BYTES {
        return Ok(Upload::empty(BUNDLE.into()));
    }
    bundle(base, &objects_of(&git_in(base), &base.commit).await?, outbox).await
}

/// Gives a large repository its pack, which is sent now unless the server has it, and its bundle.
pub async fn share_pack(client: &Client, snapshot: &mut Snapshot, outbox: &mut Outbox) -> Result<()> {
    if snapshot.bundle.has_contents() {
        return Ok(());
    }
    let git = git_in(&snapshot.base);
    let objects = objects_of(&git, &snapshot.base.commit).await?;
    let note_path = note_path(&git).await?;
    let (pack, rest) = match reuse(client, &git, note_path.as_deref(), &objects).await? {
        Some(found) => found,
        None => {
            let path = outbox.scratch_file()?;
            write_pack(&git, objects.iter().map(|(id, _)| id), fs::File::create(&path)?).await?;
            let note = PackNote { commit: snapshot.base.commit.clone(), pack: outbox::send_pack(client, &path).await? };
            fs::remove_file(path)?;
            if let Some(path) = note_path {
                // Without the note, the next run only sends more.
                let _ = fs::write(path, serde_json::to_vec(&note)?);
            }
            (note.pack, vec![])
        }
    };
    snapshot.bundle = bundle(&snapshot.base, &rest, outbox).await?;
    snapshot.pack = Some(pack);
    Ok(())
}

/// The pack that was last sent, and those of `objects` that it lacks, if the server still has it and it lacks few.
async fn reuse(
    client: &Client,
    git: &Git,
    note: Option<&Path>,
    objects: &[Object],
) -> Result<Option<(Stored, Vec<Object>)>> {
    let note = note.and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
    let Some(PackNote { commit, pack }) = note else { return Ok(None) };
    if !git.has_commit(&commit).await || !outbox::has_pack(client, &pack).await? {
        return Ok(None);
    }
    let sent: HashSet<Object> = objects_of(git, &commit).await?.into_iter().collect();
    let rest: Vec<Object> = objects.iter().filter(|object| !sent.contains(object)).cloned().collect();
    let bytes = |objects: &[Object]| objects.iter().map(|(_, size)| size).sum::<u64>();
    Ok((bytes(&rest) <= bytes(objects) / 4).then_some((pack, rest)))
}

/// There is one for each repository, if muster has a home.
async fn note_path(git: &Git) -> Result<Option<PathBuf>> {
    let repository = git.text(&["rev-parse", "--path-format=absolute", "--git-common-dir"]).await?;
    let name = blob::sha256(repository.as_bytes());
    let folder = local::home().ok().map(|home| home.join("packs")).filter(|folder| fs::create_dir_all(folder).is_ok());
    Ok(folder.map(|folder| folder.join(name)))
}

fn git_in(base: &Base) -> Git {
    Git::of_user(base.path.as_ref())
}

/// The trees and the files of `commit`.
async fn objects_of(git: &Git, commit: &str) -> Result<Vec<Object>> {
    let top = git.text(&["rev-parse", &format!("{commit}^{{tree}}")]).await?;
    let listed = git.run(&["ls-tree", "-r", "-t", "-l", "-z", "--full-tree", commit]).await?;
    let below = records(&listed).filter_map(|record| match fields(record).0[..] {
        [_, "blob" | "tree", id, size] => Some((id.to_owned(), size.parse().unwrap_or(0))),
        _ => None,
    });
    Ok([(top, 0)].into_iter().chain(below).collect())
}

/// One commit has little for git to gain from deltas, and the search for them takes most of its time.
async fn write_pack(git: &Git, ids: impl Iterator<Item = &String>, file: fs::File) -> Result<()> {
    let lines: String = ids.map(|id| format!("{id}\n")).collect();
    git.write_to(&["pack-objects", "-q", "--stdout", "--window=0", "--compression=1"], lines.as_bytes(), file).await
}

/// A bundle of the base commit and `objects`.
async fn bundle(base: &Base, objects: &[Object], outbox: &mut Outbox) -> Result<Upload> {
    let path = outbox.scratch_file()?;
    let mut file = fs::File::create(&path)?;
    write!(file, "{}\n{} HEAD\n\n", bundle_signature(&base.commit), base.commit)?;
    write_pack(&git_in(base), [&base.commit].into_iter().chain(objects.iter().map(|(id, _)| id)), file).await?;
    outbox.add(BUNDLE.into(), &path, false, encoding_rs::UTF_8).context("cannot read the repository's bundle")
}
