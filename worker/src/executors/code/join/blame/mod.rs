//! Finding the patches that make the joined tree fail its check.
//!
//! A half-done migration usually fails too, so a tree that lacks some patches proves nothing by failing. A patch is blamed if
//! correcting it or leaving it out makes the check pass, or if the failure lies in its files and goes away without it.

mod bisection;
mod neighbours;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::minimal::{Property, minimal};
use crate::{
    executors::code::complaints::{Complaint, Kind},
    outcome::Halt,
};

/// A failure that points at more than this many patches, and at most of them, singles none out.
const FEW: usize = 3;
/// With more files than this that depart from a rename, the migration is more than one.
const MOST_ODD_FILES: usize = 30;
/// The names whose definition is looked for. Each takes a search of the tree.
const MOST_MISSING_NAMES: usize = 5;

/// Patches, by position.
pub type Patches = BTreeSet<usize>;
/// The patches at fault, each with the complaints that it is blamed for.
type Blamed = BTreeMap<usize, Vec<Complaint>>;

pub enum Finding {
    Blamed(BTreeMap<usize, Charge>),
    /// The tree fails for these inputs, which no patch changes.
    Unchanged(Vec<String>),
    AsAtTheBase,
    Nothing,
}

/// What one patch is blamed for.
pub struct Charge {
    pub complaints: Vec<Complaint>,
    /// Whether the check is known to pass once this patch is right, whatever becomes of the others that are blamed.
    pub must_pass: bool,
}

#[derive(Clone)]
pub struct Verdict {
    pub passed: bool,
    pub complaints: Vec<Complaint>,
}

/// The experiments that can be made on a join.
pub trait Experiments {
    /// Runs the check on the tree of all the other patches.
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt>;

    /// Where most of the patches only rename some words: the inputs that differ from what that would give, if there are up to `most`.
    async fn odd_files(&mut self, most: usize) -> Result<Vec<String>, Halt>;

    /// Whether the check passes once some of the odd files, by position, have had just the rename.
    async fn passes_corrected(&mut self, odd_files: &[usize]) -> Result<bool, Halt>;

    /// The patches that leave `word` in one of their files.
    async fn patches_with(&mut self, word: &str) -> Result<Patches, Halt>;

    fn with_dependents(&self, patches: &Patches) -> Patches;
}

pub struct Case<'a> {
    pub patches: usize,
    /// The patch that changes each file.
    pub by_file: HashMap<&'a str, usize>,
    /// The files whose subtasks have no result.
    pub unfinished: &'a [String],
}

struct Inquiry<'a, E> {
    experiments: &'a mut E,
    case: &'a Case<'a>,
    verdicts: HashMap<Patches, Verdict>,
    /// The complaints that the check makes with no patch at all.
    usual: HashSet<u64>,
}

/// `complaints` are those about the whole tree.
pub async fn find(
    experiments: &mut impl Experiments,
    case: &Case<'_>,
    mut complaints: Vec<Complaint>,
) -> Result<Finding, Halt> {
    if let Some(finding) = by_correction(experiments, case, &complaints).await? {
        return Ok(finding);
    }
    // A file whose subtask has failed explains its own errors, and may explain any that name no file.
    let is_unfinished =
        |complaint: &Complaint| complaint.file.as_ref().is_some_and(|file| case.unfinished.contains(file));
    let unfinished: BTreeSet<String> =
        complaints.extract_if(.., |it| is_unfinished(it)).filter_map(|it| it.file).collect();

    let mut inquiry = Inquiry { experiments, case, verdicts: HashMap::new(), usual: HashSet::new() };
    let base = inquiry.check_without(&(0..case.patches).collect()).await?;
    inquiry.usual = base.complaints.iter().map(Complaint::key).collect();
    complaints.retain(|complaint| !inquiry.usual.contains(&complaint.key()));

    let mut blamed = inquiry.by_location(&complaints).await?;
    if blamed.is_empty() {
        blamed = inquiry.by_name(&complaints).await?;
    }
    if blamed.is_empty() && base.passed && unfinished.is_empty() {
        blamed = inquiry.by_bisection(&complaints).await?;
    }
    Ok(if !blamed.is_empty() {
        // Only bisection blames with no complaint, and it has seen the tree pass without the patch.
        let charge = |(patch, complaints): (usize, Vec<Complaint>)| {
            (patch, Charge { must_pass: complaints.is_empty(), complaints })
        };
        Finding::Blamed(blamed.into_iter().map(charge).collect())
    } else if !unfinished.is_empty() {
        Finding::Unchanged(unfinished.into_iter().collect())
    } else if complaints.is_empty() && !base.passed && !base.complaints.is_empty() {
        Finding::AsAtTheBase
    } else {
        Finding::Nothing
    })
}

/// That the tree passes once these odd files are corrected.
struct Corrected<'a, E>(&'a mut E);

impl<E: Experiments> Property for Corrected<'_, E> {
    async fn holds(&mut self, odd_files: &[usize]) -> Result<bool, Halt> {
        Ok(!odd_files.is_empty() && self.0.passes_corrected(odd_files).await?)
    }
}

