//! Whether the files that a cached result was made from are still the same.

use muster_types::{
    blob::sha256,
    pattern::{Pattern, is_inside, name_of},
    plan::{ANYWHERE, Action},
    spec::RunSpec,
    wire::{Assignment, Purpose},
};
use serde_json::{Value, json};

use crate::{
    context::{AttemptContext, FilesSeen},
    executors::code::starting_tree,
    outcome::Halt,
};

const LINK_MODE: &str = "120000";

/// A file as it now stands.
struct Found {
    /// None outside the job's folder.
    name: Option<String>,
    contents: String,
    is_link: bool,
}

/// A hash of the files that the attempt is shown, and that `seen` names. `None` if it has no tree to start from.
pub async fn fingerprint_files(cx: &AttemptContext<'_>, seen: &FilesSeen) -> Result<Option<String>, Halt> {
    let Assignment { step, files, reads, code, purpose, .. } = cx.assignment;
    let Some(found) = files_at_hand(cx, seen).await? else { return Ok(None) };
    let given = files.iter().chain(reads).map(|file| &file.name);
    let own = code.iter().filter(|code| !code.writes_are_shared).flat_map(|code| &code.writes);
    let patterns = |paths: Vec<&String>| paths.into_iter().map(|path| Pattern::new(path)).collect::<Vec<_>>();
    let read = patterns(given.chain(own.filter(|it| *it != ANYWHERE)).chain(&seen.read).chain(&seen.changed).collect());
    let listed = patterns(seen.listed.iter().collect());
    let is_in = |patterns: &[Pattern], file: &Found| {
        file.name.as_ref().is_some_and(|name| patterns.iter().any(|pattern| pattern.matches(name)))
    };
    // A command, an outside agent or a link may have read anything, and so may have a file that `setup` made.
    let is_opaque = matches!(step.action, Action::Run(_)) || step.agent.is_some() || *purpose != (Purpose::Work {});
    let leads_through = |file: &Found| {
        let is_below = |name: &String| seen.read.iter().any(|path| path.starts_with(&format!("{name}/")));
        is_in(&read, file) || file.name.as_ref().is_some_and(is_below)
    };
    let is_untraced = |path: &String| {
        let is_tracked = || {
            let pattern = [Pattern::new(path)];
            found.iter().any(|file| is_in(&pattern, file))
        };
        !is_inside(path) || code.as_ref().is_some_and(|code| code.setup.is_some()) && !is_tracked()
    };
    let everything = seen.everything
        || is_opaque
        || found.iter().any(|file| file.is_link && leads_through(file))
        || seen.read.iter().chain(&seen.listed).any(is_untraced);
    let parts = found.iter().filter_map(|file| match everything || is_in(&read, file) {
        true => Some(json!([file.name, file.contents])),
        false => is_in(&listed, file).then(|| json!(file.name)),
    });
    Ok(Some(sha256(parts.collect::<Value>().to_string().as_bytes())))
}

/// The starting tree, or the job's files for an agent that has looked at any.
async fn files_at_hand(cx: &AttemptContext<'_>, seen: &FilesSeen) -> Result<Option<Vec<Found>>, Halt> {
    if let Some(code) = &cx.assignment.code {
        let Some((_, tree)) = starting_tree(cx, code).await? else { return Ok(None) };
        let found = tree.entries().into_iter().map(|(path, entry)| Found {
            name: path.strip_prefix(code.repository.base.prefix.as_bytes()).map(name_of),
            contents: format!("{} {} {}", entry.mode, entry.id, name_of(path)),
            is_link: entry.mode == LINK_MODE,
        });
        return Ok(Some(found.collect()));
    }
    let Some(research) = cx.assignment.research.as_ref().filter(|_| !seen.read.is_empty()) else {
        return Ok(Some(vec![]));
    };
    let spec: RunSpec = cx.store.get_record(&research.spec).await?;
    let files = spec.files.into_iter().filter(|file| !file.row);
    Ok(Some(
        files.map(|file| Found { contents: file.content.sha256(), name: Some(file.name), is_link: false }).collect(),
    ))
}
