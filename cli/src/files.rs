//! Finding and reading the files that a job's patterns name.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;
use muster_jobfile::{
    job::{Against, Job},
    submission::Upload,
};
use muster_types::{
    fault::Faults,
    limits,
    pattern::{Pattern, name_of, normalise},
    text,
    text::WrongEncoding,
};

type Found = BTreeMap<String, PathBuf>;

/// Reads every file that `job` names on the disk, and rewrites its patterns as relative to `base`, which is what the coordinator matches.
pub fn gather(job: &mut Job, base: &Path) -> Result<Vec<Upload>, Faults> {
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
        if against == Against::Sent && searched.insert((pattern.clone(), is_input)) {
            match search(pattern, base) {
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
    found.extend(selected.into_iter().filter(|(name, _)| !is_excluded(name)));
    read(found).map_err(|error| Faults::one("files", error.to_string()))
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
        return Ok(Found::from([(pattern.to_owned(), exact)]));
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
                found.insert(name(entry.path()), entry.into_path());
            }
            // A broken link or a closed folder could hide an input, and none may go unaccounted for.
            Err(ref error @ ignore::Error::WithPath { ref path, .. })
                if path.is_dir() || matcher.matches(&name(path)) =>
            {
                anyhow::bail!("cannot search for `{pattern}`: {error}; mend that, or narrow the pattern");
            }
            _ => {}
        }
        if found.len() > limits::SUBTASKS {
            anyhow::bail!("`{pattern}` matches more than the limit of {} files; narrow it", limits::SUBTASKS);
        }
    }
    if found.is_empty() {
        let skipping =
            if deep && root.is_dir() { " (hidden files, and what .gitignore lists, are skipped)" } else { "" };
        anyhow::bail!("`{pattern}` matches no file in {}{skipping}; correct the pattern", base.display());
    }
    Ok(found)
}

fn read(found: Found) -> anyhow::Result<Vec<Upload>> {
    let unreadable = |name: &str, error: std::io::Error| {
        anyhow::anyhow!("cannot read `{name}`: {error}; mend that, or leave it out")
    };
    let mut total = 0;
    let mut files = vec![];
    // Sizes come first, so that too much is refused before any of it is read.
    for (name, path) in found {
        let metadata = path.metadata().map_err(|error| unreadable(&name, error))?;
        total += metadata.len();
        if let Some(message) = limits::past_material(&name, metadata.len(), total) {
            anyhow::bail!(message);
        }
        files.push((name, path, metadata.permissions().mode() & 0o100 != 0));
    }
    let upload = |(name, path, executable): (String, PathBuf, bool)| {
        let bytes = std::fs::read(path).map_err(|error| unreadable(&name, error))?;
        Ok(Upload::new(name, &bytes, executable))
    };
    files.into_iter().map(upload).collect()
}
