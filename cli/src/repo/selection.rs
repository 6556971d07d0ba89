//! Reading a repository's files before its run starts: which of them match `containing`, and what they import.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use muster_git::Git;
use muster_imports::{Project, is_config, is_source};
use muster_jobfile::job::Job;
use muster_types::{code, code::Base, pattern::FileIndex};

use super::listing::{Listing, TrackedFile};

/// A larger source file is generated, and parsing it would take seconds.
const MOST_SOURCE_BYTES: u64 = 2 << 20;
/// No planner's prompt has room for the imports of more files than this.
const MOST_FOR_A_PLANNER: usize = 5000;

/// Names start from the job's folder.
pub struct Selection {
    pub matching: Option<Vec<String>>,
    pub imports: BTreeMap<String, Vec<String>>,
}

impl Selection {
    pub async fn read(git: &Git, job: &Job, Base { prefix, .. }: &Base, listing: &Listing) -> Result<Self> {
        let by_name: HashMap<&str, &TrackedFile> =
            listing.all.iter().filter_map(|file| Some((file.path.strip_prefix(prefix)?, file))).collect();
        let mut names = named_files(job, listing);
        if let Some(expression) = &job.containing {
            let expression = code::containing(expression)?;
            let ids: Vec<&str> = names.iter().map(|name| by_name[name].id.as_str()).collect();
            let mut matching = vec![];
            git.read_blobs(&ids, |at, file| {
                matching.extend(code::contains(&expression, file, job.encoding()).then_some(names[at]))
            })
            .await?;
            names = matching;
        }
        let matching = job.containing.is_some().then(|| names.iter().map(|&name| name.into()).collect());

        names.retain(|name| is_source(name));
        let wants_imports = job.is_ordered() || job.needs_planner() && names.len() <= MOST_FOR_A_PLANNER;
        let first = names.iter().filter(|_| wants_imports).map(|name| by_name[name]).collect();
        // A file may reach another through one that the job leaves alone.
        let imports = read_imports(git, listing, first, job.is_ordered()).await?;
        let name_of = |path: &str| path.strip_prefix(prefix).map(String::from);
        let imports = imports.into_iter().filter_map(|(path, imported)| {
            Some((name_of(path)?, Vec::from_iter(imported.into_iter().filter_map(name_of))))
        });
        Ok(Self { matching, imports: imports.filter(|(_, imported)| !imported.is_empty()).collect() })
    }
}

/// Those that the job's `files` name, or all if it has none.
fn named_files<'a>(job: &Job, listing: &'a Listing) -> Vec<&'a str> {
    let all: Vec<&str> = listing.files.iter().map(|(name, _)| name.as_str()).collect();
    if job.files.is_empty() {
        return all;
    }
    let index = FileIndex::new(all.iter().copied());
    let positions: BTreeSet<u32> = job.files.iter().flat_map(|pattern| index.select(pattern)).collect();
    let is_excluded = job.exclusions();
    positions.into_iter().map(|position| all[position as usize]).filter(|name| !is_excluded(name)).collect()
}

/// What each of `files` imports, by path, and with `follows`, what all of those import too.
async fn read_imports<'a>(
    git: &Git,
    listing: &'a Listing,
    mut files: Vec<&'a TrackedFile>,
    follows: bool,
) -> Result<BTreeMap<&'a str, BTreeSet<&'a str>>> {
    let mut imports = BTreeMap::new();
    if files.is_empty() {
        return Ok(imports);
    }
    let ids = |files: &[&'a TrackedFile]| Vec::from_iter(files.iter().map(|file| file.id.as_str()));
    let by_path: HashMap<&str, &TrackedFile> = listing.all.iter().map(|file| (file.path.as_str(), file)).collect();
    let mut project = Project::new(by_path.keys().copied());
    let configs: Vec<&TrackedFile> = listing.all.iter().filter(|file| is_config(&file.path)).collect();
    git.read_blobs(&ids(&configs), |at, contents| project.add_config(&configs[at].path, contents)).await?;

    while !files.is_empty() {
        files.retain(|file| file.size <= MOST_SOURCE_BYTES);
        git.read_blobs(&ids(&files), |at, contents| {
            let path = files[at].path.as_str();
            imports.insert(path, project.imports(path, contents));
        })
        .await?;
        let reached = files.iter().filter(|_| follows).flat_map(|file| &imports[file.path.as_str()]);
        let unread: BTreeSet<&str> =
            reached.copied().filter(|path| is_source(path) && !imports.contains_key(path)).collect();
        files = unread.into_iter().map(|path| by_path[path]).collect();
    }
    Ok(imports)
}
