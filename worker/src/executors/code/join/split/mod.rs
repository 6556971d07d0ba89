//! `split`: dividing a joined tree's changes into branches that can be reviewed and merged one by one.

mod groups;
mod owners;
mod stacking;

use std::collections::{BTreeSet, HashSet};

use indexmap::IndexSet;
use muster_types::{
    code::{BranchReport, BranchSplit, CODEOWNERS},
    pattern::name_of,
    text,
    wire::AcceptedPatch,
};

use self::{
    groups::{ChangedFile, Group, owners_of},
    owners::CodeOwners,
    stacking::Branch,
};
use super::{minimal::Property, patches::JoinedPatches};
use crate::{
    context::AttemptContext,
    executors::code::{checker::Checker, commit_message::squashed_message},
    outcome::Halt,
    repo::{Cache, Change, Commits},
};

const LABEL_BYTES: usize = 40;

#[derive(Default)]
pub struct Split {
    pub branches: Vec<BranchReport>,
    /// One for each branch.
    pub commits: Vec<Commits>,
    pub warnings: Vec<String>,
}

/// A joined tree's changes, in groups. `changes` and `files` are in the same order.
struct Grouped<'a> {
    changes: Vec<Change>,
    files: Vec<ChangedFile<'a>>,
    groups: Vec<Group>,
}

/// That the tree with some of the groups passes the job's check.
struct PassesCheck<'r, 'cx, 'a> {
    cx: &'r mut AttemptContext<'cx>,
    checker: &'r mut Checker<'a>,
    grouped: &'r Grouped<'r>,
}

/// For a job with no check: that some groups hold all that their subtasks depend on. For each group, those that need it.
struct HasDependencies(Vec<BTreeSet<usize>>);

pub async fn divide(
    cx: &mut AttemptContext<'_>,
    cache: &Cache,
    checker: Option<&mut Checker<'_>>,
    patches: &JoinedPatches<'_>,
    by: BranchSplit,
) -> Result<Split, Halt> {
    let owners = read_owners(cache).await?;
    let grouped = Grouped::new(cache, &owners, patches, by);
    let count = grouped.groups.len();
    let branches = match checker {
        Some(checker) => stacking::stack(&mut PassesCheck { cx, checker, grouped: &grouped }, count).await?,
        None => stacking::stack(&mut HasDependencies::new(&grouped, patches), count).await?,
    };

    let mut split = Split::default();
    for (Branch { groups, parent }, number) in branches.iter().zip(1..) {
        let files = grouped.files_of(groups);
        let names: Vec<String> = files.iter().map(|&file| grouped.files[file].name.clone()).collect();
        let label = grouped.label(groups);
        let own: Vec<&AcceptedPatch> = patches_of(patches, &names).into_iter().map(|at| patches.accepted[at]).collect();
        let message = squashed_message(cx, Some((number, branches.len())), &own, files.len());
        let parent = parent.map(|parent| &split.branches[parent]);
        let base = parent.map_or(&cache.base.commit, |parent| &parent.commit);
        let commits = cache.commit_on(base, &[(&message, &grouped.changes_of(groups))]).await?;
        let branch = BranchReport {
            name: format!(".{number}{}", slug(&label)),
            commit: commits.head()?,
            owners: owners_of(&grouped.files, &files).into_iter().collect(),
            files: names,
            base: parent.map_or(&cache.base.commit, |parent| &parent.name).clone(),
            pull_request: None,
            state: None,
        };
        split.branches.push(branch);
        split.commits.push(commits);
    }
    split.warnings.extend(about_sizes(&branches, &split.branches, by));
    Ok(split)
}

/// That of the base, since GitHub goes by the branch that a pull request is to go into.
async fn read_owners(cache: &Cache) -> anyhow::Result<CodeOwners> {
    let mut owners = CodeOwners::default();
    if let Some(file) = CODEOWNERS.iter().find_map(|path| cache.tree.get(path.as_bytes())) {
        cache.read_blobs(&[&file.id], |_, text| owners = CodeOwners::parse(&encoding_rs::UTF_8.decode(text).0)).await?;
    }
    Ok(owners)
}

/// The patches that change any of `names`.
fn patches_of(patches: &JoinedPatches<'_>, names: &[String]) -> BTreeSet<usize> {
    let names: HashSet<&String> = names.iter().collect();
    (0..patches.files.len()).filter(|&at| patches.files[at].iter().any(|name| names.contains(name))).collect()
}

