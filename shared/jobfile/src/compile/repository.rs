//! Taking in a code job's repository. The coordinator stores the bundle, and never opens it.

use std::collections::{BTreeMap, HashSet};

use muster_types::{
    blob::Blob,
    code::{Base, Repository, is_object_id},
    fault::Faults,
    limits,
    pattern::{FileIndex, is_inside},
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
    /// With `containing`, the names of those that match.
    pub matching: Option<HashSet<String>>,
    pub imports: BTreeMap<u32, Vec<u32>>,
    pub warnings: Vec<String>,
}

pub fn receive(job: &Job, snapshot: Option<Snapshot>, objects: &mut Objects) -> Result<Received, Faults> {
    let refuse = |message: &str| Err(Faults::one("repo", message));
    let Snapshot { base, mut bundle, pack, mut files, matching, imports, warnings } = match (&job.repo, snapshot) {
        (None, None) => return Ok(Received::default()),
        (Some(_), Some(snapshot)) => snapshot,
        _ => {
            return refuse("a job with `repo` is sent with its `repository`, and no other job is; use `muster submit`");
        }
    };
    let stored = bundle.stored.take().map(|stored| Blob::Object(stored.object(objects.uploader())));
    let bundle = stored.or_else(|| Some(objects.add(bundle.take_bytes()?)));
    let Some(bundle) = bundle.filter(|_| is_sound(&base) && matching.is_some() == job.containing.is_some()) else {
        return refuse(
            "the repository's commit, prefix, author, bundle or `matching` is not valid; use `muster submit`",
        );
    };
    if let Some(message) = limits::past_repository(files.len(), bundle.size()) {
        return refuse(&message);
    }
    files.sort();
    let index = FileIndex::new(files.iter().map(|(name, _)| name.as_str()));
    let positions = |names: &[String]| names.iter().filter_map(|name| index.exact(name)).collect();
    let imports =
        imports.iter().filter_map(|(name, imported)| Some((index.exact(name)?, positions(imported)))).collect();
    let pack = pack.map(|pack| pack.object(objects.uploader()));
    let file = |(name, size): (String, u64)| File::new(name, Blob::Inline(Default::default()), Some(size));
    Ok(Received {
        repository: Some(Repository { base, bundle, pack, tracked: files.len() as u32 }),
        matching: matching.map(HashSet::from_iter),
        imports,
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
