//! The clerical work on a planner's plan. A fault with one obvious mending is mended here, and said so. What needs
//! judgement is left for the checks to send back. A person's plan never comes this way.

use std::collections::{BTreeSet, HashSet};

use muster_types::{
    fault::Faults,
    model::Role,
    pattern::Pattern,
    plan::{Origin, Plan, PlanScope},
    spec::RunSpec,
    text,
};

use super::{
    check,
    owners::{FileScope, overlaps},
};
use crate::job::{PlanDraft, SubtaskDraft};

/// The id of the rule that takes the files which the planner forgot.
const REMAINING: &str = "remaining";
/// The task takes at most this share of a worker's context.
const BACKGROUND_SHARE: u64 = 4;

/// Mends a planner's plan, checks it, and gives its stored form.
pub fn resolve(draft: PlanDraft, spec: &RunSpec, scope: Option<&PlanScope>) -> Result<Plan, Faults> {
    let file_scope = FileScope::new(spec, Origin::Planner, scope);
    let mut mender = Mender { draft, spec, file_scope, mendings: vec![] };
    // A plan past this limit goes back whatever is mended, and may be very long.
    if mender.draft.subtasks.len() <= spec.job.plan_limits.max_subtasks {
        mender.drop_copies();
        mender.mend_ids();
        mender.mend_dependencies();
        mender.mend_file_names();
        mender.add_new_names();
        mender.add_forgotten_files();
        mender.order_writers();
    }
    let Mender { mut draft, mendings, .. } = mender;
    let room = spec.models.get(&Role::Worker).map_or(u64::MAX, |worker| worker.max_input_bytes() / BACKGROUND_SHARE);
    draft.background = Some(text::clip(&spec.job.task, room as usize).into_owned());
    Ok(Plan { mendings, ..check::resolve(&draft, spec, Origin::Planner, scope)? })
}

struct Mender<'a> {
    draft: PlanDraft,
    spec: &'a RunSpec,
    file_scope: FileScope<'a>,
    mendings: Vec<String>,
}

