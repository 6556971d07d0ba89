//! The clerical work on a planner's plan. A fault with one obvious mending is mended here, and said so. What needs
//! judgement is left for the checks to send back. A person's plan never comes this way.

use std::collections::{BTreeSet, HashSet};

use super::{
    Brief, Origin, Plan, check,
    owners::{Field, overlaps},
};
use crate::{
    fault::Faults,
    job::{PlanSpec, Role, SubtaskSpec},
    pattern::Pattern,
    setup::Setup,
    text,
};

/// The id of the rule that takes the files which the planner forgot.
const REMAINING: &str = "remaining";
/// The task takes at most this share of a worker's context.
const BACKGROUND_SHARE: u64 = 4;

/// Mends a planner's plan, checks it, and gives its stored form.
pub fn resolve(spec: PlanSpec, setup: &Setup, brief: Option<&Brief>) -> Result<Plan, Faults> {
    let field = Field::new(setup, Origin::Planner, brief);
    let mut mender = Mender { spec, setup, field, mendings: vec![] };
    // A plan past this limit goes back whatever is mended, and may be very long.
    if mender.spec.subtasks.len() <= setup.job.max_subtasks() {
        mender.drop_copies();
        mender.mend_ids();
        mender.mend_dependencies();
        mender.mend_file_names();
        mender.add_new_names();
        mender.add_forgotten_files();
        mender.order_writers();
    }
    let Mender { mut spec, mendings, .. } = mender;
    let room = setup.models.get(&Role::Worker).map_or(u64::MAX, |worker| worker.room() / BACKGROUND_SHARE);
    spec.background = Some(text::clip(&setup.job.task, room as usize).into_owned());
    Ok(Plan { mendings, ..check::resolve(&spec, setup, Origin::Planner, brief)? })
}

struct Mender<'a> {
    spec: PlanSpec,
    setup: &'a Setup,
    field: Field<'a>,
    mendings: Vec<String>,
}

