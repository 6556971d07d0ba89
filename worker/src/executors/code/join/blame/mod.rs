//! Finding the patches that make the joined tree fail its check.
//!
//! A half-done migration usually fails too, so a tree that lacks some patches proves nothing by failing. A patch is blamed if
//! the failure lies in its files and goes away without it, or if leaving it out makes the check pass.

mod bisection;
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
/// The names whose definition is looked for. Each takes a search of the tree.
const MOST_MISSING_NAMES: usize = 5;

/// Patches, by position.
pub type Patches = BTreeSet<usize>;
/// The patches at fault, each with the complaints that it is blamed for.
pub type Blamed = BTreeMap<usize, Vec<Complaint>>;

#[derive(Clone)]
pub struct Verdict {
    pub passed: bool,
    pub complaints: Vec<Complaint>,
}

/// The experiments that can be made on a join.
pub trait Experiments {
    /// Runs the check on the tree of all the other patches.
    async fn check_without(&mut self, left_out: &Patches) -> Result<Verdict, Halt>;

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

/// `complaints` are those about the whole tree. None is blamed where none can be singled out.
pub async fn find(
    experiments: &mut impl Experiments,
    case: &Case<'_>,
    mut complaints: Vec<Complaint>,
) -> Result<Blamed, Halt> {
    let mut inquiry = Inquiry { experiments, case, verdicts: HashMap::new(), usual: HashSet::new() };
    let base = inquiry.check_without(&(0..case.patches).collect()).await?;
    inquiry.usual = base.complaints.iter().map(Complaint::key).collect();
    complaints.retain(|complaint| !inquiry.usual.contains(&complaint.key()));

    // A file that still lacks its change explains its own errors, and may explain any that name no file.
    let is_unfinished =
        |complaint: &Complaint| complaint.file.as_ref().is_some_and(|file| case.unfinished.contains(file));
    let is_explained = complaints.extract_if(.., |complaint| is_unfinished(complaint)).count() > 0;
    let mut blamed = inquiry.by_location(&complaints).await?;
    if blamed.is_empty() {
        blamed = inquiry.by_name(&complaints).await?;
    }
    if blamed.is_empty() && base.passed && !is_explained {
        blamed = inquiry.by_bisection(&complaints).await?;
    }
    Ok(blamed)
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
        blamed.extend(self.confirm(self.suspects(&rest, Kind::Located)).await?);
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