impl Mender<'_> {
    fn note(&mut self, mending: String) {
        self.mendings.push(text::line(&mending, 400));
    }

    /// The plan as it now stands, unless it has a fault that sends it back in any case.
    fn unchecked_plan(&self) -> Option<Plan> {
        let graph = check::structure(&self.draft, &self.spec.job, Origin::Planner).ok()?;
        let mut faults = Faults::default();
        let plan = check::unchecked_plan(&mut faults, &self.draft, graph, &self.file_scope).ok()?;
        faults.0.is_empty().then_some(plan)
    }

    fn drop_copies(&mut self) {
        for subtask in std::mem::take(&mut self.draft.subtasks) {
            if self.draft.subtasks.contains(&subtask) {
                self.note(format!("`{}` was there twice, and is done once", subtask.id));
            } else {
                self.draft.subtasks.push(subtask);
            }
        }
    }

    fn unused_id(&self, stem: &str) -> String {
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let is_unused = |id: &String| self.draft.subtasks.iter().all(|subtask| subtask.id != *id);
        [stem.to_owned()].into_iter().chain(numbered).find(is_unused).unwrap_or_default()
    }

    /// Whatever comes later and waits for a repeated id waits for each subtask that had it.
    fn mend_ids(&mut self) {
        let mut seen = HashSet::new();
        for index in 0..self.draft.subtasks.len() {
            let id = self.draft.subtasks[index].id.clone();
            if id.trim().is_empty() {
                let new = self.unused_id("subtask");
                self.note(format!("a subtask had no id, and is now `{new}`"));
                self.draft.subtasks[index].id = new;
            } else if !seen.insert(id.clone()) {
                let new = self.unused_id(&id);
                self.note(format!("the id `{id}` was repeated, so a later subtask is now `{new}`"));
                for later in self.draft.subtasks[index + 1..].iter_mut().filter(|later| later.depends_on.contains(&id))
                {
                    later.depends_on.push(new.clone());
                }
                self.draft.subtasks[index].id = new;
            }
        }
    }

    fn mend_dependencies(&mut self) {
        for index in 0..self.draft.subtasks.len() {
            let id = self.draft.subtasks[index].id.clone();
            for written in std::mem::take(&mut self.draft.subtasks[index].depends_on) {
                let meant = self.meant_by(&written).filter(|meant| *meant != id);
                match &meant {
                    Some(meant) if *meant == written => {}
                    Some(meant) => self.note(format!("`{id}` depended on `{written}`, which is taken for `{meant}`")),
                    None if written == id => self.note(format!("`{id}` depended on itself, and no longer does")),
                    None => self
                        .note(format!("`{id}` depended on `{written}`, which is no other subtask, so that is dropped")),
                }
                self.draft.subtasks[index].depends_on.extend(meant);
            }
        }
    }

    /// The one subtask with this id, with this id spelt otherwise, or with a file of this name.
    fn meant_by(&self, written: &str) -> Option<String> {
        let bare = |id: &str| id.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let only = |is_meant: &dyn Fn(&SubtaskDraft) -> bool| {
            only_one(self.draft.subtasks.iter().filter(|subtask| is_meant(subtask))).map(|subtask| subtask.id.clone())
        };
        only(&|subtask| subtask.id == written)
            .or_else(|| only(&|subtask| bare(&subtask.id) == bare(written)))
            .or_else(|| only(&|subtask| subtask.files.iter().any(|file| file == written)))
    }

    /// Adds the folders that a file's name lacks. In a code job it may be a new file's, unless the other has no subtask.
    fn mend_file_names(&mut self) {
        let file_index = self.spec.file_index();
        let patterns = self.draft.subtasks.iter().flat_map(|subtask| &subtask.files);
        let taken: BTreeSet<u32> = patterns.flat_map(|pattern| file_index.select(pattern)).collect();
        let is_forgotten = |file: u32| self.spec.file(file).input && !taken.contains(&file);
        let may_be_meant =
            |name: &&str| self.spec.repository.is_none() || file_index.exact(name).is_some_and(is_forgotten);
        let mut mendings = vec![];
        for name in self.draft.subtasks.iter_mut().flat_map(|subtask| &mut subtask.files) {
            let ending = format!("/{name}");
            let whole = only_one(file_index.names().filter(|whole| whole.ends_with(&ending)));
            if let Some(whole) = whole.filter(may_be_meant).filter(|_| file_index.select(name).is_empty()) {
                mendings.push(format!("`{name}` is taken for the file `{whole}`"));
                *name = whole.into();
            }
        }
        mendings.into_iter().for_each(|mending| self.note(mending));
    }

    /// Lets a subtask make the file that its instruction turns one of its own into, such as `a.json` for `a.ini`.
    fn add_new_names(&mut self) {
        if self.spec.repository.is_none() {
            return;
        }
        let file_index = self.spec.file_index();
        for index in 0..self.draft.subtasks.len() {
            let subtask = self.draft.subtasks[index].clone();
            for name in destinations(subtask.instruction.as_deref().unwrap_or_default()) {
                let is_new_form = |own: &String| stem(own).is_some() && stem(own) == stem(name);
                let mut written = self.draft.subtasks.iter().flat_map(|other| &other.files);
                let is_taken = file_index.exact(name).is_some() || written.any(|it| Pattern::new(it).matches(name));
                if !is_taken && subtask.files.iter().any(is_new_form) {
                    self.note(format!("`{}` is to make `{name}`, so it may write that", subtask.id));
                    self.draft.subtasks[index].files.push(name.into());
                }
            }
        }
    }

    /// A few forgotten files get a subtask each. To forget many is to have planned another task.
    fn add_forgotten_files(&mut self) {
        let Some(mut plan) = self.unchecked_plan() else { return };
        let missed = self.file_scope.cover(&mut Faults::default(), &mut plan, &self.draft.left_alone);
        let most = self.spec.job.plan_limits.max_subtasks;
        if missed.is_empty() || missed.len() > most {
            return;
        }
        let files: Vec<String> = missed.iter().map(|&file| self.spec.file(file).name.clone()).collect();
        let names = text::some_of(files.iter().map(String::as_str), 5);
        if self.draft.subtasks.len() + files.len() <= most {
            let rule = self.rule_for(files, &plan);
            self.note(format!("no subtask had {names}, so the rule `{}` does the task for each", rule.id));
            self.draft.subtasks.push(rule);
        } else if let [only] = &mut self.draft.subtasks[..] {
            only.files.extend(files);
            let id = only.id.clone();
            self.note(format!("no subtask had {names}, so `{id}` has them too"));
        }
    }

    /// In a code job it comes last, so that it starts from the work that it has to fit.
    fn rule_for(&self, files: Vec<String>, plan: &Plan) -> SubtaskDraft {
        let is_code = self.spec.repository.is_some();
        let instruction = if is_code {
            "Make the changes that the whole task needs in this file."
        } else {
            "Do the whole task as far as this file allows, and give each fact in it that bears on the task."
        };
        let awaited: BTreeSet<u32> = plan.subtasks.iter().flat_map(|subtask| &subtask.depends_on).copied().collect();
        let last = plan.subtasks.iter().zip(0..).filter(|(_, position)| is_code && !awaited.contains(position));
        SubtaskDraft {
            id: self.unused_id(REMAINING),
            instruction: Some(instruction.into()),
            files,
            for_each_file: true,
            depends_on: last.map(|(subtask, _)| subtask.id.clone()).collect(),
            ..SubtaskDraft::default()
        }
    }

    /// Of two subtasks that write one file, the later waits for the earlier.
    fn order_writers(&mut self) {
        let Some(plan) = self.unchecked_plan().filter(|_| self.spec.repository.is_some()) else { return };
        for overlap in overlaps(&plan, self.spec) {
            let first = &plan.subtasks[overlap.first].id;
            let second = &plan.subtasks[overlap.second].id;
            let names = text::some_of(overlap.names, 5);
            self.note(format!("`{first}` and `{second}` both write {names}, so `{second}` waits for `{first}`"));
            self.draft.subtasks[overlap.second].depends_on.push(first.clone());
        }
    }
}

/// The words of `instruction` that follow "to", "with" and the like, without their quotes and punctuation.
fn destinations(instruction: &str) -> impl Iterator<Item = &str> {
    let words = || instruction.split_whitespace();
    let following = words().zip(words().skip(1)).filter(|(word, _)| ["to", "into", "with", "as"].contains(word));
    following.map(|(_, name)| name.trim_matches(['`', '"', '\'', ',', ';', ':']).trim_end_matches(['.', '`']))
}

/// A path without its extension, if it has one.
fn stem(path: &str) -> Option<&str> {
    path.rsplit_once('.').filter(|(_, extension)| extension.chars().all(char::is_alphanumeric)).map(|(stem, _)| stem)
}

fn only_one<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}
