//! Finding the files that a job's patterns name.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;
use muster_jobfile::job::{Against, Job};
use muster_types::{
    fault::Faults,
    limits,
    model::Role,
    pattern::{Pattern, S3, name_of, normalise},
    text,
    text::WrongEncoding,
};

use crate::s3::Bucket;

type Found = BTreeMap<String, Place>;

pub enum Place {
    Disk(PathBuf),
    S3 { bucket: Bucket, size: u64 },
}

pub struct FoundFile {
    pub place: Place,
    /// Whether a model may be shown it, and it is not only for commands.
    pub is_for_a_model: bool,
}

/// Finds every file that `job` names, and rewrites its patterns as relative to `base`, which is what the coordinator matches.
pub async fn find(job: &mut Job, base: &Path) -> Result<BTreeMap<String, FoundFile>, Faults> {
    let commands_take_inputs = job.first_each().is_some_and(|each| each.run.is_some());
    let has_model = job.roles().iter().any(|role| !matches!(role, Role::Synthesizer)) && job.repo.is_none();
    let mut for_commands = Found::new();
    let mut buckets = vec![];
    let mut found = Found::new();
    let mut searched = BTreeSet::new();
    let mut faults = Faults::default();
    job.exclude.iter_mut().for_each(|pattern| *pattern = relative(pattern, base));
    let is_excluded = job.exclusions();
    let mut selected = Found::new();
    for (key, against, pattern) in job.patterns_mut() {
        if pattern.trim().is_empty() {
            faults.add(key, "is empty; name a file, a folder or a glob, or list one to leave out under `exclude`");
            continue;
        }
        if pattern.starts_with('!') && !base.join(&pattern).exists() && key.starts_with("files[") {
            faults.add(
                key,
                format!("`{pattern}` names no file; list what to leave out under `exclude`, or after --exclude"),
            );
            continue;
        }
        let is_input = key.starts_with("files[");
        *pattern = relative(pattern, base);
        let is_asset = key.starts_with("assets[");
        if against == Against::Sent && searched.insert((pattern.clone(), is_input, is_asset)) {
            let matches =
                if pattern.starts_with(S3) { search_s3(pattern, &mut buckets).await } else { search(pattern, base) };
            match matches {
                Ok(matches) if is_asset => for_commands.extend(matches),
                Ok(matches) if is_input => selected.extend(matches),
                Ok(matches) => found.extend(matches),
                Err(error) => faults.add(key, error.to_string()),
            }
        }
    }
    faults.into_result()?;
    if job.repo.is_none() {
        job.check_exclusions(selected.keys().map(String::as_str))?;
    }
    selected.retain(|name, _| !is_excluded(name));
    if commands_take_inputs {
        for_commands.extend(selected)
    } else {
        found.extend(selected)
    }
    let for_commands = for_commands.into_iter().map(|(name, place)| (name, FoundFile { place, is_for_a_model: false }));
    Ok(for_commands
        .chain(found.into_iter().map(|(name, place)| (name, FoundFile { place, is_for_a_model: has_model })))
        .collect())
}

async fn search_s3(pattern: &str, buckets: &mut Vec<Bucket>) -> anyhow::Result<Found> {
    let bucket =
        buckets.iter().find(|bucket| bucket.holds(pattern)).cloned().map_or_else(|| Bucket::of(pattern), Ok)?;
    buckets.insert(0, bucket.clone());
    let files = bucket.search(pattern, limits::SUBTASKS).await?;
    check_count(pattern, files.len())?;
    anyhow::ensure!(!files.is_empty(), "`{pattern}` matches no file in its bucket; correct the pattern");
    Ok(files.into_iter().map(|(address, size)| (address, Place::S3 { bucket: bucket.clone(), size })).collect())
}

fn check_count(pattern: &str, count: usize) -> anyhow::Result<()> {
    anyhow::ensure!(
        count <= limits::SUBTASKS,
        "`{pattern}` matches more than the limit of {} files; narrow it",
        limits::SUBTASKS
    );
    Ok(())
}