/// In a rename, the patches at fault are among the few that do anything else. This finds them whatever the check prints.
async fn by_correction(
    experiments: &mut impl Experiments,
    case: &Case<'_>,
    complaints: &[Complaint],
) -> Result<Option<Finding>, Halt> {
    let odd = experiments.odd_files((case.patches / 2).clamp(FEW, MOST_ODD_FILES)).await?;
    let all = Vec::from_iter(0..odd.len());
    let mut corrected = Corrected(experiments);
    if !corrected.holds(&all).await? {
        return Ok(None);
    }
    let needed: Vec<&String> = minimal(&mut corrected, &all).await?.into_iter().map(|at| &odd[at]).collect();
    let patches: Patches = needed.iter().filter_map(|name| case.by_file.get(name.as_str()).copied()).collect();
    if patches.is_empty() {
        return Ok(Some(Finding::Unchanged(needed.into_iter().cloned().collect())));
    }
    let must_pass = needed.len() == 1 && experiments.with_dependents(&patches) == patches;
    let charge = |&patch: &usize| {
        let is_own =
            |complaint: &&Complaint| complaint.file.as_deref().and_then(|file| case.by_file.get(file)) == Some(&patch);
        (patch, Charge { complaints: complaints.iter().filter(is_own).cloned().collect(), must_pass })
    };
    Ok(Some(Finding::Blamed(patches.iter().map(charge).collect())))
}

impl<E: Experiments> Inquiry<'_, E> {
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt> {
        if !self.verdicts.contains_key(left_out) {
            let mut verdict = self.experiments.check_without(left_out).await?;
            verdict.complaints.retain(|complaint| !self.usual.contains(&complaint.key()));
            self.verdicts.insert(left_out.clone(), verdict);
        }
        Ok(self.verdicts[left_out].clone())
    }

    /// The patches that changed the files of the complaints of one `kind`, unless that is most of them.
    fn suspects(&self, complaints: &[Complaint], kind: Kind) -> Blamed {
        let mut suspects = Blamed::new();
        for complaint in complaints.iter().filter(|complaint| complaint.kind == kind) {
            if let Some(&patch) = complaint.file.as_deref().and_then(|file| self.case.by_file.get(file)) {
                suspects.entry(patch).or_default().push(complaint.clone());
            }
        }
        if suspects.len() > FEW.max(self.case.patches / 2) { Blamed::new() } else { suspects }
    }

    /// Those of `suspects` against whom a complaint goes away when they are all left out.
    async fn confirm(&mut self, mut suspects: Blamed) -> Result<Blamed, Halt> {
        if !suspects.is_empty() {
            let left_out = self.experiments.with_dependents(&suspects.keys().copied().collect());
            let verdict = self.check_without(&left_out).await?;
            let remaining: HashSet<u64> = verdict.complaints.iter().map(Complaint::key).collect();
            suspects.values_mut().for_each(|own| own.retain(|complaint| !remaining.contains(&complaint.key())));
            suspects.retain(|_, own| !own.is_empty());
        }
        Ok(suspects)
    }

    async fn by_location(&mut self, complaints: &[Complaint]) -> Result<Blamed, Halt> {
        let mut blamed = self.missing_definitions(complaints).await?;
        let explained: HashSet<u64> = blamed.values().flatten().map(Complaint::key).collect();
        let rest: Vec<Complaint> = complaints.iter().filter(|it| !explained.contains(&it.key())).cloned().collect();
        let located = self.confirm(self.suspects(&rest, Kind::Located)).await?;
        blamed.extend(self.look_past(located).await?);
        Ok(blamed)
    }

    /// Where most patches use a name that a module lacks, the fault is that module's, though the errors are theirs.
    async fn missing_definitions(&mut self, complaints: &[Complaint]) -> Result<Blamed, Halt> {
        let mut by_name: BTreeMap<(usize, &str), Vec<Complaint>> = BTreeMap::new();
        for complaint in complaints {
            if let Some((file, name)) = &complaint.missing
                && let Some(&patch) = self.case.by_file.get(file.as_str())
            {
                by_name.entry((patch, name)).or_default().push(complaint.clone());
            }
        }
        let mut blamed = Blamed::new();
        for ((patch, name), own) in by_name.into_iter().take(MOST_MISSING_NAMES) {
            let users = self.experiments.patches_with(name).await?;
            if users.len() > self.case.patches / 2 && !users.contains(&patch) {
                blamed.entry(patch).or_default().extend(own);
            }
        }
        Ok(blamed)
    }

    /// A line may name a file for any reason. So if the tree passes without those that are named, only those that it needs
    /// to lose are blamed.
    async fn by_name(&mut self, complaints: &[Complaint]) -> Result<Blamed, Halt> {
        let mut named = self.confirm(self.suspects(complaints, Kind::Named)).await?;
        let all: Vec<usize> = named.keys().rev().copied().collect();
        if all.len() > 1 && self.holds(&all).await? {
            let needed = minimal(self, &all).await?;
            named.retain(|patch, _| needed.contains(patch));
        }
        Ok(named)
    }
}

/// That the tree passes without these patches, and still has some.
impl<E: Experiments> Property for Inquiry<'_, E> {
    async fn holds(&mut self, left_out: &[usize]) -> Result<bool, Halt> {
        let left_out = self.experiments.with_dependents(&left_out.iter().copied().collect());
        Ok((1..self.case.patches).contains(&left_out.len()) && self.check_without(&left_out).await?.passed)
    }
}
