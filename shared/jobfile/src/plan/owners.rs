//! Who answers for each file. Every input has an owner or is left alone for a reason, and subtasks that may run
//! together never write the same file.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_types::{
    fault::{Faults, suggest},
    pattern::{FileIndex, Pattern, is_inside, normalise},
    plan::{ANYWHERE, LeftAlone, Origin, Plan, PlanScope},
    spec::RunSpec,
    text,
};

use crate::job::{LeftAloneDraft, SubtaskDraft};

/// The files that one plan may hand out.
pub struct FileScope<'a> {
    pub spec: &'a RunSpec,
    pub origin: Origin,
    file_index: FileIndex<'a>,
    /// For a lower level of planning: its part's files, and the patterns that the part may write.
    part: Option<(BTreeSet<u32>, Vec<Pattern>)>,
}

impl<'a> FileScope<'a> {
    pub fn new(spec: &'a RunSpec, origin: Origin, scope: Option<&PlanScope>) -> Self {
        let part = scope.map(|PlanScope { files, writes, .. }| {
            (files.iter().copied().collect(), writes.iter().map(|pattern| Pattern::new(pattern)).collect())
        });
        Self { spec, origin, file_index: spec.file_index(), part }
    }

    fn is_code(&self) -> bool {
        self.spec.repository.is_some()
    }

    fn is_in_part(&self, file: u32) -> bool {
        self.part.as_ref().is_none_or(|(files, _)| files.contains(&file))
    }

    /// The files that `patterns` select. In a code job they may name files that are yet to be made.
    pub fn read(&self, faults: &mut Faults, key: &str, patterns: &[String]) -> BTreeSet<u32> {
        let mut selected = BTreeSet::new();
        for (nth, pattern) in patterns.iter().enumerate() {
            let mut found = self.file_index.select(pattern);
            found.retain(|&file| self.origin == Origin::Job || self.is_code() || self.spec.file(file).input);
            if found.is_empty() && !self.is_code() && !faults.is_full() {
                let remedy = suggest(pattern, self.file_index.names(), "use the name of one of the job's files");
                faults.add(format!("{key}[{nth}]"), format!("`{pattern}` matches no file; {remedy}"));
            }
            selected.extend(found);
        }
        selected
    }

    /// A subtask's files, and in a code job the patterns for any others that it may write.
    pub fn owned(&self, faults: &mut Faults, key: &str, subtask: &SubtaskDraft) -> (BTreeSet<u32>, Vec<String>) {
        let mut files = self.read(faults, &format!("{key}.files"), &subtask.files);
        if !self.is_code() {
            return (files, vec![]);
        } else if subtask.files.is_empty() {
            if self.origin != Origin::Job {
                faults.add(format!("{key}.files"), format!("`{}` has none; name what it may write", subtask.id));
            }
            return (files, vec![ANYWHERE.into()]);
        }
        files.retain(|&file| self.is_in_part(file));
        let mut writes = vec![];
        for (nth, pattern) in subtask.files.iter().map(|pattern| normalise(pattern)).enumerate() {
            let key = format!("{key}.files[{nth}]");
            let is_granted =
                self.part.as_ref().is_none_or(|(_, granted)| granted.iter().any(|it| it.matches(&pattern)));
            if !is_inside(&pattern) {
                faults.add(key, format!("`{pattern}` is outside the job's folder; name files from that folder down"));
            } else if is_granted && self.file_index.exact(&pattern).is_none() {
                writes.push(pattern);
            } else if !self.file_index.select(&pattern).into_iter().any(|file| self.is_in_part(file)) {
                faults.add(key, format!("`{pattern}` is outside the part that this plan is for; leave it out"));
            }
        }
        (files, writes)
    }

    /// A rule's files, and in a code job the patterns for new ones that each of its subtasks may write.
    pub fn ruled(
        &self,
        faults: &mut Faults,
        key: &str,
        rule: &SubtaskDraft,
        left_alone: &[LeftAloneDraft],
    ) -> (BTreeSet<u32>, Vec<String>) {
        let (mut files, mut writes) = self.owned(faults, key, rule);
        writes.retain(|pattern| self.file_index.select(pattern).is_empty());
        // A folder stands for the job's own files in it, where it has any.
        if files.iter().any(|&file| self.spec.file(file).input) {
            files.retain(|&file| self.spec.file(file).input);
        }
        for file in left_alone.iter().flat_map(|left| &left.files).flat_map(|pattern| self.file_index.select(pattern)) {
            files.remove(&file);
        }
        if files.is_empty() {
            let message = format!("the rule `{}` has no file, so it makes no subtask; name files that exist", rule.id);
            faults.add(format!("{key}.files"), message);
        }
        (files, writes)
    }

