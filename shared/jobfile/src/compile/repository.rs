//! Taking in a code job's repository. The coordinator stores the bundle, and never opens it.

use muster_types::{
    blob::Blob,
    code::{Base, Repository, is_object_id},
    fault::Faults,
    limits,
    pattern::is_inside,
    spec::File,
    text,
};

use super::Objects;
use crate::{job::Job, submission::Snapshot};

#[derive(Default)]
pub struct Received {
    pub repository: Option<Repository>,
    /// Its files in name order, without their contents.
    pub tracked: Vec<File>,
    pub warnings: Vec<String>,
}

pub fn receive(job: &Job, snapshot: Option<Snapshot>, objects: &mut Objects) -> Result<Received, Faults> {
    let refuse = |message: &str| Err(Faults::one("repo", message));
    let Snapshot { base, mut bundle, mut files, warnings } = match (&job.repo, snapshot) {
        (None, None) => return Ok(Received::default()),
        (Some(_), Some(snapshot)) => snapshot,
        _ => {
            return refuse("a job with `repo` is sent with its `repository`, and no other job is; use `muster submit`");
        }
    };
    let Some(bundle) = bundle.take_bytes().filter(|_| is_sound(&base)) else {
        return refuse("the repository's commit, prefix, author or bundle is not valid; use `muster submit`");
    };
    if let Some(message) = limits::past_repository(files.len(), bundle.len() as u64) {
        return refuse(&message);
    }
    files.sort();
    let file = |(name, size): (String, u64)| File::new(name, Blob::Inline(Default::default()), Some(size));
    Ok(Received {
        repository: Some(Repository { base, bundle: objects.add(bundle), tracked: files.len() as u32 }),
        tracked: files.into_iter().map(file).collect(),
        warnings: warnings.iter().take(10).map(|warning| text::line(warning, 1000)).collect(),
    })
}

/// Workers put these in git's commands and streams, and in paths.
fn is_sound(Base { commit, prefix, author, .. }: &Base) -> bool {
    is_object_id(commit)
        && is_inside(prefix)
        && (prefix.is_empty() || prefix.ends_with('/'))
        && !author.contains(['\n', '\0'])
}