/// No shell has expanded a `~/` that is in a job file.
pub fn expand_home(path: &str) -> PathBuf {
    let in_home = |(rest, home): (&str, PathBuf)| home.join(rest.trim_start_matches('/'));
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or(path.into(), in_home)
}

/// Its message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("cannot be read: {0}")]
    Io(std::io::Error),
    #[error("{0}; save it as UTF-8")]
    NotText(WrongEncoding),
}

/// A file that a person wrote.
pub fn read_text(path: &Path) -> Result<String, Unreadable> {
    let bytes = std::fs::read(path).map_err(Unreadable::Io)?;
    Ok(text::decode(&bytes, muster_types::spec::encoding(None)).map_err(Unreadable::NotText)?.into_owned())
}

fn relative(pattern: &str, base: &Path) -> String {
    let pattern = normalise(&expand_home(pattern).to_string_lossy());
    if pattern.starts_with(S3) {
        return pattern;
    }
    let base = base.to_string_lossy();
    // A pattern that climbs out and back in must name its files as one that stays inside does.
    let absolute = if pattern.starts_with('/') { pattern } else { normalise(&format!("{base}/{pattern}")) };
    let to: Vec<&str> = absolute.split_terminator('/').collect();
    let from: Vec<&str> = base.split_terminator('/').collect();
    let common = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
    normalise(&[vec![".."; from.len() - common], to[common..].to_vec()].concat().join("/"))
}

fn search(pattern: &str, base: &Path) -> anyhow::Result<Found> {
    let exact = base.join(pattern);
    if exact.is_file() {
        return Ok(Found::from([(pattern.to_owned(), Place::Disk(exact))]));
    }
    let parts: Vec<&str> = pattern.split('/').collect();
    let fixed =
        if exact.is_dir() { parts.len() } else { parts.iter().take_while(|part| !Pattern::has_wildcard(part)).count() };
    let prefix = parts[..fixed].join("/");
    let wild = &parts[fixed..];
    let root = base.join(&prefix);
    let deep = wild.is_empty() || wild.contains(&"**");
    let mut walk = WalkBuilder::new(&root);
    // Only a search that descends freely can wander into node_modules, so only that one heeds .gitignore.
    walk.standard_filters(false).git_ignore(deep).hidden(!wild.iter().any(|part| part.starts_with('.')));
    // Office keeps one of these beside each file that is open, and hides it.
    walk.filter_entry(|entry| !entry.file_name().as_bytes().starts_with(b"~$"));
    walk.follow_links(true).max_depth((!deep).then_some(wild.len()));
    let matcher = Pattern::new(pattern);
    let name = |path: &Path| {
        normalise(&format!("./{prefix}/{}", name_of(path.strip_prefix(&root).unwrap_or(path).as_os_str().as_bytes())))
    };
    let mut found = Found::new();
    for entry in root.is_dir().then(|| walk.build()).into_iter().flatten() {
        match entry {
            Ok(entry)
                if entry.file_type().is_some_and(|kind| kind.is_file()) && matcher.matches(&name(entry.path())) =>
            {
                found.insert(name(entry.path()), Place::Disk(entry.into_path()));
            }
            // A broken link or a closed folder could hide an input, and none may go unaccounted for.
            Err(ref error @ ignore::Error::WithPath { ref path, .. })
                if path.is_dir() || matcher.matches(&name(path)) =>
            {
                anyhow::bail!("cannot search for `{pattern}`: {error}; mend that, or narrow the pattern");
            }
            _ => {}
        }
        check_count(pattern, found.len())?;
    }
    if found.is_empty() {
        let skipping =
            if deep && root.is_dir() { " (hidden files, and what .gitignore lists, are skipped)" } else { "" };
        anyhow::bail!("`{pattern}` matches no file in {}{skipping}; correct the pattern", base.display());
    }
    Ok(found)
}