    /// Adds to `plan` what it leaves alone, and gives the inputs that it says nothing of.
    pub fn cover(&self, faults: &mut Faults, plan: &mut Plan, left_alone: &[LeftAloneDraft]) -> BTreeSet<u32> {
        let mut missed: BTreeSet<u32> =
            self.spec.inputs().map(|(file, _)| file).filter(|&file| self.is_in_part(file)).collect();
        for subtask in &plan.subtasks {
            // To read a file is to deal with it, unless the job is to change it.
            for file in subtask.files.iter().chain(subtask.reads.iter().filter(|_| !self.is_code())) {
                missed.remove(file);
            }
        }
        for (index, LeftAloneDraft { files, reason }) in left_alone.iter().enumerate() {
            if reason.trim().is_empty() {
                faults.add(format!("left_alone[{index}].reason"), "is empty; say why they need no change");
            }
            let named = self.read(faults, &format!("left_alone[{index}].files"), files);
            let files: Vec<u32> = named.into_iter().filter(|file| missed.remove(file)).collect();
            plan.left_alone.extend((!files.is_empty()).then(|| LeftAlone { files, reason: text::line(reason, 500) }));
        }
        if plan.steps.iter().any(|step| step.writes_anywhere()) { BTreeSet::new() } else { missed }
    }
}

/// Two subtasks that write the same files, with neither waiting for the other.
pub struct Overlap<'a> {
    pub first: usize,
    pub second: usize,
    pub names: Vec<&'a str>,
}

pub fn check_overlap(faults: &mut Faults, plan: &Plan, spec: &RunSpec) {
    for Overlap { first, second, names } in overlaps(plan, spec).take(Faults::MOST) {
        let message = format!(
            "`{}` and `{}` may run together, and both write {}; give each file one owner, or make one depend on the other",
            plan.subtasks[first].id,
            plan.subtasks[second].id,
            text::some_of(names, 5)
        );
        faults.add(format!("subtasks[{second}].files"), message);
    }
}

/// Subtasks that may write anywhere are left to the join, and so are the new files of a rule.
pub fn overlaps<'a>(plan: &'a Plan, spec: &'a RunSpec) -> impl Iterator<Item = Overlap<'a>> {
    let patterns: BTreeSet<&str> = plan.steps.iter().flat_map(|step| &step.writes).map(String::as_str).collect();
    let patterns: Vec<&str> = patterns.into_iter().collect();
    // A pattern stands for the files that are yet to be made under it.
    let future = FileIndex::new(patterns.iter().copied());
    let order = plan.order();
    let mut writers = BTreeMap::<&str, Vec<usize>>::new();
    let mut ranks = vec![0; order.len()];
    for (rank, index) in order.into_iter().enumerate() {
        ranks[index] = rank;
        let subtask = &plan.subtasks[index];
        let step = plan.step(subtask);
        let writes = step.writes.iter().filter(|pattern| *pattern != ANYWHERE && step.rule.is_none());
        let unmade = writes.flat_map(|pattern| future.matching(pattern)).map(|at| patterns[at as usize]);
        let names: BTreeSet<&str> =
            subtask.files.iter().map(|&file| spec.file(file).name.as_str()).chain(unmade).collect();
        names.into_iter().for_each(|name| writers.entry(name).or_default().push(index));
    }
    let mut shared = BTreeMap::<(usize, usize), Vec<&str>>::new();
    for (name, writers) in writers {
        writers.windows(2).for_each(|pair| shared.entry((pair[0], pair[1])).or_default().push(name));
    }
    let overlaps = shared.into_iter().map(|((first, second), names)| Overlap { first, second, names });
    overlaps.filter(move |overlap| !waits_for(plan, &ranks, overlap.second, overlap.first))
}

fn waits_for(plan: &Plan, ranks: &[usize], later: usize, earlier: usize) -> bool {
    let mut next = vec![later];
    let mut seen = HashSet::new();
    while let Some(index) = next.pop() {
        if index == earlier {
            return true;
        }
        let dependencies = plan.subtasks[index].depends_on.iter().map(|&other| other as usize);
        next.extend(dependencies.filter(|&other| ranks[other] >= ranks[earlier] && seen.insert(other)));
    }
    false
}