impl Mender<'_> {
    fn note(&mut self, mending: String) {
        self.mendings.push(text::line(&mending, 400));
    }

    /// The plan as it now stands, unless it has a fault that sends it back in any case.
    fn draft(&self) -> Option<Plan> {
        let graph = check::structure(&self.spec, &self.setup.job, Origin::Planner).ok()?;
        let mut faults = Faults::default();
        let plan = check::draft(&mut faults, &self.spec, graph, &self.field).ok()?;
        faults.0.is_empty().then_some(plan)
    }

    fn drop_copies(&mut self) {
        for subtask in std::mem::take(&mut self.spec.subtasks) {
            if self.spec.subtasks.contains(&subtask) {
                self.note(format!("`{}` was there twice, and is done once", subtask.id));
            } else {
                self.spec.subtasks.push(subtask);
            }
        }
    }

    fn unused_id(&self, stem: &str) -> String {
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let is_unused = |id: &String| self.spec.subtasks.iter().all(|subtask| subtask.id != *id);
        [stem.to_owned()].into_iter().chain(numbered).find(is_unused).unwrap_or_default()
    }

    /// Whatever comes later and waits for a repeated id waits for each subtask that had it.
    fn mend_ids(&mut self) {
        let mut seen = HashSet::new();
        for index in 0..self.spec.subtasks.len() {
            let id = self.spec.subtasks[index].id.clone();
            if id.trim().is_empty() {
                let new = self.unused_id("subtask");
                self.note(format!("a subtask had no id, and is now `{new}`"));
                self.spec.subtasks[index].id = new;
            } else if !seen.insert(id.clone()) {
                let new = self.unused_id(&id);
                self.note(format!("the id `{id}` was repeated, so a later subtask is now `{new}`"));
                for later in self.spec.subtasks[index + 1..].iter_mut().filter(|later| later.depends_on.contains(&id)) {
                    later.depends_on.push(new.clone());
                }
                self.spec.subtasks[index].id = new;
            }
        }
    }

    fn mend_dependencies(&mut self) {
        for index in 0..self.spec.subtasks.len() {
            let id = self.spec.subtasks[index].id.clone();
            for written in std::mem::take(&mut self.spec.subtasks[index].depends_on) {
                let meant = self.meant_by(&written).filter(|meant| *meant != id);
                match &meant {
                    Some(meant) if *meant == written => {}
                    Some(meant) => self.note(format!("`{id}` depended on `{written}`, which is taken for `{meant}`")),
                    None if written == id => self.note(format!("`{id}` depended on itself, and no longer does")),
                    None => self
                        .note(format!("`{id}` depended on `{written}`, which is no other subtask, so that is dropped")),
                }
                self.spec.subtasks[index].depends_on.extend(meant);
            }
        }
    }

    /// The one subtask with this id, with this id spelt otherwise, or with a file of this name.
    fn meant_by(&self, written: &str) -> Option<String> {
        let bare = |id: &str| id.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let only = |is_meant: &dyn Fn(&SubtaskSpec) -> bool| {
            only_one(self.spec.subtasks.iter().filter(|subtask| is_meant(subtask))).map(|subtask| subtask.id.clone())
        };
        only(&|subtask| subtask.id == written)
            .or_else(|| only(&|subtask| bare(&subtask.id) == bare(written)))
            .or_else(|| only(&|subtask| subtask.files.iter().any(|file| file == written)))
    }

    /// Adds the folders that a file's name lacks. In a code job it may be a new file's, unless the other has no subtask.
    fn mend_file_names(&mut self) {
        let catalogue = self.setup.catalogue();
        let patterns = self.spec.subtasks.iter().flat_map(|subtask| &subtask.files);
        let taken: BTreeSet<u32> = patterns.flat_map(|pattern| catalogue.select(pattern)).collect();
        let is_forgotten = |file: u32| self.setup.file(file).input && !taken.contains(&file);
        let may_be_meant =
            |name: &&str| self.setup.repository.is_none() || catalogue.exact(name).is_some_and(is_forgotten);
        let mut mendings = vec![];
        for name in self.spec.subtasks.iter_mut().flat_map(|subtask| &mut subtask.files) {
            let ending = format!("/{name}");
            let whole = only_one(catalogue.names().filter(|whole| whole.ends_with(&ending)));
            if let Some(whole) = whole.filter(may_be_meant).filter(|_| catalogue.select(name).is_empty()) {
                mendings.push(format!("`{name}` is taken for the file `{whole}`"));
                *name = whole.into();
            }
        }
        mendings.into_iter().for_each(|mending| self.note(mending));
    }

    /// Lets a subtask make the file that its instruction turns one of its own into, such as `a.json` for `a.ini`.
    fn add_new_names(&mut self) {
        if self.setup.repository.is_none() {
            return;
        }
        let catalogue = self.setup.catalogue();
        for index in 0..self.spec.subtasks.len() {
            let subtask = self.spec.subtasks[index].clone();
            for name in destinations(subtask.instruction.as_deref().unwrap_or_default()) {
                let is_new_form = |own: &String| stem(own).is_some() && stem(own) == stem(name);
                let mut written = self.spec.subtasks.iter().flat_map(|other| &other.files);
                let is_taken = catalogue.exact(name).is_some() || written.any(|it| Pattern::new(it).matches(name));
                if !is_taken && subtask.files.iter().any(is_new_form) {
                    self.note(format!("`{}` is to make `{name}`, so it may write that", subtask.id));
                    self.spec.subtasks[index].files.push(name.into());
                }
            }
        }
    }

    /// A few forgotten files get a subtask each. To forget many is to have planned another task.
    fn add_forgotten_files(&mut self) {
        let Some(mut plan) = self.draft() else { return };
        let missed = self.field.cover(&mut Faults::default(), &mut plan, &self.spec.left_alone);
        let most = self.setup.job.max_subtasks();
        if missed.is_empty() || missed.len() > most {
            return;
        }
        let files: Vec<String> = missed.iter().map(|&file| self.setup.file(file).name.clone()).collect();
        let names = text::some_of(files.iter().map(String::as_str), 5);
        if self.spec.subtasks.len() + files.len() <= most {
            let rule = self.rule_for(files, &plan);
            self.note(format!("no subtask had {names}, so the rule `{}` does the task for each", rule.id));
            self.spec.subtasks.push(rule);
        } else if let [only] = &mut self.spec.subtasks[..] {
            only.files.extend(files);
            let id = only.id.clone();
            self.note(format!("no subtask had {names}, so `{id}` has them too"));
        }
    }

    /// In a code job it comes last, so that it starts from the work that it has to fit.
    fn rule_for(&self, files: Vec<String>, plan: &Plan) -> SubtaskSpec {
        let is_code = self.setup.repository.is_some();
        let instruction = if is_code {
            "Make the changes that the whole task needs in this file."
        } else {
            "Do the whole task as far as this file allows, and give each fact in it that bears on the task."
        };
        let awaited: BTreeSet<u32> = plan.subtasks.iter().flat_map(|subtask| &subtask.depends_on).copied().collect();
        let last = plan.subtasks.iter().zip(0..).filter(|(_, position)| is_code && !awaited.contains(position));
        SubtaskSpec {
            id: self.unused_id(REMAINING),
            instruction: Some(instruction.into()),
            files,
            for_each_file: true,
            depends_on: last.map(|(subtask, _)| subtask.id.clone()).collect(),
            ..SubtaskSpec::default()
        }
    }

    /// Of two subtasks that write one file, the later waits for the earlier.
    fn order_writers(&mut self) {
        let Some(plan) = self.draft().filter(|_| self.setup.repository.is_some()) else { return };
        for overlap in overlaps(&plan, self.setup) {
            let first = &plan.subtasks[overlap.first].id;
            let second = &plan.subtasks[overlap.second].id;
            let names = text::some_of(overlap.names, 5);
            self.note(format!("`{first}` and `{second}` both write {names}, so `{second}` waits for `{first}`"));
            self.spec.subtasks[overlap.second].depends_on.push(first.clone());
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