/// What a branch's name says of its label.
fn slug(label: &str) -> String {
    let words = label.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.map(|word| format!("-{}", word.to_ascii_lowercase())).collect();
    slug[..slug.len().min(LABEL_BYTES)].trim_end_matches('-').into()
}

/// Says why some branches are not as `by` asks.
fn about_sizes(branches: &[Branch], reports: &[BranchReport], by: BranchSplit) -> Vec<String> {
    let mut merged = vec![];
    let mut too_large = vec![];
    for ((branch, report), number) in branches.iter().zip(reports).zip(1..) {
        let size = format!("branch {number} has {}", text::count(report.files.len(), "file"));
        if branch.groups.len() > 1 {
            merged.push(size);
        } else if by.max_files.is_some_and(|most| report.files.len() > most as usize) {
            too_large.push(size);
        }
    }
    let kinds = [("Some changes pass only together", merged), ("Some subtasks' files cannot part", too_large)];
    let warn = |(why, sizes): (&str, Vec<String>)| {
        format!("{why}, so `split` kept them together: {}.", sizes[..sizes.len().min(10)].join(", "))
    };
    kinds.into_iter().filter(|(_, sizes)| !sizes.is_empty()).map(warn).collect()
}

impl<'a> Grouped<'a> {
    fn new(cache: &Cache, owners: &'a CodeOwners, patches: &JoinedPatches<'_>, by: BranchSplit) -> Self {
        let changes = cache.tree.towards(&patches.composition.tree);
        let describe = |change: &Change| ChangedFile {
            name: cache.name_of(&change.path),
            owners: owners.of(&name_of(&change.path)),
            is_added: change.old.is_none(),
            is_deleted: change.new.is_none(),
        };
        let files: Vec<ChangedFile<'_>> = changes.iter().map(describe).collect();
        let divisible =
            patches.files.iter().zip(&patches.accepted).map(|(names, patch)| (&names[..], patch.is_divisible));
        let units = groups::units(&files, &Vec::from_iter(divisible));
        Self { groups: groups::groups(&files, &units, by), changes, files }
    }

    fn files_of(&self, groups: &[usize]) -> Vec<usize> {
        Vec::from_iter(groups.iter().flat_map(|&group| &self.groups[group].files).copied().collect::<BTreeSet<_>>())
    }

    fn changes_of(&self, groups: &[usize]) -> Vec<Change> {
        self.files_of(groups).into_iter().map(|file| self.changes[file].clone()).collect()
    }

    fn label(&self, groups: &[usize]) -> String {
        let labels: IndexSet<&str> = groups.iter().map(|&group| self.groups[group].label.as_str()).collect();
        Vec::from_iter(labels).join(" ")
    }
}

impl Property for PassesCheck<'_, '_, '_> {
    async fn holds(&mut self, groups: &[usize]) -> Result<bool, Halt> {
        let mut tree = self.checker.cache.tree.clone();
        tree.apply(&self.grouped.changes_of(groups));
        let names = self.grouped.files_of(groups).into_iter().map(|file| self.grouped.files[file].name.as_str());
        let which = format!("a branch of {}", text::some_of(names, 3));
        let start = self.checker.cache.start_at(&tree).await?;
        Ok(self.checker.run(self.cx, &start, &which).await?.objection.is_none())
    }
}

impl HasDependencies {
    fn new(grouped: &Grouped<'_>, patches: &JoinedPatches<'_>) -> Self {
        let names = |group: &Group| Vec::from_iter(group.files.iter().map(|&file| grouped.files[file].name.clone()));
        let own: Vec<BTreeSet<usize>> = grouped.groups.iter().map(|group| patches_of(patches, &names(group))).collect();
        let needing = |mine: &BTreeSet<usize>| {
            let built_on_mine = &patches.with_dependents(mine) - mine;
            (0..own.len()).filter(|&other| !own[other].is_disjoint(&built_on_mine)).collect()
        };
        Self(own.iter().map(needing).collect())
    }
}

impl Property for HasDependencies {
    async fn holds(&mut self, groups: &[usize]) -> Result<bool, Halt> {
        let mut absent = self.0.iter().enumerate().filter(|(group, _)| !groups.contains(group));
        Ok(absent.all(|(_, needing)| groups.iter().all(|group| !needing.contains(group))))
    }
}
